package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import java.time.Duration;
import java.util.Set;
import org.springframework.context.SmartLifecycle;

/** Starts and stops the sender's background work. It stops after the web server and the listeners, which may send. */
final class Sending implements SmartLifecycle {
    private static final Duration PURGE_EVERY = Duration.ofMinutes(1);
    private static final Duration NEW_ROW_WAIT = Duration.ofMillis(200);

    private final Parts parts;
    private final boolean hasEndpoint;
    private volatile ResendService resendService;
    private volatile Periodic tasks;

    Sending(Parts parts, boolean hasEndpoint) {
        this.parts = parts;
        this.hasEndpoint = hasEndpoint;
    }

    /** Returns null until the application has started. */
    ResendService resendService() {
        return resendService;
    }

    @Override
    public void start() {
        AnnotatedMethods methods = parts.methods();
        Transactions transactions = parts.transactions;
        boolean hasLoaders = !methods.loaders.isEmpty();
        if (hasLoaders) {
            checkLoaders();
        }
        resendService = new ResendService(parts);
        parts.sender.setTopicsWithLoader(Set.copyOf(methods.loaders.keySet()));
        tasks = new Periodic();
        if (transactions != null) {
            startOutbox(transactions, hasLoaders);
        }
    }

    private void checkLoaders() {
        if (!hasEndpoint) {
            throw new BackstopException("a @BackstopLoader needs a servlet web server for the resend endpoint; add"
                    + " Spring MVC, or remove the loader so that messages are resent from their copies");
        }
        if (parts.properties.resendToken().isEmpty()) {
            throw new BackstopException("a @BackstopLoader needs a token for the resend endpoint; set"
                    + " backstop.resend-token to the token of this upstream in backstop.yaml");
        }
        Transactions transactions = parts.transactions;
        Parts.checkUnlessDown(() -> {
            if (transactions != null && transactions.db.isSupported()) {
                transactions.schema.require(Schema.OUTBOX);
                transactions.guards.test();
            }
        });
    }

    /** An application that only listens has no outbox. One that has it must sweep it, even before its first send. */
    private void startOutbox(Transactions transactions, boolean hasLoaders) {
        Outbox outbox = transactions.outbox;
        Schema schema = transactions.schema;
        BackstopProperties.Outbox settings = parts.properties.outbox();
        tasks.every(Duration.ofMillis(1), "publish new outbox rows", () -> outbox.publishNew(NEW_ROW_WAIT));
        tasks.every(settings.sweepEvery(), "sweep the outbox", () -> {
            if (schema.has(Schema.OUTBOX)) {
                schema.require(Schema.OUTBOX);
                if (hasLoaders) {
                    transactions.guards.test();
                }
                outbox.sweep();
                outbox.measure();
            }
            return false;
        });
        Duration purgeEvery = settings.retention().compareTo(PURGE_EVERY) < 0 ? settings.retention() : PURGE_EVERY;
        tasks.every(purgeEvery, "purge the outbox", () -> schema.has(Schema.OUTBOX) && outbox.table.purge());
    }

    @Override
    public void stop() {
        Deadline deadline = Deadline.after(parts.properties.drainTimeout());
        try {
            tasks.stop(deadline);
            boolean more = parts.transactions != null;
            while (more && !deadline.hasPassed()) {
                more = parts.transactions.outbox.publishNew(Duration.ZERO);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        } catch (RuntimeException e) {
            // The rows stay in the outbox, for the next sweep of any replica.
        }
        parts.broker.publisher.drain(deadline);
        tasks = null;
    }

    @Override
    public boolean isRunning() {
        return tasks != null;
    }

    /** Spring's connection factory stops in the lowest phase. */
    @Override
    public int getPhase() {
        return Integer.MIN_VALUE + 1000;
    }
}
