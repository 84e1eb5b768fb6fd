package bizdb_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/wire"
)

// outgoing returns a message with a seeded random body.
func outgoing(key string, size int) bizdb.Outgoing {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(body)
	return bizdb.Outgoing{Message: wire.Message{
		Topic: "orders.paid", Key: key, Source: wire.FromCopy, SentAt: time.Date(2021, 2, 3, 4, 5, 6, 7000, time.UTC),
		Content: wire.Content{Body: body},
	}}
}

func openMySQL(t *testing.T, settings string) *sql.DB {
	t.Helper()
	db, _ := dbtest.MySQL(t, settings)
	var creating sync.WaitGroup
	for _, table := range []bizdb.Table{bizdb.Outbox, bizdb.Outbox, bizdb.Inbox, bizdb.Inbox} {
		creating.Go(func() {
			if err := table.Create(t.Context(), db); err != nil {
				t.Error(err)
			}
		})
	}
	creating.Wait()
	return db
}

func store(t *testing.T, outbox bizdb.OutboxTable, rows ...bizdb.Outgoing) {
	t.Helper()
	noError(t, bizdb.Begin(t.Context(), outbox.DB, nil, func(tx *bizdb.Tx) error {
		return tx.Add(t.Context(), outbox, &send{rows: rows})
	}))
}

func count(t *testing.T, db *sql.DB, table string) (n int) {
	t.Helper()
	noError(t, db.QueryRow(`SELECT count(*) FROM `+table).Scan(&n))
	return n
}

func mysqlSettings(t *testing.T) []string {
	settings := []string{
		"",
		"parseTime=true&loc=Asia%2FTokyo&time_zone=%27%2B13%3A00%27&charset=gbk&sql_mode=%27%27&sql_select_limit=5",
		"interpolateParams=true&charset=latin1&sql_mode=%27ANSI%2CTRADITIONAL%2CNO_BACKSLASH_ESCAPES%2CHIGH_NOT_PRECEDENCE%27" +
			"&auto_increment_increment=3&auto_increment_offset=2&sql_safe_updates=1&columnsWithAlias=true",
	}
	db, _ := dbtest.MySQL(t, "")
	var version string
	if noError(t, db.QueryRow(`SELECT version()`).Scan(&version)); strings.Contains(version, "MariaDB") {
		return append(settings, "sql_mode=%27ORACLE%2CEMPTY_STRING_IS_NULL%27&tx_isolation=%27SERIALIZABLE%27")
	}
	return append(settings, "sql_require_primary_key=1&transaction_isolation=%27SERIALIZABLE%27")
}

func TestMySQLOutboxAndInboxWorkWithAnySettings(t *testing.T) {
	t.Parallel()
	for _, settings := range mysqlSettings(t) {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			ctx, db := t.Context(), openMySQL(t, settings+"&maxAllowedPacket=1048576")
			noError(t, bizdb.Outbox.Require(ctx, db, slog.New(slog.DiscardHandler)))
			testOutbox(t, bizdb.OutboxTable{DB: db, Tries: 2})
			testInbox(t, db)
		})
	}
}

func testOutbox(t *testing.T, outbox bizdb.OutboxTable) {
	ctx, db := t.Context(), outbox.DB
	full := outgoing(`订单\' `, 256<<10)
	full.NotBefore, full.ContentType = time.Date(2041, 2, 3, 4, 5, 6, 0, time.UTC), "text/é"
	full.Via = wire.Via{Exchange: "x", RoutingKey: "y"}
	full.Headers = map[string]string{"note": strings.Repeat("\x01", wire.MaxHeaders-20) + `é\"`}
	sent := []bizdb.Outgoing{full, outgoing("empty", 0), outgoing("one-more", 256<<10+1), outgoing("large", 3<<20)}
	for i := range 600 {
		sent = append(sent, outgoing(fmt.Sprint(i), i))
	}
	store(t, outbox, sent...)

	claimed := map[int64]bizdb.Outgoing{}
	for range 3 {
		rows, err := outbox.Claim(ctx, bizdb.Pending, time.Now(), time.Hour)
		noError(t, err)
		for _, o := range rows {
			claimed[o.RowID] = o
		}
	}
	for _, want := range sent {
		if got := claimed[want.RowID]; got.Err != nil || got.Key != want.Key || !bytes.Equal(got.Body, want.Body) ||
			!got.SentAt.Equal(want.SentAt) || !got.NotBefore.Equal(want.NotBefore) || got.Via != want.Via ||
			got.ContentType != want.ContentType || !maps.Equal(got.Headers, want.Headers) {
			t.Fatalf("row %d is %.200v, want %.200v", want.RowID, fmt.Sprint(got), fmt.Sprint(want))
		}
	}

	for try, wantFailed := range [][]int64{nil, {sent[0].RowID}} {
		failed, err := outbox.MarkRefused(ctx, bizdb.Refusal{IDs: []int64{sent[0].RowID}, State: bizdb.Pending, Cause: "é'", Count: 1})
		if noError(t, err); !slices.Equal(failed, wantFailed) {
			t.Errorf("refusal %d fails the rows %v, want %v", try+1, failed, wantFailed)
		}
	}
	listed, err := bizdb.ListOutbox(ctx, db, bizdb.OutboxFilter{Topic: full.Topic, Keys: []string{full.Key, "EMPTY"}}, 0)
	if noError(t, err); len(listed) != 1 || listed[0].State != bizdb.Failed || listed[0].Cause != "é'" ||
		listed[0].Refusals != 2 || time.Since(listed[0].DueAt).Abs() > time.Minute {
		t.Errorf("the listed rows are %+v", listed)
	}
	counts, err := outbox.Count(ctx)
	if noError(t, err); int(counts[0].Rows) != len(sent)-1 || counts[1].Rows != 1 ||
		int(time.Since(full.SentAt).Seconds()-counts[1].AgeSeconds)/60 != 0 {
		t.Errorf("the counts are %+v", counts)
	}
	if n, err := bizdb.RequeueOutbox(ctx, db, full.Topic, nil); n != 1 || err != nil {
		t.Errorf("RequeueOutbox = %d, %v", n, err)
	}

	delete(claimed, sent[2].RowID)
	noError(t, outbox.MarkPublished(ctx, slices.Collect(maps.Keys(claimed))))
	noError(t, outbox.Purge(ctx))
	if rows, parts := count(t, db, "backstop_outbox"), count(t, db, "backstop_outbox_parts"); rows != 1 || parts != 1 {
		t.Errorf("the purge leaves %d rows and %d parts, want the unpublished row and its part", rows, parts)
	}
}

