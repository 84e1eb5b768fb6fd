package ops_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/scheduler"
)

var (
	byBob     = input.By{Actor: "bob", Reason: "other"}
	deadCases = input.Filter{States: []string{"dead"}}
)

func (b caseDB) discard(req bulk.Sweep, want bulk.Report) bulk.Report {
	b.t.Helper()
	req.By = byBob
	got, err := b.Discard(b.t.Context(), req, nil)
	b.must(err)
	wantCounts(b.t, got, want)
	return got
}

func (b caseDB) wantKeys(f input.Filter, want string) {
	b.t.Helper()
	if got := b.keys(f); got != want {
		b.t.Errorf("%v: got the keys %q, want %q", f, got, want)
	}
}

func TestACaseSetLimitsAnOperationToTheCasesThatWereShown(t *testing.T) {
	b := newCaseDB(t)
	b.put("orders.paid:billing", cases.Event{Kind: cases.DeadLetter, Cause: "boom"}, "retrying")
	b.fail("orders.paid:billing", "boom", "shown", "taken")
	set := b.discard(bulk.Sweep{Filter: deadCases, DryRun: true}, bulk.Report{Discarded: 2}).CaseSet

	b.fail("orders.paid:billing", "boom", "retrying", "shown") // one case joins the filter, and one changes but stays in it
	b.replay(replayOf(input.Filter{Topic: "orders.paid", Group: "billing", Keys: []string{"taken"}}), bulk.Report{Replayed: 1})
	trial := bulk.Sweep{Filter: deadCases, CaseSet: set, Limit: 5, DryRun: true}
	b.replay(bulk.ReplayRequest{Sweep: trial}, bulk.Report{Replayed: 1})
	b.discard(bulk.Sweep{Filter: deadCases, CaseSet: set}, bulk.Report{Discarded: 1, LeftOut: 1})
	b.wantKeys(input.Filter{States: []string{"discarded"}}, "shown")

	keys := input.Filter{Topic: "orders.paid", Keys: []string{"retrying"}}
	if _, err := b.Discard(t.Context(), bulk.Sweep{Filter: keys, CaseSet: set, By: byBob}, nil); !errors.Is(err, input.ErrInvalid) {
		t.Errorf("got %v for a case set with keys", err)
	}
}

func TestAPreviewHasTheSameCasesAsADryRun(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", "dead", "handled", "discarded", "superseded", "under way")
	b.handle("orders.paid:billing", b.now(), "handled")
	b.put("orders.paid:billing", cases.Event{Kind: cases.Discard}, "discarded")
	b.put("orders.paid:billing", cases.Event{Kind: cases.Supersede}, "superseded")
	b.put("orders.paid:billing", cases.Event{Kind: cases.Replay}, "under way")
	b.put("mail.sent:billing", cases.Event{Kind: cases.Check}, "no source")
	b.fail("mail.sent:billing", "boom", "copy")

	all := bulk.Sweep{Filter: input.Filter{States: []string{"all"}}, DryRun: true}
	for goal, dry := range map[bulk.Verdict]bulk.Report{
		bulk.Replayed:  b.replay(bulk.ReplayRequest{Sweep: all}, bulk.Report{Replayed: 3, AlreadyHandled: 1, UnderWay: 1, LeftOut: 1, Refused: 1}),
		bulk.Discarded: b.discard(all, bulk.Report{Discarded: 4, AlreadyHandled: 1, LeftOut: 2}),
	} {
		p, err := b.Preview(t.Context(), goal, all.Filter)
		b.must(err)
		groups := map[string]int{"orders.paid:billing": 2, "mail.sent:billing": dry.Replayed + dry.Discarded - 2}
		if p.CaseSet != dry.CaseSet || !maps.Equal(p.Groups, groups) || p.Skipped["it is already handled"] != 1 {
			t.Errorf("%s: got %+v, want the cases of %+v", goal, p, dry)
		}
	}
}

func TestAnOperationDoesNotUndoWhatSomebodyDidMeanwhile(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", "1", "2", "3")
	confirmed := input.Filter{IDs: []int64{1, 2, 3}, UntouchedSince: b.now()}
	b.discard(bulk.Sweep{Filter: input.Filter{IDs: []int64{1}}}, bulk.Report{Discarded: 1})
	b.replay(replayOf(input.Filter{IDs: []int64{2}}), bulk.Report{Replayed: 1})
	b.wantKeys(confirmed, "3")
}

func TestEachTrialTakesOtherCasesUntilAllWereTried(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", "a", "b", "c", "d", "e")
	trial := replayOf(deadCases)
	trial.Limit = 2
	for _, want := range []string{"a b", "c d", "a e", "b c"} {
		b.replay(trial, bulk.Report{Replayed: 2})
		b.wantKeys(input.Filter{States: []string{"waiting"}}, want)
		b.fail("orders.paid:billing", "boom", strings.Fields(want)...)
	}
}

