package relay

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/backstopmq/backstop/consumer"
)

// Endpoint is the http block of a group, with the defaults filled in.
type Endpoint struct {
	Topic, Group string
	// URL may contain a secret. Secrets is the text that [ParseSecrets] reads.
	URL, Secrets string
	// Rate is the requests per second of all replicas together, or 0 for no limit.
	Rate float64
	// Concurrency is how many requests each replica runs at the same time.
	Concurrency int
	Timeout     time.Duration
}

// prefetch is how many messages a replica holds. With a low rate, it is only as many as are delivered soon.
func (e Endpoint) prefetch() int {
	n := max(4*e.Concurrency, 32)
	if e.Rate > 0 {
		n = min(n, int(math.Ceil(e.Rate*(e.Timeout+maxDown).Seconds()))+1)
	}
	return n
}

// httpGroup is an endpoint with the stored settings of its group and topic.
type httpGroup struct {
	Endpoint
	queue, keyFrom string
	manual         bool
}

func (g httpGroup) run(ctx context.Context, s *Service) error {
	c, err := s.newCourier(g)
	if err != nil {
		return fmt.Errorf("group %s of %s: %w", g.Group, g.Topic, err)
	}
	defer c.client.CloseIdleConnections()
	library, err := consumer.New(consumer.Config{
		BrokerURL: s.cfg.BrokerURL, DrainTimeout: drainTimeout,
		Log: s.cfg.Log, MeterProvider: s.cfg.MeterProvider, TracerProvider: s.cfg.TracerProvider,
	})
	if err != nil {
		return err
	}
	// The consumer stops before the courier. It then returns a waiting message to its queue, and does not postpone it.
	consuming, stopConsuming := context.WithCancel(context.WithoutCancel(ctx))
	defer stopConsuming()
	live, stopRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRequests()
	context.AfterFunc(ctx, func() {
		stopConsuming()
		stopRequests()
	})
	// Every held message has a handler of its own, so one that waits blocks no other. The courier limits the requests
	// and their time.
	err = consumer.Handle(library, consumer.Subscription[[]byte]{
		Topic: g.Topic, Group: g.Group, Queue: g.queue, KeyFrom: g.keyFrom,
		Concurrency: g.prefetch(), Prefetch: g.prefetch(), Tries: 1, Timeout: day,
	}, func(work context.Context, d delivery) error { return c.deliver(live, work, d) })
	if err != nil {
		return err
	}
	return library.Run(consuming)
}
