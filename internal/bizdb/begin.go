package bizdb

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

// cleanUpTimeout limits the statements that run after the caller's context may have ended.
const cleanUpTimeout = 5 * time.Second

// Begin begins a transaction on db and runs fn in it. opts may be nil.
func Begin(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(*Tx) error) error {
	return withTx(ctx, db, opts, func(tx *Tx) error { return tx.run(ctx, fn) })
}

// Run runs fn in a transaction that the caller began, commits, and publishes the sends.
func Run(ctx context.Context, tx SQLTx, fn func(*Tx) error) error { return shared(tx).run(ctx, fn) }

// RunNative is [Run] for a transaction of pgx. If watched is true, the caller reports every statement to [Tx.Watcher].
func RunNative(ctx context.Context, d Driver, watched bool, fn func(*Tx) error) error {
	tx := native(d)
	tx.shared = !watched
	return tx.run(ctx, fn)
}

// Join returns the Tx of a transaction that the caller commits.
func Join(sqlTx SQLTx) *Tx {
	tx := shared(sqlTx)
	tx.joined = true
	return tx
}

// JoinNative is [Join] for a transaction of pgx.
func JoinNative(d Driver) *Tx {
	tx := native(d)
	tx.joined = true
	return tx
}

// Invalid returns a Tx on which every statement and every send fails with err.
func Invalid(err error) *Tx { return &Tx{failure: err} }

func shared(tx SQLTx) *Tx { return &Tx{sql: tx, driver: sqlDriver{sqlQuerier{tx}, tx}, shared: true} }

func native(d Driver) *Tx {
	tx := &Tx{driver: d, shared: true}
	tx.setDialect(postgres{})
	return tx
}

// withTx begins a transaction and passes it to run, which must commit it or roll it back.
func withTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, run func(*Tx) error) (err error) {
	tx, err := begin(ctx, db, opts)
	if err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	defer func() {
		switch {
		case outage.ReadOnly(err):
			dropReadOnly(ctx, db, tx.conn)
		case tx.ended:
			tx.releaseConn(ctx)
		default: // the driver may still be waiting on the connection
			_ = tx.await(ctx, func(ctx context.Context) error {
				tx.releaseConn(ctx)
				return nil
			})
		}
	}()
	return run(tx)
}

// await runs a step that ends the transaction. If Backstop began it, await gives up cleanUpTimeout after ctx ends.
// The MySQL driver ignores the context during COMMIT and ROLLBACK, so on a half-open connection it would wait forever.
// The step then keeps its goroutine and its connection until the socket fails.
func (tx *Tx) await(ctx context.Context, step func(context.Context) error) error {
	if tx.conn == nil || ctx.Done() == nil {
		return step(ctx)
	}
	done := make(chan error, 1)
	go func() { done <- step(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(cleanUpTimeout):
		return fmt.Errorf("the database did not answer, so the result is unknown: %w", ctx.Err())
	}
}

// begin begins a transaction, and skips pooled connections that a server restart has broken.
func begin(ctx context.Context, db *sql.DB, opts *sql.TxOptions) (*Tx, error) {
	for stale := db.Stats().Idle; ; stale-- {
		conn, err := db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		tx, err := beginOn(ctx, db, conn, opts)
		if err == nil {
			return tx, nil
		}
		outage.Drop(conn)
		if stale <= 0 || isUnusable(err) {
			return nil, err
		}
	}
}

func beginOn(ctx context.Context, db *sql.DB, conn *sql.Conn, opts *sql.TxOptions) (*Tx, error) {
	d, err := dialectOf(ctx, db, conn)
	if err != nil {
		return nil, err
	}
	sqlTx, err := conn.BeginTx(ctx, opts)
	if isMySQL(err, errTransactionInProgress) {
		// With autocommit off, an earlier read on this pooled connection has left a transaction open.
		if _, err = conn.ExecContext(ctx, `ROLLBACK`); err == nil {
			sqlTx, err = conn.BeginTx(ctx, opts)
		}
	}
	if err != nil {
		return nil, err
	}
	tx := shared(sqlTx)
	tx.conn, tx.shared = conn, false
	tx.setDialect(d)
	return tx, nil
}

// releaseConn returns the connection to its pool as it was before the transaction, or else closes it.
func (tx *Tx) releaseConn(ctx context.Context) {
	defer tx.conn.Close()
	if len(tx.undo) == 0 {
		return
	}
	// Turning autocommit back on would commit a transaction that is still open.
	if !tx.ended {
		outage.Drop(tx.conn)
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	for _, statement := range tx.undo {
		if _, err := tx.conn.ExecContext(ctx, statement); err != nil {
			outage.Drop(tx.conn)
			return
		}
	}
}

// dropReadOnly closes a connection that a failover has left on the old primary, and the idle ones with it.
func dropReadOnly(ctx context.Context, db *sql.DB, conn *sql.Conn) {
	if knownDialect(db) == (postgres{}) {
		// If db borrows from a pgxpool, Drop only returns the connection to that pool. The pool closes it if it is in
		// a transaction.
		ctx, cancel := context.WithTimeout(ctx, cleanUpTimeout)
		defer cancel()
		_, _ = conn.ExecContext(ctx, `BEGIN`)
	}
	outage.Drop(conn)
	outage.DropIdle(ctx, db)
}
