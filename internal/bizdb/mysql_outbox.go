package bizdb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// partBytes is the most of a body that one row holds. In hexadecimal, and with the largest headers, a row then
	// fits in statementBytes.
	partBytes      = 256 << 10
	statementBytes = minPacket - 64<<10

	byID  = ` backstop_outbox FORCE INDEX (PRIMARY) `
	byDue = ` backstop_outbox FORCE INDEX (backstop_outbox_due) `
	// bodyColumn is quoted, because BODY is a keyword in MariaDB's Oracle mode.
	bodyColumn = "`body`"
)

// stateText returns the SQL for a state of a row that is not published.
func stateText(state string) string {
	if state == Failed {
		return "'failed'"
	}
	return "'pending'"
}

// insert writes a row for each message, and sets the message's RowID.
func (s *mysqlSession) insert(ctx context.Context, t OutboxTable, batch []Outgoing) error {
	if err := s.tx.order(ctx, batch); err != nil {
		return err
	}
	for len(batch) > 0 {
		n, err := s.insertSome(ctx, t, batch)
		if err != nil {
			return fmt.Errorf("write to the outbox: %w", err)
		}
		batch = batch[n:]
	}
	return nil
}

// insertSome writes as many rows as fit in one statement, and their parts. It returns the number of rows.
func (s *mysqlSession) insertSome(ctx context.Context, t OutboxTable, batch []Outgoing) (int, error) {
	var values []string
	for bytes := 0; len(values) < min(len(batch), batchRows); {
		o := batch[len(values)]
		row := fmt.Sprintf("(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %d)",
			mysqlAfter(t.SweepEvery), hexText(o.Topic), hexText(o.Key), mysqlTime(o.SentAt), mysqlTime(o.NotBefore),
			hexText(string(o.Source)), hexText(jsonText(o.rowHeaders()).String), hexOrNull(o.ContentType),
			hexOrNull(o.Via.Exchange), hexOrNull(o.Via.RoutingKey),
			hexOrNull(o.Body[:min(len(o.Body), partBytes)]), max(len(o.Body)-1, 0)/partBytes)
		if bytes += len(row); bytes > statementBytes && len(values) > 0 {
			break
		}
		values = append(values, row)
	}
	res, err := s.tx.sql.ExecContext(ctx, `INSERT INTO backstop_outbox (due_at, topic, `+keyColumn+`, sent_at, not_before,
		resend, headers, content_type, exchange, routing_key, `+bodyColumn+`, parts) VALUES `+strings.Join(values, ", "))
	if err != nil {
		return 0, err
	}
	first, err := res.LastInsertId()
	if err != nil {
		return 0, err
	}
	for i := range values {
		// InnoDB reserves the IDs of a list of values together, in every innodb_autoinc_lock_mode.
		o := &batch[i]
		o.RowID = first + int64(i)*s.settings.idStep
		for part := 1; part*partBytes < len(o.Body); part++ {
			bytes := o.Body[part*partBytes : min((part+1)*partBytes, len(o.Body))]
			err := s.tx.exec(ctx, fmt.Sprintf(`INSERT INTO backstop_outbox_parts (outbox_id, part, bytes) VALUES (%d, %d, %s)`,
				o.RowID, part, hexText(bytes)))
			if err != nil {
				return 0, err
			}
		}
	}
	return len(values), nil
}

