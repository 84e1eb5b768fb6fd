package bizdb

import (
	"context"
	"database/sql"
)

// Row is the current row of a result.
type Row interface{ Scan(dest ...any) error }

// Querier runs Backstop's own statements.
type Querier interface {
	// QueryEach runs a statement, and calls scan for each row.
	QueryEach(ctx context.Context, scan func(Row) error, query string, args ...any) error
}

// Driver is a transaction of database/sql or of pgx.
type Driver interface {
	Querier
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
}

// SQLTx is a [sql.Tx], or a type that wraps one.
type SQLTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt
	Commit() error
	Rollback() error
}

type sqlDriver struct {
	sqlQuerier
	tx SQLTx
}

func (d sqlDriver) Commit(context.Context) error   { return d.tx.Commit() }
func (d sqlDriver) Rollback(context.Context) error { return d.tx.Rollback() }

// sqlQuerier is a transaction or a connection of database/sql.
type sqlQuerier struct {
	sql interface {
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

func (q sqlQuerier) QueryEach(ctx context.Context, scan func(Row) error, query string, args ...any) error {
	rows, err := q.sql.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// queryRow runs a statement that returns at most one row. Without a row, it leaves dest unchanged.
func queryRow(ctx context.Context, q Querier, dest []any, query string, args ...any) error {
	return q.QueryEach(ctx, func(row Row) error { return row.Scan(dest...) }, query, args...)
}

func queryAll[T any](ctx context.Context, q Querier, scan func(Row, *T) error, query string, args ...any) ([]T, error) {
	var all []T
	err := q.QueryEach(ctx, func(row Row) error {
		all = append(all, *new(T))
		return scan(row, &all[len(all)-1])
	}, query, args...)
	return all, err
}

func scanID(row Row, id *int64) error { return row.Scan(id) }

func scanText(row Row, text *string) error { return row.Scan(text) }
