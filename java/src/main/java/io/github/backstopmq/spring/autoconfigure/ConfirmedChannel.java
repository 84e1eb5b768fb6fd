package io.github.backstopmq.spring.autoconfigure;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.Return;
import com.rabbitmq.client.ShutdownSignalException;
import io.github.backstopmq.spring.autoconfigure.PublishException.Reason;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentNavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Consumer;

/**
 * A channel with many unconfirmed publishes at a time. RabbitTemplate would take a channel for each of them, and would
 * need the application to turn on confirms and returns. Only one thread may publish.
 */
final class ConfirmedChannel {
    /** One AMQP message. The result completes on the connection's thread, so its callbacks must not block. */
    static final class Publish {
        final String exchange;
        final String route;
        final AMQP.BasicProperties properties;
        final byte[] body;
        final CompletableFuture<Void> result = new CompletableFuture<>();
        volatile boolean returned;
        int tries;
        volatile Deadline patience;

        Publish(String exchange, String route, AMQP.BasicProperties properties, byte[] body) {
            this.exchange = exchange;
            this.route = route;
            this.properties = properties;
            this.body = body;
        }
    }

    /** How long a publish waits for its confirm. Each new try can cause duplicates, so it doubles with each. */
    private static final Duration PATIENCE = Duration.ofMinutes(1);

    private final Channel channel;
    private final Consumer<Publish> interrupted;
    private final ConcurrentNavigableMap<Long, Publish> unconfirmed = new ConcurrentSkipListMap<>();

    /** Opens a channel. If it closes for a reason that is not theirs, its publishes are passed to interrupted. */
    ConfirmedChannel(Connection connection, Consumer<Publish> interrupted) throws IOException {
        this.interrupted = interrupted;
        channel = connection.openChannel().orElseThrow(() -> new IOException("the connection has no free channel"));
        channel.addReturnListener(this::returned);
        channel.addConfirmListener(
                (tag, multiple) -> answered(tag, multiple, true), (tag, multiple) -> answered(tag, multiple, false));
        channel.addShutdownListener(cause -> unconfirmed.keySet().forEach(tag -> closed(tag, cause)));
        channel.confirmSelect();
    }

    boolean isOpen() {
        return channel.isOpen();
    }

    /** Returns whether the oldest publish has waited too long for its confirm. */
    boolean isSilent() {
        var oldest = unconfirmed.firstEntry();
        return oldest != null && oldest.getValue().patience.hasPassed();
    }

    void publish(Publish p) {
        p.patience = Deadline.after(PATIENCE.multipliedBy(1L << p.tries));
        long tag = channel.getNextPublishSeqNo();
        p.returned = false;
        unconfirmed.put(tag, p);
        try {
            channel.basicPublish(p.exchange, p.route, true, p.properties, p.body);
        } catch (IOException | RuntimeException e) {
            closed(tag, e);
            close(); // the client has counted this publish and the broker has not, so later confirms would not match
        }
    }

    void close() {
        try {
            channel.abort();
        } catch (IOException e) {
            // The connection is gone, and the channel with it.
        }
    }

    /**
     * A return has no tag, so it marks every unconfirmed publish with its routing key. If a binding has just changed,
     * a message that arrived may count as returned, which can only cause a duplicate.
     */
    private void returned(Return returned) {
        for (Publish p : unconfirmed.values()) {
            if (p.route.equals(returned.getRoutingKey())) {
                p.returned = true;
            }
        }
    }

    private void answered(long last, boolean multiple, boolean ack) {
        for (long tag :
                unconfirmed.subMap(multiple ? 0 : last, true, last, true).keySet()) {
            Publish p = unconfirmed.remove(tag);
            if (p == null) {
                continue;
            }
            if (p.returned) {
                p.result.completeExceptionally(PublishException.unroutable());
            } else if (ack) {
                p.result.complete(null);
            } else {
                p.result.completeExceptionally(new PublishException(
                        Reason.NACKED, "a queue did not accept it; check whether the queue is full or unavailable"));
            }
        }
    }

    private void closed(long tag, Exception cause) {
        Publish p = unconfirmed.remove(tag);
        if (p == null) {
            return;
        }
        if (cause instanceof ShutdownSignalException signal
                && signal.getReason() instanceof AMQP.Channel.Close close
                && close.getReplyCode() != AMQP.REPLY_SUCCESS) {
            p.result.completeExceptionally(
                    close.getReplyCode() == AMQP.NOT_FOUND
                            ? PublishException.unroutable()
                            : new PublishException(Reason.REFUSED, "the broker refused it: " + close.getReplyText()));
        } else if (cause instanceof IllegalArgumentException) {
            p.result.completeExceptionally(new PublishException(Reason.REFUSED, cause.getMessage()));
        } else {
            interrupted.accept(p);
        }
    }
}
