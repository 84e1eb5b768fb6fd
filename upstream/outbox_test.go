package upstream_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/scheduler"
	"github.com/backstopmq/backstop/upstream"
)

var (
	rareSweeps     = upstream.OutboxConfig{SweepEvery: never}
	frequentSweeps = upstream.OutboxConfig{SweepEvery: 100 * time.Millisecond, Tries: 1_000_000}
)

const rowStates = `SELECT key || ' ' || state FROM backstop_outbox`

func TestStoredSendIsPublishedAtOnceAndIsResentWithoutTheUpstreamWhenLost(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	p := s.replica(stored, upstream.Config{Outbox: rareSweeps})
	s.ServeResend(nil)
	must(t, p.pay(t.Context(), "order"))
	s.await(rowStates, "order published")
	s.lose(1)
	s.startBilling()
	s.expectBilled("order")
}

// payOnALosingLine commits an order whose upstream never gets an answer from the broker, and lets another replica
// sweep the row. No check can cause a resend.
func payOnALosingLine(t *testing.T, d testlink.Direction, lost string, arrived int) {
	s := startShop(t, shopConfig{checkAfter: never})
	l := testlink.New(s.t, s.BrokerURL)
	p := s.replica(stored, upstream.Config{BrokerURL: l.URL, Outbox: rareSweeps})
	defer l.Cut()
	l.Lose(d)
	must(t, p.pay(t.Context(), "order"))
	s.awaitLoss(l, lost)
	if got := s.awaitDepth(arrived); got != arrived {
		t.Fatalf("%d messages arrived, want %d", got, arrived)
	}
	s.expect(rowStates, "order pending")

	s.makeRowsDue()
	s.replica(stored, upstream.Config{Outbox: frequentSweeps})
	s.await(rowStates, "order published")
	s.awaitDepth(arrived + 1)
	s.billAll("order")
}

// billAll lets billing empty its queue, and expects one invoice for each key.
func (s *shop) billAll(keys ...string) {
	s.t.Helper()
	stop := s.startBilling()
	s.billing.WaitForReceipt(keys...)
	s.WaitFor("billing's queue to be empty", func() error {
		n, err := s.depth()
		if err == nil && n > 0 {
			err = errors.New("it is not")
		}
		return err
	})
	stop()
	s.expectBilled(keys...)
}

func TestRowThatOneQueueRefusesIsKeptIfAGroupGivesNoReceipts(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never, moreGroups: withoutReceipts})
	restore := s.refuse(s.topic)
	must(t, s.replica(stored, upstream.Config{Outbox: frequentSweeps}).pay(t.Context(), "order"))
	s.await(rowStates+` WHERE refusals > 0 AND cause LIKE 'the broker refused it%'`, "order pending")
	s.awaitDepth(2)

	restore()
	s.await(rowStates, "order published")
	s.billAll("order")
}

func TestRowThatOneQueueRefusesIsNotPublishedAgainIfAllGroupsGiveReceipts(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	s.refuse(s.topic)
	s.leaveRows(s.topic, "order")
	s.replica(stored, upstream.Config{Outbox: frequentSweeps})
	s.await(rowStates+` WHERE refusals = 0`, "order published")
	if n, err := s.depth(); n != 1 || err != nil {
		t.Errorf("the healthy queue has %d messages (%v), want 1", n, err)
	}
}

