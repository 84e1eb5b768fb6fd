package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// bufferBytes limits the unconfirmed data of one publisher, both queued and already written.
	bufferBytes = 64 << 20
	// publishCost is the buffer space that a publish uses in addition to its body and headers. It limits the
	// count to about 16,000.
	publishCost = 4 << 10
)

var (
	// ErrUnroutable means that the exchange is missing or no queue is bound.
	ErrUnroutable = errors.New("the broker cannot route it to any queue")
	// ErrRefused means that the broker rejected the message. Some queues may still have received it.
	ErrRefused = errors.New("the broker refused it")
	// ErrStopped means that the publisher has been stopped.
	ErrStopped = errors.New("stopped before the broker confirmed it")

	errNacked  = fmt.Errorf("%w; look at the broker's log and the queues' length limits", ErrRefused)
	errNoWait  = errors.New("this send does not wait")
	errBlocked = errors.New("the broker accepts no messages while it has a memory or disk alarm")
	errGaveUp  = errors.New("closed the connection, because the broker has confirmed nothing for a minute or more")

	errUnconfirmed = fmt.Errorf(`the broker has confirmed nothing for %v; `+
		`a queue may have no leader; if so, the log of "backstop serve" names the queue`, queueTimeout)
)

// IsRefusal reports whether the broker rejected or returned a publish, rather than not answering.
func IsRefusal(err error) bool { return errors.Is(err, ErrUnroutable) || errors.Is(err, ErrRefused) }

// Outgoing is an AMQP message and its destination.
type Outgoing struct {
	Exchange, Route string
	amqp.Publishing
	// packTopic is the topic of a message that may travel in a pack.
	packTopic string
}

// To addresses m to one group. If group is empty, it addresses m to every group and watcher of its topic.
func To(group string, m wire.Message) Outgoing {
	exchange, route := m.Via.Address(m.Topic)
	if group != "" {
		exchange, route = wire.DomainOf(m.Topic).Messages(), wire.GroupRoute(m.Topic, group)
	}
	out := Outgoing{Exchange: exchange, Route: route, Publishing: m.Publishing()}
	if group == "" && m.Via.Exchange == "" && m.Original == nil {
		out.packTopic = m.Topic
	}
	return out
}

// ToParked addresses a copy of a delivery to a domain's parked queue.
func ToParked(domain wire.Domain, d *amqp.Delivery, cause string) Outgoing {
	out := Outgoing{Exchange: domain.Parked(), Publishing: wire.Republishing(d)}
	out.Headers[wire.HeaderParked] = wire.CleanCause(cause)
	return out
}

// publish is an Outgoing that the broker has not confirmed yet.
type publish struct {
	Outgoing
	done     func(error)
	cost     int64   // the buffer space to free after done
	packer   *packer // counts this publish as in flight, unless it is nil
	messages int     // how many messages the packer put in it
	confirm  *amqp.DeferredConfirmation
	returned bool
	alone    bool // nothing else may be in flight with this one
}

// Publisher publishes on one connection, with many confirms outstanding.
//
// It keeps each accepted message until the broker answers, and publishes it again after a lost connection. So a
// message may still arrive after its sender has stopped waiting, and it may arrive twice.
type Publisher struct {
	link *Link
	loop *lifecycle.Loop
	room *semaphore.Weighted
	wake chan struct{}
	// awaited is the time at which the wait for the next confirm began, or nil.
	awaited atomic.Pointer[time.Time]

	// trusted says whether the broker accepted the last publish to an exchange. Only the session uses it.
	trusted map[string]bool

	mu      sync.Mutex
	queue   []*publish
	stopped bool
	framers map[wire.Head]*framer
	packers map[string]*packer
}

func newPublisher(link *Link, log *slog.Logger) *Publisher {
	return &Publisher{
		link:    link,
		loop:    lifecycle.NewLoop("publish to the broker", log),
		room:    semaphore.NewWeighted(bufferBytes),
		wake:    make(chan struct{}, 1),
		trusted: map[string]bool{},
		framers: map[wire.Head]*framer{},
		packers: map[string]*packer{},
	}
}

// Err returns nil while the broker accepts publishes, and otherwise the reason why it does not.
func (p *Publisher) Err() error {
	if p.blocked() {
		return errBlocked
	}
	if since := p.awaited.Load(); since != nil && time.Since(*since) > queueTimeout {
		return errUnconfirmed
	}
	return p.loop.Err()
}

