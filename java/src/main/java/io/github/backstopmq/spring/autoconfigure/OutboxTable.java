package io.github.backstopmq.spring.autoconfigure;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.io.ByteArrayOutputStream;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.springframework.jdbc.core.ArgumentPreparedStatementSetter;
import org.springframework.jdbc.support.GeneratedKeyHolder;
import org.springframework.util.Assert;

/** The statements on backstop_outbox. Go senders may share the table, so a row means the same to both. */
final class OutboxTable {
    /** A row that has been written, with about the size of its message. */
    record RowId(long id, long bytes) {}

    /** A row that has been read. It has either a message or the reason why it is invalid. */
    record Row(long id, String topic, String key, int refusals, WireMessage message, String invalid) {}

    /** The number of rows in a state, up to 100,000, and the time since the oldest of them was sent. */
    record Count(long rows, double ageSeconds) {}

    static final String PENDING = "pending";
    static final String FAILED = "failed";
    /** A batch has at most this many rows, and gets no more once it has this many bytes. */
    static final int BATCH_ROWS = 500;

    static final int BATCH_BYTES = 8 << 20;

    /** MySQL stores a body in parts, so that no statement exceeds a max_allowed_packet of 1 MiB. */
    private static final int PART_BYTES = 256 << 10;

    private static final Duration MAX_RETRY_WAIT = Duration.ofSeconds(30);

    private final Database db;
    private final Json json;
    private final BackstopProperties.Outbox settings;

    OutboxTable(Database db, Json json, BackstopProperties.Outbox settings) {
        this.db = db;
        this.json = json;
        this.settings = settings;
    }

    /** Writes a row in the current transaction. */
    RowId insert(WireMessage m) {
        Dialect d = db.dialect();
        boolean mySql = d == Dialect.MYSQL;
        int parts = mySql ? Math.max(m.body.length - 1, 0) / PART_BYTES : 0;
        Object[] arguments = {
            d.text(m.topic),
            d.text(m.key),
            Dialect.time(m.sentAt),
            Dialect.time(m.notBefore),
            d.text(m.fromLoader ? "loader" : "copy"),
            d.text(m.contentType),
            d.text(m.exchange),
            d.text(m.routingKey),
            d.text(new String(json.write(m.headers), UTF_8)),
            mySql ? part(m.body, 0) : m.body
        };
        String sql = "INSERT INTO backstop_outbox (due_at, topic, " + d.key + ", sent_at, not_before, resend,"
                + " content_type, exchange, routing_key, headers, " + (mySql ? "`body`, parts" : "body") + ") VALUES ("
                + d.after(settings.sweepEvery()) + ", ?, ?, " + d.timeParameter + ", " + d.timeParameter
                + ", ?, ?, ?, ?, " + (mySql ? "?, ?, " + parts : "?::text::jsonb, ?") + ")";
        if (!mySql) {
            String returning = sql + " RETURNING id, " + Dialect.DURABLE_COMMIT;
            return db.jdbc.queryForObject(returning, (row, number) -> new RowId(row.getLong(1), m.size()), arguments);
        }
        db.requirePrimary("");
        var generated = new GeneratedKeyHolder();
        db.jdbc.update(
                connection -> {
                    var statement = connection.prepareStatement(sql, Statement.RETURN_GENERATED_KEYS);
                    new ArgumentPreparedStatementSetter(arguments).setValues(statement);
                    return statement;
                },
                generated);
        long id = Objects.requireNonNull(generated.getKey()).longValue();
        for (int i = 1; i <= parts; i++) {
            db.jdbc.update(
                    "INSERT INTO backstop_outbox_parts (outbox_id, part, bytes) VALUES (?, ?, ?)",
                    id,
                    i,
                    part(m.body, i));
        }
        return new RowId(id, m.size());
    }

    private static byte[] part(byte[] body, int i) {
        return Arrays.copyOfRange(body, i * PART_BYTES, Math.min((i + 1) * PART_BYTES, body.length));
    }

