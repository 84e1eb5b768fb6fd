package txtest

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

func TestMySQLGuardHoldsTheCaseWhileTheTransactionRunsAndTellsACommitFromARollback(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(""))
	p := s.startSender(upstream.Config{})

	// The loader is faulty for this key: the message is committed, but the order is not in its table.
	must(t, s.managed(func(t tx) error { return p.paid.SendTx(s.t.Context(), t.handle, message("unloadable")) }))
	s.lose(1)
	s.consume("orders.paid", insertInto("invoices"))

	payWhileItsCheckArrives := func(key string, result error) error {
		return s.managed(func(t tx) error {
			err := p.pay(t, key)
			s.WaitFor("the case to wait for the transaction", func() error {
				if c := s.billing.WaitForCase(key, "waiting"); !strings.Contains(c.Cause, "still in progress") {
					return fmt.Errorf("the case is %+v", c)
				}
				return nil
			})
			return cmp.Or(err, result)
		})
	}
	var paying sync.WaitGroup
	paying.Go(func() { expectError(t, payWhileItsCheckArrives("rolled-back", errUndo), "undo") })
	must(t, payWhileItsCheckArrives("slow", nil))
	paying.Wait()

	s.billing.WaitForReceipt("slow")
	if c := s.billing.WaitForCase("rolled-back", "closed"); c.Outcome != "void" || c.Attempts != 0 {
		t.Errorf("the case is %+v, want it void with no attempt used", c)
	}
	if c := s.billing.WaitForCase("unloadable", "dead"); !strings.Contains(c.Cause, "not found") {
		t.Errorf("the case is %+v, want the cause to be the loader", c)
	}
	s.expectRows("invoices", "slow")
	s.await(`SELECT o.key FROM backstop_outbox o`)
}

// careless has the ways to run a locking statement and ignore its error.
var careless = map[string]func(context.Context, sqlcDBTX, string){
	"exec": func(ctx context.Context, db sqlcDBTX, query string) { _, _ = db.ExecContext(ctx, query) },
	"query": func(ctx context.Context, db sqlcDBTX, query string) {
		if rows, err := db.QueryContext(ctx, query); err == nil {
			_ = rows.Close()
		}
	},
	"query-row": func(ctx context.Context, db sqlcDBTX, query string) {
		_ = db.QueryRowContext(ctx, query).Scan(new(int))
	},
	"prepared": func(ctx context.Context, db sqlcDBTX, query string) {
		if stmt, err := db.PrepareContext(ctx, query); err == nil {
			_, _ = stmt.ExecContext(ctx)
		}
	},
}

// createLocks creates the table that deadlock and the timeouts use.
func (s *shop) createLocks() {
	s.exec(`CREATE TABLE locks (id integer PRIMARY KEY)`)
	s.exec(`INSERT INTO locks VALUES (1), (2), (3)`)
}

// lockRow is a range, so that the server sends the result's columns before it meets the lock.
func lockRow(id int) string {
	return fmt.Sprintf(`SELECT id FROM locks WHERE id > %d ORDER BY id LIMIT 1 FOR UPDATE`, id-1)
}

// deadlock makes the server roll back the transaction of db, in a statement that it runs through run.
func (s *shop) deadlock(db sqlcDBTX, run func(context.Context, sqlcDBTX, string)) error {
	ctx := s.t.Context()
	rival, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer rival.Rollback()
	// The server rolls back the transaction that has written less, whichever of them waits first.
	_, wrote := rival.Exec(`INSERT INTO copies (item) VALUES ('00')` + strings.Repeat(`, ('00')`, 200))
	_, rivalLocked := rival.Exec(lockRow(3))
	_, locked := db.ExecContext(ctx, lockRow(1))
	if err := cmp.Or(wrote, rivalLocked, locked); err != nil {
		return err
	}
	won := make(chan error, 1)
	go func() {
		_, err := rival.Exec(lockRow(1))
		won <- err
	}()
	run(ctx, db, lockRow(3))
	return <-won
}

