package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import java.sql.Connection;
import java.util.ArrayList;
import java.util.List;

/**
 * The guarded sends of one transaction. They write no row, so each leaves a marker in the transaction. The markers show
 * whether a savepoint or a failed statement has undone a send, even if Spring did not see that happen.
 */
abstract class GuardedSends {
    final Database db;
    /** After {@link #prepare}, these are the sends that commit with the transaction. */
    final List<WireMessage> valid = new ArrayList<>();
    /** After {@link #prepare}, these are the sends that may have been undone. Only the loader can tell. */
    final List<WireMessage> doubtful = new ArrayList<>();

    private GuardedSends(Database db) {
        this.db = db;
    }

    static GuardedSends on(Database db) {
        return db.isMySql() ? new MySql(db) : new PostgreSql(db);
    }

    abstract void add(WireMessage m);

    /** Sorts out the sends right before the COMMIT, and returns the guard. */
    abstract String prepare();

    /** Ends the guard. If the outcome is unknown, the transaction may still be open. */
    void end(boolean outcomeIsKnown) {}

    /** Counts the sends in a transaction-local setting, which needs no WAL and is rolled back with a savepoint. */
    private static final class PostgreSql extends GuardedSends {
        private static final String COUNT =
                "coalesce(nullif(current_setting('backstop.sends', true), ''), '0')::integer";

        PostgreSql(Database db) {
            super(db);
        }

        @Override
        void add(WireMessage m) {
            db.jdbc.query(
                    "SELECT set_config('backstop.sends', (" + COUNT + " + 1)::text, true)::integer",
                    statement -> {},
                    row -> {
                        keep(row.getInt(1) - 1);
                    });
            valid.add(m);
        }

        @Override
        String prepare() {
            // This fails if any statement has failed. The driver would report the COMMIT as a success.
            return db.jdbc
                    .query(
                            "SELECT " + COUNT + ", pg_current_xact_id()::text, " + Dialect.DURABLE_COMMIT,
                            statement -> {},
                            (row, number) -> {
                                keep(row.getInt(1));
                                return row.getString(2);
                            })
                    .get(0);
        }

        private void keep(int count) {
            valid.subList(count, valid.size()).clear();
        }
    }

    /** Sets a savepoint after each send. A deadlock removes it, and so does the end of an earlier savepoint. */
    private static final class MySql extends GuardedSends {
        private Connection connection;
        private String guard;

        MySql(Database db) {
            super(db);
        }

        @Override
        void add(WireMessage m) {
            db.jdbc.execute("SAVEPOINT backstop_send_" + valid.size());
            valid.add(m);
        }

        @Override
        String prepare() {
            for (int i = valid.size() - 1; i >= 0; i--) {
                if (!db.release("backstop_send_" + i)) {
                    doubtful.add(valid.remove(i));
                }
            }
            connection = db.connection();
            guard = Guards.newLock();
            if (!"1".equals(db.requirePrimary(", GET_LOCK(" + Guards.lockName(guard) + ", 0)"))) {
                throw new BackstopException("the database did not grant the lock " + Guards.lockName(guard));
            }
            return guard;
        }

        @Override
        void end(boolean outcomeIsKnown) {
            if (guard == null) {
                return;
            }
            if (outcomeIsKnown) {
                Database.restore(connection, "DO RELEASE_LOCK(" + Guards.lockName(guard) + ")");
            } else {
                Database.discard(connection);
            }
        }
    }
}
