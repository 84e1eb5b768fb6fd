package bizdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

// call is the method through which the user runs a statement. It decides how much Backstop sees.
type call int

const (
	execCall     call = iota // Backstop sees the text and the error
	queryCall                // the error may arrive later, with a row
	queryRowCall             // only the user sees the error
	prepareCall              // the statement may run at any later time
	stmtCall                 // the same, and Backstop does not see the text
)

var errNative = errors.New("a backstop.Tx from a pgx transaction serves only SendTx; run statements on the pgx.Tx")

// Exec runs a user's statement.
func (tx *Tx) Exec(ctx context.Context, query string, args ...any) (sql.Result, error) {
	// If MySQL still has the savepoint, the failure did not undo anything from before it.
	recovers := tx.failed() != nil && tx.sql != nil && rollbackTo.MatchString(query)
	if recovers {
		result, err := tx.sql.ExecContext(ctx, query, args...)
		if err != nil {
			return nil, tx.failure
		}
		tx.failure = nil
		return result, nil
	}
	query, err := tx.before(ctx, query, execCall)
	if err != nil {
		return nil, err
	}
	result, err := tx.sql.ExecContext(ctx, query, args...)
	tx.after(err)
	return result, err
}

// Query runs a user's query.
func (tx *Tx) Query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	query, err := tx.before(ctx, query, queryCall)
	if err != nil {
		return nil, err
	}
	tx.rows, err = tx.sql.QueryContext(ctx, query, args...)
	tx.after(err)
	return tx.rows, err
}

// QueryRow runs a user's query that returns one row.
func (tx *Tx) QueryRow(ctx context.Context, query string, args ...any) *sql.Row {
	query, err := tx.before(ctx, query, queryRowCall)
	if err != nil {
		return new(sql.Tx).QueryRowContext(failWith(ctx, err), query)
	}
	row := tx.sql.QueryRowContext(ctx, query, args...)
	tx.after(row.Err())
	return row
}

// Prepare prepares a user's statement.
func (tx *Tx) Prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	query, err := tx.before(ctx, query, prepareCall)
	if err != nil {
		return nil, err
	}
	return tx.sql.PrepareContext(ctx, query)
}

// Stmt binds a user's prepared statement to the transaction.
func (tx *Tx) Stmt(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	if _, err := tx.before(ctx, "", stmtCall); err != nil {
		return new(sql.Tx).StmtContext(failWith(ctx, err), stmt)
	}
	return tx.sql.StmtContext(ctx, stmt)
}

// failWith returns a context that has ended with err. A method of [sql.Tx] returns that error before it does anything
// else, which is the only way to make a [sql.Row] or a [sql.Stmt] that holds an error.
func failWith(ctx context.Context, err error) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return failedContext{ctx, err}
}

type failedContext struct {
	context.Context
	err error
}

func (c failedContext) Err() error { return c.err }

func (tx *Tx) before(ctx context.Context, query string, how call) (string, error) {
	switch err := tx.failed(); {
	case err != nil:
		return "", err
	case tx.sql == nil:
		return "", errNative
	case tx.session == nil:
		return query, nil
	}
	return tx.session.before(ctx, query, how)
}

func (tx *Tx) after(err error) {
	if err == nil {
		return
	}
	if tx.session != nil {
		tx.session.statementFailed()
	}
	if mayUndoEarlierWrites(err) {
		tx.fail(err)
	}
}

func (tx *Tx) fail(err error) {
	tx.failure = fmt.Errorf("an earlier statement failed, so the transaction cannot continue; return that error: %w", err)
}

// failed returns the reason why the transaction must not continue, or nil.
func (tx *Tx) failed() error {
	if rows := tx.rows; rows != nil && rows.Err() != nil {
		tx.rows = nil
		tx.after(rows.Err())
	}
	return tx.failure
}

var rollbackTo = regexp.MustCompile(`(?i)^\s*rollback\s+(work\s+)?to\s`)

// Nested runs fn in a savepoint, and rolls back to it if fn or any statement in it fails.
func (tx *Tx) Nested(ctx context.Context, fn func() error) (err error) {
	tx.depth++
	defer func() { tx.depth-- }()
	savepoint := "SAVEPOINT backstop_" + strconv.Itoa(tx.depth)
	if tx.joined { // the same transaction may have other handles, and MySQL replaces a savepoint of the same name
		savepoint += "_" + strconv.FormatUint(rand.Uint64(), 36)
	}
	if _, err := tx.Exec(ctx, savepoint); err != nil {
		return fmt.Errorf("begin a savepoint: %w", err)
	}
	released := false
	defer func() { // also when fn panics, since the caller may recover and commit
		if !released {
			ctx := context.WithoutCancel(ctx)
			_, undo := tx.Exec(ctx, "ROLLBACK TO "+savepoint)
			if undo == nil {
				_, undo = tx.Exec(ctx, "RELEASE "+savepoint)
			}
			if undo != nil {
				err = errors.Join(err, fmt.Errorf("roll back a savepoint: %w", undo))
			}
		}
	}()
	if err := fn(); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "RELEASE "+savepoint); outage.SQLState(err) == inFailedTransaction {
		return fmt.Errorf("a statement in Tx.Nested failed and its error was ignored; return that error: %w", err)
	} else if err != nil {
		return fmt.Errorf("release a savepoint: %w", err)
	}
	released = true
	return nil
}
