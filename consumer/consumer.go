// Package consumer is the library for services that handle messages. It acknowledges a message only after the
// handler has finished, and reports the result to the callback service.
//
// Create a [Consumer], add handlers with [Handle], [HandleTx], [HandleBatch] or [Watch], and call [Consumer.Run].
package consumer

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	day = 24 * time.Hour
	// eventDrain is how long a shutdown waits for the last success events to be published.
	eventDrain = 3 * time.Second
)

// Config configures a [Consumer]. Only BrokerURL is required.
type Config struct {
	// BrokerURL is an amqp:// or amqps:// URL, or a comma-separated list of URLs for the nodes of one cluster.
	BrokerURL string
	// TLS configures amqps connections. The default uses the URL's cacertfile, certfile and keyfile parameters.
	TLS *tls.Config
	// DB is the PostgreSQL, MySQL or MariaDB database with the inbox table that [Migrate] creates. Only [HandleTx]
	// needs it.
	DB *sql.DB
	// InboxRetention is how long the inbox keeps the record of a handled message. The default is 14 days. Keep it
	// longer than the callback service's horizon: a message that was first sent before the newest purged row fails
	// permanently, until you replay it with --force.
	InboxRetention time.Duration
	// DrainTimeout is how long running handlers may continue after Run's context has ended. The default is 10 s.
	DrainTimeout time.Duration
	// Log defaults to [slog.Default].
	Log *slog.Logger
	// MeterProvider and TracerProvider default to the global OpenTelemetry providers, which do nothing unless set.
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
}

// Stats holds counters that start at [New].
type Stats struct {
	// DroppedEvents is the number of success and hold events that the broker did not accept. A dropped event can
	// cause a duplicate delivery, but never a lost message.
	DroppedEvents int64
}

// Consumer runs a service's handlers. For each domain (the first segment of a topic name) it has one connection for
// consuming and one for publishing.
type Consumer struct {
	cfg        Config
	dialer     *broker.Dialer
	publishers *broker.Publishers
	dropped    atomic.Int64
	// inboxWritable holds the result of the last check of the inbox.
	inboxWritable *lifecycle.Loop

	mu      sync.Mutex
	started bool
	links   map[wire.Domain]*broker.Link
	workers []*worker
	inboxes []*bizdb.GroupInbox
}

// New validates cfg and returns a Consumer, which does not connect until [Consumer.Run] is called.
func New(cfg Config) (*Consumer, error) {
	var errs settings.Errors
	dialer, err := broker.NewDialer(cfg.BrokerURL, cfg.TLS)
	errs.Add(err)
	settings.Default(&errs, "InboxRetention", &cfg.InboxRetention, 14*day, time.Second, 3650*day)
	settings.Default(&errs, "DrainTimeout", &cfg.DrainTimeout, 10*time.Second, time.Millisecond, time.Hour)
	if err := errs.Err("consumer"); err != nil {
		return nil, err
	}
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	return &Consumer{
		cfg: cfg, dialer: dialer, publishers: dialer.Publishers("consumer", cfg.Log), links: map[wire.Domain]*broker.Link{},
		inboxWritable: lifecycle.NewLoop("write to the inbox", cfg.Log),
	}, nil
}

// Run consumes until ctx ends, gives running handlers [Config.DrainTimeout] to finish, and returns nil. Unfinished
// messages go back to their queue, which does not count as an attempt. Run retries during outages and waits for
// queues that do not exist yet. It returns an error only if retrying cannot help. Call it only once.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.start(); err != nil {
		return err
	}
	defer c.publishers.Start()(eventDrain) // stops last, because draining handlers still emit success events
	defer c.closeLinks()

	g, intake := errgroup.WithContext(ctx)
	work, abort := lifecycle.Linger(intake, c.cfg.DrainTimeout)
	defer abort()
	cutOff, stop := lifecycle.Linger(work, abortGrace)
	defer stop()
	context.AfterFunc(cutOff, c.closeLinks) // unblocks an ack that is stuck on a dead socket

	for _, w := range c.workers {
		g.Go(func() error {
			w.run(intake, work, cutOff)
			return nil
		})
	}
	if len(c.inboxes) > 0 {
		g.Go(func() error { return c.maintainInboxes(intake) })
	}
	return g.Wait()
}

func (c *Consumer) start() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.started:
		return errors.New("consumer: Run was called twice; create a new Consumer")
	case len(c.workers) == 0:
		return errors.New("consumer: Run was called without any handler; add a handler first")
	}
	c.started = true
	return nil
}

func (c *Consumer) closeLinks() {
	for _, link := range c.links {
		link.Close()
	}
}

// Ready returns nil while every subscription is consuming. Otherwise the error gives the reason: the broker or a
// queue is unavailable, or all handlers of a subscription hang. With [HandleTx], Ready also fails while the inbox
// cannot be written, which is checked every 2 s.
func (c *Consumer) Ready() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, w := range c.workers {
		errs = append(errs, w.ready())
	}
	if len(c.inboxes) > 0 {
		errs = append(errs, c.inboxWritable.Err())
	}
	return errors.Join(errs...)
}

// Stats returns the current counters.
func (c *Consumer) Stats() Stats { return Stats{DroppedEvents: c.dropped.Load()} }

func (c *Consumer) add(w *worker, in *bizdb.GroupInbox) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.started:
		return fmt.Errorf("%s: the consumer is already running; add handlers before Run", w.name())
	case !w.watch && slices.ContainsFunc(c.workers, func(o *worker) bool { return o.topic == w.topic && o.group == w.group }):
		return fmt.Errorf("%s already has a handler; raise its Concurrency, or use another group", w.name())
	}
	domain := wire.DomainOf(w.topic)
	if c.links[domain] == nil {
		c.links[domain] = c.dialer.Link("consumer " + string(domain) + " consume")
	}
	w.link = c.links[domain]
	if !w.watch {
		w.publisher = c.publishers.For(w.topic)
	}
	if w.ordered {
		c.sequenceOf(w).add(w, in)
	}
	c.workers = append(c.workers, w)
	if in != nil {
		c.inboxes = append(c.inboxes, in)
	}
	return nil
}
