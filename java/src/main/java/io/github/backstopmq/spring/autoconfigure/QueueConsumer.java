package io.github.backstopmq.spring.autoconfigure;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Envelope;
import io.github.backstopmq.spring.BackstopException;
import org.springframework.amqp.AmqpException;
import org.springframework.amqp.core.AcknowledgeMode;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageProperties;
import org.springframework.amqp.rabbit.connection.ChannelProxy;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.listener.AsyncConsumerStartedEvent;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.ListenerContainerConsumerFailedEvent;
import org.springframework.amqp.rabbit.listener.api.ChannelAwareMessageListener;
import org.springframework.amqp.rabbit.support.DefaultMessagePropertiesConverter;

/** Passes the deliveries of a group's queue to its listener. Spring's container connects and reconnects. */
final class QueueConsumer {
    /** Keeps the AMQP properties as they arrived, because a dead letter must have the same ones. */
    private static final class RawProperties extends MessageProperties {
        private final transient BasicProperties raw;

        RawProperties(BasicProperties raw) {
            this.raw = raw;
        }

        @Override
        public boolean equals(Object other) {
            return this == other;
        }

        @Override
        public int hashCode() {
            return System.identityHashCode(this);
        }
    }

    private static final int PREFETCH_PER_THREAD = 8;
    private static final int MAX_PREFETCH = 65_535;
    private static final long RETRY_MILLIS = 1000;

    final Listener listener;
    final String queue;

    private final ConnectionFactory connections;
    private final DirectMessageListenerContainer container;
    private volatile boolean consuming;

    QueueConsumer(ConnectionFactory connections, Listener listener, BackstopProperties.Listener settings) {
        this.connections = connections;
        this.listener = listener;
        queue = Wire.queue(listener.subscription.topic(), listener.subscription.group());
        container = new DirectMessageListenerContainer(connections);
        container.setListenerId(queue);
        container.setQueueNames(queue);
        container.setAcknowledgeMode(AcknowledgeMode.MANUAL);
        int byDefault = Math.min(PREFETCH_PER_THREAD * listener.concurrency, MAX_PREFETCH);
        container.setPrefetchCount(settings.prefetch() == 0 ? byDefault : settings.prefetch());
        container.setAutoDeclare(false);
        container.setPossibleAuthenticationFailureFatal(false); // a broker that is starting can look like one
        container.setRecoveryInterval(RETRY_MILLIS);
        container.setMonitorInterval(RETRY_MILLIS / 2);
        container.setFailedDeclarationRetryInterval(RETRY_MILLIS);
        container.setApplicationEventPublisher(this::onEvent);
        container.setMessageListener((ChannelAwareMessageListener) this::onMessage);
        container.setMessagePropertiesConverter(new DefaultMessagePropertiesConverter() {
            @Override
            public MessageProperties toMessageProperties(BasicProperties source, Envelope envelope, String charset) {
                var properties = new RawProperties(source);
                properties.setDeliveryTag(envelope.getDeliveryTag());
                return properties;
            }
        });
    }

    /** Throws if the broker says that the queue does not exist. A broker that is down is not an error. */
    void requireQueue() {
        try {
            if (new RabbitAdmin(connections).getQueueProperties(queue) != null) {
                return;
            }
        } catch (AmqpException e) {
            return;
        }
        throw new BackstopException("@BackstopListener on "
                + listener.subscription.target().name() + ": the queue "
                + queue + " does not exist; add the topic and the group to backstop.yaml and run \"backstop topology"
                + " apply\", or set backstop.listener.missing-queues-fatal=false to wait for it. A Java listener cannot"
                + " read an adopted queue");
    }

    void start() {
        container.afterPropertiesSet();
        container.start();
    }

    void stop() {
        container.stop();
    }

    /** Returns why messages are not being handled, or null. */
    String problem() {
        return consuming ? listener.problem() : "not consuming, because the broker or the queue is unavailable";
    }

    private void onEvent(Object event) {
        if (event instanceof AsyncConsumerStartedEvent) {
            consuming = true;
        } else if (event instanceof ListenerContainerConsumerFailedEvent) {
            consuming = false;
        }
    }

    private void onMessage(Message message, Channel channel) {
        // The proxy would replace a closed channel, and a delivery tag is valid only on its own.
        Channel target = channel instanceof ChannelProxy proxy ? proxy.getTargetChannel() : channel;
        if (target != null) {
            var properties = (RawProperties) message.getMessageProperties();
            listener.receive(new HeldMessage(
                    listener.subscription.topic(),
                    properties.raw,
                    message.getBody(),
                    target,
                    properties.getDeliveryTag()));
        }
    }
}
