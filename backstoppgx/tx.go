package backstoppgx

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
)

// driver runs Backstop's own statements in a transaction of pgx.
type driver struct{ pgx.Tx }

func (d driver) QueryEach(ctx context.Context, scan func(bizdb.Row) error, query string, args ...any) error {
	rows, err := d.Query(ctx, query, args...)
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

// managedTx is a transaction that Backstop commits, or a nested transaction in it.
type managedTx struct {
	pgx.Tx
	handle *bizdb.Tx
	nested bool
}

func wrap(handle *bizdb.Tx) pgx.Tx {
	return &managedTx{Tx: handle.Driver().(driver).Tx, handle: handle}
}

func (tx *managedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	nested, err := tx.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &managedTx{Tx: nested, handle: tx.handle, nested: true}, nil
}

func (tx *managedTx) Commit(ctx context.Context) error {
	if tx.nested {
		return tx.Tx.Commit(ctx)
	}
	return (*backstop.Tx)(tx.handle).Commit()
}

func (tx *managedTx) Rollback(ctx context.Context) error {
	if tx.nested {
		return tx.Tx.Rollback(ctx)
	}
	return tx.handle.Rollback(ctx)
}
