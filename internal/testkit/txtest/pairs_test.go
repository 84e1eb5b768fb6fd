package txtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

// payEveryWay runs transactions that commit, fail and nest, begun by Backstop and by the driver. It returns the keys
// that were committed. Each starts with "managed" or "own".
func (s *shop) payEveryWay(pay func(t tx, key string) error) (committed []string) {
	s.t.Helper()
	undone := func(err error) error {
		if !errors.Is(err, errUndo) {
			return fmt.Errorf("got %w, want the function's own error", err)
		}
		return nil
	}
	// The transactions that fail come first, so their checks have arrived once the last message is resent.
	for who, run := range map[string]func(func(tx) error) error{"managed": s.managed, "own": s.own} {
		must(s.t, undone(run(func(t tx) error {
			return cmp.Or(pay(t, who+"-failed"), t.nested(func(t tx) error { return pay(t, who+"-failed-inner") }), errUndo)
		})))
		must(s.t, run(func(t tx) error {
			return cmp.Or(
				pay(t, who+"-before"),
				undone(t.nested(func(t tx) error {
					return cmp.Or(pay(t, who+"-undone"), t.nested(func(t tx) error { return pay(t, who+"-undone-inner") }), errUndo)
				})),
				t.nested(func(t tx) error {
					return cmp.Or(pay(t, who+"-kept"), undone(t.nested(func(t tx) error {
						return cmp.Or(pay(t, who+"-undone-last"), errUndo)
					})))
				}),
			)
		}))
		committed = append(committed, who+"-before", who+"-kept")
	}
	for who, run := range map[string]func(func(tx) error) error{"managed": s.managed, "own": s.own} {
		must(s.t, run(func(t tx) error { return pay(t, who+"-plain") }))
		committed = append(committed, who+"-plain")
	}
	return committed
}

// The steps share one shop for each pair, because starting a shop takes longer than they do.
func TestEveryDatabaseAndDriver(t *testing.T) {
	eachPair(t, func(t *testing.T, pair pair) {
		s := startShop(t, pair)
		p := s.startSender(upstream.Config{})

		// Each order is also sent to orders.unchecked, both at once and delayed.
		committed := s.payEveryWay(func(t tx, key string) error {
			delayed := message(key + "-delayed")
			delayed.NotBefore = time.Now().Add(time.Millisecond)
			return cmp.Or(p.pay(t, key), p.unchecked.SendTx(s.t.Context(), t.handle, message(key), delayed))
		})
		s.expectRows("orders", committed...)

		// Only a send that Backstop commits is guarded, and writes no row.
		var stored, copies []string
		for _, key := range committed {
			if pair.alwaysStored || strings.HasPrefix(key, "own") {
				stored = append(stored, key)
			}
			copies = append(copies, key, key+"-delayed")
		}
		s.await(`SELECT o.key FROM backstop_outbox o WHERE topic = '`+s.Topic("orders.paid")+`'`, stored...)

		// Every message is published after its COMMIT, without a sweep or a check.
		s.consume("orders.unchecked", insertInto("copies"))
		s.Group("orders.unchecked", "billing").WaitForReceipt(copies...)
		s.await(`SELECT o.key FROM backstop_outbox o WHERE state <> 'published'`)

		// Every lost message is resent. Each handler fails once after its write, and sends a message of its own.
		s.lose(len(committed))
		var tried sync.Map
		sub := consumer.Subscription[string]{Topic: "orders.paid", Ordered: true, Tries: 2}
		s.consumeWith(consumer.Config{}, sub, func(t tx, d consumer.Delivery[string]) error {
			err := cmp.Or(t.insert("invoices", d.Body), p.unchecked.SendTx(s.t.Context(), t.handle, message("invoice-"+d.Body)))
			if _, again := tried.LoadOrStore(d.Key, true); !again || d.Key == "first" && d.Attempt == 0 {
				return cmp.Or(err, errUndo)
			}
			return err
		})
		s.billing.WaitForReceipt(committed...)
		s.awaitClosedCases()

		// A duplicate has no effect, but keys that a collation would call equal are not duplicates.
		similar := []string{"key", "Key", "kéy", "key ", "key  ", `k'\"?%`, "订单😀", strings.Repeat("k", 240)}
		var msgs []backstop.Message[string]
		for _, key := range slices.Concat(committed, similar) {
			msgs = append(msgs, message(key))
		}
		must(t, s.own(func(t tx) error { return p.paid.SendTx(s.t.Context(), t.handle, msgs...) }))
		invoiced := slices.Concat(committed, similar)
		for _, key := range invoiced {
			copies = append(copies, "invoice-"+key)
		}
		s.Group("orders.unchecked", "billing").WaitForReceipt(copies...)
		s.expectRows("invoices", invoiced...)
		s.expectRows("copies", copies...)

		s.checkOrdering(p)
	})
}

// checkOrdering sends with one ordering key in every way. The first message fails until it is resent. The others must
// wait for it, and must not wait for a send that was undone.
func (s *shop) checkOrdering(p *sender) {
	s.t.Helper()
	var sent []string
	send := func(t tx, key string) error {
		msg := message(key)
		msg.OrderingKey, sent = `订单 '\"?%`, append(sent, key)
		return p.paid.SendTx(s.t.Context(), t.handle, msg)
	}
	s.exec(`DELETE FROM invoices WHERE id > 0`)
	must(s.t, s.own(func(t tx) error { return send(t, "first") }))
	committed := s.payEveryWay(func(t tx, key string) error { return send(t, "ordered-"+key) })
	must(s.t, s.managed(func(t tx) error { return cmp.Or(send(t, "first"), send(t, "last")) }))

	keys, want := []string{"first"}, []string{hexKey("first")}
	for _, key := range sent {
		if key == "last" || slices.Contains(committed, strings.TrimPrefix(key, "ordered-")) {
			keys, want = append(keys, key), append(want, hexKey(key))
		}
	}
	s.billing.WaitForReceipt(keys...)
	if got, err := s.column(s.t.Context(), `SELECT item FROM invoices ORDER BY id`); !slices.Equal(got, want) {
		s.t.Errorf("the invoices are %q (%v), want those of %q", got, err, keys)
	}
}