func TestMySQLHandlerThatIgnoresADeadlockIsRetriedAndTakesEffectOnce(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", "autocommit=0"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			s := startShop(t, mysqlPair(settings))
			s.createLocks()
			p := s.startSender(upstream.Config{})
			var tried sync.Map
			s.consume("orders.paid", func(t tx, d consumer.Delivery[string]) error {
				_ = t.insert("invoices", d.Key+"-before")
				if _, again := tried.LoadOrStore(d.Key, true); !again {
					if err := s.deadlock(t.handle, careless[d.Key]); err != nil {
						s.t.Error(err)
					}
				}
				_ = t.insert("invoices", d.Key+"-after")
				return nil
			})
			var want []string
			for way := range careless {
				must(t, p.paid.Send(t.Context(), message(way)))
				s.billing.WaitForReceipt(way)
				want = append(want, way+"-before", way+"-after")
			}
			s.expectRows("invoices", want...)
		})
	}
}

func TestMySQLHandlerThatIgnoresALockTimeoutIsRetried(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair("innodb_lock_wait_timeout=1"))
	s.createLocks()
	rival, err := s.DB.BeginTx(t.Context(), nil)
	must(t, err)
	defer rival.Rollback()
	_, err = rival.Exec(lockRow(1))
	must(t, err)
	s.consume("orders.paid", func(t tx, _ consumer.Delivery[string]) error {
		_, _ = t.handle.ExecContext(s.t.Context(), `DELETE FROM locks WHERE id = 1`)
		_ = rival.Rollback()
		return nil
	})
	must(t, s.startSender(upstream.Config{}).paid.Send(t.Context(), message("1042")))
	s.billing.WaitForReceipt("1042")
	must(t, s.gives(`SELECT id FROM locks`, "2", "3"))
}

func TestMySQLSenderThatIgnoresADeadlockCommitsAndSendsNothing(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(""))
	s.createLocks()
	ctx, p := t.Context(), s.startSender(upstream.Config{})
	send := func(h *backstop.Tx, key string) error { return p.unchecked.SendTx(ctx, h, message(key)) }
	for way, run := range careless {
		expectError(t, s.managed(func(x tx) error {
			must(t, cmp.Or(x.insert("orders", way), send(x.handle, way), s.deadlock(x.handle, run)))
			_, _ = x.insert("orders", way+"-after"), send(x.handle, way+"-after")
			return nil
		}), "not committed")
	}

	// In these, the statement bypasses Backstop.
	begun, err := s.DB.BeginTx(ctx, nil)
	must(t, err)
	expectError(t, backstop.RunTx(ctx, begun, func(h *backstop.Tx) error {
		return cmp.Or(send(h, "run"), s.deadlock(begun, careless["exec"]))
	}), "ended the transaction early")
	begun, err = s.DB.BeginTx(ctx, nil)
	must(t, err)
	must(t, s.deadlock(begun, careless["exec"]))
	expectError(t, send(backstop.Join(begun), "joined"), "ended the transaction early")
	must(t, begun.Commit())

	// A duplicate key undoes only its own statement, so the transaction may go on.
	must(t, s.managed(func(x tx) error {
		_, err := x.handle.ExecContext(ctx, `INSERT INTO locks VALUES (1)`)
		expectError(t, err, "Duplicate")
		return cmp.Or(x.insert("orders", "duplicate"), send(x.handle, "duplicate"))
	}))
	s.consume("orders.unchecked", insertInto("invoices"))
	s.Group("orders.unchecked", "billing").WaitForReceipt("duplicate")
	s.expectRows("orders", "duplicate")
	s.expectRows("invoices", "duplicate")
	must(t, s.gives(`SELECT o.key FROM backstop_outbox o`))
}

