package tasks

import (
	"context"
	"database/sql"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/outbound"
)

const (
	// maxWait is how long a handler waits for the limits or the database before it postpones the message. The
	// broker would take an unacknowledged message back after 30 minutes.
	maxWait = 5 * time.Minute
	// longestCall covers waiting for a call's start time, making the call and recording its result.
	longestCall = MaxTimeout + time.Minute
	// extraHandlers keep the next tasks ready while the maximum number of calls is running.
	extraHandlers = 64
	callLogEvery  = 15 * time.Second
)

// workers deliver tasks to the platform.
type workers struct {
	*Gateway
	db       *sql.DB
	database *lifecycle.Loop
	turns    *turns
	client   *outbound.Client
	callLog  rate.Sometimes

	current atomic.Pointer[shift]
	changed chan struct{}
}

// shift is a consumer sized for one concurrency limit. A change of the limit starts a new shift.
type shift struct {
	*consumer.Consumer
	concurrency int
	// over is cancelled when the shift's handlers should stop waiting.
	over context.Context
	end  context.CancelFunc
}

func newWorkers(g *Gateway) (*workers, error) {
	w := &workers{
		Gateway: g, db: g.cfg.WorkerDB, database: lifecycle.NewLoop("reach the task database", g.cfg.Log),
		client: outbound.NewClient(), callLog: rate.Sometimes{Interval: callLogEvery}, changed: make(chan struct{}, 1),
	}
	w.turns = &turns{
		db: w.db, settings: g.settings.Load, database: w.database, requests: make(chan request), wake: make(chan struct{}, 1),
	}
	return w, w.nextShift()
}

func (w *workers) nextShift() error {
	c, err := consumer.New(consumer.Config{
		BrokerURL: w.cfg.BrokerURL, DrainTimeout: longestCall, Log: w.cfg.Log, MeterProvider: w.cfg.MeterProvider,
	})
	if err != nil {
		return err
	}
	s := &shift{Consumer: c, concurrency: w.settings.Load().Platform.Concurrency}
	s.over, s.end = context.WithCancel(context.Background())
	w.current.Store(s)
	handlers := s.concurrency + extraHandlers
	sub := consumer.Subscription[json.RawMessage]{
		Topic: w.cfg.Topic, Group: Group, Concurrency: handlers, Prefetch: handlers, Timeout: maxWait + longestCall,
	}
	return consumer.Handle(c, sub, func(ctx context.Context, d delivery) error { return w.handle(ctx, s.over, d) })
}

// run consumes until ctx ends. If the concurrency limit changes, a new shift starts while the old one finishes.
func (w *workers) run(ctx context.Context) error {
	defer w.client.CloseIdleConnections()
	var granter sync.WaitGroup
	defer granter.Wait()
	granting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	granter.Go(func() { w.turns.run(granting) })

	shifts, ctx := errgroup.WithContext(ctx)
	shifts.Go(func() error {
		for ctx.Err() == nil {
			s := w.current.Load()
			consuming, stop := context.WithCancel(ctx)
			shifts.Go(func() error { return s.Run(consuming) })
			w.awaitNewLimit(ctx, s.concurrency)
			// Stop the consumer first, so that the messages of waiting handlers are requeued and open no cases.
			stop()
			s.end()
			if err := w.nextShift(); err != nil {
				return err
			}
		}
		return nil
	})
	return shifts.Wait()
}

func (w *workers) awaitNewLimit(ctx context.Context, concurrency int) {
	for ctx.Err() == nil && w.settings.Load().Platform.Concurrency == concurrency {
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
	}
}