func testInbox(t *testing.T, db *sql.DB) {
	ctx := t.Context()
	in := &bizdb.GroupInbox{DB: db, Topic: "orders.paid", Group: "billing", IdleTimeout: time.Minute}
	record := func(key string, generation int, sentAt time.Time, wantFresh, wantTooOld bool) {
		t.Helper()
		noError(t, in.Begin(ctx, func(tx *bizdb.Tx) error {
			fresh, tooOld, err := in.Record(ctx, tx, wire.Message{Key: key, Generation: generation, SentAt: sentAt})
			if err == nil && (fresh != wantFresh || tooOld != wantTooOld) {
				t.Errorf("key %q, generation %d: fresh = %t, too old = %t", key, generation, fresh, tooOld)
			}
			return err
		}))
	}
	_, err := bizdb.CheckInbox(ctx, db)
	noError(t, err)
	before, future := time.Now(), time.UnixMilli(wire.MaxMillis)
	for _, key := range []string{"e", "E", "é", "e "} {
		record(key, 0, before, true, false)
		record(key, 0, before, false, false)
	}
	record("e", 1, time.Time{}, true, false)
	record("future", 0, future, true, false)
	noError(t, in.Purge(ctx))
	record("e", 0, before, true, true)
	record("future", 0, future, false, false)
	record("new", 0, time.Now().Add(time.Second), true, false)

	// A longer retention does not hide what a shorter one has purged.
	in = &bizdb.GroupInbox{DB: db, Topic: in.Topic, Group: in.Group, IdleTimeout: time.Minute, Retention: time.Hour}
	record("E", 0, before, true, true)
	noError(t, in.Purge(ctx))
	record("é", 0, before, true, true)
}

func TestMySQLHousekeepingAndRunningTransactionsDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), openMySQL(t, "innodb_lock_wait_timeout=1")
	outbox := bizdb.OutboxTable{DB: db, Tries: 1}
	in := &bizdb.GroupInbox{DB: db, Topic: "orders.paid", Group: "billing", IdleTimeout: time.Minute}
	write := func(key string, then func()) []bizdb.Outgoing {
		rows := []bizdb.Outgoing{outgoing(key, 300<<10)}
		noError(t, in.Begin(ctx, func(tx *bizdb.Tx) error {
			_, _, err := in.Record(ctx, tx, wire.Message{Key: key})
			noError(t, err)
			noError(t, tx.Add(ctx, outbox, &send{rows: rows}))
			then()
			return nil
		}))
		return rows
	}
	first := write("a", func() {})
	write("b", func() {
		claimed, err := outbox.Claim(ctx, bizdb.Pending, time.Now(), 0)
		if noError(t, err); len(claimed) != 1 {
			t.Errorf("claimed %d rows, want only the committed one", len(claimed))
		}
		ids := []int64{first[0].RowID, first[0].RowID + 1}
		_, err = outbox.MarkRefused(ctx, bizdb.Refusal{IDs: ids, State: bizdb.Pending, Count: 1})
		noError(t, err)
		_, err = bizdb.RequeueOutbox(ctx, db, "orders.paid", nil)
		noError(t, err)
		noError(t, outbox.MarkPublished(ctx, ids))
		noError(t, outbox.Purge(ctx))
		noError(t, in.Purge(ctx))
	})
	if rows, parts, inbox := count(t, db, "backstop_outbox"), count(t, db, "backstop_outbox_parts"),
		count(t, db, "backstop_inbox"); rows != 1 || parts != 1 || inbox != 2 {
		t.Errorf("%d outbox rows, %d parts and %d inbox rows are left", rows, parts, inbox)
	}
}

