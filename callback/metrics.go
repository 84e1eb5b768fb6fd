package callback

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/telemetry"
	"github.com/backstopmq/backstop/internal/wire"
)

// counters count what this replica has done.
type counters struct {
	checks, receipts, deadLetters           metric.Int64Counter
	resends, resendFailures, voids, webhook metric.Int64Counter
}

func newCounters(m telemetry.Meter) counters {
	return counters{
		checks:         m.Counter("checks", "Checks of first sends. This counts the messages sent, with a delay of check_after."),
		receipts:       m.Counter("receipts", "Success events stored. This counts the messages handled."),
		deadLetters:    m.Counter("dead_letters", "Messages that a group did not handle, by kind of failure."),
		resends:        m.Counter("resends", "Messages resent, including replays and probes."),
		resendFailures: m.Counter("resend_failures", "Resends that failed because the upstream was down or its loader failed."),
		voids:          m.Counter("voids", "Cases closed because their transaction did not commit."),
		webhook:        m.Counter("webhook_calls", "Calls of the webhook, by result."),
	}
}

// groupLabels returns a group's labels, followed by more.
func groupLabels(g *msgdb.Group, more ...string) []string {
	return append([]string{"topic", g.TopicName, "group", g.Name}, more...)
}

func add(counter metric.Int64Counter, n int, labels ...string) {
	counter.Add(context.Background(), int64(n), telemetry.Labels(labels...))
}

// start adds zero to a group's counters, so that they are exported before anything has happened.
func (c counters) start(g *msgdb.Group) {
	add(c.checks, 0, "topic", g.TopicName)
	c.countDeadLetters(g, nil)
	c.countOutcomes(g, nil, nil)
	add(c.receipts, 0, groupLabels(g)...)
}

// countBatch counts a batch that has been stored.
func (c counters) countBatch(ctx context.Context, b *batch) {
	if !c.receipts.Enabled(ctx) {
		return
	}
	for topic, n := range b.firstChecks {
		add(c.checks, n, "topic", topic)
	}
	letters := map[int]map[wire.Failure]int{}
	for _, change := range b.changes {
		if change.Event.Kind == cases.DeadLetter {
			if letters[change.GroupID] == nil {
				letters[change.GroupID] = map[wire.Failure]int{}
			}
			letters[change.GroupID][change.Event.Failure]++
		}
	}
	handled := b.handled()
	for id, g := range b.settledGroups() {
		add(c.receipts, handled[id], groupLabels(g)...)
		if letters[id] != nil {
			c.countDeadLetters(g, letters[id])
		}
	}
}

func (c counters) countDeadLetters(g *msgdb.Group, counts map[wire.Failure]int) {
	for _, failure := range []wire.Failure{wire.Failed, wire.Permanent, wire.Postponed, wire.Blocked, wire.Expired} {
		add(c.deadLetters, counts[failure], groupLabels(g, "failure", string(failure))...)
	}
}

// countOutcomes counts the outcomes of claimed cases.
func (c counters) countOutcomes(g *msgdb.Group, attempts []*attempt, results []msgdb.Result) {
	kinds, voids := map[cases.Kind]int{}, 0
	for i, r := range results {
		kinds[attempts[i].outcome.Kind]++
		if r.Changed && r.Outcome == cases.Void {
			voids++
		}
	}
	add(c.resends, kinds[cases.Resent], groupLabels(g)...)
	add(c.voids, voids, groupLabels(g)...)
	for _, kind := range []cases.Kind{cases.Down, cases.LoadFailed} {
		add(c.resendFailures, kinds[kind], groupLabels(g, "reason", string(kind))...)
	}
}
