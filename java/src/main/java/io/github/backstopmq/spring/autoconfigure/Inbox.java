package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import io.github.backstopmq.spring.PermanentFailureException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.DefaultTransactionDefinition;

/** One group's rows of backstop_inbox. The marker, a row with the empty key, has the time of the newest purged row. */
final class Inbox {
    /** The database is the cause of a failure, and not the message. So the failure does not use a try. */
    static final class UnavailableException extends RuntimeException {
        UnavailableException(Throwable cause) {
            super("cannot write to the inbox: " + Failures.describe(cause), cause);
        }
    }

    interface Work {
        void run() throws Throwable;
    }

    private static final int PURGE_ROWS = 500;
    private static final String INSERT = " INTO backstop_inbox (topic, group_name, %s, generation, handled_at) ";

    private final Database db;
    private final Schema schema;
    private final PlatformTransactionManager manager;
    private final String topic;
    private final String group;
    private final Duration retention;
    private final Duration idleTimeout;
    /** No row of a message that is younger than this has been purged, with a wide margin. */
    private volatile long recentMillis;

    Inbox(
            Transactions transactions,
            PlatformTransactionManager manager,
            String topic,
            String group,
            BackstopProperties properties) {
        this.db = transactions.db;
        this.schema = transactions.schema;
        this.manager = manager;
        this.topic = topic;
        this.group = group;
        retention = properties.inbox().retention();
        idleTimeout = properties.listener().timeout().plusSeconds(1);
    }

    /** Runs work in a transaction that also records the message. It does nothing if the message is recorded already. */
    void handleOnce(WireMessage m, Work work) throws Throwable {
        var attempt = new Attempt(m, work);
        try {
            attempt.run();
        } catch (Throwable e) {
            boolean badData = Failures.hasState(e, "22");
            if ((!attempt.recorded && !badData) || Failures.refusesWrites(e) || !db.answersPing()) {
                throw new UnavailableException(e);
            }
            if (attempt.endedEarly && has(m)) { // another try would find the row, and report a success
                throw new PermanentFailureException(
                        "a statement has committed a part of the listener's work; undo or finish it by hand, then"
                                + " replay the message with --force or discard it",
                        e);
            }
            throw e;
        }
    }

    /** One transaction. */
    private final class Attempt {
        final WireMessage m;
        final Work work;
        boolean recorded;
        boolean endedEarly;

        Attempt(WireMessage m, Work work) {
            this.m = m;
            this.work = work;
        }

        void run() throws Throwable {
            TransactionStatus status = manager.getTransaction(new DefaultTransactionDefinition());
            try {
                schema.require(Schema.INBOX);
                db.prepareWrites(idleTimeout);
                boolean fresh = record(m);
                boolean tooOld = fresh && m.generation == 0 && mayHaveBeenPurged(m);
                recorded = true;
                if (tooOld) {
                    throw new PermanentFailureException("the message was first sent before the inbox's last purge, so"
                            + " it may have been handled already; if it was not, replay it with --force");
                }
                if (fresh) {
                    runWork();
                }
            } catch (Throwable e) {
                try {
                    manager.rollback(status);
                } catch (RuntimeException broken) {
                    e.addSuppressed(broken);
                }
                throw e;
            }
            manager.commit(status);
        }

        /** Runs the work, and makes the commit fail if the work has caught an exception that ended the transaction. */
        private void runWork() throws Throwable {
            TransactionSends sends = TransactionSends.current();
            if (!db.isMySql()) {
                sends.checkLast(db::requireNotFailed);
                work.run();
                return;
            }
            db.jdbc.execute("SAVEPOINT backstop_inbox");
            sends.checkLast(() -> {
                releaseSavepoint();
                if (endedEarly) {
                    throw new BackstopException("the database ended the listener's transaction early, because of a"
                            + " deadlock or of a statement that commits; do not catch a deadlock");
                }
            });
            try {
                work.run();
            } catch (Throwable e) {
                releaseSavepoint();
                throw e;
            }
        }

        private void releaseSavepoint() {
            endedEarly = !db.release("backstop_inbox");
        }
    }

