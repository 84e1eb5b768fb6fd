package bizdb

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

// after returns an SQL expression for the current time plus d.
func after(d time.Duration) string {
	return fmt.Sprintf("clock_timestamp() + %d * interval '1 microsecond'", d.Microseconds())
}

// insert writes a row for each message, and sets the message's RowID. The first statement also returns the tracking
// columns, if there are any.
func (s *postgresSession) insert(ctx context.Context, t OutboxTable, batch []Outgoing, track tracking) error {
	if err := s.tx.order(ctx, batch); err != nil {
		return err
	}
	for ; len(batch) > 0; track = (tracking{}) {
		var (
			next   = batch
			values []string
			args   []any
		)
		for bytes := 0; len(batch) > 0 && len(values) < batchRows && bytes < batchBytes; batch = batch[1:] {
			o, n := batch[0], len(args)
			bytes += o.Size()
			values = append(values, fmt.Sprintf("(%s, $%d, $%d, $%d, $%d, $%d, $%d::text::jsonb, $%d, coalesce($%d, ''::bytea), $%d, $%d)",
				after(t.SweepEvery), n+1, n+2, n+3, n+4, n+5, n+6, n+7, n+8, n+9, n+10))
			args = append(args, o.Topic, o.Key, o.SentAt, sql.NullTime{Time: o.NotBefore, Valid: o.Delayed()},
				string(o.Source), jsonText(o.rowHeaders()), o.ContentType, o.Body, o.Via.Exchange, o.Via.RoutingKey)
		}
		err := s.tx.driver.QueryEach(ctx, func(row Row) error {
			o := &next[0]
			next = next[1:]
			return row.Scan(append([]any{&o.RowID}, track.dest...)...)
		}, `INSERT INTO backstop_outbox
			(due_at, topic, key, sent_at, not_before, resend, headers, content_type, body, exchange, routing_key)
			VALUES `+strings.Join(values, ", ")+` RETURNING `+strings.TrimSuffix("id, "+track.columns, ", "), args...)
		if err != nil {
			return fmt.Errorf("write to the outbox: %w", err)
		}
	}
	return nil
}

const postgresOutgoing = `id, topic, key, sent_at, not_before, resend, coalesce(headers::text, 'null'),
	content_type, body, exchange, routing_key`

func scanPostgresOutgoing(row Row, o *Outgoing) error {
	var (
		notBefore sql.NullTime
		headers   []byte
	)
	err := row.Scan(&o.RowID, &o.Topic, &o.Key, &o.SentAt, &notBefore, &o.Source, &headers, &o.ContentType, &o.Body,
		&o.Via.Exchange, &o.Via.RoutingKey)
	o.NotBefore = notBefore.Time
	o.validate(headers)
	return err
}

func (postgres) claim(ctx context.Context, tx *Tx, state string, overdue, lease time.Duration, except []string) ([]Outgoing, error) {
	inOtherDomain, args := "", []any{batchRows, batchBytes, state, overdue.Microseconds()}
	if len(except) > 0 {
		inOtherDomain = ` AND split_part(topic, '.', 1) NOT IN (SELECT json_array_elements_text($5::text::json))`
		args = append(args, jsonText(except))
	}
	return queryAll(ctx, tx.driver, scanPostgresOutgoing, `
		WITH due AS (
			SELECT id, due_at, octet_length(body) + coalesce(octet_length(headers::text), 0) AS size FROM backstop_outbox
			WHERE state = $3 AND due_at <= now() - $4::bigint * interval '1 microsecond'`+inOtherDomain+`
			ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED
		), sized AS (SELECT id, sum(size) OVER (ORDER BY due_at, id) - size AS before FROM due)
		UPDATE backstop_outbox SET due_at = `+after(lease)+` WHERE id = ANY(ARRAY(SELECT id FROM sized WHERE before < $2))
		RETURNING `+postgresOutgoing, args...)
}

// hasID is the condition that a row's ID is in the JSON list $1.
const hasID = `id = ANY(ARRAY(SELECT json_array_elements_text($1::text::json)::bigint))`

func (postgres) readPending(ctx context.Context, tx *Tx, ids []int64) ([]Outgoing, error) {
	// The "|| ''" makes the server use the primary key, and not read every pending row.
	return queryAll(ctx, tx.driver, scanPostgresOutgoing,
		`SELECT `+postgresOutgoing+` FROM backstop_outbox WHERE `+hasID+` AND state || '' = 'pending' ORDER BY id`,
		jsonText(ids))
}

