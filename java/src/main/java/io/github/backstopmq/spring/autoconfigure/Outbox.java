package io.github.backstopmq.spring.autoconfigure;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.github.backstopmq.spring.autoconfigure.OutboxTable.Count;
import io.github.backstopmq.spring.autoconfigure.OutboxTable.Row;
import io.github.backstopmq.spring.autoconfigure.OutboxTable.RowId;
import io.github.backstopmq.spring.autoconfigure.PublishException.Reason;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Publishes the rows of the outbox, and marks them. */
final class Outbox {
    /** How long to wait for the broker. A sweep's lease on its rows is twice as long. */
    private static final Duration CONFIRM_WAIT = Duration.ofSeconds(5);
    /** A sweep publishes the rows that do not fit. */
    private static final int MAX_NEW_ROWS = 50_000;

    private static final Logger log = LoggerFactory.getLogger(Outbox.class);

    final OutboxTable table;

    private final Broker broker;
    private final Meters meters;
    private final RareLog failureLog = new RareLog(Outbox.class);
    private final BlockingQueue<RowId> newRows = new LinkedBlockingQueue<>(MAX_NEW_ROWS);
    private final Map<String, Count> counts = new ConcurrentHashMap<>();

    Outbox(OutboxTable table, Broker broker, Meters meters) {
        this.table = table;
        this.broker = broker;
        this.meters = meters;
    }

    /** Takes the rows of a transaction that has ended. Only those that can be read back are published. */
    void publishSoon(List<RowId> rows) {
        for (RowId row : rows) {
            if (!newRows.offer(row)) {
                return;
            }
        }
    }

    /** Publishes a batch of new rows, and reports whether there was one within the wait. */
    boolean publishNew(Duration wait) throws InterruptedException {
        var ids = new ArrayList<Long>();
        long bytes = 0;
        for (RowId next = newRows.poll(wait.toMillis(), MILLISECONDS); next != null; ) {
            ids.add(next.id());
            bytes += next.bytes();
            next = ids.size() < OutboxTable.BATCH_ROWS && bytes < OutboxTable.BATCH_BYTES ? newRows.poll() : null;
        }
        if (ids.isEmpty()) {
            return false;
        }
        List<Row> rows = table.read(OutboxTable.PENDING, ids);
        rows.forEach(row ->
                meters.sent(row.topic(), row.message() != null && row.message().fromLoader ? "guarded" : "stored"));
        publish(rows).forEach((row, failure) -> {
            meters.failedAfterCommit(row.topic());
            failureLog.warn("A sweep will send a message on {}: {}", row.topic(), failure.getMessage());
        });
        return true;
    }

    /** Publishes the rows that are due, until there are none or the broker does not answer. */
    void sweep() {
        boolean more = true;
        while (more && !Thread.currentThread().isInterrupted()) {
            boolean morePending = sweepBatch(OutboxTable.PENDING);
            more = sweepBatch(OutboxTable.FAILED) || morePending;
        }
    }

    private boolean sweepBatch(String state) {
        if (broker.publisher.outage() != null) {
            return false;
        }
        List<Row> rows = table.claim(state, CONFIRM_WAIT.multipliedBy(2));
        Map<Row, PublishException> failures = publish(rows);
        // An outage is not a refusal. Such a row is due again when its lease ends.
        var refused = new HashMap<Row, String>();
        failures.forEach((row, failure) -> {
            if (failure.reason != Reason.UNANSWERED) {
                refused.put(row, failure.getMessage());
            }
        });
        table.markRefused(state, refused);
        refused.forEach((row, cause) -> {
            if (state.equals(OutboxTable.PENDING) && table.failsNow(row)) {
                meters.sendFailed(row.topic());
                log.error(
                        "The outbox row of topic {} and key {} failed, and is retried until the cause is fixed: {}",
                        Wire.quote(row.topic()),
                        Wire.quote(row.key()),
                        cause);
            }
        });
        return !rows.isEmpty() && refused.size() == failures.size();
    }

    /** Publishes rows, marks those that the broker confirms, and returns the others. */
    private Map<Row, PublishException> publish(List<Row> rows) {
        Deadline deadline = Deadline.after(CONFIRM_WAIT);
        var results = rows.stream().map(row -> publish(row, deadline)).toList();
        var confirmed = new ArrayList<Long>();
        var failures = new HashMap<Row, PublishException>();
        for (int i = 0; i < rows.size(); i++) {
            PublishException failure = broker.publisher.await(results.get(i), deadline);
            if (failure == null) {
                confirmed.add(rows.get(i).id());
            } else {
                failures.put(rows.get(i), failure);
            }
        }
        table.markPublished(confirmed);
        return failures;
    }

    private CompletableFuture<Void> publish(Row row, Deadline deadline) {
        if (row.invalid() != null) {
            return CompletableFuture.failedFuture(new PublishException(Reason.REFUSED, row.invalid()));
        }
        String outage = broker.publisher.outage();
        return outage == null
                ? broker.sendStored(row.message(), deadline)
                : CompletableFuture.failedFuture(new PublishException(Reason.UNANSWERED, outage));
    }

    /** Updates the gauges of the rows that are not published. */
    void measure() {
        for (String state : List.of(OutboxTable.PENDING, OutboxTable.FAILED)) {
            if (counts.put(state, table.count(state)) == null) {
                meters.outboxGauges(state, () -> counts.get(state));
            }
        }
    }
}
