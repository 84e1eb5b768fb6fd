//go:build slow

package upstream_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/topology"
)

// This file has the three tables of the main promise: ways to send, kinds of group, and faults. A new
// feature adds its row here. promise_sender_test.go and promise_shop_long_test.go have the code that runs them.

var (
	throughOutbox = []way{stored, joined, delayedInTx}
	everyWay      = []way{guarded, stored, joined, delayedInTx, afterCommit, delayedSend, async, rapidSend}
)

// kinds has a topic for each kind of group. Every sender sends its key to all of them.
var kinds = []kind{
	{Topic: topology.Topic{Name: "orders.ttl", Upstream: "shop", Groups: []topology.Group{{Name: "g", TTL: never}}}, guardable: true},
	{Topic: topology.Topic{Name: "orders.queue", Upstream: "shop", Groups: []topology.Group{{Name: "g", Queue: "queue"}}}, guardable: true},
	{Topic: topology.Topic{Name: "orders.no-receipts", Upstream: "shop", Groups: []topology.Group{{Name: "g"}, {Name: "old", NoReceipts: true}}}},
	{Topic: topology.Topic{Name: "orders.exchange", Upstream: "shop", Exchange: "x", Groups: []topology.Group{{Name: "g"}}}, foreignQueue: true},
	{Topic: topology.Topic{Name: "orders.manual", Upstream: "shop", Manual: true, Groups: []topology.Group{{Name: "g"}}}},
	{Topic: topology.Topic{Name: "orders.no-resends", Upstream: "shop", MaxResends: new(0), Groups: []topology.Group{{Name: "g"}}}},
	{Topic: topology.Topic{Name: "orders.no-upstream", Groups: []topology.Group{{Name: "g"}}}},
	{Topic: topology.Topic{Name: "orders.packed", Upstream: "shop", Pack: true, Groups: []topology.Group{{Name: "g"}}}, guardable: true},
}

// A fault is what happens to one sender. The sender waits before it writes its order until run lets it go on.
type fault struct {
	name string
	ways []way
	run  func(*victim)

	// rolledBack says that the order is not committed, and void that its check must be closed as void.
	rolledBack, void bool
	// publishFails says that the sender stays alive and sees its publish fail.
	publishFails bool
	// publishMayFail says that this depends on timing.
	publishMayFail bool

	guardTimeout, drainTimeout time.Duration
	// brokenNeighbour makes the sender also send to a topic of the same domain whose exchange is missing.
	brokenNeighbour bool
}

var faults = []fault{
	{name: "none", ways: everyWay, run: (*victim).finish},
	{name: "another-topic-has-no-exchange", ways: everyWay, brokenNeighbour: true, run: (*victim).finish},

	{name: "killed-before-the-send", ways: inTransaction, rolledBack: true, run: func(v *victim) {
		v.kill()
		v.goOn()
	}},
	{name: "killed-before-the-check-arrives", ways: []way{guarded}, rolledBack: true, run: func(v *victim) {
		v.line.Lose(testlink.ToServer)
		v.goOn()
		v.s.awaitLoss(v.line, v.key)
		v.kill()
	}},
	{name: "killed-before-the-check-is-confirmed", ways: []way{guarded}, rolledBack: true, void: true, run: func(v *victim) {
		v.line.Lose(testlink.FromServer)
		v.goOn()
		v.s.awaitLoss(v.line, basicAck)
		v.kill()
	}},
	{name: "killed-after-the-row-is-written", ways: throughOutbox, rolledBack: true, run: func(v *victim) {
		v.runTo(atRow)
		v.kill()
		v.goOn()
	}},
	{name: "killed-during-a-commit-that-fails", ways: inTransaction, rolledBack: true, void: true, run: func(v *victim) {
		v.runTo(atCommit)
		v.kill()
		v.held.fail()
	}},
	{name: "killed-during-a-commit-that-succeeds", ways: inTransaction, run: func(v *victim) {
		v.runTo(atCommit)
		v.kill()
		v.goOn()
	}},
	{name: "killed-before-the-message-arrives", ways: inTransaction, run: func(v *victim) {
		v.commitAndLose(testlink.ToServer, v.key)
		v.WaitForLine("committed")
		v.kill()
	}},
	{name: "killed-before-the-message-is-confirmed", ways: inTransaction, run: func(v *victim) {
		v.commitAndLose(testlink.FromServer, basicAck)
		v.kill()
	}},
	{name: "killed-after-falling-back", ways: []way{guarded}, guardTimeout: 50 * time.Millisecond, run: func(v *victim) {
		v.line.Lose(testlink.ToServer)
		v.goOn()
		v.WaitForLine("committed")
		v.kill()
	}},
	{name: "killed-before-the-row-is-marked", ways: throughOutbox, run: func(v *victim) {
		v.runTo(atMark)
		v.kill()
		v.held.fail()
	}},

	{name: "connection-cut-during-the-publish", ways: everyWay, run: func(v *victim) {
		v.commitAndLose(testlink.ToServer, v.key)
		// A publish that has not begun yet would fail at once, and be left to the outbox. Those of a joined send begin in
		// the background, so the test cannot wait for them.
		v.WaitForLine("committed")
		v.publishMayFail = v.way == joined
		v.line.Cut()
		v.line.Restore()
		v.finish()
	}},
	{name: "stopped-while-the-broker-is-silent", ways: everyWay, publishFails: true, drainTimeout: time.Millisecond, run: func(v *victim) {
		v.commitAndLose(testlink.ToServer, v.key)
		v.WaitForLine("committed")
		v.line.Cut()
		v.Signal(syscall.SIGTERM)
		v.awaitExit()
	}},
	// The sender of a delayed message does not publish to the groups' queues; see delayed_test.go.
	{name: "a-queue-refuses-the-message", ways: []way{guarded, stored, joined, afterCommit, async, rapidSend}, publishFails: true, run: func(v *victim) {
		defer v.s.refuseAll()()
		v.finish()
	}},
}

