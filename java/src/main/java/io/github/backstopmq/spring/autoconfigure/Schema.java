package io.github.backstopmq.spring.autoconfigure;

import io.github.backstopmq.spring.BackstopException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Checks Backstop's tables and the server's settings. It creates nothing: "backstop schema" prints the SQL. */
final class Schema {
    static final String OUTBOX = "backstop_outbox";
    static final String INBOX = "backstop_inbox";

    private static final int MIN_PACKET = 1 << 20;
    private static final Logger log = LoggerFactory.getLogger(Schema.class);

    private final Database db;
    private final Set<String> checked = ConcurrentHashMap.newKeySet();

    Schema(Database db) {
        this.db = db;
    }

    /** Reports whether the database is supported, and has the table for this user. */
    boolean has(String table) {
        return checked.contains(table) || (db.isSupported() && engine(table) != null);
    }

    /** Throws a BackstopException if the table is missing, or if a setting would break it. */
    void require(String table) {
        if (checked.contains(table)) {
            return;
        }
        boolean withParts = db.isMySql() && table.equals(OUTBOX);
        for (String name : withParts ? List.of(table, table + "_parts") : List.of(table)) {
            String engine = engine(name);
            check(
                    engine != null,
                    "table " + name + " is missing, or this user may not use it: apply the SQL that \""
                            + db.dialect().schemaCommand + "\" prints, and grant SELECT, INSERT, UPDATE and DELETE");
            check(
                    !db.isMySql() || "InnoDB".equals(engine),
                    "table " + name + " uses the engine " + engine + ", which may not roll back with your"
                            + " transactions; run ALTER TABLE " + name + " ENGINE = InnoDB");
        }
        if (db.isMySql()) {
            checkMySql();
        }
        checked.add(table);
    }

    /** Returns null if the table is missing. This must not fail, because it can run in the user's transaction. */
    private String engine(String table) {
        String sql = db.isMySql()
                ? "SELECT max(coalesce(engine, table_type)) FROM information_schema.tables"
                        + " WHERE table_schema = DATABASE() AND table_name = ?"
                : "SELECT CASE WHEN has_table_privilege(to_regclass(?), 'INSERT') THEN 'any' END";
        return db.jdbc.queryForObject(sql, String.class, table);
    }

    private void checkMySql() {
        Map<String, String> v = variables(
                "max_allowed_packet", "log_bin", "binlog_format", "completion_type", "innodb_flush_log_at_trx_commit");
        check(
                Long.parseLong(v.get("max_allowed_packet")) >= MIN_PACKET,
                "the server's max_allowed_packet is too small; raise it to at least 1M");
        check(
                !"ON".equals(v.get("log_bin")) || !"STATEMENT".equals(v.get("binlog_format")),
                "the server's binlog_format is STATEMENT, with which it refuses writes at READ COMMITTED; set it to ROW"
                        + " or MIXED");
        check(
                "NO_CHAIN".equals(v.get("completion_type")),
                "completion_type changes what COMMIT does; add sessionVariables=completion_type=0 to the JDBC URL");
        if (List.of("0", "2").contains(v.get("innodb_flush_log_at_trx_commit"))) {
            log.warn("The database confirms a COMMIT before it is on disk, so a crash can undo a transaction whose"
                    + " message was already sent or acknowledged; set innodb_flush_log_at_trx_commit to 1");
        }
    }

    /** Returns the values of those of MySQL's variables that this server has. */
    Map<String, String> variables(String... names) {
        var values = new HashMap<String, String>();
        db.jdbc.query("SHOW VARIABLES WHERE Variable_name IN ('" + String.join("', '", names) + "')", row -> {
            values.put(row.getString(1), row.getString(2));
        });
        return values;
    }

    private static void check(boolean condition, String problem) {
        if (!condition) {
            throw new BackstopException(problem);
        }
    }
}