    /**
     * Adds the message's row, and reports whether it had none. The row's time is never before the message's, so a
     * message whose row was purged always counts as too old.
     */
    private boolean record(WireMessage m) {
        Dialect d = db.dialect();
        var arguments = arguments(m.key, m.generation);
        arguments.add(Dialect.time(Math.max(m.sentAt, 1)));
        String row = INSERT.formatted(d.key) + "SELECT ?, ?, ?, ?, greatest(" + d.now + ", " + d.timeParameter + ")";
        if (d == Dialect.MYSQL) {
            return db.jdbc.update("INSERT IGNORE" + row, arguments.toArray()) == 1;
        }
        // ON CONFLICT misses a row that a purge has just deleted, and an older snapshot misses that purge's marker.
        if (isOld(m)) {
            row += " WHERE NOT EXISTS (SELECT FROM backstop_inbox WHERE " + isRow() + ")";
            arguments.addAll(arguments(m.key, m.generation));
        }
        return db.jdbc.update("INSERT" + row + " ON CONFLICT DO NOTHING", arguments.toArray()) == 1;
    }

    private boolean isOld(WireMessage m) {
        return m.sentAt != 0 && Math.abs(System.currentTimeMillis() - m.sentAt) >= recentMillis;
    }

    private boolean mayHaveBeenPurged(WireMessage m) {
        // On MySQL, an ordinary read would fix the transaction's snapshot before the listener has taken its locks.
        return isOld(m) && purgedUntil(db.isMySql() ? " LOCK IN SHARE MODE" : "") >= m.sentAt;
    }

    /** Returns the marker's time, or -1 if there is no marker. */
    private long purgedUntil(String lock) {
        String sql = "SELECT " + db.dialect().millis("handled_at") + " FROM backstop_inbox WHERE " + isRow() + lock;
        List<Long> found =
                db.jdbc.queryForList(sql, Long.class, arguments("", 0).toArray());
        return found.isEmpty() ? -1 : found.get(0);
    }

    private boolean has(WireMessage m) {
        String sql = "SELECT 1 FROM backstop_inbox WHERE " + isRow();
        return !db.jdbc
                .queryForList(sql, arguments(m.key, m.generation).toArray())
                .isEmpty();
    }

    /** Deletes a batch of old rows, advances the marker, and reports whether the batch was full. */
    boolean purge() {
        schema.require(Schema.INBOX);
        return db.housekeep(() -> {
            Dialect d = db.dialect();
            record Old(String key, int generation, long millis) {}
            List<Old> rows = db.jdbc.query(
                    "SELECT " + d.key + ", generation, " + d.millis("handled_at") + " FROM "
                            + d.table("backstop_inbox", "backstop_inbox_age")
                            + " WHERE topic = ? AND group_name = ? AND "
                            + (d == Dialect.MYSQL ? "octet_length(`key`) > 0" : "key <> ''") + " AND handled_at < "
                            + d.after(retention.negated()) + " ORDER BY handled_at LIMIT " + PURGE_ROWS
                            + " FOR UPDATE SKIP LOCKED",
                    (row, number) -> new Old(d.text(row, "key"), row.getInt(2), row.getLong(3)),
                    d.text(topic),
                    d.text(group));
            db.jdbc.batchUpdate(
                    "DELETE FROM backstop_inbox WHERE " + isRow(),
                    rows.stream()
                            .map(row -> arguments(row.key(), row.generation()).toArray())
                            .toList());
            advanceMarker(rows.isEmpty() ? 1 : rows.get(rows.size() - 1).millis());
            return rows.size() == PURGE_ROWS;
        });
    }

    /** This also creates the marker if nothing was purged, because MySQL would lock the gap around a missing row. */
    private void advanceMarker(long newest) {
        Dialect d = db.dialect();
        long before = purgedUntil("");
        recentMillis = Math.min(retention.toMillis(), System.currentTimeMillis() - Math.max(before, newest)) / 2;
        if (before >= newest) {
            return;
        }
        var arguments = arguments("", 0);
        arguments.addAll(List.of(Dialect.time(newest), Dialect.time(newest)));
        String onDuplicate = d == Dialect.MYSQL
                ? "ON DUPLICATE KEY UPDATE"
                : "ON CONFLICT (topic, group_name, key, generation) DO UPDATE SET";
        db.jdbc.update(
                "INSERT" + INSERT.formatted(d.key) + "VALUES (?, ?, ?, ?, " + d.timeParameter + ") " + onDuplicate
                        + " handled_at = greatest(backstop_inbox.handled_at, " + d.timeParameter + ")",
                arguments.toArray());
    }

    /** On PostgreSQL the key is a subquery, so that the planner cannot choose the partial index and read all of it. */
    private String isRow() {
        return "topic = ? AND group_name = ? AND " + (db.isMySql() ? "`key` = ?" : "key = (SELECT ?::text)")
                + " AND generation = ?";
    }

    private List<Object> arguments(String key, int generation) {
        Dialect d = db.dialect();
        return new ArrayList<>(List.of(d.text(topic), d.text(group), d.text(key), generation));
    }
}
