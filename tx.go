package backstop

import (
	"context"
	"database/sql"
	"errors"

	"github.com/backstopmq/backstop/internal/bizdb"
)

// Tx is a transaction on PostgreSQL, MySQL or MariaDB in which messages can be sent. It is valid only until the
// transaction ends, and is not safe for concurrent use.
//
// For pgx and GORM, see the packages backstoppgx and backstopgorm.
type Tx bizdb.Tx

// InTx begins a transaction on db and runs fn in it. It commits if fn returns nil, and rolls back if fn returns an
// error or panics. After the COMMIT, it publishes the transaction's messages without waiting for the broker. A nil
// result means that the transaction committed. A broker failure never causes an error.
//
// On PostgreSQL, InTx fails if any statement failed, even if fn ignored the error. On MySQL, fn may continue after an
// error in a statement's text or data, such as a duplicate key, but not after a deadlock or a lock timeout. A statement
// that would commit implicitly, such as TRUNCATE, is refused.
func InTx(ctx context.Context, db *sql.DB, fn func(*Tx) error) error {
	return bizdb.Begin(ctx, db, nil, func(tx *bizdb.Tx) error { return fn((*Tx)(tx)) })
}

// RunTx is like [InTx], for a transaction that the caller has begun, at any isolation level. RunTx commits it. If other
// code commits it, as bun's RunInTx does, use [Join] instead.
//
// On MySQL, every send in RunTx is stored in the outbox.
func RunTx(ctx context.Context, tx *sql.Tx, fn func(*Tx) error) error {
	return bizdb.Run(ctx, tx, func(tx *bizdb.Tx) error { return fn((*Tx)(tx)) })
}

// Join returns the handle for sending in a transaction that the caller commits. Every such send is stored in the outbox,
// and is published within milliseconds after the COMMIT. If the transaction or a savepoint around the send is rolled
// back, nothing is published. Join may be called any number of times for one transaction.
//
// On MySQL, a deadlock rolls back the whole transaction, so never continue after that error.
func Join(tx *sql.Tx) *Tx {
	if tx == nil {
		return (*Tx)(bizdb.Invalid(errors.New("the transaction that was passed to backstop.Join is nil")))
	}
	return (*Tx)(bizdb.Join(tx))
}

// ExecContext is [sql.Tx.ExecContext].
func (tx *Tx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return (*bizdb.Tx)(tx).Exec(ctx, query, args...)
}

// QueryContext is [sql.Tx.QueryContext].
func (tx *Tx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return (*bizdb.Tx)(tx).Query(ctx, query, args...)
}

// QueryRowContext is [sql.Tx.QueryRowContext].
func (tx *Tx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return (*bizdb.Tx)(tx).QueryRow(ctx, query, args...)
}

// PrepareContext is [sql.Tx.PrepareContext].
func (tx *Tx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return (*bizdb.Tx)(tx).Prepare(ctx, query)
}

// StmtContext is [sql.Tx.StmtContext].
func (tx *Tx) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	return (*bizdb.Tx)(tx).Stmt(ctx, stmt)
}

// Commit does nothing and always returns an error. To commit, return nil from the function that received tx, or
// commit the transaction that was passed to [Join].
//
// The method exists because GORM and its plugins recognise a transaction by Commit, Rollback and StmtContext.
// Without them they would run statements on the connection pool, outside the transaction.
func (tx *Tx) Commit() error {
	return errors.New("only Backstop commits this transaction; return nil from the function that received it")
}

// Rollback rolls the whole transaction back at once. The call that began it then returns an error, and no message
// is sent. Normally, return an error from the function that received tx instead.
func (tx *Tx) Rollback() error { return (*bizdb.Tx)(tx).Rollback(context.Background()) }

// Nested runs fn in a savepoint. If fn fails, its writes are rolled back, its messages are not delivered, and the
// transaction can continue. If a statement fails, fn must return that error. Otherwise pgdriver closes the
// connection, which aborts the whole transaction.
func (tx *Tx) Nested(ctx context.Context, fn func(*Tx) error) error {
	return (*bizdb.Tx)(tx).Nested(ctx, func() error { return fn(tx) })
}
