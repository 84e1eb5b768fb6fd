package pool

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/uptrace/bun"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

//go:embed migrations/*.tx.up.sql
var migrations embed.FS

const (
	migrationSuffix  = ".tx.up.sql"
	migrationPoll    = 100 * time.Millisecond
	deadlockDetected = "40P01"
)

// Migrate applies the pending migrations. Any number of processes may call it at once: one migrates and the others
// wait. It ignores migrations that a newer release has applied.
//
// The lock, the changes and their record are in one transaction, so a crash leaves nothing behind. bun's migrator
// is not used because it does these three separately.
func (db *Pool) Migrate(ctx context.Context) error {
	if pending, err := db.Pending(ctx); err != nil || len(pending) == 0 {
		return err
	}
	// Building an index may take longer than any ordinary statement.
	slow := newPool(db.dialer.withoutTimeout(), db.schema)
	defer func() { _ = slow.Close() }()

	for {
		var locked bool
		err := slow.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
			err := tx.NewRaw(`SELECT pg_try_advisory_xact_lock(hashtextextended(?, 0))`, "backstop migrate "+db.schema).Scan(ctx, &locked)
			if err != nil || !locked {
				return err
			}
			return db.applyPending(ctx, tx)
		})
		switch {
		case outage.SQLState(err) == deadlockDetected:
			// A running replica locks the tables in another order. Its transaction can finish now, so try again.
		case err != nil:
			return fmt.Errorf("migrate schema %q of the message DB: %w", db.schema, err)
		case locked:
			return nil
		}
		if !lifecycle.Sleep(ctx, migrationPoll) {
			return fmt.Errorf("wait for another process to migrate schema %q: %w", db.schema, ctx.Err())
		}
	}
}

func (db *Pool) applyPending(ctx context.Context, tx bun.Tx) error {
	pending, err := db.pending(ctx, tx)
	if err != nil || len(pending) == 0 {
		return err
	}
	// Only a new installation is refused. An existing one keeps working with the text that its encoding can store.
	if strings.HasPrefix(pending[0], "0001") {
		if err := requireUTF8(ctx, tx); err != nil {
			return err
		}
	}
	if err := db.createSchema(ctx, tx); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		SET LOCAL statement_timeout = 0;
		CREATE TABLE IF NOT EXISTS ?schema.migrations (
			name       text PRIMARY KEY,
			applied_at timestamptz NOT NULL DEFAULT now()
		)`); err != nil {
		return err
	}
	for _, name := range pending {
		script, err := fs.ReadFile(db.migrations, "migrations/"+name+migrationSuffix)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if _, err := tx.ExecContext(ctx, `INSERT INTO ?schema.migrations (name) VALUES (?)`, name); err != nil {
			return err
		}
	}
	return nil
}

func requireUTF8(ctx context.Context, tx bun.Tx) error {
	var encoding string
	if err := tx.NewRaw(`SHOW server_encoding`).Scan(ctx, &encoding); err != nil || encoding == "UTF8" {
		return err
	}
	return fmt.Errorf("the database's encoding is %s, but keys and error texts need UTF8; "+
		"use a database made with: CREATE DATABASE backstop ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0", encoding)
}

// createSchema first checks whether the schema exists, because CREATE SCHEMA IF NOT EXISTS needs a privilege on the
// database that the owner of an existing schema may not have.
func (db *Pool) createSchema(ctx context.Context, tx bun.Tx) error {
	var exists, keyword bool
	err := tx.NewRaw(`SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = ?0),
		EXISTS (SELECT FROM pg_get_keywords() WHERE word = ?0 AND catcode <> 'U')`,
		db.schema).Scan(ctx, &exists, &keyword)
	switch {
	case err != nil:
		return err
	case keyword:
		return fmt.Errorf("%q is an SQL keyword; choose another name for the schema", db.schema)
	case exists:
		return nil
	}
	if _, err := tx.ExecContext(ctx, `CREATE SCHEMA ?schema`); err != nil {
		return fmt.Errorf("create the schema: %w; you can also create it in advance, with this user as its owner", err)
	}
	return nil
}

// Pending returns the names of the migrations that Migrate would apply, in order.
func (db *Pool) Pending(ctx context.Context) ([]string, error) {
	var names []string
	err := db.InTx(ctx, func(ctx context.Context, tx bun.Tx) (err error) {
		names, err = db.pending(ctx, tx)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("message DB: %w", err)
	}
	return names, nil
}

func (db *Pool) pending(ctx context.Context, tx bun.Tx) ([]string, error) {
	var hasTable bool
	err := tx.NewRaw(`SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = ? AND tablename = 'migrations')`,
		db.schema).Scan(ctx, &hasTable)
	if err != nil {
		return nil, err
	}
	var applied []string
	if hasTable {
		if err := tx.NewRaw(`SELECT name FROM ?schema.migrations`).Scan(ctx, &applied); err != nil {
			return nil, err
		}
	}
	files, err := fs.ReadDir(db.migrations, "migrations")
	if err != nil {
		return nil, err
	}
	var names []string
	for _, file := range files {
		if name := strings.TrimSuffix(file.Name(), migrationSuffix); !slices.Contains(applied, name) {
			names = append(names, name)
		}
	}
	return names, nil
}
