package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Types;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.Locale;
import org.springframework.jdbc.core.SqlParameterValue;

/**
 * The differences in SQL between the databases. Times are passed as UTC text and read as numbers, and MySQL gets text
 * as bytes. So a statement means the same with any time zone and character set.
 */
enum Dialect {
    POSTGRESQL("key", "now()", "(?::text || '+00')::timestamptz", "backstop schema"),
    /** MySQL and MariaDB. */
    MYSQL("`key`", "UTC_TIMESTAMP(6)", "CAST(? AS DATETIME(6))", "backstop schema --dialect mysql");

    /** A column that makes PostgreSQL's COMMIT wait for the disk, because a message is published or acked after it. */
    static final String DURABLE_COMMIT = "CASE current_setting('synchronous_commit')"
            + " WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE '' END";

    private static final DateTimeFormatter UTC =
            DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSS", Locale.ROOT).withZone(ZoneOffset.UTC);

    /** The name of the column "key". */
    final String key;

    final String now;
    /** The placeholder for a {@link #time}. */
    final String timeParameter;

    final String schemaCommand;

    Dialect(String key, String now, String timeParameter, String schemaCommand) {
        this.key = key;
        this.now = now;
        this.timeParameter = timeParameter;
        this.schemaCommand = schemaCommand;
    }

    /** Returns an expression for the current time plus a duration. */
    String after(Duration duration) {
        return this == MYSQL
                ? "(UTC_TIMESTAMP(6) + INTERVAL " + duration.toMillis() * 1000 + " MICROSECOND)"
                : "(statement_timestamp() + " + duration.toMillis() + " * interval '1 millisecond')";
    }

    /** Returns an expression for a time in Unix milliseconds. */
    String millis(String time) {
        return this == MYSQL
                ? "(TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', " + time + ") DIV 1000)"
                : "(extract(epoch FROM " + time + ") * 1000)::bigint";
    }

    /** Names a table for a statement that locks rows. MySQL would scan a small one, and wait for users' rows. */
    String table(String name, String index) {
        return this == MYSQL ? name + " FORCE INDEX (" + index + ")" : name;
    }

    /** Returns the argument for a time in Unix milliseconds, which is NULL for 0. */
    static Object time(long millis) {
        return new SqlParameterValue(Types.VARCHAR, millis == 0 ? null : UTC.format(Instant.ofEpochMilli(millis)));
    }

    Object text(String value) {
        return this == MYSQL ? value.getBytes(UTF_8) : value;
    }

    /** Reads a text column, and returns "" for NULL. */
    String text(ResultSet row, String column) throws SQLException {
        if (this == POSTGRESQL) {
            String text = row.getString(column);
            return text == null ? "" : text;
        }
        return new String(bytes(row, column), UTF_8);
    }

    static byte[] bytes(ResultSet row, String column) throws SQLException {
        byte[] bytes = row.getBytes(column);
        return bytes == null ? new byte[0] : bytes;
    }
}
