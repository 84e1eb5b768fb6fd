package bizdb_test

import (
	"crypto/rand"
	"database/sql"
	"log"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/upstream"
)

// orderedSend is a stored send that publishes nothing.
type orderedSend struct {
	bizdb.Send
	rows []bizdb.Outgoing
}

func (*orderedSend) Guarded() bool                 { return false }
func (*orderedSend) Store()                        {}
func (*orderedSend) Arm(string)                    {}
func (*orderedSend) MayCommit()                    {}
func (s *orderedSend) Unwritten() []bizdb.Outgoing { return s.rows }

// sendOrdered sends keys with one ordering key, and returns their positions.
func sendOrdered(t *testing.T, db *sql.DB, keys ...string) (positions []int64, err error) {
	t.Helper()
	send := &orderedSend{}
	for _, key := range keys {
		send.rows = append(send.rows, outgoing(key, 1))
		send.rows[len(send.rows)-1].Order = &wire.Order{Key: "7"}
	}
	tx, err := db.BeginTx(t.Context(), nil)
	noError(t, err)
	defer tx.Rollback()
	if err := bizdb.Join(tx).Add(t.Context(), bizdb.OutboxTable{DB: db}, send); err != nil {
		return nil, err
	}
	for _, row := range send.rows {
		positions = append(positions, row.Order.Position)
	}
	return positions, tx.Commit()
}

func TestARepeatedKeyKeepsItsPlaceUntilItIsPurged(t *testing.T) {
	t.Parallel()
	for name, db := range map[string]*sql.DB{"postgres": openWith(t, "pgx", "", dbtest.OddSettings...), "mysql": openMySQL(t, "")} {
		noError(t, bizdb.Ordering.Create(t.Context(), db))
		want := func(keys string, want ...int64) {
			t.Helper()
			if got, err := sendOrdered(t, db, strings.Fields(keys)...); !slices.Equal(got, want) {
				t.Errorf("%s: %s got the positions %v (%v), want %v", name, keys, got, err, want)
			}
		}
		want("a b a", 1, 2, 1)
		noError(t, bizdb.PurgeOrderedKeys(t.Context(), db, time.Hour))
		want("b c", 2, 3)
		if found, err := bizdb.OrderedKeys(t.Context(), db, "orders.paid", []string{"c", "C", "x"}); !slices.Equal(found, []string{"c"}) {
			t.Errorf("%s: found the keys %q (%v), want only c", name, found, err)
		}
		noError(t, bizdb.PurgeOrderedKeys(t.Context(), db, -time.Hour))
		want("a", 4)

		// A sweep reads each order from its row, and does not take it for a user's header.
		rows, err := bizdb.OutboxTable{DB: db}.Claim(t.Context(), bizdb.Pending, time.Now(), time.Minute)
		noError(t, err)
		i := slices.IndexFunc(rows, func(o bizdb.Outgoing) bool { return o.Key == "c" })
		if c := rows[i]; c.Err != nil || len(c.Headers) > 0 || c.Order.Position != 3 || c.Order.After[0].Key != "b" {
			t.Errorf("%s: c is read as %+v, with the order %+v", name, c, c.Order)
		}
	}
}

// This test is not parallel, because it reads the default log.
func TestMigrateOnlyWarnsAUserWhoMayNotAddTheOptionalParts(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	owner, role := openWith(t, "pgx", ""), "test_"+strings.ToLower(rand.Text()[:16])
	var schema string
	noError(t, owner.QueryRow(`SELECT current_schema()`).Scan(&schema))
	_, err := owner.Exec(`CREATE ROLE ` + role + `; GRANT USAGE ON SCHEMA ` + schema + ` TO ` + role +
		`; GRANT ALL ON backstop_outbox TO ` + role)
	noError(t, err)
	t.Cleanup(func() { _, _ = owner.Exec(`DROP OWNED BY ` + role + `; DROP ROLE ` + role) })
	db, err := sql.Open("pgx", dbtest.URL(t)+"&"+url.Values{"role": {role}, "search_path": {schema}}.Encode())
	noError(t, err)
	defer db.Close()

	for _, tables := range []string{"missing", "forbidden"} {
		logged.Reset()
		noError(t, upstream.Migrate(t.Context(), db))
		for _, remedy := range []string{`"backstop schema" prints`, `"backstop schema ordering" prints`} {
			if strings.Contains(logged.String(), remedy) != (tables == "missing") {
				t.Errorf("with %s tables, Migrate logged %q", tables, &logged)
			}
		}
		_, err := bizdb.OrderedKeys(t.Context(), db, "orders.paid", []string{"a"})
		noError(t, err)
		if _, err := sendOrdered(t, db, "a"); err == nil || !strings.Contains(err.Error(), `"backstop schema ordering"`) {
			t.Errorf("with %s tables, a send got %v, want the remedy", tables, err)
		}
		noError(t, upstream.Migrate(t.Context(), owner))
	}
}
