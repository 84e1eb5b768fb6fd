package consumer

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// abortGrace is how long a handler may continue after its context has ended.
	abortGrace = time.Second
	watchDepth = 10_000
	// grownPrefetch is the most that the default prefetch grows to.
	grownPrefetch = 512
)

// plan is a subscription without its type parameter, with the defaults filled in.
type plan struct {
	topic, group, queue                     string
	key                                     wire.KeyRule
	via                                     wire.Via
	watch, ordered, prefetchGrows           bool
	concurrency, prefetch, tries, batchSize int
	prefetchBytes                           int
	timeout, batchWait                      time.Duration
}

func (p plan) name() string {
	if p.watch {
		return fmt.Sprintf("watcher of %.120q", p.topic)
	}
	return fmt.Sprintf("group %.120q of %.120q", p.group, p.topic)
}

// worker keeps one subscription consuming.
type worker struct {
	plan
	c         *Consumer
	log       *slog.Logger
	link      *broker.Link
	publisher *broker.Publisher // nil for a watcher
	handle    func(context.Context, []*held) error
	sequence  *sequence // nil unless the subscription is ordered
	signals   signals

	loop    *lifecycle.Loop
	inboxDB *lifecycle.Loop // tracks outages of the inbox's database
	slots   *semaphore.Weighted
	running sync.WaitGroup
	// overrunning counts the handlers that are still running after their time limit. Each occupies a slot.
	overrunning atomic.Int64

	mu      sync.Mutex
	holding map[*held]struct{}
}

func newWorker(c *Consumer, p plan) *worker {
	log := c.cfg.Log.With("topic", p.topic, "group", p.group)
	return &worker{
		plan: p, c: c, log: log, signals: newSignals(c.cfg, p),
		loop:    lifecycle.NewLoop("consume as "+p.name(), c.cfg.Log),
		inboxDB: lifecycle.NewLoop("reach the inbox", log),
		slots:   semaphore.NewWeighted(int64(p.concurrency)),
		holding: map[*held]struct{}{},
	}
}

// ready returns the reason why the subscription is not consuming, or nil.
func (w *worker) ready() error {
	if w.overrunning.Load() >= int64(w.concurrency) {
		return fmt.Errorf("cannot consume as %s: every handler has exceeded its time limit of %v; "+
			"a handler must return when its context ends", w.name(), w.timeout)
	}
	return w.loop.Err()
}

// run receives deliveries until intake ends. Handlers get the context work, and run waits for them until cutOff ends.
func (w *worker) run(intake, work, cutOff context.Context) {
	if !w.watch {
		holds, stop := context.WithCancel(cutOff)
		var holder sync.WaitGroup
		holder.Go(func() { w.sendHolds(holds) })
		defer holder.Wait()
		defer stop()
	}

	var last *broker.Subscription
	w.loop.Run(intake, func(ctx context.Context) error {
		sub, err := w.subscribe(ctx)
		if err != nil {
			return err
		}
		w.loop.Up()
		err = w.receive(ctx, work, sub)
		if ctx.Err() == nil {
			sub.Close() // running handlers continue, but the broker delivers their messages again
			return err
		}
		last = sub
		sub.Stop()
		return nil
	})

	finished := make(chan struct{})
	go func() {
		w.running.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-cutOff.Done():
		w.log.Warn("stopping with handlers that ignore their context")
	}
	if last != nil {
		last.Close()
	}
}

func (w *worker) subscribe(ctx context.Context) (*broker.Subscription, error) {
	queue := cmp.Or(w.queue, wire.GroupQueue(w.topic, w.group))
	var declare func(*amqp.Channel) error
	if w.watch {
		exchange, route := w.via.Address(w.topic)
		queue = wire.DomainOf(w.topic).Watch(rand.Text())
		declare = func(ch *amqp.Channel) error {
			const durable, autoDelete, exclusive = false, true, true
			args := amqp.Table{"x-queue-type": "classic", "x-max-length": int64(watchDepth)}
			if _, err := ch.QueueDeclare(queue, durable, autoDelete, exclusive, false, args); err != nil {
				return err
			}
			return ch.QueueBind(queue, route, exchange, false, nil)
		}
		// Check the exchange first. Otherwise each retry would leave a queue behind while the exchange is missing.
		err := w.link.Do(ctx, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclarePassive(exchange, amqp.ExchangeDirect, true, false, false, false, nil)
		})
		if err != nil && !broker.IsForbidden(err) {
			return nil, w.undeclared(err)
		}
	}
	sub, err := w.link.Subscribe(ctx, queue, w.prefetch, declare)
	return sub, w.undeclared(err)
}

func (p plan) undeclared(err error) error {
	switch {
	case !broker.IsNotFound(err):
		return err
	case p.queue != "" || p.via.Exchange != "":
		return fmt.Errorf("the adopted queue or exchange does not exist, and Backstop does not create it; "+
			"check the name and the vhost: %w", err)
	}
	return fmt.Errorf(`the queue or exchange does not exist yet; check that backstop.yaml lists the topic and group, `+
		`that the group adopts no queue, and that "backstop serve" is running: %w`, err)
}

// receive dispatches deliveries until the subscription or ctx ends. It never waits for a handler, so that hold
// events cover every prefetched message.
func (w *worker) receive(ctx, work context.Context, sub *broker.Subscription) error {
	live, end := context.WithCancel(ctx)
	defer end()
	s := &session{worker: w, live: live, work: work, channel: sub.Channel}
	// Batch acks only within the part of the prefetch that the handlers do not need.
	acks := sub.GatherAcks(max((w.prefetch-w.concurrency*w.batchSize)/2, w.batchSize))
	budget := w.budget()
	sub.LimitBytes(budget)
	// Twice the prefetch, because a new AMQP consumer fills its own while the old one's messages are still held.
	arrived := make(chan *held, 2*max(w.prefetch, budget.MaxPrefetch)+broker.PackSlack)
	defer close(arrived)
	s.dispatch(arrived)

	for {
		d, err := sub.Next(live)
		if err != nil {
			return err
		}
		messages := w.read(d, acks)
		w.hold(messages)
		for i := range messages {
			if t := w.sequence.admit(&messages[i]); t != nil {
				s.running.Go(func() { s.handleInTurn(t) })
			} else {
				arrived <- &messages[i]
			}
		}
	}
}
