package bizdb

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"log/slog"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

var (
	//go:embed postgres_outbox.sql
	postgresOutbox string
	//go:embed postgres_inbox.sql
	postgresInbox string
	//go:embed mysql_outbox.sql
	mysqlOutbox string
	//go:embed mysql_inbox.sql
	mysqlInbox string
	//go:embed postgres_ordering.sql
	postgresOrdering string
	//go:embed mysql_ordering.sql
	mysqlOrdering string

	// Outbox is for senders.
	Outbox = Table{Name: "backstop_outbox", PostgreSQL: postgresOutbox, MySQL: mysqlOutbox, migrate: "upstream.Migrate"}
	// Ordering is for senders that use ordering keys.
	Ordering = Table{Name: "backstop_ordering", PostgreSQL: postgresOrdering, MySQL: mysqlOrdering, migrate: "upstream.Migrate"}
	// Inbox is for consumers.
	Inbox = Table{Name: "backstop_inbox", PostgreSQL: postgresInbox, MySQL: mysqlInbox, migrate: "consumer.Migrate"}
)

// Table is a table, with the SQL that creates it in each dialect.
type Table struct {
	Name, PostgreSQL, MySQL string
	migrate                 string
}

// Create creates the table if it does not exist. Many processes may call it at the same time.
func (t Table) Create(ctx context.Context, db *sql.DB) error {
	// Check first, because CREATE INDEX locks a busy table even if the index already exists.
	exists, err := t.Exists(ctx, db)
	if err == nil && !exists {
		err = knownDialect(db).createTable(ctx, db, t)
	}
	if err != nil {
		return fmt.Errorf("create table %s: %w", t.Name, err)
	}
	return nil
}

// Exists reports whether db has the table.
func (t Table) Exists(ctx context.Context, db *sql.DB) (bool, error) {
	return result(ctx, db, inspect, func(ctx context.Context, tx *Tx) (bool, error) {
		return tx.dialect.tableExists(ctx, tx, t)
	})
}

// Check fails if the database is unavailable or not supported, the table is missing, or a setting would break it.
func (t Table) Check(ctx context.Context, db *sql.DB, log *slog.Logger) error {
	return inspect(ctx, db, func(ctx context.Context, tx *Tx) error {
		switch exists, err := tx.dialect.tableExists(ctx, tx, t); {
		case err != nil:
			return err
		case exists:
			return tx.dialect.checkServer(ctx, tx, t, log)
		}
		command := "backstop schema"
		if tx.dialect == (mysql{}) {
			command += " --dialect mysql"
		}
		return unusable("table %s is missing: call %s, or apply the SQL that %q prints", t.Name, t.migrate, command)
	})
}

// Require is like [Table.Check], but waits until the database is available. It returns nil if ctx ends.
func (t Table) Require(ctx context.Context, db *sql.DB, log *slog.Logger) (refusal error) {
	loop := lifecycle.NewLoop("look for table "+t.Name, log)
	_ = loop.Retry(ctx, func(ctx context.Context) error { // fails only when ctx ends
		err := t.Check(ctx, db, log)
		if isUnusable(err) {
			refusal, err = err, nil
		}
		return err
	})
	return refusal
}