// read returns those of the given rows that are in the given state, with their whole bodies.
func (mysql) read(ctx context.Context, tx *Tx, state string, ids []int64) ([]Outgoing, error) {
	type stored struct {
		Outgoing
		headers []byte
		parts   int
	}
	rows, err := queryAll(ctx, tx.driver, func(row Row, o *stored) error {
		var (
			sentAt                       int64
			notBefore                    sql.NullInt64
			contentType, exchange, route []byte
		)
		err := row.Scan(&o.RowID, &o.Topic, &o.Key, &sentAt, &notBefore, &o.Source, &o.headers, &contentType,
			&exchange, &route, &o.Body, &o.parts)
		o.SentAt, o.ContentType = time.UnixMicro(sentAt).UTC(), string(contentType)
		o.Via.Exchange, o.Via.RoutingKey = string(exchange), string(route)
		if notBefore.Valid {
			o.NotBefore = time.UnixMicro(notBefore.Int64).UTC()
		}
		return err
	}, fmt.Sprintf(`SELECT id, topic, %s, coalesce(%s, 0), %s, resend, coalesce(headers, 'null'), content_type, exchange,
		routing_key, %s, parts FROM %s WHERE id IN (%s) AND state = %s ORDER BY id LIMIT %d`,
		keyColumn, micros("sent_at"), micros("not_before"), bodyColumn, byID, idList(ids), stateText(state), len(ids)))
	if err != nil {
		return nil, err
	}
	all := make([]Outgoing, len(rows))
	for i, o := range rows {
		if o.parts > 0 {
			parts, err := queryAll(ctx, tx.driver, func(row Row, bytes *[]byte) error { return row.Scan(bytes) },
				fmt.Sprintf(`SELECT bytes FROM backstop_outbox_parts WHERE outbox_id = %d ORDER BY part LIMIT %d`, o.RowID, o.parts))
			if err != nil {
				return nil, err
			}
			if len(parts) < o.parts {
				o.Err = errors.New("a part of the body is missing from backstop_outbox_parts")
			}
			o.Body = slices.Concat(append([][]byte{o.Body}, parts...)...)
		}
		o.validate(o.headers)
		all[i] = o.Outgoing
	}
	return all, nil
}

func (d mysql) readPending(ctx context.Context, tx *Tx, ids []int64) ([]Outgoing, error) {
	return d.read(ctx, tx, Pending, ids)
}

func (d mysql) claim(ctx context.Context, tx *Tx, state string, overdue, lease time.Duration, except []string) ([]Outgoing, error) {
	inOtherDomain := ""
	if len(except) > 0 {
		inOtherDomain = ` AND substring_index(topic, '.', 1) NOT IN (` + commaList(except, hexText) + `)`
	}
	var (
		ids   []int64
		bytes int64
	)
	err := tx.driver.QueryEach(ctx, func(row Row) error {
		var id, size int64
		err := row.Scan(&id, &size)
		if bytes < batchBytes {
			ids, bytes = append(ids, id), bytes+size
		}
		return err
	}, fmt.Sprintf(`SELECT id, coalesce(octet_length(%s), 0) + coalesce(octet_length(headers), 0) + parts * %d FROM %s
		WHERE state = %s AND due_at <= %s%s ORDER BY due_at LIMIT %d FOR UPDATE SKIP LOCKED`,
		bodyColumn, partBytes, byDue, stateText(state), mysqlAfter(-overdue), inOtherDomain, batchRows))
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	if err := d.update(ctx, tx, ids, `due_at = `+mysqlAfter(lease)); err != nil {
		return nil, err
	}
	return d.read(ctx, tx, state, ids)
}

func (mysql) update(ctx context.Context, tx *Tx, ids []int64, set string) error {
	if len(ids) == 0 {
		return nil
	}
	return tx.exec(ctx, `UPDATE`+byID+`SET `+set+` WHERE id IN (`+idList(ids)+`)`)
}

func (d mysql) markPublished(ctx context.Context, tx *Tx, ids []int64) error {
	ids, err := queryAll(ctx, tx.driver, scanID,
		fmt.Sprintf(`SELECT id FROM %s WHERE id IN (%s) LIMIT %d FOR UPDATE SKIP LOCKED`, byID, idList(ids), len(ids)))
	if err != nil {
		return err
	}
	return d.update(ctx, tx, ids, `state = 'published', due_at = UTC_TIMESTAMP(6), cause = NULL`)
}

func (d mysql) markRefused(ctx context.Context, tx *Tx, t OutboxTable, r Refusal) (failed []int64, err error) {
	byRefusals := map[int][]int64{}
	err = tx.driver.QueryEach(ctx, func(row Row) error {
		var (
			id       int64
			refusals int
		)
		err := row.Scan(&id, &refusals)
		byRefusals[refusals+r.Count] = append(byRefusals[refusals+r.Count], id)
		return err
	}, fmt.Sprintf(`SELECT id, refusals FROM %s WHERE id IN (%s) AND state = %s LIMIT %d FOR UPDATE SKIP LOCKED`,
		byID, idList(r.IDs), stateText(r.State), len(r.IDs)))
	if err != nil {
		return nil, err
	}
	for refusals, ids := range byRefusals {
		state, wait := r.State, t.SweepEvery
		if state == Pending && refusals >= t.Tries {
			state, failed = Failed, append(failed, ids...)
		}
		if state == Failed {
			wait = min(t.SweepEvery<<min(max(refusals-t.Tries, 0), 16), maxRetryWait)
		}
		err := d.update(ctx, tx, ids, fmt.Sprintf(`state = %s, refusals = %d, cause = %s, due_at = %s`,
			stateText(state), refusals, hexOrNull(r.Cause), mysqlAfter(wait)))
		if err != nil {
			return nil, err
		}
	}
	return failed, nil
}

