package bizdb_test

import (
	"bytes"
	"database/sql"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/wire"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openWith returns a pool of one connection, with an outbox and an inbox, for a role that has the given settings.
func openWith(t *testing.T, driver, parameters string, settings ...string) *sql.DB {
	t.Helper()
	schema := dbtest.Schema(t)
	db, err := sql.Open(driver, dbtest.Role(t, append(slices.Clone(settings), "search_path = "+schema)...)+parameters)
	noError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	_, err = db.Exec(`CREATE SCHEMA ` + schema)
	noError(t, err)
	noError(t, bizdb.Outbox.Create(t.Context(), db))
	noError(t, bizdb.Inbox.Create(t.Context(), db))
	return db
}

// commitLevel runs fn in a transaction, and returns the synchronous_commit of that transaction.
func commitLevel(t *testing.T, db *sql.DB, fn func(*bizdb.Tx) error) (level string) {
	t.Helper()
	noError(t, bizdb.Begin(t.Context(), db, nil, func(tx *bizdb.Tx) error {
		noError(t, fn(tx))
		return tx.QueryRow(t.Context(), `SHOW synchronous_commit`).Scan(&level)
	}))
	return level
}

func TestOutboxAndInboxWorkWithAnySettingsAndLeaveThemAlone(t *testing.T) {
	t.Parallel()
	for _, pool := range []struct{ driver, parameters string }{
		{"pg", ""}, {"pgx", ""},
		{"pgx", "&default_query_exec_mode=exec"}, {"pgx", "&default_query_exec_mode=simple_protocol"},
	} {
		t.Run(pool.driver+pool.parameters, func(t *testing.T) {
			t.Parallel()
			ctx, db := t.Context(), openWith(t, pool.driver, pool.parameters, dbtest.OddSettings...)
			outbox := bizdb.OutboxTable{DB: db}
			sent := bizdb.Outgoing{NotBefore: time.Date(2031, 2, 3, 4, 5, 6, 0, time.UTC), Message: wire.Message{
				Topic: "orders.paid", Key: `订单\'`, Source: wire.FromCopy,
				SentAt:  time.Date(2021, 2, 3, 4, 5, 6, 7000, time.UTC),
				Content: wire.Content{Body: []byte("a\\b\x00\xff"), Headers: map[string]string{"note": `é\"`}},
			}}
			const rows = 11 // a number that one digit cannot hold
			send := &send{rows: slices.Repeat([]bizdb.Outgoing{sent}, rows)}
			if level := commitLevel(t, db, func(tx *bizdb.Tx) error { return tx.Add(ctx, outbox, send) }); level != "on" {
				t.Errorf("a send commits with synchronous_commit = %s", level)
			}

			counts, err := outbox.Count(ctx)
			noError(t, err)
			listed, err := bizdb.ListOutbox(ctx, db, bizdb.OutboxFilter{Keys: []string{sent.Key}}, 0)
			noError(t, err)
			claimed, err := outbox.Claim(ctx, bizdb.Pending, time.Now(), time.Minute)
			noError(t, err)
			if counts[0].Rows != rows || len(listed) != rows || len(claimed) != rows {
				t.Fatalf("counted %v, listed %d and claimed %d rows, want %d",
					counts[0].Rows, len(listed), len(claimed), rows)
			}
			if got := claimed[0]; got.Key != sent.Key || !bytes.Equal(got.Body, sent.Body) ||
				!got.SentAt.Equal(sent.SentAt) || !got.NotBefore.Equal(sent.NotBefore) ||
				got.Headers["note"] != sent.Headers["note"] {
				t.Errorf("claimed %+v, want %+v", got, sent)
			}

			inbox := bizdb.GroupInbox{
				DB: db, Topic: sent.Topic, Group: "billing", Retention: time.Hour, IdleTimeout: time.Minute,
			}
			for _, wantFresh := range []bool{true, false} {
				var fresh bool
				level := commitLevel(t, db, func(tx *bizdb.Tx) (err error) {
					fresh, _, err = inbox.Record(ctx, tx, sent.Message)
					return err
				})
				if fresh != wantFresh || level != "on" {
					t.Errorf("the inbox says fresh = %t with synchronous_commit = %s, want %t and on",
						fresh, level, wantFresh)
				}
			}

			var session string
			noError(t, db.QueryRow(`SELECT concat_ws(' ', current_setting('DateStyle'), current_setting('bytea_output'),
				current_setting('synchronous_commit'))`).Scan(&session))
			if session != "SQL, DMY escape off" {
				t.Errorf("the session's settings are now %q", session)
			}
		})
	}
}

func TestASendKeepsADurableCommitLevel(t *testing.T) {
	t.Parallel()
	db := openWith(t, "pg", "", `synchronous_commit = remote_apply`)
	sent := wire.Message{Source: wire.FromCopy, SentAt: time.Now()}
	send := &send{rows: []bizdb.Outgoing{{Message: sent}}}
	if level := commitLevel(t, db, func(tx *bizdb.Tx) error { return tx.Add(t.Context(), bizdb.OutboxTable{DB: db}, send) }); level != "remote_apply" {
		t.Errorf("the level is %s", level)
	}
}

func TestAClientEncodingThatAltersKeysIsRefusedWithARemedyThatWorks(t *testing.T) {
	t.Parallel()
	const remedy = "client_encoding=UTF8"
	log := slog.New(slog.DiscardHandler)
	err := bizdb.Inbox.Require(t.Context(), openWith(t, "pgx", "", dbtest.OddStrings...), log)
	if err == nil || !strings.Contains(err.Error(), remedy) {
		t.Errorf("Require = %v, want the remedy", err)
	}
	noError(t, bizdb.Inbox.Require(t.Context(), openWith(t, "pgx", "&"+remedy, dbtest.OddStrings...), log))
}
