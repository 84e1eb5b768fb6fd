package io.github.backstopmq.spring.autoconfigure;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.rabbitmq.client.Connection;
import com.rabbitmq.client.impl.AMQConnection;
import io.github.backstopmq.spring.autoconfigure.ConfirmedChannel.Publish;
import io.github.backstopmq.spring.autoconfigure.PublishException.Reason;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.springframework.amqp.rabbit.connection.AbstractConnectionFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.connection.RabbitUtils;

/**
 * Publishes on a thread of its own, so that no caller hangs when the broker does. During an outage, publishes wait in
 * a buffer. It uses Spring's connection for publishers, because an alarm would also block the listeners' acks.
 */
final class Publisher implements AutoCloseable {
    private static final int BUFFER_BYTES = 64 << 20;
    /** What each publish uses of the buffer besides its own bytes. */
    private static final int OVERHEAD = 512;
    /** A publish may itself be the reason why connections break. */
    private static final int MAX_TRIES = 5;

    private static final long RECONNECT_MILLIS = 500;

    private final RareLog log = new RareLog(Publisher.class);
    private final ConnectionFactory factory;
    private final Semaphore room = new Semaphore(BUFFER_BYTES);
    private final BlockingQueue<Publish> queue = new LinkedBlockingQueue<>();
    private final Thread thread = new Thread(this::run, "backstop-publisher");
    /** One for each exchange, because a missing or forbidden exchange closes its channel. */
    private final Map<String, ConfirmedChannel> channels = new ConcurrentHashMap<>();

    private final Periodic watch = new Periodic();

    private org.springframework.amqp.rabbit.connection.Connection borrowed;
    private volatile Connection connection;
    private volatile String outage;
    private volatile boolean closed;

    Publisher(ConnectionFactory application) {
        factory = Objects.requireNonNullElse(application.getPublisherConnectionFactory(), application);
        if (factory instanceof AbstractConnectionFactory spring) {
            allowClosingBlockedSockets(spring.getRabbitConnectionFactory());
        }
        thread.setDaemon(true);
        thread.start();
        watch.every(Duration.ofSeconds(1), "watch the confirms", this::dropSilentConnection);
    }

    /**
     * RabbitMQ can stop reading a connection for good if a queue is deleted under load, and heartbeats do not show that.
     * An alarm ends by itself, so it does not count. The result is always false, because there is no more to do.
     */
    private boolean dropSilentConnection() {
        Connection now = connection;
        if (now == null || outage != null || channels.values().stream().noneMatch(ConfirmedChannel::isSilent)) {
            return false;
        }
        log.warn("Closing the connection, because the broker has confirmed nothing for a minute or more");
        if (now instanceof AMQConnection plain) {
            plain.getFrameHandler().close(); // abort would wait behind a write that is blocked
        } else {
            now.abort((int) RECONNECT_MILLIS);
        }
        return false;
    }

    /**
     * After missed heartbeats, the client waits for the channel's lock before it closes the socket, and a write that is
     * blocked on that socket holds the lock. Only with a shutdown executor does that wait have a timeout.
     */
    private static void allowClosingBlockedSockets(com.rabbitmq.client.ConnectionFactory client) {
        if (client.params(null).getShutdownExecutor() == null) {
            client.setShutdownExecutor(Executors.newCachedThreadPool(Periodic.daemons("backstop-close-")));
        }
    }

    /** Returns why the broker is known to be unavailable, or null. */
    String outage() {
        return outage;
    }

    boolean isConnected() {
        Connection now = connection;
        return now != null && now.isOpen();
    }

    /** Publishes. It blocks only if the buffer is full, and then at most until the deadline. */
    CompletableFuture<Void> publish(Publish p, Deadline deadline) {
        return withRoom(p.body.length + headerBytes(p), deadline, () -> enqueue(p));
    }

    private static int headerBytes(Publish p) {
        int bytes = 0;
        for (var header : p.properties.getHeaders().entrySet()) {
            bytes +=
                    header.getKey().length() + String.valueOf(header.getValue()).length();
        }
        return bytes;
    }