func TestMySQLHandlerThatWouldCommitEarlyGetsNoReceipt(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(""))
	s.exec(`CREATE PROCEDURE commits() COMMIT`)
	statements := map[string]string{
		"truncate": "/* a comment */ TRUNCATE copies", "procedure": "CALL commits()", "procedure-then-error": "CALL commits()",
		"temporary": "CREATE TEMPORARY TABLE IF NOT EXISTS scratch (n integer)",
	}
	s.consume("orders.paid", func(t tx, d consumer.Delivery[string]) error {
		_, err := t.handle.ExecContext(s.t.Context(), statements[d.Key])
		if d.Key == "procedure-then-error" {
			return errUndo
		} else if err != nil {
			return consumer.Permanent(err)
		}
		return t.insert("invoices", d.Key)
	})
	p := s.startSender(upstream.Config{})
	for key := range statements {
		must(t, p.paid.Send(t.Context(), message(key)))
	}
	for key, cause := range map[string]string{
		"truncate": "MySQL would commit", "procedure": "committed only in part", "procedure-then-error": "committed only in part",
	} {
		if c := s.billing.WaitForCase(key, "dead"); !strings.Contains(c.Cause, cause) {
			t.Errorf("the case is %+v, want the cause %q", c, cause)
		}
	}
	s.billing.WaitForReceipt("temporary")
	s.expectRows("invoices", "temporary")
}

func TestMySQLConnectionGoesBackToItsPoolAsItWasHoweverTheTransactionEnds(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair("wait_timeout=1234"))
	p := s.startSender(upstream.Config{})
	db := s.open("mysql", s.DatabaseURL)
	db.SetMaxOpenConns(1)
	expectClean := func(after string) {
		t.Helper()
		var state string
		must(t, db.QueryRow(`SELECT concat_ws(' ', @@autocommit + 0, @@wait_timeout, RELEASE_ALL_LOCKS())`).Scan(&state))
		if state != "1 1234 0" {
			t.Errorf("after %s, autocommit, wait_timeout and the number of locks are %s", after, state)
		}
	}
	for name, end := range map[string]func(h *backstop.Tx, cancel func()) error{
		"commit":   func(*backstop.Tx, func()) error { return nil },
		"error":    func(*backstop.Tx, func()) error { return errUndo },
		"rollback": func(h *backstop.Tx, _ func()) error { return h.Rollback() },
		"cancel":   func(_ *backstop.Tx, cancel func()) error { cancel(); return nil },
		"panic":    func(*backstop.Tx, func()) error { panic(errUndo) },
	} {
		func() {
			defer func() { _ = recover() }()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			_ = backstop.InTx(ctx, db, func(h *backstop.Tx) error {
				must(t, cmp.Or(h.QueryRowContext(ctx, `SELECT 1`).Scan(new(int)), p.pay(sqlTx(ctx, h), name)))
				return end(h, cancel)
			})
		}()
		expectClean(name)
	}
	s.expectRows("orders", "commit")

	s.client = sqlClient(s, db)
	s.consume("orders.paid", insertInto("invoices"))
	s.billing.WaitForReceipt("commit")
	expectClean("a handler")
}

func TestMySQLInboxRefusesAMessageOlderThanItsPurge(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(oddSettings))
	p := s.startSender(upstream.Config{})
	s.StopCallback() // so that the lost message is resent only after the purge
	must(t, p.paid.Send(t.Context(), message("old")))
	s.exec(`INSERT INTO backstop_inbox SELECT '` + s.Topic("orders.paid") + `', 'billing', 'purged', 0, UTC_TIMESTAMP(6)`)

	s.lose(1)
	s.consumeWith(consumer.Config{InboxRetention: time.Second}, consumer.Subscription[string]{Topic: "orders.paid"}, insertInto("invoices"))
	s.await(`SELECT i.key FROM backstop_inbox i`, "")
	s.exec(insertSQL("orders", "old"))
	s.StartCallback()
	must(t, p.paid.Send(t.Context(), message("new")))

	s.billing.WaitForReceipt("new")
	if c := s.billing.WaitForCase("old", "dead"); !strings.Contains(c.Cause, "before the inbox's last purge") {
		t.Errorf("the case is %+v", c)
	}
	s.expectRows("invoices", "new")
}
