package callback

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/telemetry"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

// gauges describe the whole system, so every replica reports the same values.
type gauges struct {
	*Service
	link *broker.Link

	cases, oldest, overdue, paused              metric.Float64ObservableGauge
	backlog, consumers, callbackBacklog, parked metric.Float64ObservableGauge
	incidentAge                                 metric.Float64ObservableGauge
}

// sampleGauges updates the gauges until ctx ends. The broker and the message DB have separate samplers, so that
// cases are still reported while the broker is down.
func (s *Service) sampleGauges(ctx context.Context) {
	m := s.meter
	g := gauges{
		Service: s, link: s.dialer.Link("callback metrics"),
		cases:           m.Gauge("cases", "", "Cases that are not closed, by state."),
		oldest:          m.Gauge("oldest_case_age", "s", "Time since the oldest case in each state was opened or last replayed."),
		overdue:         m.Gauge("resend_delay", "s", "Longest time that a case has been due without being claimed."),
		paused:          m.Gauge("paused", "", "1 while a group's resends are paused, by a person or by the breaker."),
		backlog:         m.Gauge("backlog", "", "Messages ready in a group's queue."),
		consumers:       m.Gauge("consumers", "", "Consumers of a group's queue."),
		callbackBacklog: m.Gauge("callback_backlog", "", "Frames and dead letters ready in a domain's callback queue."),
		parked:          m.Gauge("parked", "", "Frames in a domain's parked queue."),
		incidentAge:     m.Gauge("incident_age", "s", "Time since each incident on the broker last happened, up to 24 hours."),
	}
	defer g.link.Close()
	var samplers sync.WaitGroup
	defer samplers.Wait()
	sample := func(what string, read func(context.Context) (telemetry.Readings, error), gauges ...metric.Observable) {
		sampler := telemetry.Sampler{Meter: m, Gauges: gauges, Witness: s.counters.receipts, Read: read}
		samplers.Go(func() { sampler.Run(ctx, lifecycle.NewLoop(what, s.log)) })
	}
	ready := m.Gauge("ready", "", "1 while this replica can reach the broker and the message DB, and reads every callback queue.")
	sample("report readiness in the metrics", func(context.Context) (r telemetry.Readings, _ error) {
		r.Add(ready, oneIf(s.Ready() == nil))
		return r, nil
	}, ready)
	select {
	case <-s.specAdded:
	case <-ctx.Done():
		return
	}
	sample("count cases for the metrics", g.readCases, g.cases, g.oldest, g.overdue, g.paused)
	sample("read incidents for the metrics", g.readIncidents, g.incidentAge)
	sample("measure queues for the metrics", g.readQueues, g.backlog, g.consumers, g.callbackBacklog, g.parked)
}

func (s *Service) liveGroups(ctx context.Context) (groups []*msgdb.Group, domains []wire.Domain, err error) {
	topics, err := s.db.Topics(ctx)
	for _, t := range topics {
		groups = append(groups, t.LiveGroups()...)
	}
	return groups, msgdb.DomainsOf(topics), err
}

func (g gauges) readCases(ctx context.Context) (r telemetry.Readings, err error) {
	groups, _, err := g.liveGroups(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := g.db.CountByState(ctx)
	type of struct {
		groupID int
		state   cases.State
	}
	counts := map[of]msgdb.StateCount{}
	for _, row := range rows {
		counts[of{row.GroupID, row.State}] = row
	}
	for _, group := range groups {
		g.counters.start(group)
		byPerson := !group.PausedAt.IsZero()
		r.Add(g.paused, oneIf(byPerson), groupLabels(group, "by", "person")...)
		r.Add(g.paused, oneIf(group.Tripped()), groupLabels(group, "by", "breaker")...)
		for _, state := range []cases.State{cases.Waiting, cases.Stuck, cases.Dead} {
			row, labels := counts[of{group.ID, state}], groupLabels(group, "state", string(state))
			r.Add(g.cases, float64(row.Cases), labels...)
			r.Add(g.oldest, row.Oldest, labels...)
			if state != cases.Dead {
				r.Add(g.overdue, row.Overdue*oneIf(!byPerson && !group.Tripped()), labels...)
			}
		}
	}
	return r, err
}

func (g gauges) readIncidents(ctx context.Context) (r telemetry.Readings, _ error) {
	incidents, err := g.db.RecentIncidents(ctx)
	for _, i := range incidents {
		r.Add(g.incidentAge, i.Age, "kind", string(i.Kind), "name", i.Name)
	}
	return r, err
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (g gauges) readQueues(ctx context.Context) (r telemetry.Readings, _ error) {
	groups, domains, err := g.liveGroups(ctx)
	if err != nil {
		return nil, err
	}
	var queues []string
	for _, group := range groups {
		queues = append(queues, group.Queue())
	}
	for _, d := range domains {
		queues = append(queues, d.Callback(), d.Parked())
	}
	states, err := topology.Depths(ctx, g.link, queues)
	if err != nil {
		return nil, err
	}
	// A missing queue has no messages and no consumers. A queue that the user may not see has no gauges.
	add := func(gauge metric.Float64ObservableGauge, queue string, value int, labels ...string) {
		if !broker.IsForbidden(states[queue].Err) {
			r.Add(gauge, float64(value), labels...)
		}
	}
	for _, group := range groups {
		queue := group.Queue()
		add(g.backlog, queue, states[queue].Ready, groupLabels(group)...)
		add(g.consumers, queue, states[queue].Consumers, groupLabels(group)...)
	}
	for _, d := range domains {
		add(g.callbackBacklog, d.Callback(), states[d.Callback()].Ready, "domain", string(d))
		add(g.parked, d.Parked(), states[d.Parked()].Ready, "domain", string(d))
	}
	return r, nil
}
