package cli

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/cli/bizurl"
)

const envBusinessDatabaseURL = "BACKSTOP_BUSINESS_DATABASE_URL"

// openOutbox connects to the business database, and checks that it has the outbox table.
func (c *call) openOutbox(ctx context.Context) (*sql.DB, error) {
	address, source := strings.TrimSpace(c.Getenv(envBusinessDatabaseURL)), envBusinessDatabaseURL
	if given := strings.TrimSpace(c.flags.String("database")); given != "" {
		if bizurl.HasPassword(given) {
			return nil, usagef("--database contains a password, which is visible in the process list; put the URL in %s", source)
		}
		address, source = given, "--database"
	}
	if address == "" {
		return nil, fmt.Errorf("%s is not set; set it or --database to the URL of the sending service's own database, "+
			"such as postgres://USER:PASSWORD@127.0.0.1:5432/DATABASE?sslmode=disable "+
			"or mysql://USER:PASSWORD@127.0.0.1:3306/DATABASE", source)
	}
	find := c.findOutbox
	if bizurl.IsMySQL(address) {
		find = findMySQLOutbox
	}
	db, err := bizurl.Open(address)
	if err != nil {
		return nil, fmt.Errorf("check %s: %w", source, err)
	}
	if err := find(ctx, db); err != nil {
		return nil, errors.Join(fmt.Errorf("check %s: %w", source, err), db.Close())
	}
	return db, nil
}

func findMySQLOutbox(ctx context.Context, db *sql.DB) error {
	if found, err := bizdb.Outbox.Exists(ctx, db); err != nil || found {
		return err
	}
	return fmt.Errorf(`this database has no table %s; name the sending service's own database in the address, `+
		`or create the table with the SQL that "backstop schema --dialect mysql" prints`, bizdb.Outbox.Name)
}

// findOutbox explains a missing table. One database may hold both the outbox and the message DB, so the message DB's
// tables matter only if the outbox is missing.
func (c *call) findOutbox(ctx context.Context, db *sql.DB) error {
	var (
		found, messageDB bool
		otherSchema      string
	)
	err := db.QueryRowContext(ctx, `
		SELECT to_regclass($1) IS NOT NULL,
			EXISTS (SELECT FROM pg_tables WHERE schemaname = $2 AND tablename = 'case_events'),
			coalesce((SELECT min(schemaname::text) FROM pg_tables WHERE tablename = $1), '')`,
		bizdb.Outbox.Name, c.databaseSchema()).Scan(&found, &messageDB, &otherSchema)
	if err != nil || found {
		return err
	}
	problem := "this database has no table " + bizdb.Outbox.Name
	remedy := "use the URL of the sending service's own database"
	if messageDB {
		problem = "this is the message DB, and it has no table " + bizdb.Outbox.Name
	} else {
		remedy += `, or create the table with the SQL that "backstop schema" prints`
	}
	if otherSchema != "" {
		problem += " on its search path"
		remedy += fmt.Sprintf("; for the table in schema %q, add that schema to the URL as search_path", otherSchema)
	}
	return fmt.Errorf("%s; %s", problem, remedy)
}
