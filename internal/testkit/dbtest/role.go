package dbtest

import (
	"context"
	"crypto/rand"
	"net/url"
	"testing"
)

// OddSettings are valid settings that differ from PostgreSQL's defaults, and that Backstop must work with.
var OddSettings = []string{
	`DateStyle = 'SQL, DMY'`, `IntervalStyle = sql_standard`, `TimeZone = 'Pacific/Chatham'`,
	`bytea_output = escape`, `extra_float_digits = -15`, `array_nulls = off`, `transform_null_equals = on`,
	`backslash_quote = off`, `quote_all_identifiers = on`, `client_min_messages = debug1`,
	`default_transaction_isolation = serializable`, `synchronous_commit = off`,
}

// OddStrings are settings with which a plain pgdriver pool refuses to connect.
var OddStrings = []string{`standard_conforming_strings = off`, `client_encoding = SJIS`}

// Role returns the URL of a new superuser that has the given settings, each written as "name = value". The role and
// everything that it owns are dropped when the test ends.
func Role(t testing.TB, settings ...string) string {
	t.Helper()
	name, password := newName(), rand.Text()
	script := `CREATE ROLE ` + name + ` SUPERUSER LOGIN PASSWORD '` + password + `'`
	for _, setting := range settings {
		script += `; ALTER ROLE ` + name + ` SET ` + setting
	}
	db := SQL(t)
	if _, err := db.ExecContext(t.Context(), script); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := db.ExecContext(context.Background(), `DROP OWNED BY `+name+` CASCADE; DROP ROLE `+name); err != nil {
			t.Errorf("drop role %s: %v", name, err)
		}
	})
	u, err := url.Parse(URL(t))
	if err != nil {
		t.Fatal(err)
	}
	u.User = url.UserPassword(name, password)
	return u.String()
}
