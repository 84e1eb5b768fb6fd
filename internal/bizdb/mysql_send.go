package bizdb

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/wire"
)

//go:embed mysql_send.sql
var mysqlSendSQL string

// alterWaitSeconds limits how long the ALTER TABLE waits for running transactions, because new sends wait behind it.
const alterWaitSeconds = 2

func (mysql) acceptsSQLSends(ctx context.Context, tx *Tx) (accepts bool, err error) {
	err = queryRow(ctx, tx.driver, []any{&accepts}, `SELECT count(*) > 0 FROM information_schema.columns
		WHERE table_schema = DATABASE() AND table_name = 'backstop_outbox' AND column_name = 'due_at'
			AND column_default IS NOT NULL`)
	return accepts, err
}

func (mysql) enableSQLSends(ctx context.Context, db *sql.DB) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer outage.Drop(conn) // so that the setting does not stay in the pool
	if _, err := conn.ExecContext(ctx, fmt.Sprintf(`SET lock_wait_timeout = %d`, alterWaitSeconds)); err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, strings.TrimSuffix(mysqlSendSQL, ";\n"))
	return err
}

func (mysql) lockSQLSends(ctx context.Context, tx *Tx) ([]sqlSend, error) {
	const headerBytes = `coalesce(octet_length(headers), 0)`
	return queryAll(ctx, tx.driver, scanSQLSend, fmt.Sprintf(`
		SELECT id, coalesce(octet_length(%[1]s), 0) + %[2]s, %[2]s,
			coalesce(not_before NOT BETWEEN TIMESTAMP '2000-01-01 00:00:00' AND sent_at + INTERVAL 367 DAY, 0)
		FROM %[3]s WHERE state = 'pending' AND %[4]s ORDER BY due_at LIMIT %[5]d FOR UPDATE SKIP LOCKED`,
		bodyColumn, headerBytes, byDue, isSQLSend, sqlBatchRows))
}

func (mysql) deleteRows(ctx context.Context, tx *Tx, ids []int64) error {
	keys := make([][]string, len(ids))
	for i, id := range ids {
		keys[i] = []string{strconv.FormatInt(id, 10)}
	}
	return deleteByKey(ctx, tx, "backstop_outbox", []string{"id"}, keys)
}

func (d mysql) leaveToSweep(ctx context.Context, tx *Tx, ids []int64, via wire.Via, wait time.Duration) error {
	return d.update(ctx, tx, ids, fmt.Sprintf(`due_at = %s, exchange = %s, routing_key = %s`,
		mysqlAfter(wait), hexOrNull(via.Exchange), hexOrNull(via.RoutingKey)))
}

func (d mysql) markInvalid(ctx context.Context, tx *Tx, ids []int64, cause string) error {
	return d.update(ctx, tx, ids, `state = 'failed', cause = `+hexText(cause))
}

func (mysql) topicsFailedWith(ctx context.Context, tx *Tx, cause string) ([]string, error) {
	return queryAll(ctx, tx.driver, scanText, fmt.Sprintf(
		`SELECT DISTINCT topic FROM %s WHERE state = 'failed' AND %s AND cause = %s LIMIT %d`,
		byDue, isSQLSend, hexText(cause), maxCountedRows))
}