func (postgres) markPublished(ctx context.Context, tx *Tx, ids []int64) error {
	return tx.exec(ctx, `
		UPDATE backstop_outbox SET state = 'published', due_at = now(), cause = '' WHERE id = ANY(ARRAY(
			SELECT id FROM backstop_outbox WHERE `+hasID+` FOR UPDATE SKIP LOCKED))`, jsonText(ids))
}

func (postgres) markRefused(ctx context.Context, tx *Tx, t OutboxTable, r Refusal) ([]int64, error) {
	return queryAll(ctx, tx.driver, scanID, `
		WITH refused AS (
			UPDATE backstop_outbox SET cause = $2, refusals = refusals + $3,
				state = CASE WHEN refusals + $3 >= $4 THEN 'failed' ELSE state END,
				due_at = clock_timestamp() + interval '1 microsecond' * CASE
					WHEN state = 'pending' AND refusals + $3 < $4 THEN $6::bigint
					ELSE least($6::bigint << least(greatest(refusals + $3 - $4, 0), 16), $7::bigint) END
			WHERE id = ANY(ARRAY(SELECT id FROM backstop_outbox WHERE `+hasID+` AND state = $5 FOR UPDATE SKIP LOCKED))
			RETURNING id, state)
		SELECT id FROM refused WHERE state <> $5`,
		jsonText(r.IDs), r.Cause, r.Count, t.Tries, r.State, t.SweepEvery.Microseconds(), maxRetryWait.Microseconds())
}

func (postgres) purgeOutbox(ctx context.Context, tx *Tx, retention time.Duration) (more bool, err error) {
	deleted, err := queryAll(ctx, tx.driver, scanID, `
		DELETE FROM backstop_outbox WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM backstop_outbox WHERE state = 'published' AND due_at < now() - $1::bigint * interval '1 microsecond'
			ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED))
		RETURNING id`, retention.Microseconds(), purgeBatch)
	return len(deleted) == purgeBatch, err
}

func (postgres) count(ctx context.Context, tx *Tx, c *OutboxCount) error {
	return queryRow(ctx, tx.driver, []any{&c.Rows, &c.AgeSeconds}, `
		SELECT count(*)::float8, greatest(extract(epoch FROM now() - min(sent_at)), 0)::float8
		FROM (SELECT sent_at FROM backstop_outbox WHERE state = $1 ORDER BY due_at LIMIT $2) rows`,
		c.State, maxCountedRows)
}

// outboxPage selects the matching rows after an ID, with the arguments from [OutboxFilter.pageArgs]. The "+ 0"
// makes the server use the index on the state. With the primary key it would also read every published row.
const outboxPage = `
	FROM backstop_outbox
	WHERE state IN ($1, $2) AND ($3::text = '' OR topic = $3)
		AND ($4::text IS NULL OR key IN (SELECT json_array_elements_text($4::text::json))) AND id + 0 > $5
	ORDER BY id + 0 LIMIT $6`

func (f OutboxFilter) pageArgs(after int64) []any {
	return []any{cmp.Or(f.State, Pending), cmp.Or(f.State, Failed), f.Topic, jsonText(f.Keys), after, pageRows}
}

func (postgres) list(ctx context.Context, tx *Tx, f OutboxFilter, after int64) ([]OutboxRow, error) {
	return queryAll(ctx, tx.driver, func(row Row, r *OutboxRow) error {
		err := row.Scan(&r.ID, &r.Topic, &r.Key, &r.State, &r.Refusals, &r.SentAt, &r.DueAt, &r.Cause)
		r.SentAt, r.DueAt = r.SentAt.UTC(), r.DueAt.UTC()
		return err
	}, `SELECT id, left(topic, 1000), left(key, 1000), state, refusals, sent_at, due_at, cause`+outboxPage, f.pageArgs(after)...)
}

func (postgres) requeue(ctx context.Context, tx *Tx, f OutboxFilter, after int64) ([]int64, error) {
	return queryAll(ctx, tx.driver, scanID, `
		UPDATE backstop_outbox SET state = 'pending', refusals = 0, due_at = CASE WHEN `+isSQLSend+` THEN due_at ELSE now() END
		WHERE id = ANY(ARRAY(SELECT id `+outboxPage+` FOR UPDATE)) RETURNING id`, f.pageArgs(after)...)
}
