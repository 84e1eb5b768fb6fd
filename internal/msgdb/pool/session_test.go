package pool_test

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/uptrace/bun"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNoSettingOfTheRoleChangesAResult(t *testing.T) {
	t.Parallel()
	own := dbtest.Schema(t)
	_, err := dbtest.SQL(t).Exec(`CREATE SCHEMA ` + own + `; CREATE FUNCTION ` + own + `.now() RETURNS timestamptz
		LANGUAGE sql AS $$ SELECT 'epoch'::timestamptz $$`)
	must(t, err)
	settings := slices.Concat(dbtest.OddSettings, dbtest.OddStrings, []string{`search_path = ` + own + `, pg_catalog`})
	db := dbtest.Open(t, msgdb.Config{URL: dbtest.Role(t, settings...), Schema: dbtest.Schema(t)})
	must(t, db.Migrate(t.Context()))

	type values struct {
		At                              time.Time
		Body                            []byte
		Text                            string
		Letters                         int
		Number                          float64
		NullInArray, NullEquals, OwnNow bool
		Isolation, Commit               string
	}
	want := values{
		At: time.Date(2031, 2, 3, 4, 5, 6, 7000, time.UTC), Body: []byte("a\\b\x00\xff"), Text: `订单\'`, Letters: 4,
		Number: 1234.56789, NullInArray: true, Isolation: "read committed", Commit: "on",
	}
	read := func(ctx context.Context, db bun.IDB) error {
		var got values
		err := db.NewRaw(`SELECT ?0::timestamptz AS at, ?1::bytea AS body, ?2 AS text, length(?2) AS letters,
			?3::float8 AS number, ('{NULL}'::text[])[1] IS NULL AS null_in_array,
			coalesce(NULL::text = NULL, false) AS null_equals, now() = 'epoch' AS own_now,
			current_setting('transaction_isolation') AS isolation, current_setting('synchronous_commit') AS commit`,
			want.At, want.Body, want.Text, want.Number).Scan(ctx, &got)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		return err
	}
	must(t, read(t.Context(), db.Bun()))
	must(t, db.InTx(t.Context(), func(ctx context.Context, tx bun.Tx) error {
		must(t, read(ctx, tx)) // the first statement carries the settings
		return read(ctx, tx)
	}))
}

func TestNoStatementIsCompiledAndTheSessionKeepsItsSetting(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, msgdb.Config{URL: dbtest.Role(t, `jit = on`, `jit_above_cost = 0`)})
	db.Bun().SetMaxOpenConns(1)
	explain := func(ctx context.Context, db bun.IDB) error {
		var plan []string
		err := db.NewRaw(`EXPLAIN (SETTINGS) SELECT sum(i) FROM generate_series(1, 9) i`).Scan(ctx, &plan)
		if text := strings.Join(plan, "\n"); strings.Contains(text, "JIT:") || !strings.Contains(text, "jit = 'off'") {
			t.Errorf("the plan is\n%s", text)
		}
		return err
	}
	must(t, explain(t.Context(), db.Bun()))
	must(t, db.InTx(t.Context(), func(ctx context.Context, tx bun.Tx) error {
		must(t, explain(ctx, tx))
		return explain(ctx, tx)
	}))

	var session string // behind PgBouncer, other clients get this session
	must(t, db.Query(t.Context(), "read", &session, `COMMIT; SHOW jit`))
	if session != "on" {
		t.Errorf("after the transaction, jit is %q", session)
	}
}

func TestADurableCommitLevelIsKept(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, msgdb.Config{URL: dbtest.Role(t, `synchronous_commit = remote_apply`)})
	var level string
	must(t, db.Query(t.Context(), "read", &level, `SHOW synchronous_commit`))
	if level != "remote_apply" {
		t.Errorf("the level is %q", level)
	}
}

func TestASettingThatCannotBeOverriddenIsNamed(t *testing.T) {
	t.Parallel()
	for setting, value := range map[string]string{
		"session_replication_role": "replica", "default_transaction_read_only": "on",
	} {
		db := dbtest.Open(t, msgdb.Config{URL: dbtest.Role(t, setting+" = "+value), Schema: dbtest.Schema(t)})
		if err := db.Migrate(t.Context()); err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("Migrate = %v, want an error that names %s", err, setting)
		}
	}
}

func TestASessionThatTheServerEndedForBeingIdleIsReplaced(t *testing.T) {
	t.Parallel()
	db, admin := dbtest.Open(t, msgdb.Config{URL: dbtest.URL(t)}), dbtest.SQL(t)
	var version, pid int
	must(t, admin.QueryRow(`SHOW server_version_num`).Scan(&version))
	if version < 14_00_00 {
		t.Skip("idle_session_timeout is new in PostgreSQL 14")
	}
	must(t, db.Query(t.Context(), "set the timeout", &pid, `SET idle_session_timeout = 1; SELECT pg_backend_pid()`))
	dbtest.Wait(t, "the session to end", func() (bool, any) {
		var ended bool
		err := admin.QueryRow(`SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1)`, pid).Scan(&ended)
		return ended, err
	})
	_, err := db.Now(t.Context())
	must(t, err)
}