func TestRowThatCanNeverBePublishedHoldsUpNoOtherAndCanBeQueuedAgain(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	unknownTopic, unknownDomain := s.Topic("orders.refunded"), s.Topic("nowhere.paid")
	s.leaveRows(unknownTopic, "topic-1", "topic-2")
	s.leaveRows(unknownDomain, "domain")
	s.leaveRows(s.topic, "edited", "no-exchange", "good-1", "good-2")
	s.exec(`UPDATE backstop_outbox SET headers = '[1]' WHERE key = 'edited'`)
	s.exec(`UPDATE backstop_outbox SET exchange = topic || '.missing' WHERE key = 'no-exchange'`)

	var (
		failures collector[upstream.Failure]
		log      logLines
	)
	p := s.replica(stored, upstream.Config{
		DB: s.DB, OnFailure: failures.add, Log: slog.New(slog.NewTextHandler(&log, nil)),
		Outbox: upstream.OutboxConfig{SweepEvery: 100 * time.Millisecond, Tries: 3},
	})
	s.await(rowStates, "topic-1 failed", "topic-2 failed", "domain failed", "edited failed", "no-exchange failed", "good-1 published", "good-2 published")
	s.expect(`SELECT key FROM backstop_outbox WHERE refusals = 0`, "good-1", "good-2")
	s.expect(`SELECT key FROM backstop_outbox WHERE refusals >= 3 AND cause LIKE 'unknown topic: add it%'`, "topic-1", "topic-2", "domain", "no-exchange")
	s.expect(`SELECT key FROM backstop_outbox WHERE cause LIKE 'the headers are not%'`, "edited")
	for _, f := range failures.await(s, 5) {
		if errors.Is(f.Err, backstop.ErrUnknownTopic) == (f.Key == "edited") {
			t.Errorf("the callback got %+v", f)
		}
		if !strings.Contains(log.String(), `the cause is fixed" topic=`+f.Topic+" key="+f.Key) {
			t.Errorf("the log says nothing of %q:\n%s", f.Key, &log)
		}
	}

	s.exec(`UPDATE backstop_outbox SET headers = NULL WHERE key = 'edited'`)
	s.await(rowStates, "topic-1 failed", "topic-2 failed", "domain failed", "edited published", "no-exchange failed", "good-1 published", "good-2 published")
	if n, err := p.Requeue(t.Context(), unknownTopic, "topic-2", "absent"); n != 1 || err != nil {
		t.Errorf("Requeue = %d, %v; want 1", n, err)
	}
	failures.await(s, 6) // it has used its new tries
	if got := p.Stats().Failures; got != 6 || len(failures.all()) != 6 {
		t.Errorf("counted %d failures and reported %+v, want each of 5 once, and the requeued one again", got, failures.all())
	}
}

// countClaims adds a row to the table claims for each update of the outbox, even one that finds no row.
const countClaims = `
	CREATE TABLE claims ();
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO claims DEFAULT VALUES; RETURN NULL; END';
	CREATE TRIGGER note AFTER UPDATE ON backstop_outbox FOR EACH STATEMENT EXECUTE FUNCTION note()`

func TestSweepLeavesTheTableAloneWhileTheBrokerIsUnreachable(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	s.exec(countClaims)
	link := testlink.New(t, s.BrokerURL)
	p := s.replica(stored, upstream.Config{BrokerURL: link.URL, Outbox: rareSweeps})
	s.await(`SELECT count(*) FROM claims`, "2") // the sweep at the start

	link.Cut()
	s.WaitFor("the upstream to notice the cut", func() error {
		if p.Ready() == nil {
			return errors.New("it is ready")
		}
		return nil
	})
	s.leaveRows(s.topic, "order-1")
	s.exec(`DELETE FROM claims`)
	_, err := p.Sweep(t.Context())
	expectError(t, err, "sweep the outbox")
	s.await(`SELECT count(*) FROM claims`, "0")

	link.Restore()
	s.WaitFor("a sweep to succeed", func() error {
		_, err := p.Sweep(t.Context())
		return err
	})
	s.await(rowStates, "order-1 published")
}

func TestSweepRunsAsASchedulerJob(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	// An upstream starts with its own sweep, which continues until it finds no pending or failed row.
	s.exec(countClaims)
	p := s.replica(stored, upstream.Config{Outbox: rareSweeps})
	s.await(`SELECT count(*) FROM claims`, "2") // the next sweep is in an hour

	db, err := msgdb.Open(s.MessageDB)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	jobs, err := scheduler.New(scheduler.Config{DB: db, Log: s.Log, Jobs: []scheduler.Job{{
		Name: "sweep-outbox", Schedule: "200ms",
		Func: func(ctx context.Context, run *scheduler.Run) error {
			published, err := p.Sweep(ctx)
			run.Log.Info("swept", "published", published)
			return err
		},
	}}})
	must(t, err)
	s.Go(jobs.Run)

	s.leaveRows(s.topic, "order-1", "order-2")
	s.await(rowStates, "order-1 published", "order-2 published")
	s.await(`SELECT count(*) > 0 FROM ?schema.job_logs WHERE text ~ 'published=[12]'`, "true")
}

func TestMissingOutboxTableIsReportedAtStart(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	for _, db := range s.drivers() {
		s.exec(`DROP TABLE backstop_outbox`)
		up, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: db, Log: s.Log})
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		expectError(t, up.Run(ctx), "table backstop_outbox is missing: call upstream.Migrate")
		cancel()

		var replicas errgroup.Group
		for range 3 {
			replicas.Go(func() error { return upstream.Migrate(t.Context(), db) })
		}
		must(t, replicas.Wait())
	}
}
