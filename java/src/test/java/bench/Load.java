package bench;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.awaitility.Awaitility.await;

import java.time.Duration;
import java.util.Collections;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.Assert;

/** The senders, the business transaction and the handler, which are the same for both contenders. */
final class Load {
    record Order(long id, String note) {
        String key() {
            return Long.toString(id);
        }
    }

    /** One round. The CPU time is for each message. */
    record Result(double rate, double cpuMicros) {}

    static final int SENDERS = 64;
    static final Duration PATIENCE = Duration.ofMinutes(1);

    /** The senders may be this many messages ahead of the handler. */
    private static final int WINDOW = 2500;
    /** With this, a body has about 256 bytes. */
    private static final String NOTE = "x".repeat(234);

    private final JdbcTemplate jdbc;
    private final TransactionTemplate transaction;
    private final AtomicLong lastId = new AtomicLong();
    private final Semaphore window = new Semaphore(WINDOW);
    private final Set<Long> unhandled = ConcurrentHashMap.newKeySet();

    Load(JdbcTemplate jdbc, TransactionTemplate transaction) {
        this.jdbc = jdbc;
        this.transaction = transaction;
    }

    /** Runs the business transaction, with more as its last step. */
    void commit(Order order, Runnable more) {
        transaction.executeWithoutResult(status -> {
            jdbc.update(
                    "INSERT INTO orders (id, customer, cents) VALUES (?, ?, ?)",
                    order.id(),
                    "customer-" + order.id() % 1000,
                    1250);
            more.run();
        });
    }

    static Order order(long id) {
        return new Order(id, NOTE);
    }

    void handle(Order order) {
        if (unhandled.remove(order.id())) {
            window.release();
        }
    }

    /** Sends for the given time. The clock stops when every message is handled and the contender has settled. */
    Result run(Contender contender, int senders, Duration duration) throws Exception {
        long firstId = lastId.get();
        Duration cpuBefore = cpu();
        long began = System.nanoTime();
        Callable<Void> sender = () -> {
            while (System.nanoTime() - began < duration.toNanos()) {
                Assert.state(window.tryAcquire(PATIENCE.toSeconds(), SECONDS), "the handler gets no messages");
                Order order = order(lastId.incrementAndGet());
                unhandled.add(order.id());
                contender.send(order);
            }
            return null;
        };
        var threads = Executors.newFixedThreadPool(senders);
        try {
            for (var result : threads.invokeAll(Collections.nCopies(senders, sender))) {
                result.get();
            }
        } finally {
            threads.shutdown();
        }
        var wait = await().atMost(PATIENCE).pollDelay(Duration.ZERO).pollInterval(Duration.ofMillis(10));
        wait.alias("every message is handled").until(unhandled::isEmpty);
        wait.alias("no work is left").until(contender::isSettled);

        double seconds = (System.nanoTime() - began) / 1e9;
        long messages = lastId.get() - firstId;
        return new Result(messages / seconds, cpu().minus(cpuBefore).toNanos() / 1e3 / messages);
    }

    private static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }
}
