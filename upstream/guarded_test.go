package upstream_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/upstream"
)

func TestGuardedSendWritesNothingAndIsResentFromTheLoaderWhenLost(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	p := s.replica(guarded, upstream.Config{})
	must(t, p.pay(t.Context(), "lost-1", "lost-2"))
	s.lose(2)
	s.startBilling()

	s.expectBilled("lost-1", "lost-2")
	s.expect(`SELECT key FROM backstop_outbox`)
	if got := p.Stats(); got != (upstream.Stats{}) {
		t.Errorf("the counts are %+v, want none", got)
	}
}

func TestLostOrderThatTheLoaderNoLongerFindsIsDeadAndNotVoid(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	must(t, s.replica(guarded, upstream.Config{}).pay(t.Context(), "order"))
	s.lose(1)
	s.exec(`UPDATE orders SET key = 'renamed'`)
	s.startBilling()

	if c := s.billing.WaitForCase("order", "dead"); !strings.HasPrefix(c.Cause, "not found") {
		t.Errorf("the case is %+v, want it not found", c)
	}
}

func TestCommitGoesThroughTheOutboxWhileTheBrokerIsSilent(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	l := testlink.New(s.t, s.BrokerURL)
	p := s.replica(guarded, upstream.Config{BrokerURL: l.URL, GuardTimeout: 50 * time.Millisecond})
	l.Lose(testlink.ToServer)
	must(t, p.pay(t.Context(), "order-1", "order-2"))
	s.expect(`SELECT key FROM backstop_outbox WHERE state = 'pending'`, "order-1", "order-2")
	if got := p.Stats().Fallbacks; got != 2 {
		t.Errorf("counted %d fallbacks, want 2", got)
	}

	l.Cut()
	l.Restore()
	s.startBilling()
	s.expectBilled("order-1", "order-2")
	s.await(`SELECT DISTINCT state FROM backstop_outbox`, "published")
}

// eachWay calls try with a replica for each driver and each way to send, and returns their names.
func (s *shop) eachWay(try func(name string, p *replica)) (names []string) {
	for driver, db := range s.drivers() {
		for _, w := range []way{guarded, stored} {
			name := driver + "-" + string(w)
			try(name, s.replica(w, upstream.Config{DB: db}))
			names = append(names, name)
		}
	}
	return names
}

func TestSerializationFailureAtCommitSendsNothing(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	s.startBilling()
	ctx := t.Context()
	winners := s.eachWay(func(name string, p *replica) {
		// Each transaction reads the table that the other writes.
		countThenPay := func(key string, meanwhile func() error) error {
			begun, err := p.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
			must(t, err)
			return backstop.RunTx(ctx, begun, func(tx *backstop.Tx) error {
				_, err := tx.ExecContext(ctx, `SELECT count(*) FROM orders`)
				return errors.Join(err, p.payIn(ctx, tx, key), meanwhile())
			})
		}
		err := countThenPay(name+"-loser", func() error {
			must(t, countThenPay(name, func() error { return nil }))
			return nil
		})
		expectError(t, err, "40001")
	})
	s.expectVoid("pgx-guarded-loser")
	s.WaitUntilSettled()
	s.expectBilled(winners...)
}

func TestTransactionThatDoesNotCommitSendsNothing(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	s.startBilling()
	var void []string
	s.eachWay(func(name string, p *replica) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		payThen := func(key string, then func(*backstop.Tx) error) (err error) {
			defer func() {
				if v := recover(); v != nil {
					err = fmt.Errorf("panic: %v", v)
				}
			}()
			if strings.HasSuffix(name, string(guarded)) {
				void = append(void, name+key)
			}
			return backstop.InTx(ctx, p.db, func(tx *backstop.Tx) error {
				must(t, p.payIn(ctx, tx, name+key))
				return then(tx)
			})
		}
		expectError(t, payThen("-ignored", func(tx *backstop.Tx) error {
			_, _ = tx.ExecContext(ctx, `SELECT 1/0`)
			return nil
		}), "a statement failed and its error was ignored")
		expectError(t, payThen("-error", func(*backstop.Tx) error { return errors.New("out of stock") }), "out of stock")
		expectError(t, payThen("-panic", func(*backstop.Tx) error { panic("oops") }), "panic: oops")
		expectError(t, payThen("-cancelled", func(*backstop.Tx) error { cancel(); return nil }), "not committed")
	})
	for _, key := range void {
		s.expectVoid(key)
	}
	s.WaitUntilSettled()
	s.expectBilled()
	s.expect(`SELECT key FROM backstop_outbox`)
}

func TestSendInANestedTransactionThatRollsBackReachesNobody(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	s.startBilling()
	ctx, undo := t.Context(), errors.New("undo")
	var kept []string
	s.eachWay(func(name string, p *replica) {
		must(t, backstop.InTx(ctx, p.db, func(tx *backstop.Tx) error {
			must(t, p.payIn(ctx, tx, name+"-before"))
			expectError(t, tx.Nested(ctx, func(tx *backstop.Tx) error {
				must(t, tx.Nested(ctx, func(tx *backstop.Tx) error { return p.payIn(ctx, tx, name+"-inner") }))
				must(t, p.payIn(ctx, tx, name+"-undone"))
				return undo
			}), "undo")
			expectError(t, tx.Nested(ctx, func(tx *backstop.Tx) error {
				must(t, p.payIn(ctx, tx, name+"-failed"))
				_, err := tx.ExecContext(ctx, `SELECT 1/0`)
				return err
			}), "division by zero")
			return tx.Nested(ctx, func(tx *backstop.Tx) error { return p.payIn(ctx, tx, name+"-after") })
		}))
		// Whether this one commits depends on the driver; either way it sends nothing.
		_ = backstop.InTx(ctx, p.db, func(tx *backstop.Tx) error {
			expectError(t, tx.Nested(ctx, func(tx *backstop.Tx) error {
				must(t, p.payIn(ctx, tx, name+"-ignored"))
				_, _ = tx.ExecContext(ctx, `SELECT 1/0`)
				return nil
			}), "its error was ignored")
			return nil
		})
		kept = append(kept, name+"-before", name+"-after")
	})
	s.billing.WaitForReceipt(kept...)
	s.WaitUntilSettled()
	s.expectBilled(kept...)
	s.expect(`SELECT key FROM ?schema.cases WHERE outcome IS DISTINCT FROM 'handled'`)
}

func TestSendUndoneByTheCallersOwnSavepointReachesNobody(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	s.startBilling()
	ctx := t.Context()
	kept := s.eachWay(func(name string, p *replica) {
		must(t, backstop.InTx(ctx, p.db, func(tx *backstop.Tx) error {
			_, saved := tx.ExecContext(ctx, `SAVEPOINT mine`)
			paid := p.payIn(ctx, tx, name+"-undone")
			_, undone := tx.ExecContext(ctx, `ROLLBACK TO mine`)
			return errors.Join(saved, paid, undone, p.payIn(ctx, tx, name))
		}))
	})
	s.billing.WaitForReceipt(kept...)
	s.WaitUntilSettled()
	s.expectBilled(kept...)
	s.expect(`SELECT key FROM ?schema.cases WHERE outcome IS DISTINCT FROM 'handled'`)
}
