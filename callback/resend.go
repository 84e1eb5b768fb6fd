package callback

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// copyBatch is how many cases are claimed at once on a topic with no upstream.
	copyBatch = 500
	// leaseMargin is the part of a lease that is reserved for recording a batch's outcomes.
	leaseMargin = 5 * time.Second
)

// attempt is a claimed case and its outcome.
type attempt struct {
	*msgdb.Claim
	step    cases.Step
	outcome cases.Event
}

func (a *attempt) ends(kind cases.Kind, cause string) {
	a.outcome = cases.Event{Kind: kind, Cause: cause, Attempt: a.NextAttempt()}
}

// outcomeCounts counts the outcomes of claimed cases.
type outcomeCounts struct{ resent, closed, dead, deferred int }

func (t *outcomeCounts) add(o outcomeCounts) {
	t.resent, t.closed, t.dead, t.deferred = t.resent+o.resent, t.closed+o.closed, t.dead+o.dead, t.deferred+o.deferred
}

func (t outcomeCounts) attrs() []any {
	return []any{"resent", t.resent, "closed", t.closed, "dead", t.dead, "deferred", t.deferred}
}

// resendBatch claims up to limit due cases of a group, and processes the n cases that it gets. An error means that
// a server is unavailable. The cases then become due again.
func (r *resender) resendBatch(ctx context.Context, g *msgdb.Group) (n, limit int, err error) {
	up := r.upstreamOf(g)
	limit, budget := copyBatch, confirmWait
	if up != nil {
		limit, budget = up.batch(), 2*up.Timeout
	}
	claims, err := r.db.Claim(ctx, g, r.share, limit, budget+leaseMargin)
	switch {
	case err != nil:
	case len(claims) > 0:
		_, err = r.resendClaims(ctx, g, claims, budget)
		err = cmp.Or(err, r.useReplayAsProbe(ctx, g, claims))
	case g.Tripped():
		n, err = r.probeGroup(ctx, g, budget)
	}
	return n + len(claims), limit, err
}

// resendClaims gives each claim an outcome within the time budget, and records the outcomes.
func (r *resender) resendClaims(ctx context.Context, g *msgdb.Group, claims []msgdb.Claim, budget time.Duration) ([]*attempt, error) {
	policy := r.policy(g)
	var all, fromLoader, fromCopy []*attempt
	for i := range claims {
		a := &attempt{Claim: &claims[i], step: claims[i].Next(policy, claims[i].Now)}
		all = append(all, a)
		switch {
		case a.Handled:
			a.ends(cases.Receipt, "")
		case g.Removed():
			a.ends(cases.Remove, "")
		case a.step == cases.End:
			a.ends(cases.Due, "")
		case a.step == cases.ResendFromCopy:
			fromCopy = append(fromCopy, a)
		default:
			fromLoader = append(fromLoader, a)
		}
	}

	sending, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	sendErr := cmp.Or(r.resendCopies(sending, g, fromCopy), r.upstreamOf(g).resend(sending, g, fromLoader))
	r.logLoadFailures(g, fromLoader)
	return all, cmp.Or(r.record(ctx, g, all), sendErr)
}

// logLoadFailures logs one line for a batch, with one key and its cause as an example.
func (r *resender) logLoadFailures(g *msgdb.Group, attempts []*attempt) {
	failed := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return a.outcome.Kind != cases.LoadFailed })
	if len(failed) > 0 {
		r.Service.log.Warn("the upstream failed to load messages", "upstream", g.Topic.Upstream, "topic", g.TopicName,
			"group", g.Name, "count", len(failed), "key", failed[0].Key, "error", wire.CleanCause(failed[0].outcome.Cause))
	}
}

// resendCopies publishes the stored copies of cases. It sends no checks, because the cases track the results.
func (r *resender) resendCopies(ctx context.Context, g *msgdb.Group, attempts []*attempt) error {
	slices.SortStableFunc(attempts, func(a, b *attempt) int { return cmp.Compare(a.Position, b.Position) })
	for some := range chunks(attempts, func(a *attempt) int { return a.CopySize }) {
		if err := r.publishCopies(ctx, g, some); err != nil {
			deferAll(attempts, cases.Later, "could not publish the stored copy: "+err.Error())
			return fmt.Errorf("resend to group %q of %q: %w", g.Name, g.TopicName, err)
		}
	}
	return nil
}

