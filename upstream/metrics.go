package upstream

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/telemetry"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
)

type meters struct {
	telemetry.Meter
	sent, failures, fallbacks, failedAfterCommit metric.Int64Counter
}

func newMeters(provider metric.MeterProvider) meters {
	m := telemetry.NewMeter(provider, "upstream")
	return meters{
		Meter:             m,
		sent:              m.Counter("sent", "Messages that the broker confirmed or whose transaction committed, by the way of sending."),
		failures:          m.Counter("send_failures", "Messages whose send ended without a confirm from the broker."),
		fallbacks:         m.Counter("outbox_fallbacks", "Guarded messages that were committed through the outbox."),
		failedAfterCommit: m.Counter("failed_after_commit", "Messages whose publish failed right after the COMMIT. They are sent later."),
	}
}

// topicSignals holds the metrics and spans of one topic.
type topicSignals struct {
	// sent counts the sends outside a transaction.
	sent, guarded, stored telemetry.Series
	failures, fallbacks   telemetry.Series
	failedAfterCommit     telemetry.Series
	send                  tracing.Operation
}

func (u *Upstream) signalsOf(topic string, rapid bool) *topicSignals {
	sent := func(way string) telemetry.Series {
		return telemetry.NewSeries(u.meters.sent, "topic", topic, "way", way)
	}
	s := &topicSignals{failures: u.failuresOf(topic), send: tracing.NewOperation(u.tracer, tracing.Send, topic, "")}
	if rapid {
		s.sent = sent("rapid")
		return s
	}
	s.sent, s.guarded, s.stored = sent("after_commit"), sent("guarded"), sent("stored")
	s.fallbacks = telemetry.NewSeries(u.meters.fallbacks, "topic", topic)
	s.failedAfterCommit = telemetry.NewSeries(u.meters.failedAfterCommit, "topic", topic)
	return s
}

func (u *Upstream) failuresOf(topic string) telemetry.Series {
	return telemetry.NewSeries(u.meters.failures, "topic", topic)
}

// sample updates the outbox gauges until ctx ends.
func (o *outbox) sample(ctx context.Context) {
	m := o.u.meters
	rows, age := m.OutboxGauges()
	read := func(ctx context.Context) (r telemetry.Readings, err error) {
		counts, err := o.Count(ctx)
		for _, c := range counts {
			r.Add(rows, c.Rows, "state", c.State)
			r.Add(age, c.AgeSeconds, "state", c.State)
		}
		return r, err
	}
	sampler := telemetry.Sampler{Meter: m.Meter, Gauges: []metric.Observable{rows, age}, Witness: m.sent, Read: read}
	sampler.Run(ctx, lifecycle.NewLoop("measure the outbox", o.u.cfg.Log))
}
