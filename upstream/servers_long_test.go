//go:build slow

package upstream_test

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/cli/devstack"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestBrokerFaults(t *testing.T) {
	t.Parallel()
	b, err := devstack.StartBroker(t.Context(), devstack.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	t.Run("under a memory alarm a commit goes through the outbox and SIGTERM ends the process", func(t *testing.T) { memoryAlarm(t, b) })
	t.Run("while it is stopped transactions commit and all arrive later", func(t *testing.T) { brokerStopped(t, b) })
	t.Run("after its data is wiped reconcile recovers every order", func(t *testing.T) { brokerWiped(t, b) })
}

func memoryAlarm(t *testing.T, b *devstack.Broker) {
	s := startShop(t, shopConfig{brokerURL: b.URL(), more: []topology.Topic{{Name: "orders.paid-noise", CheckAfter: checkAfter}}})
	watermark := func(fraction string) {
		_, err := b.Ctl(t.Context(), "set_vm_memory_high_watermark", fraction)
		must(t, err)
	}
	watermark("0")
	child := testproc.Start(t, "flood", asJSON(childConfig{
		BrokerURL: s.BrokerURL, DatabaseURL: s.DatabaseURL, Topic: s.topic, Key: "order", DrainTimeout: 500 * time.Millisecond,
	}))
	if line := child.WaitForLine("committed"); strings.Contains(line, "Failures:0") || !strings.Contains(line, "Fallbacks:1") {
		t.Errorf("the child says %q, want a full buffer and one fallback", line)
	}
	child.WaitForLine("memory or disk alarm")
	// The row is visible before the child has read the reply to its COMMIT. A signal at that point would fail the call.
	child.WaitForLine("done")
	s.await(rowStates, "order pending", "order-2 pending")
	child.Signal(syscall.SIGTERM)
	if status := child.Wait(); status != 0 {
		t.Errorf("the child ended with status %d, want 0", status)
	}

	watermark("0.4")
	s.makeRowsDue()
	s.replica(guarded, upstream.Config{Outbox: frequentSweeps})
	s.startBilling()
	s.expectBilled("order", "order-2")
}

func brokerStopped(t *testing.T, b *devstack.Broker) {
	s := startShop(t, shopConfig{brokerURL: b.URL()})
	var replicas []*replica
	for _, w := range []way{stored, guarded} {
		replicas = append(replicas, s.replica(w, upstream.Config{GuardTimeout: 250 * time.Millisecond, Outbox: upstream.OutboxConfig{SweepEvery: 200 * time.Millisecond, Tries: 1000}}))
	}
	s.startBilling()
	var keys []string
	pay := func() {
		key := fmt.Sprint("order-", len(keys))
		must(t, replicas[len(keys)%2].pay(t.Context(), key))
		keys = append(keys, key)
	}
	payDuring := func(change func(context.Context) error) {
		done := make(chan error, 1)
		go func() { done <- change(t.Context()) }()
		for tick := time.Tick(200 * time.Millisecond); len(done) == 0; <-tick {
			pay()
		}
		must(t, <-done)
	}
	pay()
	pay()
	s.expectBilled(keys...)

	payDuring(b.Stop)
	before := len(keys)
	for range 20 {
		pay()
	}
	s.expect(`SELECT key FROM backstop_outbox WHERE state = 'pending' AND refusals = 0 ORDER BY id DESC LIMIT 20`, keys[before:]...)
	if replicas[1].Ready() == nil {
		t.Error("the upstream is ready without a broker")
	}
	payDuring(b.Start)

	s.expectBilled(keys...)
	s.await(`SELECT DISTINCT state FROM backstop_outbox`, "published")
}

func brokerWiped(t *testing.T, b *devstack.Broker) {
	s := startShop(t, shopConfig{brokerURL: b.URL(), checkAfter: never})
	inOutbox, p := s.replica(stored, upstream.Config{}), s.replica(guarded, upstream.Config{})
	stop := s.startBilling()
	must(t, p.pay(t.Context(), "handled"))
	s.expectBilled("handled")
	stop()

	lostGuarded, lostStored := numbered("guarded", 50), numbered("stored", 50)
	must(t, p.pay(t.Context(), lostGuarded...))
	must(t, inOutbox.pay(t.Context(), lostStored...))
	s.exec(`INSERT INTO orders VALUES ('never-sent', 250)`)
	// The broker confirms this message only after all earlier messages of the same upstream.
	s.exec(`INSERT INTO orders VALUES ('plain', 250)`)
	must(t, p.paid.Send(t.Context(), order("plain")))
	s.await(`SELECT DISTINCT state FROM backstop_outbox`, "published")
	lost := slices.Concat(lostGuarded, lostStored, []string{"never-sent", "plain"})

	must(t, b.Kill())
	must(t, b.Wipe())
	must(t, b.Start(t.Context()))
	s.startBilling()
	s.expect(`SELECT key FROM invoices`, "handled")

	must(t, s.RunJob("reconcile", "topic="+s.topic+" since=1h"))
	s.expectBilled(append(lost, "handled")...)
	s.expect(`SELECT key FROM ?schema.cases`, lost...)
}

func TestLaggingStandbyClosesNoCase(t *testing.T) {
	t.Parallel()
	primary, err := devstack.StartDatabase(t.Context(), devstack.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, primary.Close()) })
	s := startShop(t, shopConfig{databaseURL: primary.URL()})
	standby, err := primary.StartStandby(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, standby.Close()) })
	address, err := url.Parse(s.DatabaseURL)
	must(t, err)
	standbyURL, err := url.Parse(standby.URL())
	must(t, err)
	address.Host = standbyURL.Host
	lagging := openPgx(t, address.String())
	_, err = lagging.ExecContext(t.Context(), `SELECT pg_wal_replay_pause()`)
	must(t, err)

	p := s.replica(guarded, upstream.Config{})
	must(t, p.pay(t.Context(), "order"))
	s.lose(1)
	misled := s.replica(guarded, upstream.Config{DB: lagging})
	stop := s.startBilling()
	s.await(`SELECT key FROM ?schema.cases WHERE cause LIKE '%is a standby%point DB and the loaders at the primary%' AND state = 'stuck' AND attempts = 0`, "order")
	expectError(t, s.RunJob("reconcile", "topic="+s.topic+" since=1h"), "is a standby")
	expectError(t, misled.pay(t.Context(), "refused"), "read-only")
	_, handler := p.ResendHandler()
	s.ServeResend(handler)
	s.expectBilled("order")

	// Backstop cannot see which server a loader reads. But the guard shows that the order was committed, so a
	// person must resolve the case.
	stop()
	must(t, p.pay(t.Context(), "unseen"))
	s.lose(1)
	_, err = upstream.NewTopic(s.Upstream(upstream.Config{}), upstream.TopicConfig[Order]{Name: s.topic, Load: loader(lagging)})
	must(t, err)
	s.startBilling()
	if c := s.billing.WaitForCase("unseen", "dead"); !strings.HasPrefix(c.Cause, "not found") {
		t.Errorf("the case is %+v, want it not found", c)
	}
}
