package bizdb

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

// mysql is the dialect of MySQL and MariaDB.
//
// Its statements have no arguments. Text is written in hexadecimal, and times are written in UTC and read as numbers.
// So a statement takes one round trip, and means the same with any character set, time zone, sql_mode and DSN.
//
// Each statement that locks rows names its index. On a small table the server would rather scan, and would then wait
// for the rows of users' running transactions.
type mysql struct{}

// These are MySQL's error numbers.
const (
	errDuplicateKey          = 1062
	errTableAccessDenied     = 1142
	errNoSuchTable           = 1146
	errNoSuchSavepoint       = 1305
	errTransactionInProgress = 1568
)

// minPacket is the smallest max_allowed_packet that any version has had as its default. No statement is longer.
const minPacket = 1 << 20

// keyColumn is quoted, because KEY is a reserved word.
const keyColumn = "`key`"

func isMySQL(err error, number int) bool {
	got, _ := outage.MySQL(err)
	return got == number
}

// mayUndoEarlierWrites reports whether err is a MySQL error after which a transaction must not continue. A deadlock
// rolls back the whole transaction, and so do other errors with some settings. The server then runs each later
// statement by itself, and the COMMIT succeeds. Only errors in the statement's own text or data are known to be safe.
func mayUndoEarlierWrites(err error) bool {
	number, state := outage.MySQL(err)
	return number != 0 && !slices.Contains([]string{"01", "02", "21", "22", "23", "42", "45"}, state[:2])
}

func hexText[T string | []byte](v T) string { return "X'" + hex.EncodeToString([]byte(v)) + "'" }

// hexOrNull writes empty text as NULL.
func hexOrNull[T string | []byte](v T) string {
	if len(v) == 0 {
		return "NULL"
	}
	return hexText(v)
}

// mysqlTime writes the zero time as NULL.
func mysqlTime(t time.Time) string {
	if t.IsZero() {
		return "NULL"
	}
	return t.UTC().Format("TIMESTAMP '2006-01-02 15:04:05.000000'")
}

// mysqlAfter returns an SQL expression for the current time plus d.
func mysqlAfter(d time.Duration) string {
	return fmt.Sprintf("(UTC_TIMESTAMP(6) + INTERVAL %d MICROSECOND)", d.Microseconds())
}

// micros returns an SQL expression for a time column in Unix microseconds.
func micros(column string) string {
	return "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', " + column + ")"
}

// commaList joins the SQL of each value.
func commaList[T any](values []T, text func(T) string) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = text(v)
	}
	return strings.Join(texts, ", ")
}

func idList(ids []int64) string {
	return commaList(ids, func(id int64) string { return strconv.FormatInt(id, 10) })
}

// deleteByKey deletes the rows that have the given primary keys. Each key has one SQL value for each of the columns.
//
// It joins the keys to the table, so that each is one look-up. With a WHERE, MariaDB scans a small table in spite of
// FORCE INDEX, and then waits for the rows of running transactions.
func deleteByKey(ctx context.Context, tx *Tx, table string, columns []string, keys [][]string) error {
	named, equal := make([]string, len(columns)), make([]string, len(columns))
	for i, column := range columns {
		named[i], equal[i] = keys[0][i]+" AS "+column, "t."+column+" = k."+column
	}
	rows := []string{strings.Join(named, ", ")}
	for _, key := range keys[1:] {
		rows = append(rows, strings.Join(key, ", "))
	}
	return tx.exec(ctx, `DELETE t FROM (SELECT `+strings.Join(rows, " UNION ALL SELECT ")+`) k
		STRAIGHT_JOIN `+table+` t FORCE INDEX (PRIMARY) ON `+strings.Join(equal, " AND "))
}

var createdTable = regexp.MustCompile(`CREATE TABLE IF NOT EXISTS (\w+)`)

// engines returns the storage engine of each table of t, or "" for a missing one.
func (mysql) engines(ctx context.Context, tx *Tx, t Table) ([]string, error) {
	var engines []string
	for _, match := range createdTable.FindAllStringSubmatch(t.MySQL, -1) {
		var engine string
		err := queryRow(ctx, tx.driver, []any{&engine}, `SELECT coalesce(engine, table_type) FROM information_schema.tables
			WHERE table_schema = DATABASE() AND table_name = '`+match[1]+`'`)
		if err != nil {
			return nil, err
		}
		engines = append(engines, engine)
	}
	return engines, nil
}

func (d mysql) tableExists(ctx context.Context, tx *Tx, t Table) (bool, error) {
	engines, err := d.engines(ctx, tx, t)
	return !slices.Contains(engines, ""), err
}

func (mysql) createTable(ctx context.Context, db *sql.DB, t Table) error {
	for statement := range strings.SplitSeq(strings.TrimSuffix(t.MySQL, ";\n"), ";\n") {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// variables returns the session's value of each of the named variables that this server has.
func (mysql) variables(ctx context.Context, q Querier, names ...string) (map[string]string, error) {
	values := map[string]string{}
	err := q.QueryEach(ctx, func(row Row) error {
		var name, value string
		err := row.Scan(&name, &value)
		values[name] = value
		return err
	}, `SHOW VARIABLES WHERE Variable_name IN ('`+strings.Join(names, `', '`)+`')`)
	return values, err
}

func (d mysql) checkServer(ctx context.Context, tx *Tx, t Table, log *slog.Logger) error {
	engines, err := d.engines(ctx, tx, t)
	if err != nil {
		return err
	}
	for _, engine := range engines {
		if engine != "InnoDB" {
			return unusable("table %s uses the engine %s, which may not roll back with your transactions; "+
				"run ALTER TABLE with ENGINE = InnoDB on each table whose name starts with %[1]s", t.Name, engine)
		}
	}
	v, err := d.variables(ctx, tx.driver,
		"max_allowed_packet", "log_bin", "binlog_format", "completion_type", "innodb_flush_log_at_trx_commit")
	if err != nil {
		return err
	}
	switch packet, _ := strconv.Atoi(v["max_allowed_packet"]); {
	case packet < minPacket:
		return unusable("the server's max_allowed_packet is %d bytes; raise it to at least 1M", packet)
	case v["log_bin"] == "ON" && v["binlog_format"] == "STATEMENT":
		return unusable("the server's binlog_format is STATEMENT, with which it refuses writes at READ COMMITTED; " +
			"set it to ROW or MIXED")
	case v["completion_type"] != "NO_CHAIN":
		return unusable("completion_type is %s, which changes what COMMIT does; add completion_type=0 to the DSN",
			v["completion_type"])
	}
	if flush := v["innodb_flush_log_at_trx_commit"]; flush == "0" || flush == "2" {
		log.Warn("the server confirms a COMMIT before it is on disk, so a crash can undo a transaction whose message "+
			"was already sent or acknowledged; set innodb_flush_log_at_trx_commit to 1", "value", flush)
	}
	return nil
}
