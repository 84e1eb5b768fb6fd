package ops_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/internal/wire"
)

func (b caseDB) sql(statement string) {
	b.t.Helper()
	_, err := dbtest.SQL(b.t).ExecContext(b.t.Context(), strings.ReplaceAll(statement, "?schema", b.db.Schema()))
	b.must(err)
}

// updateCharts updates the chart counters from three replicas at the same time.
func (b caseDB) updateCharts() {
	var replicas errgroup.Group
	for range 3 {
		replicas.Go(func() error {
			_, err := b.db.UpdateCharts(b.t.Context())
			return err
		})
	}
	b.must(replicas.Wait())
}

// waitForSums waits until the steps add up to "handled resent dead".
func (b caseDB) waitForSums(req ops.OverviewRequest, want string) (o ops.Overview) {
	b.t.Helper()
	dbtest.Wait(b.t, fmt.Sprintf("%+v to add up to %s", req, want), func() (bool, any) {
		b.updateCharts()
		var err error
		o, err = b.Overview(b.t.Context(), req)
		b.must(err)
		var sum ops.Activity
		for _, step := range o.Steps {
			sum.Handled, sum.Resent, sum.Dead = sum.Handled+step.Handled, sum.Resent+step.Resent, sum.Dead+step.Dead
		}
		return fmt.Sprint(sum.Handled, sum.Resent, sum.Dead) == want, sum
	})
	return o
}

func TestTheChartsCountEachReceiptResendAndDeathOnce(t *testing.T) {
	b := newCaseDB(t)
	billing, began := b.group("orders.paid:billing"), time.Now()
	b.sql(fmt.Sprintf(`
		UPDATE ?schema.tally_mark SET counted_to = now() - interval '30 days';
		INSERT INTO ?schema.tallies VALUES (10, 0, %[1]d, 1, 1, 1);
		INSERT INTO ?schema.receipts (group_id, key, generation, handled_at)
		SELECT %[1]d, age, 0, now() - age::interval FROM unnest('{30 minutes, 5 hours, 3 days, 8 days}'::text[]) AS age`, billing.ID))
	b.handle("orders.paid:billing", time.Now().Add(-time.Hour), "slow")
	b.handle("orders.paid:billing", time.Now().Add(-5*time.Minute), "quick", "quick")
	b.handle("mail.sent:shipping", time.Time{}, "1")
	b.put("orders.paid:billing", cases.Event{Kind: cases.Check}, "lost", "bad")
	b.put("orders.paid:billing", cases.Event{Kind: cases.Resent}, "lost", "bad")
	b.fail("orders.paid:billing", "it is bad", "bad")
	b.fail("orders.paid:billing", "it is dead already", "bad")

	for span, want := range map[string]string{"10m": "3 2 1", "1h": "4 2 1", "1d": "5 2 1", "7d": "6 2 1"} {
		b.waitForSums(ops.OverviewRequest{Span: span}, want)
	}
	o := b.waitForSums(ops.OverviewRequest{Topic: "orders.paid", Group: "billing", Span: "10m"}, "2 2 1")
	g := o.Groups[0]
	if len(o.Groups) != 1 || g.Stuck != 1 || g.Dead != 1 || g.Queue != nil || o.BrokerError == "" {
		t.Errorf("got %+v", o)
	}
	if lag := cmp.Or(g.LagSeconds, new(0.0)); (*lag < 290 || *lag > 400) && time.Since(began) < 45*time.Second { // an old lag is not shown
		t.Errorf("the lag is %v s, want that of the quickest message", *lag)
	}
	kept, err := b.db.Chart(t.Context(), []int{billing.ID}, msgdb.StepFinest, time.Unix(0, 0))
	if err != nil || slices.ContainsFunc(kept, func(row msgdb.ChartBar) bool { return row.Start < time.Now().Add(-20*time.Minute).Unix() }) {
		t.Errorf("got %+v and %v, want only the newest", kept, err)
	}
}

func TestAReplayDoesNotShowAsLag(t *testing.T) {
	b := newCaseDB(t)
	for _, group := range []string{"orders.paid:billing", "orders.paid:shipping"} {
		b.fail(group, "boom", "old")
		b.put(group, cases.Event{Kind: cases.Replay}, "old")
		b.handle(group, time.Now().Add(-time.Hour), "old")
	}
	// This message has a case too, but only because it was in a backlog.
	b.put("orders.paid:shipping", cases.Event{Kind: cases.Check}, "queued")
	b.handle("orders.paid:shipping", time.Now().Add(-5*time.Minute), "queued")

	began := time.Now()
	groups := b.waitForSums(ops.OverviewRequest{Topic: "orders.paid"}, "3 0 2").Groups
	if lag := groups[0].LagSeconds; lag != nil {
		t.Errorf("billing has a lag of %v s, want none", *lag)
	}
	if lag := cmp.Or(groups[1].LagSeconds, new(0.0)); (*lag < 290 || *lag > 400) && time.Since(began) < 45*time.Second {
		t.Errorf("shipping has a lag of %v s, want 5 minutes", *lag)
	}
}

