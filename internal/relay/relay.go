// Package relay is the part of "backstop serve" that sends and consumes for programs without the library. It publishes
// the rows of their outboxes, and delivers the messages of HTTP groups.
package relay

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// topicsEvery is how often the stored topics are read.
	topicsEvery = 2 * time.Second
	// drainTimeout is how long a running request may continue after its group was stopped.
	drainTimeout = 5 * time.Second
	// stopTimeout limits a shutdown, because a statement on a business database that hangs cannot be cancelled.
	stopTimeout = drainTimeout + 4*time.Second
)

// Settings is the part of the configuration that can change while the service runs.
type Settings struct {
	Outboxes  []Outbox
	Endpoints []Endpoint
}

// Config configures a [Service].
type Config struct {
	BrokerURL string
	// DB is the message DB.
	DB *msgdb.DB
	// Open returns a pool for the URL of a business database, without connecting.
	Open           func(url string) (*sql.DB, error)
	Log            *slog.Logger
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
}

// Service runs each outbox and each HTTP group by itself, with its own connections, so that none delays another.
type Service struct {
	cfg      Config
	settings atomic.Pointer[Settings]
	routes   atomic.Pointer[bizdb.Routes]
	changed  chan struct{}
	// states maps a running [Outbox] to its latest ops.OutboxState.
	states  sync.Map
	running sync.WaitGroup
}

// New returns a service that starts nothing until [Service.Run] is called.
func New(cfg Config, first Settings) *Service {
	s := &Service{cfg: cfg, changed: make(chan struct{}, 1)}
	s.settings.Store(&first)
	return s
}

// Reload starts, stops and restarts the outboxes and the HTTP groups that differ in next.
func (s *Service) Reload(next Settings) {
	s.settings.Store(&next)
	lifecycle.Wake(s.changed)
}

// part is an outbox or an HTTP group with all of its settings. It is comparable, and is restarted when it differs.
type part interface {
	run(ctx context.Context, s *Service) error
}

// Run works until ctx ends. Call it once the message DB has this replica's topics.
func (s *Service) Run(ctx context.Context) {
	s.running.Go(func() { s.exportOutboxes(ctx) })
	stops := map[part]context.CancelFunc{}
	reading := lifecycle.NewLoop("read the topics of outboxes and HTTP groups", s.cfg.Log)
	for ctx.Err() == nil {
		_ = reading.Retry(ctx, func(ctx context.Context) error { // fails only when ctx ends
			wanted, err := s.wanted(ctx)
			if err == nil {
				s.converge(ctx, stops, wanted)
			}
			return err
		})
		lifecycle.SleepOrWake(ctx, topicsEvery, s.changed)
	}

	stopped := make(chan struct{})
	go func() {
		s.running.Wait()
		close(stopped)
	}()
	lifecycle.SleepOrWake(context.WithoutCancel(ctx), stopTimeout, stopped)
}

// wanted returns the parts that should run, and updates the routes. Like the rest of the service, they follow the
// stored topics, and not this replica's file.
func (s *Service) wanted(ctx context.Context) (map[part]bool, error) {
	settings, wanted := s.settings.Load(), map[part]bool{}
	if len(settings.Outboxes)+len(settings.Endpoints) == 0 {
		return wanted, nil
	}
	stored, err := s.cfg.DB.Topics(ctx)
	if err != nil {
		return nil, err
	}
	topics, routes := map[string]*msgdb.Topic{}, bizdb.Routes{}
	for _, t := range stored {
		if !t.Removed() {
			topics[t.Name], routes[t.Name] = t, wire.Via{Exchange: t.Exchange, RoutingKey: t.RoutingKey}
		}
	}
	s.routes.Store(&routes)

	for _, o := range settings.Outboxes {
		wanted[o] = true
	}
	for _, e := range settings.Endpoints {
		t := topics[e.Topic]
		if t == nil {
			continue
		}
		if g := t.Group(e.Group); g != nil && !g.Removed() {
			wanted[httpGroup{Endpoint: e, queue: g.AdoptedQueue, keyFrom: string(t.KeyRule), manual: t.Manual}] = true
		}
	}
	return wanted, nil
}

func (s *Service) converge(ctx context.Context, stops map[part]context.CancelFunc, wanted map[part]bool) {
	for p, stop := range stops {
		if !wanted[p] {
			stop()
			delete(stops, p)
		}
	}
	for p := range wanted {
		if stops[p] != nil {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		stops[p] = stop
		s.running.Go(func() {
			if err := p.run(ctx, s); err != nil {
				s.cfg.Log.Error("cannot start an outbox or an HTTP group", "error", err)
			}
		})
	}
}