func (r *resender) publishCopies(ctx context.Context, g *msgdb.Group, attempts []*attempt) (err error) {
	ctx, span := tracing.NewOperation(r.tracer, tracing.Resend, g.TopicName, g.Name).Start(ctx, len(attempts), attempts[0].Key)
	defer func() { tracing.End(span, err) }()
	publisher := r.publishers.For(g.TopicName)
	if err := publisher.Unavailable(); err != nil {
		return err
	}
	ids := make([]int64, len(attempts))
	for i, a := range attempts {
		ids[i] = a.ID
	}
	contents, err := r.db.Contents(ctx, ids...)
	if err != nil {
		return err
	}
	outs, resentBy := make([]broker.Outgoing, len(attempts)), tracing.ResentBy(ctx)
	for i, a := range attempts {
		tracing.LinkSend(span, i, a.Headers)
		outs[i] = broker.To(g.Name, wire.Message{
			Topic: g.TopicName, Key: a.Key, Generation: a.Generation, Attempt: a.NextAttempt(),
			Replayed: a.Replayed, SentAt: a.SentAt, Source: a.Source, ResentBy: resentBy, Content: contents[a.ID],
		})
	}
	errs := publisher.PublishAll(ctx, outs...)
	for i, err := range errs {
		if err == nil {
			attempts[i].ends(cases.Resent, "from its copy")
		}
	}
	return cmp.Or(errs...)
}

// deferAll sets the outcome of the attempts that have none yet. kind must be one that does not count as an attempt.
func deferAll(attempts []*attempt, kind cases.Kind, cause string) {
	for _, a := range attempts {
		if a.outcome.Kind == "" {
			a.ends(kind, cause)
		}
	}
}

// record writes each outcome if the case still has the claimed version. It retries for a while, because an outcome
// that is not written causes a duplicate resend.
func (r *resender) record(ctx context.Context, g *msgdb.Group, attempts []*attempt) error {
	ctx, cancel := context.WithTimeout(ctx, 2*leaseMargin)
	defer cancel()
	var (
		results []msgdb.Result
		failure error
	)
	err := lifecycle.NewLoop("record resends", slog.New(slog.DiscardHandler)).Retry(ctx, func(ctx context.Context) error {
		failure = r.verifyRollbacks(ctx, g, attempts)
		if failure != nil {
			return failure
		}
		changes := make([]msgdb.Change, len(attempts))
		for i, a := range attempts {
			changes[i] = msgdb.Change{Identity: a.Identity, Event: a.outcome, Policy: r.policy(g), Claimed: a.Version}
		}
		results, failure = r.db.Apply(ctx, changes)
		return failure
	})
	if err != nil {
		return failure
	}

	r.counters.countOutcomes(g, attempts, results)
	var t outcomeCounts
	for i, result := range results {
		switch {
		case attempts[i].outcome.Kind == cases.Resent:
			t.resent++
		case result.State == cases.Closed:
			t.closed++
		case result.State == cases.Dead:
			t.dead++
		default:
			t.deferred++
		}
	}
	if t.deferred < len(results) {
		r.Service.log.With("topic", g.TopicName, "group", g.Name, "state", r.share.State).Info("processed due cases", t.attrs()...)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.totals.add(t)
	return nil
}

// verifyRollbacks keeps a case from closing as void if any group has a record that its key was committed.
func (r *resender) verifyRollbacks(ctx context.Context, g *msgdb.Group, attempts []*attempt) error {
	var keys []string
	for _, a := range attempts {
		if a.outcome.Kind == cases.RolledBack {
			keys = append(keys, a.Key)
		}
	}
	happened, err := r.db.Happened(ctx, g.TopicName, keys)
	for _, a := range attempts {
		if a.outcome.Kind == cases.RolledBack && slices.Contains(happened, a.Key) {
			a.ends(cases.NotFound, "")
		}
	}
	return err
}
