package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	chartsEvery = 2 * time.Second
	// depthsAtOnce limits the concurrent broker requests of one overview.
	depthsAtOnce = 8
)

// Span is a period that an overview can cover.
type Span struct {
	Name string
	step time.Duration
	bars int
}

// Spans returns all spans, shortest first.
func Spans() []Span {
	return []Span{{"10m", msgdb.StepFinest, 60}, {"1h", msgdb.StepMinute, 60}, {"1d", msgdb.StepHalfHour, 48}, {"7d", msgdb.StepThreeHours, 56}}
}

// OverviewRequest selects groups in the same way as [input.Filter], and a [Span] by name.
type OverviewRequest struct {
	Topic string `query:"topic"`
	Group string `query:"group" doc:"The groups of that name."`
	Span  string `query:"span" doc:"10m, 1h, 1d or 7d. The default is 1h."`
}

// Overview is the status of the groups and their recent activity.
type Overview struct {
	Span        string `json:"span"`
	StepSeconds int    `json:"step_seconds"`
	// Steps are oldest first. The last step is not complete yet.
	Steps  []Activity   `json:"steps"`
	Groups []GroupState `json:"groups"`
	// Outboxes are those of the replica that answers, as it last saw them.
	Outboxes []OutboxState `json:"outboxes,omitempty"`
	// BrokerError explains why Queue is missing for some groups.
	BrokerError string `json:"broker_error,omitempty"`
}

// Activity counts the receipts, resends and newly dead cases in one step.
type Activity struct {
	At      time.Time `json:"at"`
	Handled int       `json:"handled"`
	Resent  int       `json:"resent"`
	Dead    int       `json:"dead"`
}

// GroupState is the status of one group.
type GroupState struct {
	Topic string `json:"topic"`
	Group string `json:"group"`
	// Queue is nil if the broker has not answered.
	Queue *Queue `json:"queue,omitempty"`
	// LagSeconds is how far the group is behind the senders. It is nil if that is unknown.
	LagSeconds *float64 `json:"lag_seconds,omitempty"`
	Waiting    int      `json:"waiting"`
	Stuck      int      `json:"stuck"`
	Dead       int      `json:"dead"`
	// Pause is nil unless the group's resends are paused.
	Pause *Pause `json:"pause,omitempty"`
}

// Queue is the state of a group's queue, as the broker reports it.
type Queue struct {
	Name string `json:"name"`
	// Backlog excludes the messages that consumers have prefetched.
	Backlog   int `json:"backlog"`
	Consumers int `json:"consumers"`
}

// UpdateCharts updates the counters behind [Overview.Steps] until ctx ends. It first counts the activity that
// happened while no replica was counting.
func (a *Admin) UpdateCharts(ctx context.Context) {
	lifecycle.NewLoop("update the chart counters", a.log).Every(ctx, chartsEvery, func(ctx context.Context) error {
		for {
			began := time.Now()
			// While catching up, sleep half of the time, so that the callback service can use the database.
			if behind, err := a.db.UpdateCharts(ctx); !behind || !lifecycle.Sleep(ctx, time.Since(began)) {
				return err
			}
		}
	})
}

