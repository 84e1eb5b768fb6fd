//go:build slow

package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/ops/backfill"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const backfillSearch = "backfill --topic TOPIC --group search "

// backfillRig has the group billing, a sender with a history, and the new group search.
type backfillRig struct {
	*liveRig
	history
	paid *upstream.Topic[string]
}

func newBackfillRig(t *testing.T, settings string) *backfillRig {
	t.Helper()
	r := &backfillRig{liveRig: newShopRig(t, topology.Group{Name: "billing"})}
	var err error
	r.paid, err = upstream.NewTopic(r.Upstream(upstream.Config{}), r.topicConfig(r.topic))
	noError(t, err)
	r.applyShop("TOPIC: {"+shopSettings+", "+settings+"}", "")
	return r
}

func (r *backfillRig) backfill(flags string) backfill.Report {
	r.t.Helper()
	return liveLines[backfill.Report](r.t, r.want(0, backfillSearch+"--json "+flags))[0]
}

func (r *backfillRig) search() consumer.Subscription[string] {
	return consumer.Subscription[string]{Topic: r.topic, Group: "search"}
}

// forget deletes all receipts and closed cases, as the purge job does after the horizon.
func (r *backfillRig) forget() {
	r.t.Helper()
	r.WaitUntilSettled()
	db := dbtest.Open(r.t, r.MessageDB)
	_, receiptsErr := db.PurgeReceipts(r.t.Context(), 0)
	_, casesErr := db.PurgeCases(r.t.Context(), 0)
	noError(r.t, errors.Join(receiptsErr, casesErr))
}

// purgeInboxOnce lets the group handle a message, and its inbox purge the row. The inbox then refuses all messages
// that were sent earlier.
func (r *backfillRig) purgeInboxOnce(key string) {
	r.t.Helper()
	c, err := consumer.New(consumer.Config{BrokerURL: r.BrokerURL, DB: r.DB, Log: r.Log, InboxRetention: time.Second})
	noError(r.t, err)
	noError(r.t, consumer.HandleTx(c, r.search(), new(deliveries).handleTx))
	defer r.Go(c.Run)()
	noError(r.t, r.paid.Send(r.t.Context(), backstop.Message[string]{Key: key}))
	r.WaitFor("the inbox to be purged", func() error {
		return r.DB.QueryRowContext(r.t.Context(), `SELECT 1 FROM backstop_inbox WHERE key = ''`).Scan(new(int))
	})
}

func TestBackfillSendsHistoryOnceToOneGroupEvenPastTheHorizonAndAPurgedInbox(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	var billing, watcher deliveries
	r.Consume(func(c *consumer.Consumer) error {
		return errors.Join(
			consumer.Handle(c, consumer.Subscription[string]{Topic: r.topic, Group: "billing"}, billing.handle),
			consumer.Watch(c, consumer.Subscription[string]{Topic: r.topic}, watcher.handle))
	})
	now := time.Now()
	live, recent := r.add("live", 1, now), r.add("recent", 20, now.Add(-time.Hour))
	old, oldest := r.add("old", 20, now.Add(-8*day)), r.add("oldest", 5, now.Add(-10*day))
	for _, key := range r.add("delayed", 2, now.Add(-time.Hour)) {
		noError(t, r.paid.Send(t.Context(), backstop.Message[string]{Key: key, NotBefore: now.Add(day)}))
	}
	r.purgeInboxOnce(live[0])
	r.want(0, "cancel --topic TOPIC delayed0", "cancelled")
	search := r.countInInbox(r.topic, "search")

	r.want(0, backfillSearch+"--since 9d --dry-run", "Would send: 40,", "Delayed or cancelled: 2.")
	if cases := r.Group("orders.paid", "search").Cases(); len(cases) > 0 {
		t.Fatalf("the dry run opened %+v", cases)
	}
	r.want(0, backfillSearch+"--since 9d --by ada --reason index", "Queued: 40,")
	r.Group("orders.paid", "search").WaitForReceipt(slices.Concat(recent, old)...)
	r.want(0, "audit --action backfill --json", `"backfill"`, "group=search", `"count":40`, `"ada"`)
	r.want(0, "cases show old0", "backfill: index")
	noError(t, r.RunJob("reconcile", ""))

	r.forget()
	r.want(0, backfillSearch+"--since 11d", "Queued: 5,", "Leaving out")
	r.Group("orders.paid", "search").WaitForReceipt(oldest...)

	// A forced backfill delivers the keys again, and the inbox skips them.
	r.want(0, backfillSearch+"--since 2h --force", "Queued: 20,")
	r.Group("orders.paid", "search").WaitForReceipt(recent...)
	r.WaitUntilSettled()
	noError(t, errors.Join(search.are(recent, old, oldest), billing.are(live), watcher.are(live)))
	if cases := r.Group("orders.paid", "billing").Cases(); len(cases) > 0 {
		t.Errorf("the other group has the cases %+v", cases)
	}
}

