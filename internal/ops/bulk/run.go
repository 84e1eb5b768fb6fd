// Package bulk replays or discards the cases that a filter selects, one page at a time.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	// At a low rate, only smallestPage cases are read at a time, so that they are not stale when they are changed.
	smallestPage = 20
	// contentBytes limits the size of the message copies that one transaction stores for new cases.
	contentBytes = 4 << 20
)

// Sweep is the request for a bulk operation, which is a replay or a discard. It must name keys, or filter by more
// than the topic. The type's name is part of the admin API's OpenAPI document, so it cannot change.
type Sweep struct {
	input.Filter
	input.By
	input.Once
	// CaseSet is a [Report.CaseSet] or a [Preview.CaseSet]. Only those cases are changed, if they still match the filter.
	CaseSet string `json:"case_set,omitempty" minLength:"1" doc:"The case_set of a dry run. No other case is changed."`
	// DryRun reports what would be done, and changes nothing.
	DryRun bool `json:"dry_run,omitempty" doc:"Reports what would be done, and changes nothing."`
	// Limit is the maximum number of cases to change. Zero means no limit. A replay by filter takes the cases whose
	// replay has already failed last.
	Limit int `json:"limit,omitempty" doc:"The maximum number of cases to change."`
	// Rate is the maximum number of cases to change per second. Zero means no limit.
	Rate int `json:"rate,omitempty" doc:"The maximum number of cases to change per second."`
}

func (s Sweep) check() error {
	switch {
	case s.Keys != nil && s.Topic == "":
		return input.Invalidf("keys require a topic; name the topic")
	case s.Keys != nil && s.CaseSet != "":
		return input.Invalidf("a case set cannot be combined with keys; use the filter of the dry run")
	case s.Keys == nil && s.CaseSet == "" && s.Group == "" && len(s.States) == 0 && !s.NeedsCase() &&
		s.Since.IsZero() && s.Until.IsZero():
		return input.Invalidf("nothing is selected; name keys, or a state, group, cause or time")
	case s.Limit < 0:
		return input.Invalidf("the limit is %d; set it to 1 or more", s.Limit)
	}
	return cmp.Or(input.CheckRate(s.Rate), s.By.Check())
}

// operation applies one kind of event to the selected cases, one page at a time.
type operation struct {
	db *msgdb.DB
	Sweep
	sel *input.Selection
	// only has the sorted ids of Sweep.CaseSet, or is nil.
	only []int64
	// event is applied to each key for which judge returns goal.
	event cases.Kind
	goal  Verdict
	judge func(*input.KeyState) (verdict Verdict, why string)
	// force selects by receipts instead of cases, if no keys are named.
	force bool
	// await collects the ids of the cases in progress in [Report.Awaited].
	await bool
	watch Watch

	report Report
	action msgdb.Action
	// wouldChange collects the ids for [Report.CaseSet].
	wouldChange []int64
	limiter     *rate.Limiter
	page        int
	seen, total int
}

func (op *operation) moved() int { return op.report.Replayed + op.report.Discarded }

func (op *operation) full() bool { return op.Limit > 0 && op.moved() >= op.Limit }

// run performs the operation, and records it in the audit log as an action of the given kind.
func (op *operation) run(ctx context.Context, kind string) (Report, error) {
	if err := op.prepare(ctx, kind); err != nil {
		return Report{}, err
	}
	op.watch.Notify(Step{Report: op.report})
	err := op.takeAll(ctx)
	if errors.Is(err, msgdb.ErrRepeated) || err == nil && op.moved() == 0 { // the same request may have run concurrently
		if repeated := op.CheckUnused(ctx, op.db); repeated != nil {
			return Report{}, repeated
		}
	}
	if err == nil && len(op.wouldChange) <= MaxCaseSet {
		op.report.CaseSet = encodeCaseSet(op.wouldChange)
	}
	return op.report, err
}

// prepare validates the request, and sets the fields that are derived from it.
func (op *operation) prepare(ctx context.Context, kind string) (err error) {
	op.only, err = decodeCaseSet(op.CaseSet)
	if err := cmp.Or(op.check(), err); err != nil {
		return err
	}
	if err := op.CheckUnused(ctx, op.db); err != nil {
		return err
	}
	if op.sel, err = input.Select(ctx, op.db, op.Filter, input.MaxKeys); err != nil {
		return err
	}
	subject, err := op.subject(ctx)
	if err != nil {
		return err
	}
	op.action = op.Action(kind, subject)
	op.action.RequestID = op.RequestID

	op.report = Report{DryRun: op.DryRun, StartedAt: op.sel.Now, Examples: []Example{}}
	op.page, op.limiter = input.MaxPage, input.NewLimiter(op.Rate, op.DryRun)
	if op.Rate > 0 && !op.DryRun {
		op.page = min(max(op.Rate, smallestPage), input.MaxPage)
	}
	if op.force { // a new case and the one that it supersedes must share a transaction of 1,000 changes
		op.page = min(op.page, input.MaxPage/2)
	}
	return nil
}

