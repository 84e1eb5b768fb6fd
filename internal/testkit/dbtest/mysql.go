package dbtest

import (
	"database/sql"
	"os"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql" // registers the driver
)

// MySQL returns a pool for a new database on the server that BACKSTOP_MYSQL_DSN names, and the pool's DSN. settings
// is added to the DSN. The database is dropped when the test ends.
func MySQL(t testing.TB, settings string) (db *sql.DB, dsn string) {
	t.Helper()
	server := os.Getenv("BACKSTOP_MYSQL_DSN")
	if server == "" {
		t.Fatal(`BACKSTOP_MYSQL_DSN is not set; run the tests with "make test", or under "backstop dev --mysql --"`)
	}
	open := func(dsn string) *sql.DB {
		db, err := sql.Open("mysql", dsn)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	admin, name := open(server), newName()
	if _, err := admin.Exec(`CREATE DATABASE ` + name); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := admin.Exec(`DROP DATABASE ` + name); err != nil {
			t.Errorf("drop database %s: %v", name, err)
		}
	})
	dsn = server[:strings.LastIndex(server, "/")+1] + name + "?" + settings
	return open(dsn), dsn
}