    /** Returns those of the given rows that are committed and in the given state. */
    List<Row> read(String state, List<Long> ids) {
        Dialect d = db.dialect();
        // With concat, the server uses the primary key and does not read every row of that state.
        String sql = "SELECT id, refusals, topic, " + d.key + ", " + d.millis("sent_at") + " AS sent_millis, "
                + d.millis("not_before") + " AS due_millis, resend, headers, content_type, exchange, routing_key, "
                + (d == Dialect.MYSQL ? "`body`, parts" : "body, 0 AS parts") + " FROM backstop_outbox WHERE "
                + hasId(ids) + " AND concat(state) = '" + state + "' ORDER BY id";
        var parts = new HashMap<Long, Integer>();
        List<Row> rows = db.jdbc.query(sql, (row, number) -> {
            parts.put(row.getLong("id"), row.getInt("parts"));
            return scan(d, row);
        });
        return rows.stream().map(row -> complete(row, parts.get(row.id()))).toList();
    }

    private Row scan(Dialect d, ResultSet row) throws SQLException {
        var m = new WireMessage(
                d.text(row, "topic"), d.text(row, "key"), d.text(row, "content_type"), Dialect.bytes(row, "body"));
        m.sentAt = row.getLong("sent_millis");
        m.notBefore = row.getLong("due_millis");
        m.fromLoader = d.text(row, "resend").equals("loader");
        m.exchange = d.text(row, "exchange");
        m.routingKey = d.text(row, "routing_key");
        try {
            readHeaders(m, d.text(row, "headers"));
            return new Row(row.getLong("id"), m.topic, m.key, row.getInt("refusals"), m, null);
        } catch (IllegalArgumentException e) {
            return new Row(row.getLong("id"), m.topic, m.key, row.getInt("refusals"), null, e.getMessage());
        }
    }

    private void readHeaders(WireMessage m, String text) {
        var headers = new HashMap<String, String>();
        if (!text.isEmpty() && json.read(text.getBytes(UTF_8), Map.class) instanceof Map<?, ?> all) {
            all.forEach((name, value) -> {
                Assert.isTrue(value instanceof String, "the headers are not an object of strings");
                headers.put((String) name, (String) value);
            });
        }
        m.order = Objects.requireNonNullElse(headers.remove(WireMessage.ORDER), "");
        m.headers = headers;
    }

    /** Adds the rest of the body to a row, and validates it. Someone may have edited the row. */
    private Row complete(Row row, int parts) {
        WireMessage m = row.message();
        if (m == null) {
            return row;
        }
        try {
            if (parts > 0) {
                List<byte[]> rest = db.jdbc.queryForList(
                        "SELECT bytes FROM backstop_outbox_parts WHERE outbox_id = ? ORDER BY part",
                        byte[].class,
                        row.id());
                Assert.isTrue(rest.size() == parts, "a part of the body is missing from backstop_outbox_parts");
                var body = new ByteArrayOutputStream();
                body.writeBytes(m.body);
                rest.forEach(body::writeBytes);
                m.body = body.toByteArray();
            }
            m.validate();
            Assert.isTrue(m.order.isEmpty() || m.check(json).get("order") != null, "the order is invalid");
            return row;
        } catch (IllegalArgumentException e) {
            return new Row(row.id(), row.topic(), row.key(), row.refusals(), null, e.getMessage());
        }
    }

    /** Leases and returns a batch of the rows that are due. A SQL send is never due: "backstop serve" takes it. */
    List<Row> claim(String state, Duration lease) {
        return db.housekeep(() -> {
            Dialect d = db.dialect();
            String size = d == Dialect.MYSQL
                    ? "coalesce(octet_length(`body`), 0) + coalesce(octet_length(headers), 0) + parts * " + PART_BYTES
                    : "octet_length(body) + coalesce(octet_length(headers::text), 0)";
            List<RowId> due = db.jdbc.query(
                    "SELECT id, " + size + oldest(state, d.now, BATCH_ROWS) + " FOR UPDATE SKIP LOCKED",
                    (row, number) -> new RowId(row.getLong(1), row.getLong(2)));
            var ids = new ArrayList<Long>();
            for (long bytes = 0; ids.size() < due.size() && bytes < BATCH_BYTES; ) {
                RowId next = due.get(ids.size());
                ids.add(next.id());
                bytes += next.bytes();
            }
            update(ids, "due_at = " + d.after(lease));
            return ids.isEmpty() ? List.of() : read(state, ids);
        });
    }

    void markPublished(List<Long> ids) {
        if (!ids.isEmpty()) {
            db.housekeep(
                    () -> update(lock(ids, "true"), "state = 'published', cause = '', due_at = " + db.dialect().now));
        }
    }

