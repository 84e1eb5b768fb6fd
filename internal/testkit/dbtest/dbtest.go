// Package dbtest gives each test its own message DB, on the server that BACKSTOP_DATABASE_URL names.
package dbtest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"strings"
	"testing"

	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/backstopmq/backstop/internal/msgdb"
)

// New returns a migrated message DB in a new schema, which is dropped when the test ends.
func New(t testing.TB) *msgdb.DB {
	t.Helper()
	db := Open(t, msgdb.Config{URL: URL(t), Schema: Schema(t)})
	if err := db.Migrate(t.Context()); err != nil {
		t.Fatal(err)
	}
	return db
}

// Open returns a pool that is closed when the test ends.
func Open(t testing.TB, cfg msgdb.Config) *msgdb.DB {
	t.Helper()
	db, err := msgdb.Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// URL returns the test server's URL, and fails the test if there is none.
func URL(t testing.TB) string {
	t.Helper()
	url := os.Getenv("BACKSTOP_DATABASE_URL")
	if url == "" {
		t.Fatal(`BACKSTOP_DATABASE_URL is not set; run the tests with "make test", or under "backstop dev --"`)
	}
	return url
}

// Schema returns an unused schema name. The schema is dropped when the test ends.
func Schema(t testing.TB) string {
	t.Helper()
	name := newName()
	db := SQL(t)
	t.Cleanup(func() {
		if _, err := db.ExecContext(context.Background(), `DROP SCHEMA IF EXISTS `+name+` CASCADE`); err != nil {
			t.Errorf("drop schema %s: %v", name, err)
		}
	})
	return name
}

// SQL returns a plain connection pool for the test server, so that a test can read tables or inject a fault. The
// pool is closed when the test ends.
func SQL(t testing.TB) *sql.DB {
	t.Helper()
	db := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(URL(t)), pgdriver.WithReadTimeout(0)))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// newName returns a name for a schema, a database or a role that no other test uses.
func newName() string { return "test_" + strings.ToLower(rand.Text()[:16]) }