func (d mysql) purgeOutbox(ctx context.Context, tx *Tx, retention time.Duration) (more bool, err error) {
	var (
		ids   []int64
		parts [][]string
	)
	err = tx.driver.QueryEach(ctx, func(row Row) error {
		var id, n int64
		err := row.Scan(&id, &n)
		if len(parts) >= batchRows {
			more = true
			return err
		}
		ids = append(ids, id)
		// Whole primary keys lock only their own rows. A range would also wait for the row after it.
		for part := range n {
			parts = append(parts, []string{fmt.Sprint(id), fmt.Sprint(part + 1)})
		}
		return err
	}, fmt.Sprintf(`SELECT id, parts FROM %s WHERE state = 'published' AND due_at < %s ORDER BY due_at
		LIMIT %d FOR UPDATE SKIP LOCKED`, byDue, mysqlAfter(-retention), batchRows))
	if err != nil || len(ids) == 0 {
		return false, err
	}
	if len(parts) > 0 {
		if err := deleteByKey(ctx, tx, "backstop_outbox_parts", []string{"outbox_id", "part"}, parts); err != nil {
			return false, err
		}
	}
	return more || len(ids) == batchRows, d.deleteRows(ctx, tx, ids)
}

func (mysql) count(ctx context.Context, tx *Tx, c *OutboxCount) error {
	err := queryRow(ctx, tx.driver, []any{&c.Rows, &c.AgeSeconds}, fmt.Sprintf(`
		SELECT count(*), coalesce(TIMESTAMPDIFF(MICROSECOND, min(sent_at), UTC_TIMESTAMP(6)), 0)
		FROM (SELECT sent_at FROM %s WHERE state = %s ORDER BY due_at LIMIT %d) counted`,
		byDue, stateText(c.State), maxCountedRows))
	c.AgeSeconds = max(c.AgeSeconds/1e6, 0)
	return err
}

// mysqlPage selects the matching rows after an ID.
func (f OutboxFilter) mysqlPage(after int64) string {
	where := fmt.Sprintf(`state IN (%s, %s) AND id > %d`,
		stateText(cmp.Or(f.State, Pending)), stateText(cmp.Or(f.State, Failed)), after)
	if f.Topic != "" {
		where += ` AND topic = ` + hexText(f.Topic)
	}
	if len(f.Keys) > 0 {
		where += ` AND ` + keyColumn + ` IN (` + commaList(f.Keys, hexText) + `)`
	}
	return fmt.Sprintf(` FROM %s WHERE %s ORDER BY id LIMIT %d`, byDue, where, pageRows)
}

func (mysql) list(ctx context.Context, tx *Tx, f OutboxFilter, after int64) ([]OutboxRow, error) {
	return queryAll(ctx, tx.driver, func(row Row, r *OutboxRow) error {
		var (
			sentAt, dueAt sql.NullInt64
			cause         []byte
		)
		err := row.Scan(&r.ID, &r.Topic, &r.Key, &r.State, &r.Refusals, &sentAt, &dueAt, &cause)
		r.SentAt, r.DueAt, r.Cause = time.UnixMicro(sentAt.Int64).UTC(), time.UnixMicro(dueAt.Int64).UTC(), string(cause)
		return err
	}, `SELECT id, topic, `+keyColumn+`, state, refusals, `+micros("sent_at")+`, `+micros("due_at")+`, cause`+f.mysqlPage(after))
}

func (d mysql) requeue(ctx context.Context, tx *Tx, f OutboxFilter, after int64) ([]int64, error) {
	ids, err := queryAll(ctx, tx.driver, scanID, `SELECT id`+f.mysqlPage(after)+` FOR UPDATE`)
	if err != nil {
		return nil, err
	}
	return ids, d.update(ctx, tx, ids,
		`state = 'pending', refusals = 0, due_at = CASE WHEN `+isSQLSend+` THEN due_at ELSE UTC_TIMESTAMP(6) END`)
}