    /**
     * Adds a refusal to each of the rows that is still in the state in which it was claimed. A pending row is due again
     * after one sweep. The wait for a failed row doubles with each refusal.
     */
    void markRefused(String state, Map<Row, String> causes) {
        if (causes.isEmpty()) {
            return;
        }
        db.housekeep(() -> {
            Dialect d = db.dialect();
            List<Long> locked = lock(causes.keySet().stream().map(Row::id).toList(), "concat(state) = '" + state + "'");
            causes.forEach((row, cause) -> {
                if (!locked.contains(row.id())) {
                    return;
                }
                int refusals = refusalsAfter(row);
                Duration doubled = settings.sweepEvery()
                        .multipliedBy(1L << Math.min(Math.max(refusals - settings.tries(), 0), 16));
                boolean failed = state.equals(FAILED) || failsNow(row);
                Duration wait = failed && doubled.compareTo(MAX_RETRY_WAIT) > 0 ? MAX_RETRY_WAIT : doubled;
                db.jdbc.update(
                        "UPDATE backstop_outbox SET state = '" + (failed ? FAILED : PENDING) + "', due_at = "
                                + d.after(wait) + ", refusals = ?, cause = ? WHERE id = ?",
                        refusals,
                        d.text(Wire.cleanCause(cause)),
                        row.id());
            });
            return null;
        });
    }

    /** An invalid row uses all its tries at once. */
    private int refusalsAfter(Row row) {
        return Math.max(row.refusals() + 1, row.invalid() == null ? 0 : settings.tries());
    }

    /** Reports whether a pending row has used its tries after one more refusal. */
    boolean failsNow(Row row) {
        return refusalsAfter(row) >= settings.tries();
    }

    /** Deletes a batch of the published rows that are older than the retention, and reports whether it was full. */
    boolean purge() {
        return db.housekeep(() -> {
            Dialect d = db.dialect();
            var rows = new ArrayList<Object[]>();
            var parts = new ArrayList<Object[]>();
            String old = oldest("published", d.after(settings.retention().negated()), BATCH_ROWS);
            db.jdbc.query(
                    "SELECT id, " + (d == Dialect.MYSQL ? "parts" : "0") + old + " FOR UPDATE SKIP LOCKED", row -> {
                        rows.add(new Object[] {row.getLong(1)});
                        for (int part = 1; part <= row.getInt(2); part++) {
                            parts.add(new Object[] {row.getLong(1), part});
                        }
                    });
            // A whole primary key locks only its own row. A list or a range could wait for users' transactions.
            db.jdbc.batchUpdate("DELETE FROM backstop_outbox_parts WHERE outbox_id = ? AND part = ?", parts);
            db.jdbc.batchUpdate("DELETE FROM backstop_outbox WHERE id = ?", rows);
            return rows.size() == BATCH_ROWS;
        });
    }

    Count count(String state) {
        Dialect d = db.dialect();
        return db.jdbc.queryForObject(
                "SELECT count(*), " + d.millis(d.now) + " - " + d.millis("min(sent_at)") + " FROM (SELECT sent_at"
                        + oldest(state, null, 100_000) + ") counted",
                (row, number) -> new Count(row.getLong(1), Math.max(row.getLong(2), 0) / 1000.0));
    }

    /** Returns the end of a query for the rows of a state that are due first, and not after dueBy unless it is null. */
    private String oldest(String state, String dueBy, int limit) {
        return " FROM " + db.dialect().table("backstop_outbox", "backstop_outbox_due") + " WHERE state = '" + state
                + "'" + (dueBy == null ? "" : " AND due_at <= " + dueBy) + " ORDER BY due_at LIMIT " + limit;
    }

    /** Locks rows, and skips those that another replica has locked. Waiting for them could deadlock. */
    private List<Long> lock(List<Long> ids, String condition) {
        return db.jdbc.queryForList(
                "SELECT id FROM " + byId() + " WHERE " + hasId(ids) + " AND " + condition + " FOR UPDATE SKIP LOCKED",
                Long.class);
    }

    private int update(List<Long> ids, String assignments) {
        return ids.isEmpty() ? 0 : db.jdbc.update("UPDATE " + byId() + " SET " + assignments + " WHERE " + hasId(ids));
    }

    private String byId() {
        return db.dialect().table("backstop_outbox", "PRIMARY");
    }

    private static String hasId(List<Long> ids) {
        return ids.stream().map(String::valueOf).collect(joining(", ", "id IN (", ")"));
    }
}