// Overview returns the status of the groups. It reads no receipts, so their number does not affect its speed.
func (a *Admin) Overview(ctx context.Context, req OverviewRequest) (Overview, error) {
	i := slices.IndexFunc(Spans(), func(s Span) bool { return s.Name == cmp.Or(req.Span, "1h") })
	if i < 0 {
		return Overview{}, input.Invalidf("%.40q is not a span; write 10m, 1h, 1d or 7d", req.Span)
	}
	span := Spans()[i]
	sel, err := input.Select(ctx, a.db, input.Filter{Topic: req.Topic, Group: req.Group}, 0)
	if err != nil {
		return Overview{}, err
	}
	o := Overview{Span: span.Name, StepSeconds: int(span.step.Seconds()), Groups: []GroupState{}}
	if a.outboxes != nil {
		o.Outboxes = a.outboxes()
	}
	live := sel.LiveGroupIDs()
	var (
		reads  errgroup.Group
		queues []*Queue
		loads  []msgdb.GroupLoad
		pauses []Pause
	)
	reads.Go(func() (err error) {
		if queues, err = a.queues(ctx, sel, live); err != nil {
			o.BrokerError = nameBrokerOutage(err).Error()
		}
		return nil
	})
	reads.Go(func() (err error) {
		if loads, err = a.db.GroupLoads(ctx, live); err != nil {
			return err
		}
		if pauses, err = a.Pauses(ctx, req.Topic, req.Group); err != nil {
			return err
		}
		o.Steps, err = a.activity(ctx, sel, span)
		return err
	})
	if err := reads.Wait(); err != nil {
		return Overview{}, err
	}
	for i, id := range live {
		load := loads[slices.IndexFunc(loads, func(l msgdb.GroupLoad) bool { return l.GroupID == id })]
		g := GroupState{
			Topic: sel.Groups[id].TopicName, Group: sel.Groups[id].Name, Queue: queues[i],
			Waiting: load.Waiting, Stuck: load.Stuck, Dead: load.Dead, LagSeconds: lagOf(load, queues[i], sel.Now),
		}
		if at := slices.IndexFunc(pauses, func(p Pause) bool { return p.Paused && p.Topic == g.Topic && p.Group == g.Group }); at >= 0 {
			g.Pause = &pauses[at]
		}
		o.Groups = append(o.Groups, g)
	}
	return o, nil
}

// lagOf uses the fastest recent message, so that one slow message does not change the result. If a
// group handles nothing, only its checks show the lag.
func lagOf(load msgdb.GroupLoad, q *Queue, now time.Time) *float64 {
	var lags []float64
	if load.Lag != nil {
		lags = append(lags, *load.Lag)
	}
	if q != nil && q.Backlog > 0 && !load.Unreached.IsZero() {
		lags = append(lags, now.Sub(load.Unreached).Seconds())
	}
	if len(lags) == 0 {
		return nil
	}
	return new(max(slices.Max(lags), 0)) // a sender's clock may be ahead
}

func (a *Admin) activity(ctx context.Context, sel *input.Selection, span Span) ([]Activity, error) {
	step := int64(span.step.Seconds())
	first := (sel.Now.Unix()/step - int64(span.bars) + 1) * step
	steps := make([]Activity, span.bars)
	for i := range steps {
		steps[i].At = time.Unix(first+int64(i)*step, 0).UTC()
	}
	rows, err := a.db.Chart(ctx, sel.Where.GroupIDs, span.step, steps[0].At)
	for _, row := range rows {
		if i := (row.Start - first) / step; i < int64(len(steps)) {
			steps[i].Handled, steps[i].Resent, steps[i].Dead = row.Handled, row.Resent, row.Dead
		}
	}
	return steps, err
}

// queues asks the broker for the state of each group's queue. An entry is nil if the broker did not report it.
func (a *Admin) queues(ctx context.Context, sel *input.Selection, ids []int) ([]*Queue, error) {
	queues := make([]*Queue, len(ids))
	if a.link == nil {
		return queues, errNoBroker
	}
	ctx, cancel := brokerContext(ctx)
	defer cancel()
	var requests errgroup.Group
	requests.SetLimit(depthsAtOnce)
	for i, id := range ids {
		requests.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			name := sel.Groups[id].Queue()
			depth, err := a.link.Depth(ctx, name)
			if err == nil {
				queues[i] = &Queue{Name: name, Backlog: depth.Ready, Consumers: depth.Consumers}
			} else if !broker.IsNotFound(err) && !broker.IsForbidden(err) {
				cancel() // the other requests would fail too
			}
			return err
		})
	}
	return queues, requests.Wait()
}
