// Package pool connects to the message DB and migrates it. Statements name a table as ?schema.name and keep no
// state in their session, so they work through PgBouncer in transaction mode.
package pool

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
)

// DefaultSchema is used if [Config.Schema] is empty.
const DefaultSchema = "backstop"

const (
	maxConns = 16
	// connLifetime makes the pool follow DNS changes.
	connLifetime = 30 * time.Minute
	connIdleTime = time.Minute

	// pgdriver never cancels a statement. When it stops waiting, the session keeps running on the server. So the
	// server's timeouts must be shorter than readTimeout.
	readTimeout = 15 * time.Second
)

// schemaName is strict because the name is put into SQL unescaped: bare, or quoted in a model's table tag.
var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// Config says where the message DB is.
type Config struct {
	// URL is a postgres:// URL.
	URL string
	// Schema defaults to [DefaultSchema].
	Schema string
}

// Pool is a pool of connections to the message DB, safe for concurrent use.
type Pool struct {
	bun    *bun.DB
	dialer *connector
	schema string
	// migrations holds the SQL files, in a folder named "migrations".
	migrations fs.FS
}

// Open checks cfg and returns a pool. It connects only when it is first used.
func Open(cfg Config) (*Pool, error) {
	schema := cmp.Or(cfg.Schema, DefaultSchema)
	// Statements name their schema. With this search path, no function in another schema replaces a built-in one.
	dialer, err := newConnector(cfg.URL, "pg_catalog")
	if !schemaName.MatchString(schema) {
		err = errors.Join(err, fmt.Errorf("schema %q is not a valid name; "+
			"use up to 63 characters from a-z, 0-9 and _, and do not start with a digit", schema))
	}
	if err != nil {
		return nil, fmt.Errorf("message DB: %w", err)
	}
	return newPool(dialer, schema), nil
}

// OpenSQL opens another PostgreSQL database with the same checks of the URL and the same settings as [Open].
// It keeps the search path of the role or the URL.
func OpenSQL(url string) (*sql.DB, error) {
	dialer, err := newConnector(url, "")
	if err != nil {
		return nil, err
	}
	return newSQLDB(dialer), nil
}

func newSQLDB(dialer driver.Connector) *sql.DB {
	pool := sql.OpenDB(dialer)
	pool.SetMaxOpenConns(maxConns)
	pool.SetMaxIdleConns(maxConns)
	pool.SetConnMaxLifetime(connLifetime)
	pool.SetConnMaxIdleTime(connIdleTime)
	return pool
}

func newPool(dialer *connector, schema string) *Pool {
	// A newer release may have added columns that our models lack.
	db := bun.NewDB(newSQLDB(dialer), pgdialect.New(), bun.WithDiscardUnknownColumns())
	return &Pool{bun: db.WithNamedArg("schema", bun.Safe(schema)), dialer: dialer, schema: schema, migrations: migrations}
}

// Bun returns the query builder.
func (db *Pool) Bun() *bun.DB { return db.bun }

// Schema returns the name of the schema that holds the tables.
func (db *Pool) Schema() string { return db.schema }

// Address returns the server's host and port, or the path of its socket.
func (db *Pool) Address() string { return db.dialer.url.Addr }

// Ping checks that the server responds.
func (db *Pool) Ping(ctx context.Context) error {
	if err := db.bun.PingContext(ctx); err != nil {
		return fmt.Errorf("message DB: %w", err)
	}
	return nil
}

// Close closes the pool.
func (db *Pool) Close() error { return db.bun.Close() }

// InTx runs fn in a READ COMMITTED transaction with server-side timeouts, so that blocked sessions do not pile up
// and a frozen process does not hold locks for long. fn must return the error of every statement, because pgdriver
// reports the COMMIT of a failed transaction as a success.
func (db *Pool) InTx(ctx context.Context, fn func(ctx context.Context, tx bun.Tx) error) error {
	return db.bun.RunInTx(ctx, nil, fn)
}

// Exec runs one statement, with the same timeouts as [Pool.InTx]. what describes the statement in the error.
func (db *Pool) Exec(ctx context.Context, what, statement string, args ...any) error {
	_, err := db.Count(ctx, what, statement, args...)
	return err
}

// Count is like [Pool.Exec], and returns the number of rows affected.
func (db *Pool) Count(ctx context.Context, what, statement string, args ...any) (int64, error) {
	result, err := db.bun.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", what, err)
	}
	return result.RowsAffected()
}

// Query is like [Pool.Exec], and scans the rows into dest.
func (db *Pool) Query(ctx context.Context, what string, dest any, statement string, args ...any) error {
	if err := db.bun.NewRaw(statement, args...).Scan(ctx, dest); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
