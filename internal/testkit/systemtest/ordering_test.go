package systemtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestALostMessageHoldsUpOnlyItsSuccessorsAndIsResentAsItWasSent(t *testing.T) {
	t.Parallel()
	s := startOrderedShop(t, subscribed(groups("billing", "refunds", "audit")...))
	s.StopCallback()
	s.send("7:created")
	s.lose("7:paid")
	s.send("7:cancelled", "8:created", "8:paid", "8:cancelled")
	s.follow(inOrder)
	s.waitForCount("effects of the other order", 3, func() int { return len(s.effects("billing", "8")) })

	// One group reads only some of the topics, and one does not ask for an order.
	s.follow(subscription{Group: "refunds", Ordered: true}, createdTopic, cancelledTopic)
	s.follow(subscription{Group: "audit"}, cancelledTopic)
	s.waitForCount("effects in the other groups", 3, func() int {
		return len(s.effects("refunds", "7")) + len(s.effects("audit", "7"))
	})
	same(t, "billing's effects before the resend", s.effects("billing", "7"), "7:created")

	s.StartCallback()
	s.wantEffects("billing", "7:created", "7:paid", "7:cancelled")
	s.wantEffects("billing", "8:created", "8:paid", "8:cancelled")
	s.wantEffects("refunds", "7:created", "7:cancelled")
	equal(t, "attempts of the message that waited", s.status("7:cancelled").Attempts, 0)
	same(t, "keys that the loader was asked for", s.loaded())
}

func TestTheOrderIsTheCommitOrderWithManySendersAndConsumers(t *testing.T) {
	t.Parallel()
	for name, mysql := range map[string]bool{"postgres": false, "mysql": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startOrderedShop(t, setup{Config: backstoptest.Config{MySQL: mysql}, Topic: topology.Topic{Pack: true}})
			s.exec(`CREATE TABLE commits (id serial PRIMARY KEY, event varchar(300) NOT NULL)`)
			s.follow(inOrder)
			s.follow(inOrder)
			s.send("a:created", "b:created") // on MySQL, a rollback of an ordering key's first send can deadlock the others

			var senders errgroup.Group
			senders.SetLimit(4)
			for i, key := range slices.Concat(events("a", 45), events("b", 45)) {
				senders.Go(func() error {
					err := backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error {
						// The read gives a MySQL transaction an old snapshot. The row is numbered under the lock of the send.
						err := cmp.Or(tx.QueryRowContext(t.Context(), `SELECT count(*) FROM commits`).Scan(new(int)), s.sendIn(tx, key))
						if err == nil {
							_, err = tx.ExecContext(t.Context(), `INSERT INTO commits (event) VALUES ('`+key+`')`)
						}
						if err == nil && i%7 == 0 {
							return errRollBack
						}
						return err
					})
					if errors.Is(err, errRollBack) {
						return nil
					}
					return err
				})
			}
			must(t, senders.Wait())
			for _, entity := range []string{"a", "b"} {
				committed := s.column(`SELECT event FROM commits WHERE event LIKE '` + entity + `:%' ORDER BY id`)
				s.wantEffects("billing", append([]string{entity + ":created"}, committed...)...)
			}
		})
	}
}

var errRollBack = errors.New("roll back")

