package io.github.backstopmq.spring.autoconfigure;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.concurrent.ThreadLocalRandom;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.jdbc.core.ConnectionCallback;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/**
 * Asks the database about guards. A guard is the ID of a PostgreSQL transaction. MySQL cannot report the state of a
 * transaction, so there it is a named lock that the sender holds until its transaction has ended.
 */
final class Guards {
    enum Status {
        IN_PROGRESS,
        /** On MySQL, every transaction that has ended counts as aborted. A second check follows a commit. */
        ABORTED,
        OTHER
    }

    private static final Logger log = LoggerFactory.getLogger(Guards.class);

    private final Database db;
    private final Schema schema;
    private volatile boolean tested;
    private volatile boolean locksAreSafe;

    Guards(Database db, Schema schema) {
        this.db = db;
        this.schema = schema;
    }

    static String newLock() {
        return Long.toString(ThreadLocalRandom.current().nextLong(Long.MAX_VALUE));
    }

    /** A guard has only digits, so it needs no escaping. */
    static String lockName(String guard) {
        return "'backstop:" + guard + "'";
    }

    /** Call this in a transaction on the primary, so that a proxy does not ask a replica. */
    Status status(String guard) {
        if (db.isMySql()) {
            return isFree(db.jdbc, guard) ? Status.ABORTED : Status.IN_PROGRESS;
        }
        // An ID that the server has not issued yet was lost in a crash or a restore, and pg_xact_status fails on it.
        String status = db.jdbc.queryForObject(
                "SELECT CASE WHEN id > pg_current_xact_id() THEN 'aborted' ELSE pg_xact_status(id) END"
                        + " FROM (SELECT ?::text::xid8 AS id) guard",
                String.class,
                guard);
        return "in progress".equals(status)
                ? Status.IN_PROGRESS
                : "aborted".equals(status) ? Status.ABORTED : Status.OTHER;
    }

    private static boolean isFree(JdbcTemplate jdbc, String guard) {
        return Boolean.TRUE.equals(jdbc.queryForObject("SELECT IS_FREE_LOCK(" + lockName(guard) + ")", Boolean.class));
    }

    /** Reports whether a send may be guarded. On MySQL that is false until {@link #test} has passed. */
    boolean areSafe() {
        return !db.isMySql() || locksAreSafe;
    }

    /** Finds out once whether MySQL's named locks can serve as guards. Call it outside a transaction. */
    void test() {
        if (tested || !db.isMySql()) {
            return;
        }
        var v = schema.variables("wsrep_on", "group_replication_single_primary_mode");
        String problem = "ON".equals(v.get("wsrep_on")) || "OFF".equals(v.get("group_replication_single_primary_mode"))
                ? "the cluster has several primaries, and a named lock is visible on only one"
                : db.jdbc.execute((ConnectionCallback<String>) this::testLock);
        if (problem != null) {
            log.warn("Sends in a transaction use the outbox, because a guarded send is not safe: {}", problem);
        }
        locksAreSafe = problem == null;
        tested = true;
    }

    private String testLock(Connection first) {
        String guard = newLock();
        try (Connection second = db.source.getConnection()) {
            on(first).execute("DO GET_LOCK(" + lockName(guard) + ", 0)");
            second.setAutoCommit(false);
            boolean free = isFree(on(second), guard);
            second.rollback();
            return free ? "a second connection does not see a named lock, so they reach different servers" : null;
        } catch (SQLException e) {
            return "testing the locks takes a second connection: " + e.getMessage();
        } finally {
            Database.restore(first, "DO RELEASE_LOCK(" + lockName(guard) + ")");
        }
    }

    private static JdbcTemplate on(Connection connection) {
        return new JdbcTemplate(new SingleConnectionDataSource(connection, true));
    }
}
