// Package telemetry creates the metrics of Backstop's packages. It uses only OpenTelemetry's API, so it does
// nothing until a provider is set.
package telemetry

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Scope is the prefix of the names of meters and tracers.
const Scope = "github.com/backstopmq/backstop/"

// Meter makes one package's instruments, each named backstop.<name>.
type Meter struct{ meter metric.Meter }

// NewMeter returns a package's meter. The provider defaults to the global one.
func NewMeter(provider metric.MeterProvider, pkg string) Meter {
	return Meter{cmp.Or(provider, otel.GetMeterProvider()).Meter(Scope + pkg)}
}

// report passes err to [otel.Handle], and returns the instrument, which works even after an error.
func report[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

// Counter returns a counter.
func (m Meter) Counter(name, description string) metric.Int64Counter {
	return report(m.meter.Int64Counter("backstop."+name, metric.WithDescription(description)))
}

// Timer returns a histogram of seconds, with buckets from 1 ms to a minute.
func (m Meter) Timer(name, description string) metric.Float64Histogram {
	return report(m.meter.Float64Histogram("backstop."+name, metric.WithDescription(description), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60)))
}

// Gauge returns a gauge for a [Sampler]. Its unit is "s" or "".
func (m Meter) Gauge(name, unit, description string) metric.Float64ObservableGauge {
	return report(m.meter.Float64ObservableGauge("backstop."+name, metric.WithDescription(description), metric.WithUnit(unit)))
}

// OutboxGauges returns the gauges of an outbox, which both the library and "backstop serve" export.
func (m Meter) OutboxGauges() (rows, age metric.Float64ObservableGauge) {
	return m.Gauge("outbox_rows", "", "Outbox rows that are not published, by state, up to 100,000."),
		m.Gauge("outbox_age", "s", "Time since the send of the oldest outbox row of a state.")
}

// Labels returns a measurement's labels, from pairs of a name and a value.
func Labels(pairs ...string) metric.MeasurementOption {
	attrs := make([]attribute.KeyValue, len(pairs)/2)
	for i := range attrs {
		attrs[i] = attribute.String(pairs[2*i], pairs[2*i+1])
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

// Series is a counter with fixed labels. Adding to it does not allocate.
type Series struct {
	counter metric.Int64Counter
	labels  []metric.AddOption
}

// NewSeries returns a series that is exported as 0 from the start, because Prometheus does not count the first
// value of a series as an increase.
func NewSeries(counter metric.Int64Counter, labels ...string) Series {
	s := Series{counter, []metric.AddOption{Labels(labels...)}}
	counter.Add(context.Background(), 0, s.labels...)
	return s
}

// Add increases the counter by n.
func (s Series) Add(n int) {
	if n > 0 {
		s.counter.Add(context.Background(), int64(n), s.labels...)
	}
}
