package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.autoconfigure.OutboxTable.RowId;
import io.github.backstopmq.spring.autoconfigure.PublishException.Reason;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.springframework.core.Ordered;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Holds the sends and cancellations of one transaction until it ends. */
final class TransactionSends implements TransactionSynchronization {
    /** A transaction keeps at most this much in memory. Its further sends are stored. */
    private static final int MAX_GUARDED = 1000;

    private static final int MAX_GUARDED_BYTES = 16 << 20;

    private final Transactions shared;
    private final List<RowId> rows = new ArrayList<>();
    private final List<Runnable> cancellations = new ArrayList<>();
    /** For each of Spring's savepoints, the number of cancellations before it. Null until there is a savepoint. */
    private IdentityHashMap<Object, Integer> savepoints;

    private GuardedSends guarded;
    private long guardedBytes;
    private Runnable lastCheck;
    private boolean committing;
    private boolean ended;

    TransactionSends(Transactions shared) {
        this.shared = shared;
    }

    /** Returns null unless the current transaction is one that {@link Transactions} follows. */
    static TransactionSends current() {
        if (TransactionSynchronizationManager.isSynchronizationActive()) {
            for (var synchronization : TransactionSynchronizationManager.getSynchronizations()) {
                if (synchronization instanceof TransactionSends sends) {
                    return sends;
                }
            }
        }
        return null;
    }

    /** The application's afterCommit callbacks come after ours, and must see that the transaction has ended. */
    @Override
    public int getOrder() {
        return Ordered.HIGHEST_PRECEDENCE;
    }

    boolean hasEnded() {
        return ended;
    }

    void send(WireMessage m, boolean mayGuard) {
        shared.schema.require(Schema.OUTBOX);
        // JPA flushes while it commits, so an entity's callback can send after the checks. On MySQL, the release of a
        // nested transaction's savepoint would remove the send's marker.
        boolean safe = !committing && shared.guards.areSafe() && (savepoints == null || !shared.db.isMySql());
        boolean fits = guarded == null || (guarded.valid.size() < MAX_GUARDED && guardedBytes < MAX_GUARDED_BYTES);
        if (!mayGuard || !safe || !fits) {
            m.fromLoader = false;
            store(m);
            return;
        }
        if (guarded == null) {
            guarded = GuardedSends.on(shared.db);
        }
        guarded.add(m);
        guardedBytes += m.size();
    }

    private void store(WireMessage m) {
        rows.add(shared.outbox.table.insert(m));
    }

    /** Sets a check for the moment before the COMMIT. The sends have finished with their savepoints by then. */
    void checkLast(Runnable check) {
        lastCheck = check;
    }

    void cancel(Runnable cancellation) {
        cancellations.add(cancellation);
    }

    @Override
    public void savepoint(Object savepoint) {
        if (savepoints == null) {
            savepoints = new IdentityHashMap<>();
        }
        savepoints.put(savepoint, cancellations.size());
    }

    @Override
    public void savepointRollback(Object savepoint) {
        int before = savepoints == null ? 0 : savepoints.getOrDefault(savepoint, 0);
        cancellations
                .subList(Math.min(before, cancellations.size()), cancellations.size())
                .clear();
    }

    /** Ensures that each guarded send has a confirmed check or an outbox row. An exception prevents the COMMIT. */
    void prepare() {
        committing = true;
        String guard = guarded == null ? null : guarded.prepare();
        if (lastCheck != null) {
            lastCheck.run();
        } else if (guard == null && !cancellations.isEmpty()) {
            shared.db.requireNotFailed();
        }
        if (guard != null) {
            awaitChecks(guard);
        }
    }

    private void awaitChecks(String guard) {
        Deadline deadline = Deadline.after(shared.guardTimeout);
        Function<WireMessage, CompletableFuture<Void>> check = m -> check(m, guard);
        var doubtfulChecks = guarded.doubtful.stream().map(check).toList();
        var validChecks = guarded.valid.stream().map(check).toList();
        for (var result : doubtfulChecks) {
            PublishException failure = shared.broker.publisher.await(result, deadline);
            if (failure != null) {
                throw new BackstopException("cannot commit: a deadlock or a savepoint that Spring does not manage may"
                        + " have undone a send, and its check was not confirmed (" + failure.getMessage() + ");"
                        + " use Propagation.NESTED, or set the topic's \"stored\" property");
            }
        }
        var messages = List.copyOf(guarded.valid);
        guarded.valid.clear();
        for (int i = 0; i < messages.size(); i++) {
            WireMessage m = messages.get(i);
            PublishException failure = shared.broker.publisher.await(validChecks.get(i), deadline);
            if (failure == null) {
                guarded.valid.add(m);
                continue;
            }
            if (failure.reason != Reason.UNROUTABLE) {
                shared.fallbackLog.warn("A guarded send on {} uses the outbox: {}", m.topic, failure.getMessage());
            }
            shared.meters.fellBack(m.topic);
            store(m);
        }
    }

    private CompletableFuture<Void> check(WireMessage m, String guard) {
        String outage = shared.broker.publisher.outage();
        if (outage != null) {
            return CompletableFuture.failedFuture(new PublishException(Reason.UNANSWERED, outage));
        }
        return shared.broker.guardedCheck(m, guard).whenComplete((confirmed, failure) -> {
            if (failure != null && PublishException.is(failure, Reason.UNROUTABLE)) {
                shared.topics.guardReturned(m.topic);
            }
        });
    }

    @Override
    public void afterCommit() {
        if (guarded != null) {
            guarded.valid.forEach(this::publish);
        }
        cancellations.forEach(Runnable::run);
        afterCompletion(STATUS_COMMITTED);
    }

    /** Publishes without waiting. If that fails, the message's check has it resent. */
    private void publish(WireMessage m) {
        shared.meters.sent(m.topic, "guarded");
        // On MySQL only a second check tells the callback service that the transaction has committed.
        var result = shared.db.isMySql()
                ? shared.broker.send(m, "", false, Deadline.now())
                : shared.broker.message(m, "", Deadline.now());
        shared.reportFailure(result, m.topic, "The message will be resent, because its publish failed");
    }

    @Override
    public void afterCompletion(int status) {
        if (ended) {
            return;
        }
        ended = true;
        if (guarded != null) {
            guarded.end(status != STATUS_UNKNOWN);
        }
        if (committing) {
            shared.outbox.publishSoon(rows);
        }
    }
}