    /** Starts a publish when the buffer has room, and frees that room when the publish has ended. */
    CompletableFuture<Void> withRoom(int bytes, Deadline deadline, Supplier<CompletableFuture<Void>> publish) {
        int cost = bytes + OVERHEAD;
        try {
            if (!room.tryAcquire(cost) && !room.tryAcquire(cost, deadline.nanosLeft(), NANOSECONDS)) {
                return CompletableFuture.failedFuture(unanswered("the buffer of 64 MiB is full"));
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            return CompletableFuture.failedFuture(unanswered("the thread was interrupted"));
        }
        return publish.get().whenComplete((confirmed, failure) -> room.release(cost));
    }

    /** Publishes something that already has its room. */
    CompletableFuture<Void> enqueue(Publish p) {
        queue.add(p);
        if (closed) {
            failQueued();
        }
        return p.result;
    }

    /** Waits for a result until the deadline, and returns null if the broker has confirmed the publish. */
    PublishException await(CompletableFuture<Void> result, Deadline deadline) {
        try {
            result.get(deadline.nanosLeft(), NANOSECONDS);
            return null;
        } catch (ExecutionException e) {
            return Failures.find(e, PublishException.class).orElseGet(() -> unanswered(Failures.describe(e)));
        } catch (TimeoutException e) {
            return unanswered("the broker did not confirm it in time");
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            return unanswered("the thread was interrupted");
        }
    }

    private PublishException unanswered(String what) {
        String why = outage;
        return new PublishException(Reason.UNANSWERED, why == null ? what : what + ": " + why);
    }

    /** Waits until the broker has answered for everything in the buffer. It does not wait during an outage. */
    void drain(Deadline deadline) {
        if (outage == null) {
            var unused = withRoom(BUFFER_BYTES - OVERHEAD, deadline, () -> CompletableFuture.completedFuture(null));
        }
    }

    @Override
    public void close() {
        closed = true;
        thread.interrupt();
        watch.stopNow();
        failQueued();
    }

    private void failQueued() {
        for (Publish p = queue.poll(); p != null; p = queue.poll()) {
            p.result.completeExceptionally(unanswered("the application has stopped"));
        }
    }

    private void run() {
        try {
            while (!closed) {
                try {
                    connect();
                    publishNext();
                } catch (IOException | RuntimeException e) {
                    outage = "the broker is unavailable: " + Failures.describe(e);
                    if (!closed) {
                        log.warn("Cannot publish, and will try again: {}", outage);
                    }
                    Thread.sleep(RECONNECT_MILLIS);
                    disconnect();
                }
            }
        } catch (InterruptedException e) {
            // The application is stopping, and Spring closes the connection.
        }
    }

    private void connect() throws IOException {
        if (isConnected()) {
            return;
        }
        disconnect();
        borrowed = factory.createConnection();
        if (!borrowed.isOpen()) {
            // Spring Boot 3.5.0 and 4.0.0 replace a broken connection only when someone opens a channel on it.
            RabbitUtils.closeChannel(borrowed.createChannel(false));
        }
        Connection opened = borrowed.getDelegate();
        if (opened == null || !opened.isOpen()) {
            throw new IOException("the connection is closed");
        }
        opened.addBlockedListener(reason -> outage = "the broker has an alarm: " + reason, () -> outage = null);
        connection = opened;
        outage = null;
    }

    private void disconnect() {
        connection = null;
        channels.values().forEach(ConfirmedChannel::close);
        channels.clear();
        if (borrowed != null) {
            borrowed.close();
            borrowed = null;
        }
    }

    private void publishNext() throws IOException, InterruptedException {
        Publish p = queue.poll(1, SECONDS);
        if (p == null) {
            return;
        }
        ConfirmedChannel channel = channels.get(p.exchange);
        try {
            if (channel == null || !channel.isOpen()) {
                channels.values().removeIf(old -> !old.isOpen());
                channel = new ConfirmedChannel(connection, this::retry);
                channels.put(p.exchange, channel);
            }
        } catch (IOException | RuntimeException e) {
            queue.add(p);
            if (isConnected()) {
                throw e;
            }
            return;
        }
        channel.publish(p);
    }

    private void retry(Publish p) {
        if (++p.tries < MAX_TRIES && !closed) {
            queue.add(p);
        } else {
            p.result.completeExceptionally(unanswered("the connection broke before the broker confirmed it"));
        }
    }
}
