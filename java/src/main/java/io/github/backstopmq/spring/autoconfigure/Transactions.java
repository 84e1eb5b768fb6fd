package io.github.backstopmq.spring.autoconfigure;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * Follows the transactions of the managers that it is added to.
 *
 * <p>A synchronization that the first send registered would not be enough. It would miss the savepoints that already
 * exist, and the commit if the send came from another synchronization. A listener is also the last code to run before
 * the COMMIT.
 */
final class Transactions implements TransactionExecutionListener {
    final Database db;
    final Schema schema;
    final Guards guards;
    final Outbox outbox;
    final Broker broker;
    final Topics topics;
    final Meters meters;
    final Duration guardTimeout;
    final RareLog fallbackLog = new RareLog(Transactions.class);

    private final RareLog failureLog = new RareLog(Transactions.class);

    Transactions(Database db, Schema schema, Broker broker, Meters meters, BackstopProperties properties) {
        this.db = db;
        this.schema = schema;
        this.broker = broker;
        this.meters = meters;
        guards = new Guards(db, schema);
        topics = new Topics(broker.publisher);
        var table = new OutboxTable(db, broker.json, properties.outbox());
        outbox = new Outbox(table, broker, meters);
        guardTimeout = properties.guardTimeout();
    }

    @Override
    public void afterBegin(TransactionExecution transaction, Throwable failure) {
        if (failure == null
                && transaction.isNewTransaction()
                && TransactionSynchronizationManager.isSynchronizationActive()) {
            TransactionSynchronizationManager.registerSynchronization(new TransactionSends(this));
        }
    }

    @Override
    public void beforeCommit(TransactionExecution transaction) {
        TransactionSends sends = transaction.isNewTransaction() ? TransactionSends.current() : null;
        if (sends != null) {
            sends.prepare();
        }
    }

    /** Counts and logs the failure of a publish after the COMMIT, which no caller waits for. */
    void reportFailure(CompletableFuture<Void> result, String topic, String consequence) {
        var unused = result.exceptionally(failure -> {
            meters.failedAfterCommit(topic);
            Throwable cause = Failures.find(failure, PublishException.class)
                    .map(Throwable.class::cast)
                    .orElse(failure);
            failureLog.warn("{} after the commit, on {}: {}", consequence, topic, Failures.describe(cause));
            return null;
        });
    }
}