func TestAnOutageOfTheBrokerIsNotBlamedOnTheMessageDB(t *testing.T) {
	b := newCaseDB(t)
	link := testlink.New(t, os.Getenv("BACKSTOP_AMQP_URL"))
	link.Cut()
	dialer, err := broker.NewDialer(link.URL, nil)
	b.must(err)
	a := ops.New(ops.Config{DB: b.db, Broker: dialer})
	defer a.Close()
	o, err := a.Overview(t.Context(), ops.OverviewRequest{})
	b.must(err)
	err = a.NameOutage(a.Parked(t.Context(), ops.ParkedRequest{}, nil))
	const want = "the broker is unavailable"
	if !errors.Is(err, input.ErrUnavailable) || !strings.Contains(err.Error(), want) || !strings.HasPrefix(o.BrokerError, want) {
		t.Errorf("got %v and %q, want %q", err, o.BrokerError, want)
	}
}

func TestAReceiptThatCommitsLateIsCounted(t *testing.T) {
	b := newCaseDB(t)
	tx, err := dbtest.SQL(t).BeginTx(t.Context(), nil)
	b.must(err)
	defer tx.Rollback()
	_, err = tx.ExecContext(t.Context(), fmt.Sprintf(`INSERT INTO %s.receipts (group_id, key, generation) VALUES (%d, 'late', 0); SELECT pg_sleep(1.5)`,
		b.db.Schema(), b.group("mail.sent:billing").ID))
	b.must(err)
	b.updateCharts()
	b.must(tx.Commit())
	b.waitForSums(ops.OverviewRequest{}, "1 0 0")
}

func TestATimelineShowsAllThatHappenedToAKey(t *testing.T) {
	b := newCaseDB(t)
	b.handle("orders.paid:shipping", time.Now().Add(time.Hour), "4711") // by a clock that is ahead
	b.fail("orders.paid:billing", "order %s has no address", "4711", "other")
	b.replay(replayOf(input.Filter{IDs: []int64{1}}), bulk.Report{Replayed: 1})
	billing := b.group("orders.paid:billing")
	claims, err := b.db.Claim(t.Context(), billing, msgdb.Share{State: cases.Waiting}, 1, time.Minute)
	b.must(err)
	// The receipt arrives before the resend is recorded, and the resend is then recorded twice.
	b.handle("orders.paid:billing", time.Time{}, "4711")
	for range 2 {
		_, err := b.db.Apply(t.Context(), []msgdb.Change{{Identity: claims[0].Identity, Claimed: claims[0].Version, Event: cases.Event{Kind: cases.Resent, Attempt: 1}}})
		b.must(err)
	}

	timeline, err := b.Timeline(t.Context(), "", "4711")
	b.must(err)
	var got []string
	for _, e := range timeline.Events {
		got = append(got, strings.Join(strings.Fields(e.Group+" "+e.Event+" "+e.Actor+" "+e.Cause), " "))
	}
	want := "sent, shipping handled, billing dead_letter order 4711 has no address, billing replay ann fixed, billing resent, billing handled"
	if strings.Join(got, ", ") != want || len(timeline.Groups) != 2 || b.keys(input.Filter{}) != "other" {
		t.Errorf("got %q and %+v, want %q", got, timeline.Groups, want)
	}
}

func TestScheduledMessagesArePagedInOrderOfTime(t *testing.T) {
	b := newCaseDB(t)
	due := time.Now().Add(time.Hour)
	long := []byte("x" + strings.Repeat("é", 200))
	var rows []msgdb.Scheduled
	for i, topic := range []string{"orders.paid", "mail.sent", "orders.paid", "mail.sent", "orders.paid"} {
		row := msgdb.NewScheduled(topic, wire.Item{Key: fmt.Sprint(i), DueAt: due.Add(-time.Duration(i/3) * time.Minute).UnixMilli()}, i == 4)
		row.Body = long
		rows = append(rows, row)
	}
	b.must(b.db.Schedule(t.Context(), rows))

	var keys string
	for req := (ops.ScheduledRequest{Limit: 1}); ; {
		page, err := b.Scheduled(t.Context(), req)
		b.must(err)
		m := page.Messages[0]
		if keys += m.Key; m.Size != len(long) || m.Body == nil || *m.Body != string(long[:199]) {
			t.Fatalf("got %+v, want the start of its body as text", m)
		}
		if req.After = page.Next; req.After == "" {
			break
		}
	}
	if keys != "3102" {
		t.Errorf("got the keys %s", keys)
	}
}
