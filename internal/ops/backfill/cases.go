package backfill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// unsent returns the keys that need a case, and counts the others.
func (r *run) unsent(ctx context.Context, keys []string) ([]string, error) {
	ids := r.identities(keys)
	receipts, receiptsErr := r.DB.ReceiptsOfKeys(ctx, ids)
	found, casesErr := r.DB.CasesOfKeys(ctx, ids, msgdb.CaseFilter{GroupIDs: []int{r.group.ID}})
	scheduled, scheduledErr := r.DB.UnsentOfKeys(ctx, []string{r.Topic}, keys)
	bundled, bundledErr := r.DB.BundledCases(ctx, map[int]*msgdb.Group{r.group.ID: r.group}, ids, msgdb.CaseFilter{})
	if err := cmp.Or(receiptsErr, casesErr, scheduledErr, bundledErr); err != nil {
		return nil, err
	}
	counters := map[string]*int{}
	for _, row := range scheduled {
		counters[row.Key] = &r.report.Delayed
	}
	for i := range found {
		counters[found[i].Key] = &r.report.Known
	}
	for id := range bundled {
		counters[id.Key] = &r.report.Known
	}
	for _, receipt := range receipts {
		counters[receipt.Key] = &r.report.Known
	}
	for _, counter := range counters {
		*counter++
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return counters[key] != nil }), nil
}

func (r *run) identities(keys []string) []msgdb.Identity {
	ids := make([]msgdb.Identity, len(keys))
	for i, key := range keys {
		ids[i] = msgdb.Identity{GroupID: r.group.ID, Key: key}
	}
	return ids
}

// open opens a case for each key, once the group and the rate limit allow it.
//
// The cases have generation 0, so the inbox recognizes a message that also arrives in the normal way. Their send
// time is now, because this is their first send to the group. With the event's time, an inbox that has ever been
// purged would refuse them all as too old. The covered periods prevent the duplicates that this rule is for.
func (r *run) open(ctx context.Context, keys []string) error {
	if r.DryRun {
		r.report.Queued += len(keys)
		return nil
	}
	if err := r.awaitGroup(ctx); err != nil {
		return err
	}
	if err := r.checkDead(ctx); err != nil {
		return err
	}
	if !lifecycle.Sleep(ctx, r.limiter.ReserveN(time.Now(), len(keys)).Delay()) {
		return ctx.Err()
	}
	ctx = context.WithoutCancel(ctx) // so that the report is correct after an interruption
	ids, cause := r.identities(keys), strings.TrimSuffix("backfill: "+r.Reason, ": ")
	event := cases.Event{Kind: cases.Replay, Source: wire.FromLoader, Actor: r.Actor, Cause: cause}
	changes := make([]msgdb.Change, len(ids))
	for i, id := range ids {
		changes[i] = msgdb.Change{Identity: id, Event: event, OnlyNew: true} // another backfill may have been faster
	}
	if _, err := r.DB.ApplyAction(ctx, &r.action, changes); err != nil {
		return err
	}
	opened := r.action.Count - r.report.Queued
	r.report.Queued, r.report.Known = r.action.Count, r.report.Known+len(keys)-opened
	return r.DB.CloseHandled(ctx, ids)
}

// awaitGroup waits until the group can take more cases. It also waits for the breaker, which lets replayed cases
// pass.
func (r *run) awaitGroup(ctx context.Context) error {
	for {
		if err := r.readGroup(ctx); err != nil {
			return err
		}
		open, err := r.DB.CountOpen(ctx, r.group)
		if err != nil {
			return err
		}
		var why string
		switch {
		case !r.group.PausedAt.IsZero():
			why = `Waiting: the group is paused. "backstop resume" continues the backfill.`
		case r.group.Tripped():
			why = `Waiting: the breaker has paused the group. "backstop cases causes" shows why its messages fail.`
		case open >= MaxOpen:
			why = fmt.Sprintf(`The group has %d open cases, so the backfill now goes at the group's pace. `+
				`If it makes no progress, see "backstop doctor".`, MaxOpen)
		default:
			return nil
		}
		if why != r.lastWait {
			r.lastWait = why
			r.Notice(why)
		}
		r.Progress(r.report)
		if !lifecycle.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}

// checkDead fails if most cases of this run have become dead. The breaker ignores permanent failures and keys that
// the loader does not find, so they could otherwise turn the whole history into dead cases.
func (r *run) checkDead(ctx context.Context) error {
	if r.report.Queued < r.nextDeadCheck {
		return nil
	}
	open, openErr := r.DB.CountOpen(ctx, r.group)
	unclosed, unclosedErr := r.DB.CountUnclosed(ctx, r.group)
	if err := cmp.Or(openErr, unclosedErr); err != nil {
		return err
	}
	if r.report.Queued == 0 {
		r.deadBefore = unclosed - open
	}
	r.nextDeadCheck = r.report.Queued + MaxDead
	if dead := unclosed - open - r.deadBefore; dead >= MaxDead && 2*dead > r.report.Queued-open {
		return fmt.Errorf(`stopped, because %d cases of this backfill are dead; see "backstop cases causes", `+
			"fix the cause, and replay them", dead)
	}
	return nil
}