func TestADeadCaseHoldsItsSuccessorsHoweverOldUntilItIsReplayedOrDiscarded(t *testing.T) {
	t.Parallel()
	s := startOrderedShop(t, setup{})
	// The long chain needs two releases, and is enough failures for the breaker, if they counted.
	long, short, forced := events("long", 130), events("short", 3), events("forced", 3)
	for _, keys := range [][]string{long, short, forced} {
		s.broken.Store(keys[0], true)
		s.send(keys...)
	}
	s.follow(inOrder)
	s.waitUntilBlockedBy(short[0], short[1:]...)
	s.waitUntilBlockedBy(forced[0], forced[1:]...)
	s.waitForCount("cases behind the dead one", len(long)-1, func() int { return s.status(long[0]).Blocks })

	dead, last := s.status(short[0]), s.status(short[2])
	equal(t, "the state of the first", dead.State, "dead")
	same(t, "the cases behind it", dead.Behind,
		ops.ChainedCase{CaseID: s.status(short[1]).CaseID, Topic: s.Topic(paidTopic), Key: short[1], State: "waiting"},
		ops.ChainedCase{CaseID: last.CaseID, Topic: s.Topic(cancelledTopic), Key: short[2], State: "waiting"})
	says(t, last.WaitsFor, fmt.Sprintf(`key %q of %s (case %d, dead)`, short[0], s.Topic(createdTopic), dead.CaseID))

	// A month passes for the cases.
	s.exec(`UPDATE ` + s.MessageDB.Schema + `.cases SET renewed_at = renewed_at - interval '30 days',
		opened_at = opened_at - interval '30 days', updated_at = updated_at - interval '30 days'`)
	must(t, cmp.Or(s.RunJob("resend-stuck", ""), s.RunJob("purge", "")))
	equal(t, "dead cases", s.rows(`cases WHERE state = 'dead'`), 3)
	s.send("other:created")
	s.wantEffects("billing", "other:created")
	equal(t, "effects in all", s.count(`SELECT count(*) FROM effects`), 1)
	equal(t, "tripped breakers", s.rows(`groups WHERE tripped_at IS NOT NULL OR recent_failed > 0`), 0)

	s.broken.Clear()
	s.replay(long[0], false)
	s.replay(forced[0], true)
	s.discard(short[0])
	s.wantEffects("billing", long...)
	s.wantEffects("billing", forced...)
	s.wantEffects("billing", short[1:]...)
	equal(t, "attempts of the cases that waited", s.rows(`cases WHERE position > 1 AND attempts > 0`), 0)

	// The discarded message is no longer waited for. A replay still handles it, outside the order.
	s.send("short:paid:later")
	s.wantEffects("billing", short[1], short[2], "short:paid:later")
	equal(t, "the case of the later message", s.status("short:paid:later").OrderingKey, "")
	s.replay(short[0], false)
	s.wantEffects("billing", short[1], short[2], "short:paid:later", short[0])
}

func TestAMessageDoesNotPassADeadOneWhenTheOneBetweenThemIsDropped(t *testing.T) {
	t.Parallel()
	s := startOrderedShop(t, subscribed(topology.Group{Name: "billing", TTL: time.Hour}))
	s.broken.Store("7:paid:a", true)
	s.send("7:paid:a", "7:paid:b", "7:paid:c", "7:paid:d")
	s.follow(inOrder)
	s.waitUntilBlockedBy("7:paid:a", "7:paid:b", "7:paid:c", "7:paid:d")

	// Two hours pass for b, so it expires. A person discards c.
	cases := s.MessageDB.Schema + ".cases"
	s.exec(`UPDATE ` + cases + ` SET sent_at = sent_at - interval '2 hours', due_at = due_at - interval '2 hours' WHERE key = '7:paid:b'`)
	equal(t, "the outcome of b", s.billing.WaitForCase("7:paid:b", "closed").Outcome, "expired")
	s.waitUntilBlockedBy("7:paid:a", "7:paid:c", "7:paid:d")
	s.discard("7:paid:c")
	s.waitUntilBlockedBy("7:paid:a", "7:paid:d")

	s.broken.Clear()
	s.replay("7:paid:a", false)
	s.wantEffects("billing", "7:paid:a", "7:paid:d")
}

func TestANewGroupAndALongIdleEntityDoNotWaitForEver(t *testing.T) {
	t.Parallel()
	s := startOrderedShop(t, setup{})
	stop := s.follow(inOrder)
	s.send("7:created", "8:created")
	s.wantEffects("billing", "7:created")
	s.wantEffects("billing", "8:created")
	s.WaitUntilSettled()
	stop()

	// The inbox has forgotten both. For 8 a month has passed, so its receipt is gone too.
	s.exec(`DELETE FROM backstop_inbox`)
	s.exec(`DELETE FROM ` + s.MessageDB.Schema + `.receipts WHERE key = '8:created'`)
	s.exec(`DELETE FROM ` + s.MessageDB.Schema + `.cases`)
	s.exec(fmt.Sprintf(`UPDATE backstop_ordering SET latest = jsonb_set(latest::jsonb, '{0,sent_at}', '%d') WHERE ordering_key = '8'`,
		time.Now().AddDate(0, -1, 0).UnixMilli()))
	s.StopCallback()
	for i := range s.Spec.Topics {
		s.Spec.Topics[i].Groups = groups("billing", "points")
	}
	s.StartCallback()

	s.follow(inOrder)
	s.follow(subscription{Group: "points", Ordered: true})
	s.send("7:paid", "7:cancelled", "8:paid")
	s.wantEffects("billing", "7:created", "7:paid", "7:cancelled")
	s.wantEffects("billing", "8:created", "8:paid")
	s.wantEffects("points", "7:paid", "7:cancelled")
}