// subject describes the filter for the audit log. A case's id means nothing once the case is purged, so the subject
// also names the topic, group and key, where the cases with these ids have only one.
func (op *operation) subject(ctx context.Context) (string, error) {
	f := op.Filter
	if op.CaseSet != "" { // the console always sets this, to the time of its confirmation
		f.UntouchedSince = time.Time{}
	}
	if f.IDs == nil {
		return f.String(), nil
	}
	rows, err := op.db.FindCases(ctx, op.sel.Where, 0, input.MaxPage)
	topics, groups, keys := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, row := range rows {
		g := op.sel.Groups[row.GroupID]
		topics[g.TopicName], groups[g.Name], keys[row.Key] = true, true, true
	}
	if len(topics) == 1 {
		f.Topic = op.sel.Groups[rows[0].GroupID].TopicName
	}
	if len(groups) == 1 {
		f.Group = op.sel.Groups[rows[0].GroupID].Name
	}
	f.Keys = slices.Collect(maps.Keys(keys))
	return f.String(), err
}

// take judges one page and changes its cases. The page adds steps to the reported progress.
func (op *operation) take(ctx context.Context, page []input.KeyState, steps int) error {
	var (
		batch    []input.KeyState
		underWay []int64
		bytes    int
	)
	for i, one := range page {
		if op.full() {
			break
		}
		verdict, why := op.judge(&one)
		if verdict != op.goal {
			op.report.Add(verdict, one.Group, one.Key, why)
		} else {
			batch = append(batch, one)
			if one.Case == nil && one.Donor != nil {
				bytes += one.Donor.ContentSize
			}
		}
		if verdict == UnderWay && op.await {
			underWay = append(underWay, one.Case.ID)
		}
		atLimit := op.Limit > 0 && op.moved()+len(batch) == op.Limit
		if i == len(page)-1 || len(batch) == op.limiter.Burst() || bytes >= contentBytes || atLimit {
			if err := op.move(ctx, batch); err != nil {
				return err
			}
			batch, bytes = batch[:0], 0
			if op.Limit > 0 && op.Limit < op.total {
				op.watch.Notify(Step{Done: op.moved(), Total: op.Limit, Report: op.report})
			} else {
				op.watch.Notify(Step{Done: op.seen + steps*(i+1)/len(page), Total: op.total, Report: op.report})
			}
		}
	}
	op.seen, op.report.Awaited = op.seen+steps, append(op.report.Awaited, underWay...)
	return nil
}

// move applies the event to a batch. After the rate limit's wait it ignores the end of ctx, so that the report is
// correct even after an interruption.
func (op *operation) move(ctx context.Context, batch []input.KeyState) error {
	if len(batch) == 0 {
		return nil
	}
	if !lifecycle.Sleep(ctx, op.limiter.ReserveN(time.Now(), len(batch)).Delay()) {
		return ctx.Err()
	}
	ctx = context.WithoutCancel(ctx)
	changes, err := op.changes(ctx, batch)
	if err != nil {
		return err
	}
	var results []msgdb.Result
	if !op.DryRun {
		if err := op.openBundled(ctx, batch); err != nil {
			return err
		}
		if results, err = op.db.ApplyAction(ctx, &op.action, changes); err != nil {
			return err
		}
	}
	var ids []msgdb.Identity
	for i, one := range batch {
		if !op.DryRun && !results[i].Changed {
			op.report.Add(LeftOut, one.Group, one.Key, "it was closed during the operation")
			continue
		}
		ids = append(ids, one.Identity)
		op.report.Add(op.goal, one.Group, one.Key, "")
		if op.DryRun && op.Keys == nil && !op.force && len(op.wouldChange) <= MaxCaseSet {
			op.wouldChange = append(op.wouldChange, one.Case.ID)
		}
		if op.goal == Replayed && !one.Group.PausedAt.IsZero() {
			op.report.Paused++
		}
	}
	if op.DryRun || len(ids) == 0 {
		return nil
	}
	if err := op.db.CloseHandled(ctx, ids); err != nil || !op.await {
		return err
	}
	caseIDs, err := op.db.CaseIDs(ctx, ids)
	op.report.Awaited = append(op.report.Awaited, slices.Sorted(maps.Values(caseIDs))...)
	return err
}

// changes returns one change for each entry of the batch, followed by the changes that close superseded cases. A
// new case gets its headers and copy from another case of the same key.
func (op *operation) changes(ctx context.Context, batch []input.KeyState) ([]msgdb.Change, error) {
	changes := make([]msgdb.Change, len(batch))
	var donors []int64
	for i, one := range batch {
		changes[i] = msgdb.Change{Identity: one.Identity, Event: cases.Event{Kind: op.event, Actor: op.Actor, Cause: op.Reason}}
		if one.Case == nil && one.Donor != nil {
			donors = append(donors, one.Donor.ID)
		}
		if old := one.Superseded; old != nil {
			changes[i].Event.SentAt, changes[i].Event.Attempt = old.SentAt, old.Attempts
			supersede := cases.Event{Kind: cases.Supersede, Actor: op.Actor, Cause: op.Reason}
			changes = append(changes, msgdb.Change{Identity: old.Identity, Event: supersede})
		}
	}
	if len(donors) == 0 || op.DryRun {
		return changes, nil
	}
	contents, err := op.db.Contents(ctx, donors...)
	for i, one := range batch {
		if one.Case != nil || one.Donor == nil {
			continue
		}
		if content, ok := contents[one.Donor.ID]; ok { // unless it was purged just now
			changes[i].Content, changes[i].Event.HasCopy, changes[i].Event.Source = content, one.Donor.HasCopy, one.Donor.Source
		}
	}
	return changes, err
}
