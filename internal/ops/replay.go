package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	awaitEvery     = 200 * time.Millisecond
	awaitBatch     = 2000
	defaultTimeout = time.Minute
)

// Replay calls [bulk.Replay], and then waits for the results if req.Wait is set.
func (a *Admin) Replay(ctx context.Context, req bulk.ReplayRequest, watch bulk.Watch) (bulk.Report, error) {
	report, err := bulk.Replay(ctx, a.db, req, watch)
	if err == nil && req.Wait && !req.DryRun {
		err = a.awaitAnswers(ctx, &report, cmp.Or(req.TimeoutSeconds, defaultTimeout.Seconds()), watch)
	}
	return report, a.NameOutage(err)
}

// Discard calls [bulk.Discard].
func (a *Admin) Discard(ctx context.Context, req bulk.Sweep, watch bulk.Watch) (bulk.Report, error) {
	report, err := bulk.Discard(ctx, a.db, req, watch)
	return report, a.NameOutage(err)
}

// Preview calls [bulk.PreviewOf].
func (a *Admin) Preview(ctx context.Context, goal bulk.Verdict, f input.Filter) (bulk.Preview, error) {
	return bulk.PreviewOf(ctx, a.db, goal, f)
}

// awaitAnswers waits for the result of each replayed case, and adds the results to the report. It stops when ctx
// ends, or when no result has arrived for timeoutSeconds. The remaining cases are counted as pending, and the
// callback service continues to resend them.
func (a *Admin) awaitAnswers(ctx context.Context, r *bulk.Report, timeoutSeconds float64, watch bulk.Watch) error {
	sel, err := input.Select(context.WithoutCancel(ctx), a.db, input.Filter{}, 0)
	if err != nil {
		return err
	}
	total := len(r.Awaited)
	for answeredAt := time.Now(); ; {
		before, began := len(r.Awaited), time.Now()
		if err := a.takeAnswers(context.WithoutCancel(ctx), r, sel); err != nil {
			r.Pending = len(r.Awaited)
			return err
		}
		if len(r.Awaited) < before {
			answeredAt = time.Now()
		}
		step := bulk.Step{Waiting: true, Done: total - len(r.Awaited), Total: total, Report: *r}
		step.Report.Pending = len(r.Awaited)
		watch.Notify(step)
		// Sleep at least as long as the query took, so that resends have the database at least half of the time.
		timedOut := time.Since(answeredAt).Seconds() >= timeoutSeconds
		if len(r.Awaited) == 0 || timedOut || !lifecycle.Sleep(ctx, max(awaitEvery, time.Since(began))) {
			break
		}
	}
	if len(r.Awaited) == 0 {
		return nil
	}

	lookup, cancel := brokerContext(ctx)
	defer cancel()
	rows, err := a.db.CasesByID(lookup, r.Awaited[:min(len(r.Awaited), bulk.MaxExamples)], false)
	now := r.StartedAt
	if err == nil {
		now, err = a.db.Now(lookup)
	}
	for _, row := range rows {
		g := sel.Groups[row.GroupID]
		why := "it waits for " + a.waitsFor(lookup, g, row.Case.Case, Ordering{OrderingKey: row.OrderingKey}, now)
		if row.Last == cases.Down || row.Last == cases.Later {
			why = row.Cause
		}
		r.Add(bulk.Pending, g, row.Key, why)
	}
	r.Pending = len(r.Awaited)
	return cmp.Or(ctx.Err(), err)
}

func (a *Admin) takeAnswers(ctx context.Context, r *bulk.Report, sel *input.Selection) error {
	answered := map[int64]bool{}
	defer func() { r.Awaited = slices.DeleteFunc(r.Awaited, func(id int64) bool { return answered[id] }) }()
	for some := range slices.Chunk(r.Awaited, awaitBatch) {
		rows, err := a.db.CasesByID(ctx, some, true)
		if err != nil {
			return err
		}
		for i := range rows {
			verdict, why := answerOf(&rows[i])
			r.Add(verdict, sel.Groups[rows[i].GroupID], rows[i].Key, why)
			answered[rows[i].ID] = true
		}
	}
	return nil
}

func answerOf(row *msgdb.FoundCase) (bulk.Verdict, string) {
	switch {
	case row.Outcome == cases.Handled:
		return bulk.Handled, ""
	case row.Outcome == cases.SentAgain:
		return bulk.Resent, ""
	case row.Last == cases.NotFound, row.Outcome == cases.Void:
		return bulk.NotFound, row.Cause
	case row.Blocked():
		return bulk.FailedAgain, "it is blocked, and is resent when its turn comes: " + row.Cause
	case row.State == cases.Closed:
		return bulk.FailedAgain, "it was closed as " + string(row.Outcome)
	}
	return bulk.FailedAgain, row.Cause
}
