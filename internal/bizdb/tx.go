package bizdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/wire"
)

// Send is a batch of messages that is published after its transaction commits.
type Send interface {
	// Guarded reports whether any message relies on its check, and not on an outbox row.
	Guarded() bool
	// Store makes every message a stored one. It is called before the methods below.
	Store()
	// Unwritten returns the messages that need an outbox row and were not returned before. The caller writes the
	// rows, and sets each RowID.
	Unwritten() []Outgoing
	// Arm publishes the checks of the guarded messages. It is called at most once, and must not block.
	Arm(guard string)
	// Await waits until the broker has confirmed the checks. If that fails, the messages become unwritten.
	Await(ctx context.Context)
	// Committed publishes the messages, and does not wait for the broker. If recheck is true, the guard will not show
	// that the transaction committed, so a second check must say so.
	Committed(recheck bool)
	// MayCommit replaces Committed if only the database knows whether the send is part of a committed transaction.
	MayCommit()
}

// Tx is a transaction with the sends that were made in it.
type Tx struct {
	driver Driver
	sql    SQLTx     // nil for a transaction of pgx
	conn   *sql.Conn // nil unless Backstop began the transaction on a sql.DB
	// undo holds the statements that restore conn after the transaction.
	undo []string

	// If the caller began the transaction, dialect and session are nil until they are needed. Finding the dialect
	// takes a query, after which PostgreSQL refuses SET TRANSACTION.
	dialect dialect
	session session

	joined bool // the caller commits
	shared bool // the user can run statements that bypass this Tx
	depth  int  // of Nested

	// failure is set if the transaction must not continue. MySQL would let it, without the writes that it has undone.
	failure error
	// rows is the result of the user's last query, whose error may arrive with a row.
	rows *sql.Rows

	closed bool // the user has called Rollback, or run has returned
	ended  bool // the server has confirmed the COMMIT or the ROLLBACK
}

// session is the part of a transaction that differs between dialects. Its main job is to know which sends are still
// valid, since bun, GORM or the caller can roll back a savepoint without notifying Backstop.
type session interface {
	// before is called before each of the user's statements, and returns the statement to run.
	before(ctx context.Context, query string, how call) (string, error)
	// statementFailed is called if one of the user's statements has failed.
	statementFailed()
	add(ctx context.Context, outbox OutboxTable, s Send) error
	record(ctx context.Context, in *GroupInbox, m wire.Message) (fresh, tooOld bool, err error)
	// prepare ensures that the valid sends survive a crash. It returns the function to call after the COMMIT.
	prepare(ctx context.Context) (committed func(), err error)
	// explain adds to the error with which the user's function has failed.
	explain(ctx context.Context, err error) error
}

func (tx *Tx) setDialect(d dialect) { tx.dialect, tx.session = d, d.newSession(tx) }

// findDialect sets the dialect to known or, if that is nil, asks the server.
func (tx *Tx) findDialect(ctx context.Context, known dialect) (err error) {
	if tx.dialect != nil {
		return nil
	}
	if known == nil {
		if known, err = detect(ctx, tx.driver); err != nil {
			return err
		}
	}
	tx.setDialect(known)
	return nil
}

func (tx *Tx) run(ctx context.Context, fn func(*Tx) error) error {
	defer tx.rollback(ctx)
	defer func() { tx.closed = true }()
	if err := fn(tx); err != nil {
		if tx.session != nil {
			err = tx.session.explain(ctx, err)
		}
		return err
	}
	if tx.closed {
		return errors.New("not committed, because Rollback was called on the transaction; return an error instead")
	}
	committed, err := tx.prepare(ctx)
	if outage.SQLState(err) == inFailedTransaction {
		return fmt.Errorf("not committed, because a statement failed and its error was ignored; "+
			"return that error, or run the statement in Tx.Nested: %w", err)
	} else if err != nil {
		return fmt.Errorf("not committed: %w", err)
	}
	if err := tx.commit(ctx); err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	committed()
	return nil
}

func (tx *Tx) prepare(ctx context.Context) (committed func(), err error) {
	if err := tx.failed(); err != nil {
		return nil, err
	}
	if err := tx.findDialect(ctx, nil); err != nil {
		return nil, err
	}
	return tx.session.prepare(ctx)
}

func (tx *Tx) commit(ctx context.Context) error {
	err := tx.await(ctx, tx.driver.Commit)
	tx.ended = err == nil
	return err
}

func (tx *Tx) rollback(ctx context.Context) {
	if !tx.ended {
		tx.ended = tx.await(ctx, tx.driver.Rollback) == nil
	}
}

// Rollback ends the transaction at the user's request.
func (tx *Tx) Rollback(ctx context.Context) error {
	if tx.driver == nil {
		return tx.failure
	}
	err := tx.await(ctx, tx.driver.Rollback)
	tx.closed, tx.ended = true, tx.ended || err == nil
	return err
}

// Driver returns the transaction that tx was made from.
func (tx *Tx) Driver() Driver { return tx.driver }

// Add makes s part of the transaction, which must be on the outbox's database.
func (tx *Tx) Add(ctx context.Context, outbox OutboxTable, s Send) error {
	if err := tx.failed(); err != nil {
		return err
	}
	if err := tx.findDialect(ctx, knownDialect(outbox.DB)); err != nil {
		return err
	}
	if tx.joined {
		s.Store() // a guard needs work just before the COMMIT
	}
	if err := tx.session.add(ctx, outbox, s); err != nil {
		return err
	}
	if tx.joined {
		s.MayCommit()
	}
	return nil
}

// exec runs one of Backstop's own statements.
func (tx *Tx) exec(ctx context.Context, query string, args ...any) error {
	_, err := tx.sql.ExecContext(ctx, query, args...)
	return err
}
