package bench;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.DirectExchange;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageBuilder;
import org.springframework.amqp.core.MessageDeliveryMode;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;
import org.springframework.context.annotation.Bean;
import org.springframework.util.Assert;

/** The baseline. It commits, publishes once with RabbitTemplate, and waits for the confirm. It can lose messages. */
final class Bare implements Contender {
    /** Of the exchange, the routing key and the queue. */
    private static final String NAME = "bare";

    private static final int PREFETCH = 512;

    private final Load load;
    private final RabbitTemplate rabbit;
    private final ObjectMapper json;

    Bare(Load load, RabbitTemplate rabbit, ObjectMapper json) {
        this.load = load;
        this.rabbit = rabbit;
        this.json = json;
        rabbit.setUsePublisherConnection(true);
        rabbit.setMandatory(true);
    }

    @Override
    public void send(Load.Order order) throws Exception {
        load.commit(order, () -> {});
        Message message = MessageBuilder.withBody(json.writeValueAsBytes(order))
                .setMessageId(order.key())
                .setContentType("application/json")
                .setDeliveryMode(MessageDeliveryMode.PERSISTENT)
                .build();
        var answer = new CorrelationData(order.key());
        rabbit.send(NAME, NAME, message, answer);
        boolean confirmed =
                answer.getFuture().get(Load.PATIENCE.toSeconds(), SECONDS).isAck();
        Assert.state(confirmed && answer.getReturned() == null, "the broker did not accept a message");
    }

    /** The consumer acks in batches, and sends no success events. */
    @Bean
    DirectMessageListenerContainer bareConsumer(AmqpAdmin admin) {
        var exchange = new DirectExchange(NAME);
        var queue = QueueBuilder.durable(NAME).quorum().build();
        admin.declareExchange(exchange);
        admin.declareQueue(queue);
        admin.declareBinding(BindingBuilder.bind(queue).to(exchange).with(NAME));

        var container = new DirectMessageListenerContainer(rabbit.getConnectionFactory());
        container.setQueueNames(NAME);
        container.setPrefetchCount(PREFETCH);
        container.setMessagesPerAck(PREFETCH / 2);
        container.setMessageListener(message -> {
            try {
                load.handle(json.readValue(message.getBody(), Load.Order.class));
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        });
        return container;
    }
}