// A handler that takes a lock and then reads must see what was committed while it waited.
func TestMySQLInboxDoesNotFixTheHandlersSnapshot(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), openMySQL(t, "")
	in := &bizdb.GroupInbox{DB: db, Topic: "orders.paid", Group: "billing", IdleTimeout: time.Minute}
	noError(t, in.Begin(ctx, func(tx *bizdb.Tx) error {
		_, _, err := in.Record(ctx, tx, outgoing("old", 0).Message)
		noError(t, err)
		store(t, bizdb.OutboxTable{DB: db}, outgoing("meanwhile", 0))
		return tx.QueryRow(ctx, `SELECT id FROM backstop_outbox`).Scan(new(int))
	}))
}

func TestMySQLRowIDsAreRightWhileOthersInsert(t *testing.T) {
	t.Parallel()
	outbox := bizdb.OutboxTable{DB: openMySQL(t, "auto_increment_increment=3")}
	var senders sync.WaitGroup
	for sender := range 6 {
		senders.Go(func() {
			for round := range 10 {
				keys, ids := map[int64]string{}, []int64{}
				rows := make([]bizdb.Outgoing, 1+sender*round)
				for i := range rows {
					rows[i] = outgoing(fmt.Sprint(sender, round, i), 1)
				}
				store(t, outbox, rows...)
				for _, o := range rows {
					keys[o.RowID], ids = o.Key, append(ids, o.RowID)
				}
				read, err := outbox.ReadPending(t.Context(), ids)
				if err != nil || len(read) != len(rows) || slices.ContainsFunc(read, func(o bizdb.Outgoing) bool { return keys[o.RowID] != o.Key }) {
					t.Errorf("the IDs %v belong to other rows; the error: %v", ids, err)
				}
			}
		})
	}
	senders.Wait()
}

// On a small table, MariaDB prefers to scan, and a scan waits for every row that it passes.
func TestMySQLPurgesDoNotWaitForAnOpenTransaction(t *testing.T) {
	t.Parallel()
	db, ctx := openMySQL(t, "innodb_lock_wait_timeout=1"), t.Context()
	noError(t, bizdb.Ordering.Create(ctx, db))
	add := func(tx *sql.Tx, ids ...int) {
		var inbox, ordered, outbox, parts []string
		for _, id := range ids {
			key := fmt.Sprintf("'%d%s'", id, strings.Repeat(" ", id%3))
			inbox = append(inbox, fmt.Sprintf(`('t', 'g', %s, %d, '2020-01-01')`, key, -id%4))
			ordered = append(ordered, `('t', `+key+`, '2020-01-01', '')`)
			outbox = append(outbox, fmt.Sprintf(`(%d, 'published', '2020-01-01', 't', 'k', 1, '2020-01-01', 'copy')`, id))
			parts = append(parts, fmt.Sprintf(`(%d, 1, '')`, id))
		}
		for table, rows := range map[string][]string{
			"backstop_inbox": inbox, "backstop_ordered_keys": ordered, "backstop_outbox_parts": parts,
			"backstop_outbox (id, state, due_at, topic, `key`, parts, sent_at, resend)": outbox,
		} {
			_, err := tx.Exec(`INSERT INTO ` + table + ` VALUES ` + strings.Join(rows, ", "))
			noError(t, err)
		}
	}
	open, err := db.Begin()
	noError(t, err)
	defer open.Rollback()
	add(open, 5)

	for _, n := range []int{8, 600} {
		var ids []int
		for id := range n {
			ids = append(ids, 2*id+2)
		}
		old, err := db.Begin()
		noError(t, err)
		add(old, ids...)
		noError(t, old.Commit())
		noError(t, (&bizdb.GroupInbox{DB: db, Topic: "t", Group: "g"}).Purge(ctx))
		noError(t, bizdb.PurgeOrderedKeys(ctx, db, 0))
		noError(t, bizdb.OutboxTable{DB: db}.Purge(ctx))
		var left int
		noError(t, db.QueryRow(`SELECT (SELECT count(*) FROM backstop_inbox) + (SELECT count(*) FROM backstop_ordered_keys) +
			(SELECT count(*) FROM backstop_outbox) + (SELECT count(*) FROM backstop_outbox_parts)`).Scan(&left))
		if left != 1 {
			t.Errorf("of %d rows in each table, %d are left, want only the inbox's marker", n, left)
		}
	}
}
