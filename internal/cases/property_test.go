package cases

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

func drawPolicy(t *rapid.T) Policy {
	return Policy{
		MaxResends:  rapid.IntRange(0, 4).Draw(t, "max resends"),
		Backoff:     topology.Backoff{First: 5 * time.Second, Factor: rapid.Float64Range(1, 100).Draw(t, "factor"), Max: time.Hour},
		TTL:         rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "ttl"),
		Gate:        rapid.Bool().Draw(t, "gate"),
		HasUpstream: rapid.Bool().Draw(t, "upstream"),
		Manual:      rapid.IntRange(0, 3).Draw(t, "manual") == 0,
		NoReceipts:  rapid.IntRange(0, 3).Draw(t, "no receipts") == 0,
		Grace:       3 * time.Second, Horizon: 24 * time.Hour,
	}
}

func drawEvent(t *rapid.T, c Case, now time.Time) Event {
	e := Event{
		Kind: rapid.SampledFrom([]Kind{
			Check, Check, Reconcile, DeadLetter, DeadLetter, Hold, Resent, Resent, Later, Down, LoadFailed,
			Found, RolledBack, NotFound, Due, Replay, Discard, Remove, Supersede, Receipt,
		}).Draw(t, "kind"),
		Jitter: rapid.Float64Range(0, 1).Draw(t, "jitter"),
		Cause:  "cause",
	}
	if (e.Kind == Check || e.Kind == Reconcile) && rapid.Bool().Draw(t, "bundled") {
		e.BundledAt, e.Passed = now.Add(-time.Hour), rapid.Bool().Draw(t, "passed")
	}
	switch e.Kind {
	case Check:
		e.Guard = rapid.SampledFrom([]string{"", "1", "2", "3"}).Draw(t, "guard")
		if e.Guard == "" && rapid.Bool().Draw(t, "copy") {
			e.HasCopy, e.Source = true, wire.FromCopy
		}
	case DeadLetter:
		e.Failure = rapid.SampledFrom([]wire.Failure{wire.Failed, wire.Permanent, wire.Postponed, wire.Expired, "unheard of"}).Draw(t, "failure")
		e.Source = rapid.SampledFrom([]wire.Source{wire.FromLoader, wire.FromCopy, wire.FromNowhere}).Draw(t, "source")
		e.HasCopy, e.Attempt = true, rapid.IntRange(0, c.Attempts+1).Draw(t, "attempt")
		e.RetryAt = now.Add(time.Duration(rapid.IntRange(-5, 5).Draw(t, "retry in")) * time.Minute)
	}
	return e
}

// drawHistory applies random events, and calls look after each.
func drawHistory(t *rapid.T, p Policy, look func(before, c Case, e Event, changed bool, now time.Time)) (c Case, now time.Time) {
	now = start
	for range rapid.IntRange(1, 30).Draw(t, "events") {
		now = now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, time.Minute, 3 * time.Hour}).Draw(t, "pause"))
		before, e := c, drawEvent(t, c, now)
		var changed bool
		c, changed = Apply(c, e, p, now)
		look(before, c, e, changed, now)
	}
	return c, now
}

func TestEveryHistoryKeepsTheRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, happened := drawPolicy(t), false
		drawHistory(t, p, func(before, c Case, e Event, changed bool, now time.Time) {
			must := func(ok bool, rule string) {
				if !ok {
					t.Fatalf("%s\nbefore %+v\nevent  %+v\nafter  %+v", rule, before, e, c)
				}
			}
			must(changed || reflect.DeepEqual(before, c), "no change leaves the case as it was")
			must(!changed || c.Version == before.Version+1, "each change raises the version")
			must(c.Open() == !c.DueAt.IsZero(), "a case has a due time while it is open, and only then")
			must(c.GateAt.IsZero() || p.Gate && c.Open() && !c.GateAt.After(c.DueAt), "a gate belongs to an open case, and comes before its due time")
			must((c.State == Closed) == (c.Outcome != ""), "a closed case, and no other, has an outcome")
			must(before.Outcome != Handled || !changed, "a handled case stays so")
			must(before.Outcome != Superseded || !changed || e.Kind == Receipt, "only a receipt changes a superseded case")
			final := before.Outcome == Handled || before.Outcome == Superseded
			must(c.Attempts >= before.Attempts && c.Forgiven <= c.Attempts, "attempts never fall")

			switch e.Kind {
			case Receipt:
				must(before.State == "" || c.Outcome == Handled, "a receipt closes a case from any state")
			case Replay:
				must(final || c.State == Waiting && c.DueAt.Equal(now) && !c.exhausted(p), "a replay is due now, with an attempt")
			case Check, Reconcile:
				must(p.NoReceipts || c.State != "", "a missing receipt always has a case")
				must(!p.NoReceipts || !changed, "checks ignore a group without receipts")
				must(!before.Open() || c.DueAt.Equal(before.DueAt), "a check never moves a due time")
				must(p.NoReceipts || !c.Open() || e.Guard == "" || slices.Contains(c.Guards, e.Guard), "an open case knows every guard")
			case Hold, Later, Down, Found:
				must(c.Attempts == before.Attempts && c.Open() == before.Open(), "a backlog or an outage uses no attempt and ends nothing")
				must(e.Kind != Hold || !c.DueAt.Before(before.DueAt), "a hold only moves the due time out")
			case Resent:
				must(!changed || p.NoReceipts || c.DueAt.Sub(now) >= p.Backoff.First, "resends are a full back-off apart")
				must(!changed || p.NoReceipts == (c.Outcome == SentAgain), "without receipts, and only then, a resend closes the case")
			case DeadLetter:
				must(!p.NoReceipts || final || c.State != Closed || c.Outcome == Expired, "without receipts no dead letter is passed over")
			}
			if step := c.Next(p, now); p.Manual && c.Open() && (step == ResendFromCopy || step == ResendFromLoader) {
				must(c.Replayed && c.Attempts == c.Forgiven, "a manual topic resends once for each replay, and never unasked")
			}

			happened = happened || changed && (e.Kind == DeadLetter || e.Kind == Reconcile || e.Kind == Resent || e.Kind == Check && e.Guard == "")
			must(c.Outcome != Void || !happened, "what is known to have happened is never void")
		})
	})
}

func TestACaseThatIsNeverHandledEndsWithinItsAttempts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPolicy(t)
		c, now := drawHistory(t, p, func(Case, Case, Event, bool, time.Time) {})
		allowed := max(p.MaxResends, 1) + 1 // a replay allows one, and a postponed resend is free
		for steps, resends := 0, 0; c.Open(); steps++ {
			now = later(now, c.DueAt)
			e := map[Step]Event{End: due, Ask: {Kind: Found}, ResendFromCopy: resent, ResendFromLoader: resent}[c.Next(p, now)]
			if e.Kind == Resent {
				resends++
			}
			var changed bool
			if c, changed = Apply(c, e, p, now); !changed || resends > allowed || steps > allowed+2 {
				t.Fatalf("after %d steps and %d resends the case is %+v", steps, resends, c)
			}
		}
	})
}

func TestTheFirstCopyOfAnAwaitedMessageHasTheSameEffectHoweverLateItArrives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPolicy(t)
		p.NoReceipts = false
		awaited, _ := Apply(Case{}, Event{Kind: Awaited, OrderingKey: "entity", Position: 1}, p, start)
		now := start.Add(rapid.SampledFrom([]time.Duration{time.Minute, 2 * p.Horizon}).Draw(t, "delay"))
		dead, _ := Apply(awaited, due, p, now)
		if dead.Cause != causeNoCopy {
			t.Fatalf("without a copy the case is %+v", dead)
		}

		e := Event{
			Kind:    rapid.SampledFrom([]Kind{Check, DeadLetter}).Draw(t, "kind"),
			Failure: rapid.SampledFrom([]wire.Failure{wire.Failed, wire.Permanent, wire.Postponed, wire.Expired, wire.Blocked}).Draw(t, "failure"),
			HasCopy: true, Source: wire.FromCopy, Cause: "cause",
		}
		inTime, _ := Apply(awaited, e, p, now)
		late, _ := Apply(dead, e, p, now)
		if late.Version = inTime.Version; !reflect.DeepEqual(late, inTime) || late.pastHorizon(p, now) {
			t.Fatalf("after %+v\nthe dead case is    %+v\nthe waiting case is %+v", e, late, inTime)
		}
	})
}
