package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.ConnectionCallback;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceUtils;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** The application's DataSource. Nothing here connects before it is needed, because the database may be down. */
final class Database {
    private static final Duration HOUSEKEEPING_TIMEOUT = Duration.ofSeconds(30);
    private static final int PING_SECONDS = 3;

    final DataSource source;
    final JdbcTemplate jdbc;

    private final TransactionTemplate housekeeping;
    private volatile String product;

    Database(DataSource source) {
        this.source = source;
        jdbc = new JdbcTemplate(source);
        housekeeping = readCommitted(new JdbcTransactionManager(source));
    }

    /** At this level each statement sees the latest commits, and MySQL takes no gap locks. */
    static TransactionTemplate readCommitted(PlatformTransactionManager manager) {
        var template = new TransactionTemplate(manager);
        template.setIsolationLevel(TransactionDefinition.ISOLATION_READ_COMMITTED);
        template.setTimeout((int) HOUSEKEEPING_TIMEOUT.toSeconds());
        return template;
    }

    /** Reports whether a manager's transactions are on this database. Those for JDBC and JPA have this property. */
    boolean isManagedBy(PlatformTransactionManager manager) {
        var bean = new BeanWrapperImpl(manager);
        return bean.isReadableProperty("dataSource") && source.equals(bean.getPropertyValue("dataSource"));
    }

    boolean isSupported() {
        if (product == null) {
            product = jdbc.execute(
                    (ConnectionCallback<String>) c -> c.getMetaData().getDatabaseProductName());
        }
        return List.of("PostgreSQL", "MySQL", "MariaDB").contains(product);
    }

    Dialect dialect() {
        if (!isSupported()) {
            throw new BackstopException("the database is " + product + ", and Backstop's outbox and inbox need"
                    + " PostgreSQL, MySQL or MariaDB; send after the commit, and listen without the inbox");
        }
        return product.equals("PostgreSQL") ? Dialect.POSTGRESQL : Dialect.MYSQL;
    }

    boolean isMySql() {
        return dialect() == Dialect.MYSQL;
    }

    boolean answersPing() {
        try {
            return Boolean.TRUE.equals(jdbc.execute((ConnectionCallback<Boolean>) c -> c.isValid(PING_SECONDS)));
        } catch (DataAccessException e) {
            return false;
        }
    }

    /** Runs Backstop's own writes in a transaction. */
    <T> T housekeep(Supplier<T> work) {
        return housekeeping.execute(status -> {
            prepareWrites(HOUSEKEEPING_TIMEOUT);
            if (!isMySql()) { // a prepared statement would keep the plan that was made for a small table
                jdbc.execute("SET LOCAL enable_seqscan = off");
            }
            return work.get();
        });
    }

    /**
     * Checks that the current transaction can write. It also makes the server end the transaction if that runs no
     * statement for the given time, so that a frozen or disconnected process cannot keep rows locked.
     */
    void prepareWrites(Duration idle) {
        if (!isMySql()) {
            requirePrimary(
                    ", set_config('idle_in_transaction_session_timeout', least(" + idle.toMillis() + ", extract(epoch"
                            + " FROM nullif(current_setting('idle_in_transaction_session_timeout'), '0')::interval)"
                            + " * 1000)::bigint::text, true), " + Dialect.DURABLE_COMMIT);
            return;
        }
        long before = Long.parseLong(requirePrimary(", @@wait_timeout"));
        long seconds = idle.toSeconds() + 1;
        if (seconds < before) {
            afterTransaction(connection -> restore(connection, "SET wait_timeout = " + before));
            jdbc.execute("SET wait_timeout = " + seconds);
        }
    }

    /**
     * Throws unless the current transaction is on a primary. MySQL would let a privileged user write to a replica.
     *
     * @param moreColumns are selected in the same statement, each after a comma
     * @return the value of the last column
     */
    String requirePrimary(String moreColumns) {
        String readOnly = isMySql()
                ? "concat(@@read_only) NOT IN ('0', 'OFF') OR concat(@@innodb_read_only) NOT IN ('0', 'OFF')"
                : "current_setting('transaction_read_only')::boolean";
        return jdbc.queryForObject("SELECT " + readOnly + moreColumns, (row, number) -> {
            if (row.getBoolean(1)) {
                afterTransaction(Database::discard); // after a failover, a new connection may reach the new primary
                throw new BackstopException(
                        "the database is a replica or read-only; point the DataSource at the primary");
            }
            return row.getString(row.getMetaData().getColumnCount());
        });
    }

    /** Throws if PostgreSQL's transaction has failed. The driver would report its COMMIT as a success. */
    void requireNotFailed() {
        jdbc.execute("SELECT 1");
    }

    /** Returns the connection of the current transaction. */
    Connection connection() {
        Connection connection = DataSourceUtils.getConnection(source);
        DataSourceUtils.releaseConnection(connection, source); // the transaction keeps it open
        return connection;
    }

    private void afterTransaction(Consumer<Connection> action) {
        Connection connection = connection();
        TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void afterCompletion(int status) {
                action.accept(connection);
            }
        });
    }

    /** Undoes a change to a session. If that fails, the connection must not be used again. */
    static void restore(Connection connection, String sql) {
        try (var statement = connection.createStatement()) {
            statement.execute(sql);
        } catch (SQLException e) {
            discard(connection);
        }
    }

    static void discard(Connection connection) {
        try {
            connection.abort(Runnable::run);
        } catch (SQLException e) {
            // It is already closed.
        }
    }

    /** Releases a savepoint of MySQL, and reports whether it still existed. */
    boolean release(String savepoint) {
        int noSuchSavepoint = 1305;
        try {
            jdbc.execute("RELEASE SAVEPOINT " + savepoint);
            return true;
        } catch (DataAccessException e) {
            if (Failures.hasNumber(e, noSuchSavepoint)) {
                return false;
            }
            throw e;
        }
    }
}
