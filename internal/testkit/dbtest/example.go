package dbtest

import (
	"database/sql"
	"log"
	"os"

	"github.com/uptrace/bun/driver/pgdriver"
)

// ForExample replaces [URL] and [Schema] in an Example function, which has no [testing.T]. The caller must call
// drop.
func ForExample() (url, schema string, drop func()) {
	url, schema = os.Getenv("BACKSTOP_DATABASE_URL"), newName()
	return url, schema, func() {
		db := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(url)))
		defer db.Close()
		if _, err := db.Exec(`DROP SCHEMA IF EXISTS ` + schema + ` CASCADE`); err != nil {
			log.Printf("drop schema %s: %v", schema, err)
		}
	}
}