func TestAPredecessorWhoseCheckIsLostTooGetsACaseAndIsNeverHandledLate(t *testing.T) {
	t.Parallel()
	s := startOrderedShop(t, setup{Topic: topology.Topic{CheckAfter: 200 * time.Millisecond}})
	// A sender commits and dies before it has published anything, and its rows are not due for a sweep.
	dying, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Outbox: upstream.OutboxConfig{SweepEvery: never}})
	must(t, err)
	paid := newTopic(t, dying, upstream.TopicConfig[int]{Name: s.topic})
	must(t, backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error {
		return paid.SendTx(t.Context(), tx, order{Key: "7:paid", OrderingKey: "7", Body: 1},
			order{Key: "6:paid", OrderingKey: "6", Body: 1}, order{Key: "8:paid:hidden", OrderingKey: "8", Body: 1},
			order{Key: "8:paid", OrderingKey: "8", Body: 1}, order{Key: "9:paid", OrderingKey: "9", Body: 1})
	}))
	s.follow(inOrder)
	s.send("6:cancelled", "7:cancelled", "8:cancelled")
	says(t, s.billing.WaitForCase("7:paid", "dead").Cause, "no copy of it has arrived")
	s.billing.WaitForCase("6:paid", "dead")
	s.billing.WaitForCase("8:paid", "dead")
	equal(t, "refused replays", s.replay("7:paid", false).Refused, 1)

	// The loader could only send today's data, without the order.
	equal(t, "replays of a key without a case", s.replay("9:paid", false).Replayed, 1)
	s.waitForLog("failed to load", "sent with an ordering key")
	same(t, "keys that the loader was asked for", s.loaded())

	s.send("7:paid")
	s.wantEffects("billing", "7:paid", "7:cancelled")

	// The discarded messages are published after all, and so is one that only a discarded message had named.
	s.discard("6:paid")
	s.discard("8:paid")
	s.wantEffects("billing", "6:cancelled")
	s.wantEffects("billing", "8:cancelled")
	s.exec(`UPDATE backstop_outbox SET due_at = now() WHERE state = 'pending'`)
	_, err = s.up.Sweep(t.Context())
	must(t, err)
	s.waitForLog("message failed", "key=6:paid ", "the group stopped waiting for this message")
	says(t, s.billing.WaitForCase("8:paid:hidden", "dead").Cause, "the group stopped waiting for this message")
	s.wantEffects("billing", "9:paid")
	s.wantEffects("billing", "6:cancelled")
	s.wantEffects("billing", "8:cancelled")
	s.replay("8:paid:hidden", false)
	s.wantEffects("billing", "8:cancelled", "8:paid:hidden")
}

func TestALostPredecessorOnAnAdoptedExchangeIsResentInOrderFromItsBundle(t *testing.T) {
	t.Parallel()
	s := startOrderedShop(t, setup{Topic: topology.Topic{Exchange: "amq.direct"}})
	// These checks fill the group's cases. Their success events are published by hand.
	c, others := s.client(), numbered("other", msgdb.BundleAfter)
	c.frame("check", others...)
	s.waitForChecks(len(others))
	s.send("7:created")
	s.lose("7:paid:a", "7:paid:b")
	s.waitForCount("bundled checks", 2, func() int {
		return s.count(`SELECT coalesce(sum(size), 0) FROM ` + s.MessageDB.Schema + `.bundles`)
	})
	c.frame("success", others...)
	s.billing.WaitForCase(others[len(others)-1], "closed")

	s.send("7:cancelled")
	s.follow(inOrder)
	s.wantEffects("billing", "7:created", "7:paid:a", "7:paid:b", "7:cancelled")
}

