package bizdb

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

const insertIntoInbox = `INSERT INTO backstop_inbox (topic, group_name, ` + keyColumn + `, generation, handled_at) `

// mysqlGroup is the condition for the group's rows, and mysqlKey narrows it to one row.
func (in *GroupInbox) mysqlGroup() string {
	return fmt.Sprintf("topic = %s AND group_name = %s", hexText(in.Topic), hexText(in.Group))
}

func mysqlKey(key string, generation int) string {
	return fmt.Sprintf("%s = %s AND generation = %d", keyColumn, hexText(key), generation)
}

func (in *GroupInbox) mysqlInsert(key string, generation int, handledAt string) string {
	return fmt.Sprintf(insertIntoInbox+`VALUES (%s, %s, %s, %d, %s)`,
		hexText(in.Topic), hexText(in.Group), hexText(key), generation, handledAt)
}

// purgedUntil returns the time of the marker row in Unix microseconds.
func (in *GroupInbox) purgedUntil(ctx context.Context, tx *Tx, lock string) (until sql.NullInt64, err error) {
	err = queryRow(ctx, tx.driver, []any{&until},
		`SELECT `+micros("handled_at")+` FROM backstop_inbox WHERE `+in.mysqlGroup()+` AND `+mysqlKey("", 0)+lock)
	return until, err
}

func (s *mysqlSession) record(ctx context.Context, in *GroupInbox, m wire.Message) (fresh, tooOld bool, err error) {
	if err := s.limitIdleTime(ctx, in.IdleTimeout); err != nil {
		return false, false, err
	}
	handledAt := `UTC_TIMESTAMP(6)`
	if !m.SentAt.IsZero() {
		handledAt = `greatest(UTC_TIMESTAMP(6), ` + mysqlTime(m.SentAt) + `)`
	}
	err = s.tx.exec(ctx, in.mysqlInsert(m.Key, m.Generation, handledAt))
	if isMySQL(err, errDuplicateKey) {
		return false, false, nil
	}
	if err != nil || m.SentAt.IsZero() || time.Since(m.SentAt).Abs() < time.Duration(in.recent.Load()) {
		return err == nil, false, err
	}
	// An ordinary read would fix the transaction's snapshot before the handler has taken its locks. A locking read
	// does not, but it delays the purge, so it is only for old messages.
	until, err := in.purgedUntil(ctx, s.tx, ` LOCK IN SHARE MODE`)
	return true, until.Valid && until.Int64 >= m.SentAt.UnixMicro(), err
}

func (mysql) inInbox(ctx context.Context, tx *Tx, in *GroupInbox, m wire.Message) (found bool, err error) {
	err = queryRow(ctx, tx.driver, []any{&found},
		`SELECT 1 FROM backstop_inbox WHERE `+in.mysqlGroup()+` AND `+mysqlKey(m.Key, m.Generation))
	return found, err
}

func (mysql) inboxRows(ctx context.Context, q Querier, group string, ids []wire.MessageID) ([]InboxRow, error) {
	queries := make([]string, len(ids))
	for i, id := range ids {
		queries[i] = fmt.Sprintf(`SELECT %d, generation FROM backstop_inbox FORCE INDEX (PRIMARY)
			WHERE topic = %s AND group_name = %s AND %s = %s`, i, hexText(id.Topic), hexText(group), keyColumn, hexText(id.Key))
	}
	return queryInboxRows(ctx, q, ids, queries)
}

func (mysql) checkInbox(ctx context.Context, tx *Tx) error {
	return withMySQLRemedy(tx.exec(ctx,
		insertIntoInbox+`SELECT topic, group_name, `+keyColumn+`, generation, handled_at FROM backstop_inbox WHERE false`))
}

func (d mysql) purgeInbox(ctx context.Context, tx *Tx, in *GroupInbox) (more bool, err error) {
	var (
		keys   [][]string
		newest int64
	)
	err = tx.driver.QueryEach(ctx, func(row Row) error {
		var (
			key        string
			generation int
		)
		err := row.Scan(&key, &generation, &newest)
		keys = append(keys, []string{hexText(in.Topic), hexText(in.Group), hexText(key), strconv.Itoa(generation)})
		return err
	}, fmt.Sprintf(`SELECT %s, generation, %s FROM backstop_inbox FORCE INDEX (backstop_inbox_age)
		WHERE %s AND handled_at < %s AND octet_length(%[1]s) > 0 ORDER BY handled_at LIMIT %[5]d FOR UPDATE SKIP LOCKED`,
		keyColumn, micros("handled_at"), in.mysqlGroup(), mysqlAfter(-in.Retention), batchRows))
	if err == nil && len(keys) > 0 {
		err = deleteByKey(ctx, tx, "backstop_inbox", []string{"topic", "group_name", keyColumn, "generation"}, keys)
	}
	if err == nil {
		err = d.advanceMarker(ctx, tx, in, newest)
	}
	return len(keys) == batchRows, withMySQLRemedy(err)
}

// advanceMarker creates the marker row even if nothing was purged. A locking read of a missing row would lock the gap
// around it, and block other handlers' inserts.
func (mysql) advanceMarker(ctx context.Context, tx *Tx, in *GroupInbox, newest int64) error {
	until, err := in.purgedUntil(ctx, tx, "")
	if err != nil {
		return err
	}
	purged := time.UnixMicro(max(newest, until.Int64))
	in.recent.Store(int64(min(in.Retention, time.Since(purged)) / 2))
	if until.Valid && until.Int64 >= newest {
		return nil
	}
	return tx.exec(ctx, in.mysqlInsert("", 0, mysqlTime(purged))+
		` ON DUPLICATE KEY UPDATE handled_at = greatest(handled_at, `+mysqlTime(purged)+`)`)
}

// withMySQLRemedy adds the remedy to errors that an operator must fix.
func withMySQLRemedy(err error) error {
	switch {
	case isMySQL(err, errTableAccessDenied):
		return fmt.Errorf("%w; grant this user SELECT, INSERT, UPDATE and DELETE on backstop_inbox", err)
	case isMySQL(err, errNoSuchTable):
		return fmt.Errorf(`%w; call consumer.Migrate or apply the SQL that "backstop schema --dialect mysql" prints`, err)
	}
	return err
}
