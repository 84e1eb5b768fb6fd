package chaos;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.context.annotation.Profile;

/** Generates the shop's load, at the role's rate. */
@Profile("shop")
final class Sales {
    private static final int MAX_RUNNING = 8;
    private static final Logger log = LoggerFactory.getLogger(Sales.class);

    private final Role role;
    private final Shop shop;
    private final Executor threads = Executors.newCachedThreadPool();
    private final Semaphore free = new Semaphore(MAX_RUNNING);
    private final CompletableFuture<Void> finished = new CompletableFuture<>();
    private volatile boolean closed;
    private int taken;

    Sales(Role role, Shop shop) {
        this.role = role;
        this.shop = shop;
    }

    void open() {
        threads.execute(() -> {
            try {
                sell();
                finished.complete(null);
            } catch (InterruptedException | RuntimeException e) {
                finished.completeExceptionally(e);
            }
        });
    }

    /** Takes no more orders, and waits for those in progress. */
    void finish() {
        closed = true;
        finished.join();
    }

    private void sell() throws InterruptedException {
        var random = new Random(role.seed());
        long due = System.nanoTime();
        while (!closed) {
            NANOSECONDS.sleep(due - System.nanoTime());
            free.acquire();
            Sale sale = Sale.draw(random, role.sqlSends(), () -> "%s-%07d".formatted(role.life(), ++taken));
            threads.execute(() -> run(sale));
            // After a pause, the shop catches up on one second of orders at most.
            due = Math.max(due, System.nanoTime() - SECONDS.toNanos(1))
                    + (long) (sale.orders().size() * 1e9 / role.rate());
        }
        free.acquire(MAX_RUNNING);
    }

    private void run(Sale sale) {
        try {
            shop.run(sale);
        } catch (RuntimeException e) {
            log.warn("the sale of {} failed: {}", sale.orders().get(0).id(), e.toString());
        } finally {
            free.release();
        }
    }
}
