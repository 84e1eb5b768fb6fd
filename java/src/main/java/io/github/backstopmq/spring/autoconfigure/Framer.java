package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.rabbitmq.client.AMQP.BasicProperties;
import io.github.backstopmq.spring.autoconfigure.ConfirmedChannel.Publish;
import java.io.ByteArrayOutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Function;

/**
 * Joins the items that share a head into frames. An urgent item is sent at once if no frame is in flight, and otherwise
 * with all others when that frame is confirmed. Items that nobody waits for are first collected for 30 ms.
 */
final class Framer {
    /**
     * What the items of a frame share.
     *
     * @param group is empty for all groups
     * @param suffix is added to the routing key
     */
    record Head(String kind, String topic, String group, String suffix) {
        static Head of(String kind, String topic) {
            return new Head(kind, topic, "", "");
        }

        /** Returns the frame. The names are validated, so they need no escaping. */
        Publish frame(List<byte[]> items) {
            var body = new ByteArrayOutputStream();
            String toGroup = group.isEmpty() ? "" : ",\"group\":\"" + group + "\"";
            body.writeBytes(
                    ("{\"v\":1,\"kind\":\"" + kind + "\",\"topic\":\"" + topic + "\"" + toGroup + ",\"items\":[")
                            .getBytes(UTF_8));
            for (int i = 0; i < items.size(); i++) {
                if (i > 0) {
                    body.write(',');
                }
                body.writeBytes(items.get(i));
            }
            body.writeBytes("]}".getBytes(UTF_8));
            String exchange = Wire.exchange(topic, kind.equals("check") ? "checks" : "callback");
            return new Publish(exchange, topic + suffix, PROPERTIES, body.toByteArray());
        }
    }

    private static final int FRAME_BYTES = 256 << 10;
    private static final Executor AFTER_LINGER = CompletableFuture.delayedExecutor(30, MILLISECONDS, Runnable::run);
    private static final BasicProperties PROPERTIES = new BasicProperties.Builder()
            .contentType("application/json")
            .deliveryMode(WireMessage.PERSISTENT)
            .build();

    private final Head head;
    private final Function<Publish, CompletableFuture<Void>> publisher;

    private List<byte[]> items = new ArrayList<>();
    private CompletableFuture<Void> result = new CompletableFuture<>();
    private int bytes;
    private boolean ready;
    private int inFlight;

    /** The publisher must not block. */
    Framer(Head head, Function<Publish, CompletableFuture<Void>> publisher) {
        this.head = head;
        this.publisher = publisher;
    }

    /** Adds an item, and returns the result of its frame. */
    synchronized CompletableFuture<Void> add(byte[] item, boolean urgent) {
        if (!items.isEmpty() && bytes + item.length > FRAME_BYTES) {
            send();
        }
        CompletableFuture<Void> frame = result;
        items.add(item);
        bytes += item.length + 1;
        if (urgent) {
            release();
        } else if (items.size() == 1) {
            AFTER_LINGER.execute(this::release);
        }
        return frame;
    }

    private synchronized void release() {
        ready = !items.isEmpty();
        sendIfReady();
    }

    private synchronized void landed() {
        inFlight--;
        sendIfReady();
    }

    private void sendIfReady() {
        if (ready && inFlight == 0) {
            send();
        }
    }

    private void send() {
        Publish frame = head.frame(items);
        CompletableFuture<Void> sent = result;
        items = new ArrayList<>();
        result = new CompletableFuture<>();
        bytes = 0;
        ready = false;
        inFlight++;
        var unused = publisher.apply(frame).whenComplete((confirmed, failure) -> {
            landed();
            if (failure == null) {
                sent.complete(null);
            } else {
                sent.completeExceptionally(failure);
            }
        });
    }
}