func TestARequestThatArrivesManyTimesAtOnceHasOneEffect(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", numberedKeys(40)...)
	var runs atomic.Int32
	jobs, err := scheduler.New(scheduler.Config{DB: b.db.Public(), Jobs: []scheduler.Job{{
		Name: "count",
		Func: func(context.Context, *scheduler.Run) error {
			runs.Add(1)
			return nil
		},
	}}})
	b.must(err)
	launcher := b.Launcher(jobs)
	defer launcher.Close()

	var (
		clicks             errgroup.Group
		discarded, refused atomic.Int32
	)
	for range 6 {
		clicks.Go(func() error {
			report, err := b.Discard(t.Context(), bulk.Sweep{Filter: deadCases, Limit: 5, By: byAnn, Once: input.Once{RequestID: "a"}}, nil)
			if discarded.Add(int32(report.Discarded)); errors.Is(err, input.ErrConflict) {
				refused.Add(1)
				return nil
			}
			return err
		})
		clicks.Go(func() error {
			run, err := launcher.Start(t.Context(), ops.JobRequest{Job: "count", By: byAnn, Once: input.Once{RequestID: "b"}})
			if err == nil {
				_, err = ops.ShowJobLog(t.Context(), b, run.ID, true, func(jobstore.JobLogLine) error { return nil })
			}
			return err
		})
		clicks.Go(func() error {
			_, err := b.Cancel(t.Context(), ops.CancelRequest{Topic: "orders.paid", Keys: []string{"later", "later"}, By: byAnn})
			return err
		})
	}
	b.must(clicks.Wait())
	left, err := b.CountCases(t.Context(), deadCases)
	b.must(err)
	if got := fmt.Sprint(discarded.Load(), refused.Load(), left, runs.Load()); got != "5 5 35 1" {
		t.Errorf("discarded, refused, left and runs are %s", got)
	}
	for action, want := range map[string]string{"discard": "discard 5", "run_job": "run_job 1", "cancel": "cancel 1"} {
		b.wantAudit(ops.AuditFilter{Action: action}, want)
	}
	_, err = launcher.Start(t.Context(), ops.JobRequest{Job: "count", Param: "more", By: byAnn, Once: input.Once{RequestID: "b"}})
	if !errors.Is(err, input.ErrConflict) {
		t.Errorf("got %v for another request with the same id", err)
	}
}

func TestAResumeEndsOnlyThePauseThatItWasMeantFor(t *testing.T) {
	b := newCaseDB(t)
	do := func(operation func(context.Context, ops.PauseRequest) ([]ops.Pause, error), req ops.PauseRequest) ops.Pause {
		t.Helper()
		req.Topic, req.Group = "orders.paid", "billing"
		pauses, err := operation(t.Context(), req)
		b.must(err)
		return pauses[0]
	}
	first := do(b.Pause, ops.PauseRequest{By: byAnn})
	if second := do(b.Pause, ops.PauseRequest{By: byBob}); second.Changed || !strings.Contains(second.Detail, "already paused by ann") {
		t.Errorf("a second pause gave %+v", second)
	}
	do(b.Resume, ops.PauseRequest{By: byBob})
	newer := do(b.Pause, ops.PauseRequest{By: byBob})

	_, err := b.Resume(t.Context(), ops.PauseRequest{Group: "billing", By: byAnn, PausedAt: first.Since})
	if !errors.Is(err, input.ErrConflict) || !strings.Contains(err.Error(), "paused by bob") {
		t.Errorf("got %v, want bob's pause to continue", err)
	}
	if got := do(b.Resume, ops.PauseRequest{By: byAnn, PausedAt: newer.Since}); !got.Changed || got.Paused {
		t.Errorf("got %+v, want it resumed", got)
	}
	b.sql(`UPDATE ?schema.groups SET tripped_at = now()`)
	if got := do(b.Resume, ops.PauseRequest{By: byAnn, PausedBy: cases.BreakerActor}); !got.Changed || got.Paused {
		t.Errorf("got %+v, want the breaker's pause ended", got)
	}
}

func TestABlankCauseCanBeSelected(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", " \n\t", "spaces")
	b.fail("orders.paid:billing", "\u200b", "invisible")
	b.fail("orders.paid:billing", "boom", "other")
	causes, err := b.Causes(t.Context(), input.Filter{}, 0)
	b.must(err)
	b.wantKeys(input.Filter{Cause: causes[0].Cause}, "spaces invisible")
}