func TestAnInterruptedBackfillKeepsItsRateAndItsStartAndWaitsWhilePaused(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	keys, search := r.add("k", 500, time.Now().Add(-59*time.Minute)), r.countInInbox(r.topic, "search")

	began, run := time.Now(), r.start(backfillSearch+"--since 1h --rate 5 --json", "")
	r.Group("orders.paid", "search").WaitForReceipt("k0", "k1")
	r.want(0, "pause --topic TOPIC --group search")
	r.waitForText(&run.stderr, "the group is paused")
	run.interrupt()
	first := liveLines[backfill.Report](t, r.check(run, statusInterrupted, "run the same command again"))[0]
	if allowed := 1 + int(5*time.Since(began).Seconds()); first.Queued < 2 || first.Queued > allowed {
		t.Errorf("it queued %d, want 2 to %d", first.Queued, allowed)
	}

	r.want(0, "resume --topic TOPIC --group search")
	second := r.backfill("--since 1h")
	if !second.Since.Equal(first.Since) || second.Known != first.Queued || second.Queued != len(keys)-first.Queued {
		t.Errorf("after %+v, it did %+v", first, second)
	}
	r.Group("orders.paid", "search").WaitForReceipt(keys...)
	noError(t, search.are(keys))
}

func TestAForcedBackfillResumesEvenAfterItsReceiptsArePurged(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	early, late := r.add("early", 2, time.Now().Add(-3*time.Hour)), r.add("late", 1000, time.Now().Add(-time.Minute))
	r.countInInbox(r.topic, "search")
	run := r.start(backfillSearch+"--since 4h --force --rate 5", "")
	r.Group("orders.paid", "search").WaitForReceipt(append(early, late[0])...)
	run.interrupt()
	r.check(run, statusInterrupted)

	r.forget()
	if got := r.backfill("--since 4h --force --dry-run"); got.Queued != len(late) {
		t.Errorf("it would do %+v, want only the %d keys of the unfinished window", got, len(late))
	}
}

// Without receipts, only the case shows that a key was sent, and a second replay would reopen it.
func TestTwoBackfillsAtOnceSendEachKeyOnce(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, {name: search, receipts: false}]")
	keys := r.add("k", 30, time.Now().Add(-time.Minute))
	r.want(0, "pause --topic TOPIC --group search") // so that both have found all keys unsent before either opens a case
	var runs []*liveRun
	for _, rate := range []string{"15", "1000"} {
		run := r.start(backfillSearch+"--since 1h --json --rate "+rate, "")
		r.waitForText(&run.stderr, "the group is paused")
		runs = append(runs, run)
	}
	r.want(0, "resume --topic TOPIC --group search")

	var queued, known int
	for _, run := range runs {
		report := liveLines[backfill.Report](t, r.check(run, 0))[0]
		queued, known = queued+report.Queued, known+report.Known
	}
	if queued != len(keys) || known != len(keys) {
		t.Errorf("together they queued %d and left out %d, want %d of each", queued, known, len(keys))
	}
	for _, key := range keys {
		r.Group("orders.paid", "search").WaitForCase(key, "closed")
	}
	r.waitForQueue("search", len(keys), 0)
}

