package io.github.backstopmq.spring.autoconfigure;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.locks.LockSupport;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** Repeats background tasks. They do not use the application's scheduler, where a slow job would delay them. */
final class Periodic {
    private static final Duration AFTER_FAILURE = Duration.ofSeconds(1);

    private final ScheduledThreadPoolExecutor executor = new ScheduledThreadPoolExecutor(0, daemons("backstop-task-"));

    static ThreadFactory daemons(String prefix) {
        var factory = new CustomizableThreadFactory(prefix);
        factory.setDaemon(true);
        return factory;
    }

    /** Runs a task now and after each pause. While the task returns true, it has more to do and there is no pause. */
    void every(Duration pause, String what, Callable<Boolean> task) {
        var log = new RareLog(Periodic.class);
        executor.setCorePoolSize(executor.getCorePoolSize() + 1);
        Runnable round = () -> {
            try {
                boolean more = true;
                while (more && !executor.isShutdown()) {
                    more = task.call();
                }
            } catch (Throwable e) { // the executor would never run the task again
                if (!executor.isShutdown()) {
                    log.warn("Cannot {}, and will try again: {}", what, Failures.describe(e));
                    LockSupport.parkNanos(AFTER_FAILURE.toNanos());
                }
            }
        };
        var unused = executor.scheduleWithFixedDelay(round, 0, pause.toNanos(), NANOSECONDS);
    }

    void stopNow() {
        executor.shutdownNow();
    }

    /** Lets the running tasks finish until the deadline, and then interrupts them. */
    void stop(Deadline deadline) throws InterruptedException {
        executor.shutdown();
        try {
            var unused = executor.awaitTermination(deadline.nanosLeft(), NANOSECONDS);
        } finally {
            executor.shutdownNow();
        }
    }
}
