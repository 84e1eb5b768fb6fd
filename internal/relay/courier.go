package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/outbound"
	"github.com/backstopmq/backstop/internal/telemetry"
)

const (
	day = 24 * time.Hour
	// While the endpoint is down, each held message is tried again after a wait that grows between these two.
	firstDownWait, longestDownWait = 100 * time.Millisecond, 5 * time.Second
	// A message is postponed when the endpoint has been down for it for maxDown. The endpoint may fail only for the held
	// messages, and these must not block the rest of the queue.
	maxDown = 30 * time.Second
	// If the endpoint has handled other messages meanwhile, a message is postponed sooner: after this many requests.
	maxRequestsAlone = 3
	// maxWait is how long a message waits for its turn before it is postponed. The broker takes back a message that is
	// held for 30 minutes.
	maxWait      = 5 * time.Minute
	downLogEvery = 15 * time.Second
)

var errNoTurn = errors.New("waiting because of the group's rate or concurrency")

// courier delivers the messages of one HTTP group.
type courier struct {
	requests
	// maxWait and maxDown are usually the constants of those names.
	maxWait, maxDown time.Duration

	client *outbound.Client
	slots  *semaphore.Weighted
	pacer  *pacer // nil without a rate
	// handled counts the 2xx answers.
	handled  atomic.Int64
	log      *slog.Logger
	downLog  rate.Sometimes
	counters map[result]telemetry.Series
}

func requestCounter(m telemetry.Meter) metric.Int64Counter {
	return m.Counter("http_requests", "Requests to the endpoint of an HTTP group, by result.")
}

func (s *Service) newCourier(g httpGroup) (*courier, error) {
	requests, err := newRequests(g.Endpoint)
	log := s.cfg.Log.With("topic", g.Topic, "group", g.Group)
	c := &courier{
		requests: requests, maxWait: maxWait, maxDown: maxDown,
		client: outbound.NewClient(), slots: semaphore.NewWeighted(int64(g.Concurrency)),
		log: log, downLog: rate.Sometimes{Interval: downLogEvery}, counters: map[result]telemetry.Series{},
	}
	if g.manual { // a postponed message would be dead, so it is held instead
		c.maxWait, c.maxDown = day, day
	}
	counter := requestCounter(telemetry.NewMeter(s.cfg.MeterProvider, "relay"))
	for _, r := range []result{handled, failed, refused, down} {
		c.counters[r] = telemetry.NewSeries(counter, "topic", g.Topic, "group", g.Group, "result", string(r))
	}
	if g.Rate > 0 {
		c.pacer = &pacer{
			gap: time.Duration(float64(time.Second) / g.Rate), first: semaphore.NewWeighted(1),
			database: lifecycle.NewLoop("keep the group's rate", log),
			reserve: func(ctx context.Context, length time.Duration) (time.Duration, error) {
				return s.cfg.DB.ReserveRequests(ctx, g.Topic, g.Group, length)
			},
		}
	}
	return c, err
}

// deliver is the group's handler. No request starts after live has ended, and a running one may continue until work
// ends. The consumer returns the message to its queue after either, whatever the error is.
func (c *courier) deliver(live, work context.Context, d delivery) error {
	waiting, cancel := context.WithTimeout(live, c.maxWait)
	defer cancel()
	var (
		waits         = lifecycle.Waits(firstDownWait, longestDownWait)
		downSince     time.Time
		handledBefore int64
		alone         int
	)
	for {
		a, err := c.post(waiting, work, d)
		if err != nil {
			return postpone(d, errNoTurn)
		}
		r, cause := judge(a, c.Timeout)
		c.counters[r].Add(1)
		if r == down {
			c.downLog.Do(func() { c.log.Warn("the group's endpoint is down; messages wait", "error", cause) })
		}
		switch {
		case r == handled:
			c.handled.Add(1)
			return nil
		case r == refused:
			return consumer.Permanent(cause)
		case r == failed && a.RetryAfter == 0:
			return cause
		case r == failed, a.RetryAfter > c.maxDown:
			return consumer.RetryAt(time.Now().Add(min(a.RetryAfter, day)), cause)
		}

		if downSince.IsZero() {
			downSince, handledBefore = time.Now(), c.handled.Load()
		}
		if c.handled.Load() > handledBefore {
			alone++
		}
		if !lifecycle.Sleep(waiting, max(waits.NextBackOff(), a.RetryAfter)) ||
			alone >= maxRequestsAlone || time.Since(downSince) >= c.maxDown {
			return postpone(d, cause)
		}
	}
}

// postpone uses no attempt. An older message waits longer, so that one that always fails costs few requests.
func postpone(d delivery, cause error) error {
	return consumer.RetryAt(time.Now().Add(min(time.Since(d.SentAt)/4, time.Minute)), cause)
}

// post waits for a slot and then for a turn, in that order, so that the request starts at its turn.
func (c *courier) post(waiting, work context.Context, d delivery) (outbound.Answer, error) {
	if err := c.slots.Acquire(waiting, 1); err != nil {
		return outbound.Answer{}, err
	}
	defer c.slots.Release(1)
	if c.pacer != nil {
		if err := c.pacer.wait(waiting); err != nil {
			return outbound.Answer{}, err
		}
	}
	return c.client.Post(work, c.build(work, d, time.Now())), nil
}

// result says what an answer means for the message.
type result string

const (
	handled result = "handled"
	// A failed message is resent, and a refused one is dead.
	failed  result = "failed"
	refused result = "refused"
	// down means that the answer says nothing about the message.
	down result = "down"
)

// judge returns the meaning of an answer and, unless the message was handled, the cause.
func judge(a outbound.Answer, timeout time.Duration) (result, error) {
	switch {
	case a.OK():
		return handled, nil
	case a.Failure == outbound.TimedOut:
		return failed, fmt.Errorf("the endpoint did not answer within %v", timeout)
	case a.Err != nil:
		return down, fmt.Errorf("the connection to the endpoint failed: %w", a.Err)
	}
	cause := errors.New("the endpoint answered " + a.Summary())
	switch a.Status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return down, cause
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusRequestTimeout,
		http.StatusTooManyRequests: // a deploy or a wrong secret must not make every message a dead case
		return failed, cause
	}
	if a.Status/100 == 3 || a.Status/100 == 4 {
		return refused, cause
	}
	return failed, cause
}