func TestAGuardedSendThatCommitsAfterTheBackfillReachesTheNewGroupOnce(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing]")
	var search *deliveries
	sentAt := time.Now()
	noError(t, backstop.InTx(t.Context(), r.DB, func(tx *backstop.Tx) error {
		noError(t, r.paid.SendTx(t.Context(), tx, backstop.Message[string]{Key: "slow0"}))
		r.applyShop("TOPIC: {"+shopSettings+", groups: [billing, search]}", "")
		search = r.countInInbox(r.topic, "search")
		r.want(0, backfillSearch+"--since 1h", "Queued: 0,") // ListKeys cannot see the event yet
		return nil
	}))
	keys := r.add("slow", 1, sentAt)
	r.Group("orders.paid", "search").WaitForReceipt(keys...)
	r.want(0, backfillSearch+"--since 1h --force", "Queued: 0,", "Already handled or with a case: 1.")
	noError(t, search.are(keys))
}

func TestABackfillWaitsForAGroupThatIsBehind(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	keys := r.add("k", backfill.MaxOpen+100, time.Now().Add(-time.Minute))
	run := r.start(backfillSearch+"--since 1h", "")
	r.waitForText(&run.stderr, "goes at the group's pace")
	if got := len(r.Group("orders.paid", "search").Cases()); got != backfill.MaxOpen {
		t.Errorf("it opened %d cases, want %d", got, backfill.MaxOpen)
	}
	r.Consume(func(c *consumer.Consumer) error {
		return consumer.HandleBatch(c, r.search(), func(context.Context, []consumer.Delivery[string]) error { return nil })
	})
	r.check(run, 0, fmt.Sprintf("Queued: %d,", len(keys)))
	r.Group("orders.paid", "search").WaitForReceipt(keys...)
}

func TestABackfillWaitsWhileTheBreakerHasPausedItsGroup(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	r.add("k", 4000, time.Now().Add(-time.Minute))
	var fixed atomic.Bool
	sub := r.search()
	sub.Tries = 1
	r.Consume(func(c *consumer.Consumer) error {
		return consumer.Handle(c, sub, func(context.Context, consumer.Delivery[string]) error {
			if fixed.Load() {
				return nil
			}
			return errors.New("no such index")
		})
	})
	run, search := r.start(backfillSearch+"--since 1h --rate 50", ""), r.Group("orders.paid", "search")
	r.waitForText(&run.stderr, "the breaker has paused the group")
	opened := len(search.Cases())

	fixed.Store(true)
	search.WaitForReceipt("k0")
	r.WaitFor("the backfill to continue", func() error {
		if len(search.Cases()) == opened {
			return fmt.Errorf("it still has %d cases", opened)
		}
		return nil
	})
	run.interrupt()
}

func TestABackfillStopsWhenMostOfItsCasesAreDead(t *testing.T) {
	t.Parallel()
	r := &backfillRig{liveRig: newShopRig(t, topology.Group{Name: "search"})}
	cfg := r.topicConfig(r.topic)
	cfg.Load = new(history).load // it finds nothing
	_, err := upstream.NewTopic(r.Upstream(upstream.Config{}), cfg)
	noError(t, err)
	r.writeShop("TOPIC: {upstream: test}")
	r.add("k", 2*backfill.MaxOpen, time.Now().Add(-time.Minute))
	r.want(1, backfillSearch+"--since 1h --rate 2000", "cases of this backfill are dead", "run the same command again")
}

func TestBackfillKeepsToATTLAndNeedsNeitherReceiptsNorAutomaticResends(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "resend: manual, groups: [billing, {name: search, ttl: 1d, receipts: false}]")
	r.add("expired", 1, time.Now().Add(-25*time.Hour))
	keys := r.add("fresh", 1, time.Now().Add(-23*time.Hour))
	r.want(0, backfillSearch+"--since 3d", "Queued: 1,", "past the group's ttl")
	if got := r.Group("orders.paid", "search").WaitForCase(keys[0], "closed"); got.Outcome != "resent" {
		t.Errorf("the case is %+v", got)
	}
	r.waitForQueue("search", 1, 0)

	// What the group got without receipts is not history once it gives them.
	r.add("unrecorded", 1, time.Now())
	r.applyShop("TOPIC: {"+shopSettings+", groups: [billing, {name: search, ttl: 1d}]}", "")
	r.want(0, backfillSearch+"--since 1h", "Queued: 0,")
}

