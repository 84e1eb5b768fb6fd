// Package backfill sends a group the messages from before it was added. It lists their keys as reconciling does, and
// opens a replayed case for each. The callback service then sends them from the loader, so retries, pauses and the
// upstream's rate limit apply as for any other case.
package backfill

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/ops/reconcile"
	"github.com/backstopmq/backstop/topology"
)

const (
	// MaxOpen is the number of open cases at which a backfill waits for its group. So history never puts more than
	// about this many messages in front of the group's new ones.
	MaxOpen = 5000
	// MaxDead is the number of new dead cases at which a backfill stops, if they are most of its finished cases.
	MaxDead = 1000
	// maxYears limits how far back a backfill starts. Each hour takes at least one call.
	maxYears = 20

	keyBatch  = 1000
	pollEvery = 200 * time.Millisecond
)

// Request says what to send.
type Request struct {
	Topic, Group string
	// Since is the start of the history, and SinceText is how the operator wrote it. If a backfill with the same
	// text is unfinished, its start is used, so that "30d" leaves no gap when it is resumed a day later.
	Since     time.Time
	SinceText string
	// Rate is the maximum number of cases to open per second. Zero means no limit.
	Rate   int
	DryRun bool
	// Force also lists the periods that the group may have had already.
	Force bool
	input.By
}

// Report says what has been done, or in a dry run what would be done.
type Report struct {
	DryRun bool `json:"dry_run"`
	// The backfill covers the time from Since to Until, when the group was added. It is complete up to Reached.
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"`
	Reached time.Time `json:"reached"`
	// Queued counts the cases that were opened. Known counts the keys for which the group already had a receipt
	// or a case, and Delayed those of delayed messages that are not due yet or were cancelled.
	Queued  int `json:"queued"`
	Known   int `json:"known"`
	Delayed int `json:"delayed"`
}

// Backfiller runs backfills.
type Backfiller struct {
	DB *msgdb.DB
	// Upstreams must already have their defaults filled in.
	Upstreams []topology.Upstream
	Transport http.RoundTripper
	// Progress is called after each batch of keys, and Notice with a sentence for the operator.
	Progress func(Report)
	Notice   func(text string)
}

// run is one backfill.
type run struct {
	Backfiller
	Request
	group   *msgdb.Group
	limiter *rate.Limiter
	report  Report
	action  msgdb.Action
	// lastWait is the last reason for waiting of which the operator was notified.
	lastWait string
	// deadBefore counts the group's dead cases at the start. They are counted again when nextDeadCheck are queued.
	deadBefore, nextDeadCheck int
}

// Run opens a case for each key of the history that the group has not been sent, oldest first. After an error, the
// report says what was done, and the same request continues from there.
func (b Backfiller) Run(ctx context.Context, req Request) (Report, error) {
	r := &run{Backfiller: b, Request: req, report: Report{DryRun: req.DryRun}}
	if err := r.check(ctx); err != nil {
		return r.report, err
	}
	r.limiter = input.NewLimiter(req.Rate, req.DryRun)
	err := r.walk(ctx)
	return r.report, err
}

func (r *run) check(ctx context.Context) error {
	switch now := time.Now(); {
	case r.Since.After(now):
		return input.Invalidf("--since is in the future; write how long ago the history starts, such as 30d")
	case r.Since.Before(now.AddDate(-maxYears, 0, 0)):
		return input.Invalidf("--since is more than %d years ago; start at the topic's first event", maxYears)
	}
	if err := cmp.Or(input.CheckRate(r.Rate), r.Check(), r.readGroup(ctx)); err != nil {
		return err
	}
	if r.group.AdoptedQueue != "" && !r.Force {
		return fmt.Errorf("group %s has an adopted queue, which may have received these messages before Backstop knew it; "+
			"if it has not, add --force", r.Group)
	}
	return nil
}

