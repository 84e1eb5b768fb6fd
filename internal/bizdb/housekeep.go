package bizdb

import (
	"context"
	"database/sql"
	"time"
)

const (
	housekeepTimeout = 15 * time.Second
	// housekeepIdle is how long the server waits for the next statement of one of Backstop's own transactions.
	housekeepIdle = 10 * time.Second
)

// Housekeep runs Backstop's own statements in a transaction on a user's database. The transaction is always READ
// COMMITTED. At a stricter level, PostgreSQL would fail other transactions with serialization errors, and MySQL's gap
// locks would block the user's inserts. If a statement fails, fn must return that error.
//
// Both the client and the server have a timeout, because neither notices a half-open connection. Without them the
// client would wait forever, and the server would keep the locks.
func Housekeep(ctx context.Context, db *sql.DB, fn func(context.Context, *Tx) error) error {
	return housekeep(ctx, db, true, fn)
}

// inspect is [Housekeep] for statements that write and lock nothing.
func inspect(ctx context.Context, db *sql.DB, fn func(context.Context, *Tx) error) error {
	return housekeep(ctx, db, false, fn)
}

func housekeep(ctx context.Context, db *sql.DB, writes bool, fn func(context.Context, *Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, housekeepTimeout)
	defer cancel()
	return withTx(ctx, db, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, func(tx *Tx) error {
		defer tx.rollback(ctx)
		if err := tx.dialect.startHousekeeping(ctx, tx, writes); err != nil {
			return err
		}
		if err := fn(ctx, tx); err != nil {
			return err
		}
		return tx.commit(ctx)
	})
}

// result returns the value of fn, but only if its transaction commits. The function run is [Housekeep] or [inspect].
func result[T any](ctx context.Context, db *sql.DB, run func(context.Context, *sql.DB, func(context.Context, *Tx) error) error,
	fn func(context.Context, *Tx) (T, error),
) (value T, err error) {
	err = run(ctx, db, func(ctx context.Context, tx *Tx) (err error) {
		value, err = fn(ctx, tx)
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return value, nil
}

// inBatches runs batch in one transaction after another, for as long as it reports more work.
func inBatches(ctx context.Context, db *sql.DB, batch func(context.Context, *Tx) (more bool, err error)) error {
	for {
		if more, err := result(ctx, db, Housekeep, batch); !more {
			return err
		}
	}
}