func (p *Publisher) blocked() bool {
	c := p.link.current.Load()
	return c != nil && c.blocked.Load() && !c.IsClosed()
}

// cutOff reports whether the publisher's connection has failed or is blocked. Unlike missing confirms, that is not
// particular to its domain.
func (p *Publisher) cutOff() bool {
	err := p.loop.Err()
	return p.blocked() || err != nil && !errors.Is(err, lifecycle.ErrNotRunning)
}

// Unavailable is like [Publisher.Err], but returns nil if the publisher has not tried to connect yet.
func (p *Publisher) Unavailable() error {
	if err := p.Err(); !errors.Is(err, lifecycle.ErrNotRunning) {
		return err
	}
	return nil
}

// Publish queues out for writing, and blocks only if the buffer is full. Unless Publish returns an error, done is
// called once. It gets nil if the broker confirmed the message and did not return it. done must not block.
func (p *Publisher) Publish(ctx context.Context, out Outgoing, done func(error)) error {
	k, err := p.accept(ctx, out, done)
	if k != nil {
		k.flush()
	}
	return err
}

// accept is like [Publisher.Publish], but if it returns a packer, the message waits there until the caller flushes it.
func (p *Publisher) accept(ctx context.Context, out Outgoing, done func(error)) (k *packer, err error) {
	if out.packTopic != "" {
		k = p.packer(out.packTopic)
	}
	cost := min(int64(wire.PublishingSize(out.Publishing))+publishCost, bufferBytes)
	if !p.room.TryAcquire(cost) {
		if k != nil {
			k.flush() // the waiting messages may be using the space that this one needs
		}
		if err := p.reserve(ctx, cost); err != nil {
			return nil, err
		}
	}
	pub := &publish{Outgoing: out, done: done, cost: cost}
	if k != nil {
		k.add(pub)
	} else {
		p.enqueue(pub)
	}
	return k, nil
}

// finish reports the result of a publish, and frees its buffer space.
func (p *Publisher) finish(pub *publish, err error) {
	if k := pub.packer; k != nil {
		k.answered(pub.messages)
	}
	pub.done(err)
	p.room.Release(pub.cost)
}

func (p *Publisher) reserve(ctx context.Context, cost int64) error {
	if p.room.TryAcquire(cost) {
		return nil
	}
	if err := p.room.Acquire(ctx, cost); err != nil {
		return p.explain("the send buffer is full", context.Cause(ctx))
	}
	return nil
}

func (p *Publisher) explain(what string, err error) error {
	if why := p.Err(); why != nil {
		return fmt.Errorf("%s (%w): %w", what, err, why)
	}
	return fmt.Errorf("%s (%w): the broker is slow", what, err)
}

// enqueue queues a publish whose buffer space is already reserved.
func (p *Publisher) enqueue(pub *publish) {
	if !p.tryEnqueue(pub) {
		p.finish(pub, ErrStopped)
	}
}

// tryEnqueue is like enqueue, but runs no callback, so the caller may hold a lock. It returns false if the publisher
// has stopped.
func (p *Publisher) tryEnqueue(pub *publish) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.queue = append(p.queue, pub)
		lifecycle.Wake(p.wake)
	}
	return !p.stopped
}

// dequeue returns the oldest queued publish, or nil.
func (p *Publisher) dequeue() *publish {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return nil
	}
	next := p.queue[0]
	p.queue[0] = nil
	p.queue = p.queue[1:]
	return next
}

// failQueued removes the queued publishes that match, and fails them.
func (p *Publisher) failQueued(err error, matches func(*publish) bool) {
	var failed []*publish
	p.mu.Lock()
	p.queue = slices.DeleteFunc(p.queue, func(pub *publish) bool {
		if matches(pub) {
			failed = append(failed, pub)
			return true
		}
		return false
	})
	p.mu.Unlock()
	for _, pub := range failed {
		p.finish(pub, err)
	}
}

// run publishes until ctx ends, and then fails the remaining publishes.
func (p *Publisher) run(ctx context.Context) {
	context.AfterFunc(ctx, p.link.Close) // unblocks a stuck write
	p.loop.Run(ctx, p.session)
	p.link.Close()

	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.failQueued(ErrStopped, func(*publish) bool { return true })
	p.flush(context.Background()) // frames that are still gathering items fail when their linger ends
}

// flush waits until the broker has answered every accepted publish, or until ctx ends.
func (p *Publisher) flush(ctx context.Context) {
	if p.room.Acquire(ctx, bufferBytes) == nil {
		p.room.Release(bufferBytes)
	}
}
