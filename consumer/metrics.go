package consumer

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/backstopmq/backstop/internal/telemetry"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
	"github.com/backstopmq/backstop/internal/wire"
)

// signals holds the metrics and spans of one subscription.
type signals struct {
	handled, dropped telemetry.Series
	failed           map[wire.Failure]telemetry.Series
	duration         metric.Float64Histogram
	labels           []metric.RecordOption
	processing       tracing.Operation
}

func newSignals(cfg Config, p plan) signals {
	m := telemetry.NewMeter(cfg.MeterProvider, "consumer")
	consumed := m.Counter("consumed", "Messages that this process has finished with, by result.")
	dropped := m.Counter("dropped_events", "Success and hold events that the broker did not accept.")
	series := func(result wire.Failure) telemetry.Series {
		return telemetry.NewSeries(consumed, "topic", p.topic, "group", p.group, "result", string(result))
	}
	return signals{
		handled: series("handled"),
		failed: map[wire.Failure]telemetry.Series{
			wire.Failed: series(wire.Failed), wire.Permanent: series(wire.Permanent), wire.Postponed: series(wire.Postponed),
			wire.Blocked: series(wire.Blocked),
		},
		dropped:    telemetry.NewSeries(dropped, "topic", p.topic, "group", p.group),
		duration:   m.Timer("try_duration", "Time of one try of a handler, with its inbox transaction."),
		labels:     []metric.RecordOption{telemetry.Labels("topic", p.topic, "group", p.group)},
		processing: tracing.NewOperation(tracing.Tracer(cfg.TracerProvider, "consumer"), tracing.Process, p.topic, p.group),
	}
}

// observe runs one try in a span, and times it.
func (w *worker) observe(ctx context.Context, batch []*held) error {
	ctx, span := w.signals.startSpan(ctx, batch)
	began := time.Now()
	err := w.handle(ctx, batch)
	w.signals.duration.Record(ctx, time.Since(began).Seconds(), w.signals.labels...)
	tracing.End(span, err)
	return err
}

// startSpan continues the trace of a single message. A span can have only one parent, so the span of a batch has
// links to the send spans instead.
func (s *signals) startSpan(ctx context.Context, batch []*held) (context.Context, trace.Span) {
	// Drop the span of Run's caller, which is unrelated to these messages.
	if trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	if len(batch) == 1 {
		ctx = tracing.Continue(ctx, batch[0].Headers)
	}
	ctx, span := s.processing.Start(ctx, len(batch), batch[0].Key)
	if !span.IsRecording() {
		return ctx, span
	}
	if len(batch) == 1 {
		span.SetAttributes(attribute.Int("backstop.attempt", batch[0].Attempt), attribute.Bool("backstop.replayed", batch[0].Replayed))
		tracing.LinkResend(span, batch[0].Message)
		return ctx, span
	}
	for i, h := range batch {
		tracing.LinkSend(span, i, h.Headers)
	}
	return ctx, span
}