func TestBackfillSendsARestoredGroupOnlyWhatItMissed(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	r.add("before", 3, time.Now())
	r.applyShop("TOPIC: {"+shopSettings+", groups: [billing]}", "--prune")
	r.want(1, backfillSearch+"--since 1h", `has no group "search"`)
	missed := r.add("missed", 2, time.Now())
	r.applyShop("TOPIC: {"+shopSettings+", groups: [billing, search]}", "")

	r.want(0, backfillSearch+"--since 1h", "Queued: 2,")
	r.countInInbox(r.topic, "search")
	r.Group("orders.paid", "search").WaitForReceipt(missed...)
}

func TestBackfillOfAnAdoptedQueueNeedsForceAndReachesNoOtherQueueOfItsExchange(t *testing.T) {
	t.Parallel()
	r := &backfillRig{liveRig: newShopRig(t)}
	ch, exchange := r.channel(), r.topic+".x"
	noError(t, ch.ExchangeDeclare(exchange, amqp.ExchangeDirect, false, true, false, false, nil))
	for _, queue := range []string{r.topic + ".search", r.topic + ".other"} {
		_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-expires": int64(300_000)})
		noError(t, errors.Join(err, ch.QueueBind(queue, r.topic, exchange, false, nil)))
	}
	cfg := r.topicConfig(r.topic)
	cfg.Exchange = exchange
	_, err := upstream.NewTopic(r.Upstream(upstream.Config{}), cfg)
	noError(t, err)
	r.applyShop("TOPIC: {"+shopSettings+", exchange: TOPIC.x, groups: [{name: search, queue: TOPIC.search}]}", "")
	r.add("k", 1, time.Now().Add(-time.Minute))

	r.want(1, backfillSearch+"--since 1h", "has an adopted queue", "--force")
	r.want(0, backfillSearch+"--since 1h --force", "Queued: 1,")
	r.Group("orders.paid", "search").WaitForCase("k0", "stuck") // it was sent
	for queue, want := range map[string]int{".search": 1, ".other": 0} {
		if got, err := ch.QueueDelete(r.topic+queue, false, false, false); got != want || err != nil {
			t.Errorf("%s has %d messages, want %d: %v", queue, got, want, err)
		}
	}
}

func TestBackfillNamesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	r := newBackfillRig(t, "groups: [billing, search]")
	r.env["OTHER_TOKEN"] = "other"
	r.applyShop("TOPIC: {"+shopSettings+", groups: [billing, search]}, "+
		"TOPIC.copied: {groups: [search]}, TOPIC.unlisted: {upstream: test, groups: [search]}", "")
	_, err := upstream.NewTopic(r.Upstream(upstream.Config{}), upstream.TopicConfig[string]{Name: r.topic + ".unlisted", Rapid: true})
	noError(t, err)
	r.want(1, "backfill --topic TOPIC.copied --group search --since 1h", "cannot be backfilled", "the topic has no upstream")
	r.want(1, "backfill --topic TOPIC.unlisted --group search --since 1h", "cannot be backfilled", "set ListKeys")
	r.want(1, "backfill --topic TOPIC.none --group search --since 1h", `there is no topic "TOPIC.none"`)
	for flags, says := range map[string]string{
		"--since 30": "write how long ago", "--since 2999-01-01": "in the future", "--since 1970-01-01": "more than 20 years",
		"--since=": "--since is empty", "--since 1h --rate 0": "--rate is 0", "--since 1h --rate 9999999": "from 1 to 1000000",
	} {
		r.want(statusUsage, backfillSearch+flags, says)
	}
	r.want(0, backfillSearch+"--since 0s", "nothing to backfill")

	r.env["TOKEN"] = "a-wrong-token"
	got := r.start(backfillSearch+"--since 1h", "").wait()
	if got.status != 1 || !strings.Contains(got.stderr, "token") || strings.Contains(got.stderr, "a-wrong-token") {
		t.Errorf("with a wrong token, got %+v", got)
	}
}