func (r *run) readGroup(ctx context.Context) error {
	topics, err := r.DB.Topics(ctx, r.Topic)
	if err == nil && len(topics) == 0 {
		topics, err = input.TopicsNamed(ctx, r.DB, r.Topic) // its error lists the topics
	}
	if err != nil {
		return err
	}
	if r.group = topics[0].Group(r.Group); r.group == nil || r.group.Removed() {
		return input.NotFoundf(`topic %s has no group %.120q; check the name, or add the group to the file and run `+
			`"backstop topology apply"`, r.Topic, r.Group)
	}
	return nil
}

func (r *run) walk(ctx context.Context) error {
	lister, err := reconcile.NewLister(r.Upstreams, r.group.Topic.Upstream, r.Transport)
	if err != nil {
		return err
	}
	covered, err := r.DB.CoveredPeriods(ctx, r.group)
	if err != nil {
		return err
	}
	if resumed := r.choosePeriod(covered); r.Force {
		covered = resumed
	}
	r.action = r.Action("backfill", input.Filter{Topic: r.Topic, Group: r.Group, Since: r.report.Since}.String())
	gaps := uncovered(period{r.report.Since, r.report.Until}, covered)
	switch {
	case !r.report.Since.Before(r.report.Until):
		r.Notice(fmt.Sprintf("Group %s has received all messages since %s, so there is nothing to backfill after that time.",
			r.Group, input.LocalTime(r.report.Until)))
		return nil
	case len(gaps) != 1 || gaps[0].end.Sub(gaps[0].start) < r.report.Until.Sub(r.report.Since):
		r.Notice("Leaving out the time whose messages the group was sent earlier.")
	}

	for _, gap := range gaps {
		err := lister.Walk(ctx, r.group.Topic, gap.start, gap.end, func(w reconcile.Window) error { return r.take(ctx, w) })
		if err != nil {
			return err
		}
	}
	return r.reach(ctx, r.report.Until)
}

// choosePeriod ends the backfill at the group's start. The group has received the later messages, and their
// receipts may be purged. It returns the period of the backfill that this one resumes, if there is one.
func (r *run) choosePeriod(covered []msgdb.CoveredPeriod) (resumed []msgdb.CoveredPeriod) {
	since, until := r.Since, r.group.Start()
	for _, p := range covered {
		if p.Request == r.SinceText && p.Until.Equal(until) && p.Reached.Before(until) {
			since, resumed = p.Since, []msgdb.CoveredPeriod{p}
			r.Notice("Resuming the backfill that starts at " + input.LocalTime(since) + ".")
			break
		}
	}
	if oldest := time.Now().Add(-r.group.TTL); r.group.TTL > 0 && since.Before(oldest) {
		since = oldest
		r.Notice("Starting at " + input.LocalTime(since) + ", because older messages are past the group's ttl.")
	}
	since = since.Truncate(time.Millisecond)
	r.report.Since, r.report.Reached, r.report.Until = since.UTC(), since.UTC(), until.UTC()
	return resumed
}

// reach records that the keys up to a time have their cases.
func (r *run) reach(ctx context.Context, at time.Time) error {
	if !r.DryRun {
		p := msgdb.CoveredPeriod{Since: r.report.Since, Reached: at, Until: r.report.Until, Request: r.SinceText}
		if err := r.DB.Cover(ctx, r.group, p); err != nil {
			return err
		}
	}
	r.report.Reached = at.UTC()
	r.Progress(r.report)
	return nil
}

func (r *run) take(ctx context.Context, w reconcile.Window) error {
	if len(w.Keys) > 0 { // so that an interruption in the first window keeps the start too
		if err := r.reach(ctx, w.Start); err != nil {
			return err
		}
	}
	for keys := range slices.Chunk(w.Keys, keyBatch) {
		keys, err := r.unsent(ctx, keys)
		if err != nil {
			return err
		}
		for some := range slices.Chunk(keys, r.limiter.Burst()) {
			if err := r.open(ctx, some); err != nil {
				return err
			}
			r.Progress(r.report)
		}
	}
	return r.reach(ctx, w.End)
}
