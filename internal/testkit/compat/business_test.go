package compat

import (
	"testing"
	"time"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/upstream"
)

var (
	outboxDump = dump{
		name: "v1/outbox", schema: "test_sample", tables: "backstop_outbox", fill: fillOutbox,
		migrate: func(s *site) { check(s.t, upstream.Migrate(s.t.Context(), s.DB)) },
	}
	inboxDump = dump{
		name: "v1/inbox", schema: "test_sample", tables: "backstop_inbox", fill: fillInbox,
		migrate: func(s *site) { check(s.t, consumer.Migrate(s.t.Context(), s.DB)) },
	}
)

const outboxStates = `SELECT string_agg(key || ' ' || state, ', ' ORDER BY key) FROM test_sample.backstop_outbox`

// fillOutbox leaves a row in each state.
func fillOutbox(s *site) {
	s.serve(s.file(shopFile))
	cfg := upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Log: s.Log, Outbox: upstream.OutboxConfig{SweepEvery: 100 * time.Millisecond, Tries: 1}}
	up, err := upstream.New(cfg)
	check(s.t, err)
	stop := s.Go(up.Run)
	s.sendTx(s.topic(up, upstream.TopicConfig[order]{Name: viewedTopic}), orderMessage("2001"))
	s.sendTx(s.topic(up, upstream.TopicConfig[order]{Name: "orders-sample.unknown"}), orderMessage("2002"))
	s.awaitText("2001 published, 2002 failed", outboxStates)
	stop()

	neverRun, err := upstream.New(cfg)
	check(s.t, err)
	s.sendTx(s.topic(neverRun, upstream.TopicConfig[order]{Name: viewedTopic}), orderMessage("2003"), delayedMessage("2004"))
	s.sendTx(s.topic(neverRun, upstream.TopicConfig[order]{Name: paidTopic, Load: loadOrders, Stored: true}), orderMessage("1001"))
}

func TestOldOutboxRowsAreStillPublished(t *testing.T) {
	t.Parallel()
	s := outboxDump.open(t)
	s.serve(s.file(shopFile))
	s.consume(paidTopic, "billing", s.wantWhole)
	s.consume(viewedTopic, "audit", s.wantWhole)
	up := s.Upstream(upstream.Config{Outbox: upstream.OutboxConfig{SweepEvery: 100 * time.Millisecond}})

	s.Group("orders.paid", "billing").WaitForReceipt("1001")
	s.Group("orders.viewed", "audit").WaitForReceipt("2003")
	s.awaitText("1", `SELECT count(*) FROM test_sample_backstop.scheduled WHERE key = '2004' AND state = 'waiting'`)
	s.awaitText("1001 published, 2001 published, 2002 failed, 2003 published, 2004 published", outboxStates)
	if n, err := up.Requeue(t.Context(), s.own("orders-sample.unknown")); n != 1 || err != nil {
		t.Errorf("Requeue = %d, %v; want the failed row", n, err)
	}
}

// fillInbox leaves two generations of one key, and one of another.
func fillInbox(s *site) {
	s.serve(s.file(shopFile))
	_, paid := s.shop()
	s.consume(paidTopic, "billing", s.wantWhole)
	s.sendTx(paid, orderMessage("1001"), orderMessage("1002:订单"))
	s.Group("orders.paid", "billing").WaitForReceipt("1001", "1002:订单")
	s.run("replay", "--topic", paidTopic, "--group", "billing", "--force", "--wait", "1001")
}

func TestOldInboxRowsStillKeepDuplicatesOut(t *testing.T) {
	t.Parallel()
	s := inboxDump.open(t)
	s.serve(s.file(shopFile))
	_, paid := s.shop()
	var handled testproc.Output
	s.consume(paidTopic, "billing", func(d consumer.Delivery[order]) error {
		_, err := handled.Write([]byte(d.Key))
		return err
	})
	s.sendTx(paid, orderMessage("1001"), orderMessage("1002:订单"), orderMessage("1003"))
	s.Group("orders.paid", "billing").WaitForReceipt("1001", "1002:订单", "1003")
	if got := handled.String(); got != "1003" {
		t.Errorf("the handler ran for %q, want only for the new key 1003", got)
	}
}
