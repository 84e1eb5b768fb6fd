package io.github.backstopmq.spring.autoconfigure;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/** A delivery that this process has received and not yet finished with. */
final class HeldMessage {
    static final Duration HOLD_EVERY = Duration.ofMillis(500);

    final BasicProperties properties;
    final byte[] body;
    /** Null if the delivery is not a valid message. The reason is then in invalid. */
    final WireMessage message;

    final String invalid;
    final Deadline firstHold = Deadline.after(HOLD_EVERY);
    /** Whoever sets this must ack or reject the delivery. */
    final AtomicBoolean finished = new AtomicBoolean();

    int failedTries;

    private final Channel channel;
    private final long tag;
    /** These are set while the application's method runs. */
    private Thread thread;

    private Deadline deadline;

    HeldMessage(String topic, BasicProperties properties, byte[] body, Channel channel, long tag) {
        this.properties = properties;
        this.body = body;
        this.channel = channel;
        this.tag = tag;
        WireMessage valid = null;
        String problem = null;
        try {
            valid = WireMessage.read(topic, properties, body);
        } catch (IllegalArgumentException e) {
            problem = e.getMessage();
        }
        message = valid;
        invalid = problem;
    }

    /** If the channel has closed, the broker delivers the message again. */
    boolean isChannelOpen() {
        return channel.isOpen();
    }

    Map<String, Object> event() {
        Map<String, Object> event = message.event();
        Integer priority = properties.getPriority();
        if (priority != null && priority > 0) {
            event.put("priority", priority); // it may have overtaken older messages
        }
        return event;
    }

    /** Acks the delivery, or rejects it so that the broker dead-letters it. */
    void settle(boolean ack) {
        try {
            if (ack) {
                channel.basicAck(tag, false);
            } else {
                channel.basicReject(tag, false);
            }
        } catch (IOException | ShutdownSignalException e) {
            // The channel has closed, so the broker delivers the message again.
        }
    }

    synchronized void startClock(Duration timeout) {
        thread = Thread.currentThread();
        deadline = Deadline.after(timeout);
    }

    synchronized void stopClock() {
        thread = null;
        Thread.interrupted(); // an interrupt was meant for the application's method alone
    }

    synchronized boolean isOverdue() {
        return thread != null && deadline.hasPassed();
    }

    synchronized void interrupt() {
        if (thread != null) {
            thread.interrupt();
        }
    }
}
