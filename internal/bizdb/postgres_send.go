package bizdb

import (
	"context"
	"database/sql"
	_ "embed"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

//go:embed postgres_send.sql
var postgresSendSQL string

func (postgres) acceptsSQLSends(ctx context.Context, tx *Tx) (accepts bool, err error) {
	err = queryRow(ctx, tx.driver, []any{&accepts},
		`SELECT to_regprocedure('backstop_send(text, text, text, jsonb, text, interval)') IS NOT NULL`)
	return accepts, err
}

func (d postgres) enableSQLSends(ctx context.Context, db *sql.DB) error {
	return d.createTable(ctx, db, Table{Name: Outbox.Name, PostgreSQL: postgresSendSQL})
}

func (postgres) lockSQLSends(ctx context.Context, tx *Tx) ([]sqlSend, error) {
	return queryAll(ctx, tx.driver, scanSQLSend, `
		SELECT id,
			octet_length(body)::bigint + octet_length(topic) + octet_length(key) + octet_length(content_type) + header_bytes,
			header_bytes,
			coalesce(not_before NOT BETWEEN '2000-01-01' AND sent_at + interval '367 days', false)
		FROM backstop_outbox o, LATERAL (SELECT coalesce(octet_length(headers::text), 0)) AS sizes (header_bytes)
		WHERE state = 'pending' AND `+isSQLSend+` ORDER BY due_at LIMIT $1 FOR UPDATE OF o SKIP LOCKED`,
		sqlBatchRows)
}

func (postgres) deleteRows(ctx context.Context, tx *Tx, ids []int64) error {
	return tx.exec(ctx, `DELETE FROM backstop_outbox WHERE `+hasID, jsonText(ids))
}

func (postgres) leaveToSweep(ctx context.Context, tx *Tx, ids []int64, via wire.Via, wait time.Duration) error {
	return tx.exec(ctx, `UPDATE backstop_outbox SET due_at = `+after(wait)+`, exchange = $2, routing_key = $3 WHERE `+hasID,
		jsonText(ids), via.Exchange, via.RoutingKey)
}

func (postgres) markInvalid(ctx context.Context, tx *Tx, ids []int64, cause string) error {
	return tx.exec(ctx, `UPDATE backstop_outbox SET state = 'failed', cause = $2 WHERE `+hasID, jsonText(ids), cause)
}

func (postgres) topicsFailedWith(ctx context.Context, tx *Tx, cause string) ([]string, error) {
	return queryAll(ctx, tx.driver, scanText, `
		SELECT DISTINCT topic FROM backstop_outbox WHERE state = 'failed' AND `+isSQLSend+` AND cause = $1 LIMIT $2`,
		cause, maxCountedRows)
}