func TestOrderingWorksWithManualResendsAndPausesAndNamesMissingReceipts(t *testing.T) {
	t.Parallel()
	cfg := subscribed(topology.Group{Name: "billing"}, topology.Group{Name: "silent", NoReceipts: true})
	cfg.Topic.Manual = true
	s := startOrderedShop(t, cfg)
	s.lose("7:created")
	s.send("7:paid")
	s.follow(inOrder)
	s.billingOf("7:created").WaitForCase("7:created", "dead")
	s.waitUntilBlockedBy("7:created", "7:paid")

	paused := ops.PauseRequest{Topic: s.topic, Group: "billing"}
	paused.Actor = "test"
	_, err := s.admin.Pause(t.Context(), paused)
	must(t, err)
	s.replay("7:created", false)
	s.WaitFor("the release", func() error {
		if waitsFor := s.status("7:paid").WaitsFor; !strings.Contains(waitsFor, "resumed") {
			return errors.New(waitsFor)
		}
		return nil
	})
	s.wantEffects("billing", "7:created")
	_, err = s.admin.Resume(t.Context(), paused)
	must(t, err)
	s.wantEffects("billing", "7:created", "7:paid")

	s.broken.Store("7:created", true)
	s.follow(subscription{Group: "silent", Ordered: true})
	says(t, s.Group(paidTopic, "silent").WaitForCase("7:paid", "dead").Cause, `remove "receipts: false"`)
}

func TestOrderingIsRefusedWhereItCannotBeKept(t *testing.T) {
	t.Parallel()
	s := startShop(t, setup{})
	ctx, msg := t.Context(), order{Key: "7:paid", OrderingKey: "7"}
	topicWith := func(cfg upstream.TopicConfig[int]) *upstream.Topic[int] {
		cfg.Name = s.Topic("orders." + cfg.Name)
		return newTopic(t, s.up, cfg)
	}
	inTx := func(topic *upstream.Topic[int], msgs ...order) error {
		return backstop.InTx(ctx, s.DB, func(tx *backstop.Tx) error { return topic.SendTx(ctx, tx, msgs...) })
	}
	rapid := topicWith(upstream.TopicConfig[int]{Name: "rapid", Rapid: true})
	listed := topicWith(upstream.TopicConfig[int]{Name: "listed", Load: findAll,
		ListKeys: func(context.Context, time.Time, time.Time) ([]string, error) { return nil, nil }})
	tooManyTopics := backstop.InTx(ctx, s.DB, func(tx *backstop.Tx) (err error) {
		for i := 0; err == nil && i < 33; i++ {
			err = topicWith(upstream.TopicConfig[int]{Name: fmt.Sprint(i)}).SendTx(ctx, tx, msg)
		}
		return err
	})
	for _, refusal := range []struct {
		err  error
		want string
	}{
		{s.paid.Send(ctx, msg), "use SendTx"},
		{s.paid.SendAsync(ctx, msg), "use SendTx"},
		{rapid.Send(ctx, msg), "turn Rapid off"},
		{inTx(rapid, msg), "turn Rapid off"},
		{inTx(listed, msg), "remove ListKeys"},
		{inTx(s.paid, order{Key: "k", OrderingKey: "7", NotBefore: time.Now()}), "leave out NotBefore"},
		{inTx(s.paid, order{Key: "k", OrderingKey: strings.Repeat("7", 256)}), "the limit is 255"},
		{inTx(s.paid, order{Key: "k", OrderingKey: "\xff"}), "not UTF-8"},
		{inTx(s.paid, order{Key: "k", Headers: map[string]string{"backstop-order": "{}"}}), "is reserved"},
		{tooManyTopics, s.Topic("orders.32")},
		{tooManyTopics, "at most 32 topics"},
	} {
		says(t, refusal.err, refusal.want)
		equal(t, "it is an invalid message", errors.Is(refusal.err, backstop.ErrInvalidMessage), true)
	}

	c, err := consumer.New(consumer.Config{BrokerURL: s.BrokerURL, DB: s.DB})
	must(t, err)
	says(t, consumer.Handle(c, s.sub(inOrder), func(context.Context, delivery) error { return nil }), "use HandleTx")
	says(t, consumer.HandleBatch(c, s.sub(inOrder), func(context.Context, []delivery) error { return nil }), "use HandleTx")
	says(t, consumer.Watch(c, subscription{Topic: s.topic, Ordered: true}, func(context.Context, delivery) error { return nil }), "use HandleTx")

	// A service without the tables works as before, and an ordering key gets the remedy.
	s.exec(`DROP TABLE backstop_ordering, backstop_ordered_keys`)
	says(t, inTx(s.paid, msg), "call upstream.Migrate")
	must(t, inTx(s.paid, orders("plain")...))
	must(t, upstream.Migrate(ctx, s.DB))
	must(t, inTx(s.paid, msg))
	s.bill()
	s.billing.WaitForReceipt("plain", msg.Key)
}