// A message that was committed in a transaction reaches every queue, whatever happens to its sender. A message
// that was sent in another way reaches every queue, or its sender gets an error. A message that
// was rolled back reaches nobody.
func TestEveryWayToSendKeepsItsPromiseToEveryKindOfGroupUnderEveryFault(t *testing.T) {
	t.Parallel()
	s := startPromiseShop(t)
	var (
		victims   []*victim
		committed []string
	)
	for _, f := range faults {
		for _, w := range f.ways {
			v := s.startVictim(w, f)
			f.run(v)
			victims = append(victims, v)
			if !f.rolledBack {
				committed = append(committed, v.key)
			}
		}
	}
	s.await(`SELECT key FROM orders`, committed...)

	var promised []string
	for _, v := range victims {
		v.expectOutboxRows()
		v.expectFailureReport()
		if !v.rolledBack && (!v.publishFails || slices.Contains(inTransaction, v.way)) {
			promised = append(promised, v.key)
		}
	}

	// Only now does a replica start that can resend the lost messages.
	s.startReplica()
	s.startReceivers()
	s.billing.WaitForReceipt(promised...)
	for _, v := range victims {
		if v.void && v.way == guarded {
			s.expectVoid(v.key)
		}
	}
	s.await(`SELECT key FROM backstop_outbox WHERE state <> 'published'`)
	s.await(`SELECT key FROM ?schema.scheduled WHERE state <> 'sent'`)
	s.WaitUntilSettled()
	for _, w := range []way{guarded, stored, joined, afterCommit, async, rapidSend} {
		s.awaitPack(string(w) + "/")
	}

	s.expect(`SELECT key FROM invoices GROUP BY key HAVING count(*) > 1`)
	s.expect(`SELECT key FROM invoices EXCEPT SELECT key FROM orders`)
	s.expect(`SELECT key FROM ?schema.cases WHERE state = 'dead' AND key IN (SELECT json_array_elements_text('` + asJSON(promised) + `'))`)
	s.expect(`SELECT key FROM ?schema.cases WHERE state = 'dead' EXCEPT SELECT key FROM orders`)
	s.expect(`SELECT key FROM orders WHERE key IN (SELECT json_array_elements_text('`+asJSON(promised)+`')) INTERSECT SELECT key FROM invoices`, promised...)
	for name, received := range s.receivers {
		got := received.all()
		for _, v := range victims {
			switch arrived := slices.Contains(got, v.key); {
			case !arrived && slices.Contains(promised, v.key):
				t.Errorf("%s never reached %s", v.key, name)
			case arrived && v.rolledBack:
				t.Errorf("%s was rolled back, but reached %s", v.key, name)
			}
		}
	}
}

// expectOutboxRows checks that the outbox is used only where a check is not enough, and that a row stays pending
// for as long as the broker has not confirmed it.
func (v *victim) expectOutboxRows() {
	v.s.t.Helper()
	var want []string
	for _, k := range v.s.kinds {
		safeWithoutRow := v.way == guarded && k.guardable && v.guardTimeout == 0
		if slices.Contains(inTransaction, v.way) && !v.rolledBack && !safeWithoutRow {
			want = append(want, slices.Repeat([]string{k.Name}, copies(k.Pack))...)
		}
	}
	query := `SELECT topic FROM backstop_outbox WHERE key = '` + v.key + `'`
	if v.killed || v.publishFails {
		query += ` AND state = 'pending'`
	}
	v.s.expect(query, want...)
}

// expectFailureReport checks that a sender which stayed alive reported each failed publish, and no other.
func (v *victim) expectFailureReport() {
	v.s.t.Helper()
	if v.killed {
		return
	}
	var (
		output    = strings.Join(v.Lines(), "\n")
		inTx      = slices.Contains(inTransaction, v.way)
		wantCount = 0
	)
	for _, k := range v.s.kinds {
		if v.publishFails && inTx {
			wantCount += copies(k.Pack)
		}
		if reported := strings.Contains(output, "not sent to "+k.Name+";"); reported != (v.publishFails && !inTx) {
			v.s.t.Errorf("%s: a failure on %s is reported to the caller: %t", v.key, k.Name, reported)
		}
	}
	if v.publishMayFail {
		return
	}
	if !strings.Contains(output, fmt.Sprintf("%d failed after commit;", wantCount)) {
		v.s.t.Errorf("%s: want %d publishes counted as failed after the commit, but the output is:\n%s", v.key, wantCount, output)
	}
	if logged := strings.Contains(output, "publish failed after the commit"); logged != (wantCount > 0) {
		v.s.t.Errorf("%s: a failed publish after the commit is logged: %t", v.key, logged)
	}
}
