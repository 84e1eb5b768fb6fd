package topology

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
)

// callsPerChannel keeps the calls on one channel well within the link's time limit.
const callsPerChannel = 20

// Problems lists the differences that [Layout.Declare] could not fix.
type Problems struct {
	// Differing lists the queues that exist with different arguments. They are still bound.
	Differing []string
	// Refused has an error for each adopted binding that the broker refused. These do not stop the other changes.
	Refused []error
	// Lost lists the queues that had been deleted, and were declared again.
	Lost []string
	// Active lists the queues that reported messages or consumers, which shows that they have a leader.
	Active []string

	// trimmed is set once all bindings and queues that are no longer needed have been removed, or refused.
	trimmed bool
}

func (p *Problems) noteDepth(queue string, depth broker.Depth) {
	if depth != (broker.Depth{}) {
		p.Active = append(p.Active, queue)
	}
}

// Declare makes the broker match the layout, and is safe to repeat. It binds before it unbinds, so messages always
// have a route during a change.
func (l *Layout) Declare(ctx context.Context, link *broker.Link) (Problems, error) {
	var problems Problems
	err := l.extend(ctx, link, &problems, func(string) error { return nil })
	if err == nil {
		err = l.trim(ctx, link, &problems)
	}
	return problems, err
}

// DeclareStored is like [Layout.Declare], for a layout of topics that were read from db. It also records which
// queues exist, and which have been lost. Problems.Lost is valid even after an error.
//
// If the topics have changed since they were read, it unbinds and deletes nothing, because a queue may be needed
// again (for a restored group, for example). The process that changed the topics declares the new layout.
func (l *Layout) DeclareStored(ctx context.Context, link *broker.Link, db *msgdb.DB) (Problems, error) {
	var problems Problems
	err := l.extend(ctx, link, &problems, func(queue string) error { return l.recordIfLost(ctx, link, db, queue, &problems) })
	if errors.Is(err, errSinkDown) {
		return l.replaceSink(ctx, link, db, problems.Lost)
	}
	if err == nil {
		err = db.RecordQueues(ctx, l.Domain, l.holdingMessages())
	}
	if err != nil {
		return problems, err
	}
	err = db.HoldTopics(ctx, l.topics, func(topics []*msgdb.Topic) error {
		if !reflect.DeepEqual(Of(topics), []*Layout{l}) {
			return nil
		}
		return l.trim(ctx, link, &problems)
	})
	return problems, err
}

// DeclareExchanges declares only the layout's exchanges.
func (l *Layout) DeclareExchanges(ctx context.Context, link *broker.Link) error {
	err := each(ctx, link, l.Exchanges, func(ch *amqp.Channel, e Exchange) error { return e.declare(ch) })
	if err != nil {
		return fmt.Errorf("declare exchanges: %w", err)
	}
	return nil
}

func (e Exchange) declare(ch *amqp.Channel) error {
	return ch.ExchangeDeclare(e.Name, e.Kind, true, false, false, false, nil)
}

func (l *Layout) bindingsByQueue() map[string][]Binding {
	byQueue := map[string][]Binding{}
	for _, b := range l.Bindings {
		byQueue[b.Queue] = append(byQueue[b.Queue], b)
	}
	return byQueue
}

// extend declares the layout's exchanges and queues, and binds them. It calls missing before it creates a queue.
func (l *Layout) extend(ctx context.Context, link *broker.Link, problems *Problems, missing func(queue string) error) error {
	if err := l.DeclareExchanges(ctx, link); err != nil {
		return err
	}
	byQueue := l.bindingsByQueue()
	for _, q := range l.Queues {
		if q.Name == l.Domain.Sink() && isDown(ctx, link, q) {
			return errSinkDown
		}
		depth, err := link.Depth(ctx, q.Name)
		problems.noteDepth(q.Name, depth)
		existed := err == nil
		if broker.IsNotFound(err) {
			err = missing(q.Name)
		}
		if err == nil || broker.IsForbidden(err) { // a refused declare gives a clearer error
			err = link.Do(ctx, q.Declare)
		}
		switch {
		case broker.IsMismatch(err) && existed:
			problems.Differing = append(problems.Differing, q.Name)
		case err != nil:
			return fmt.Errorf("declare queue %s: %w", q.Name, err)
		}
		// Bind immediately, because a recreated queue receives no messages until it is bound.
		if err := each(ctx, link, byQueue[q.Name], bindQueue); err != nil {
			return fmt.Errorf("bind queue %s: %w", q.Name, err)
		}
	}
	if err := problems.change(ctx, link, l.Adopted.Bindings, bindQueue); err != nil {
		return fmt.Errorf("bind adopted exchanges and queues: %w", err)
	}
	return nil
}

// trim removes the bindings and queues that are no longer needed.
func (l *Layout) trim(ctx context.Context, link *broker.Link, problems *Problems) error {
	if err := problems.change(ctx, link, l.Adopted.Unbind, unbindQueue); err != nil {
		return fmt.Errorf("unbind adopted exchanges and queues: %w", err)
	}
	var sink, others []Binding
	for _, b := range l.Unbind {
		if b.Queue == l.Domain.Sink() {
			sink = append(sink, b)
		} else {
			others = append(others, b)
		}
	}
	if err := each(ctx, link, others, unbindQueue); err != nil {
		return fmt.Errorf("unbind queues: %w", err)
	}
	// The broker may answer "not found" while the sink's node is down. A later round unbinds it.
	sinkErr := each(ctx, link, sink, unbindQueue)
	if sinkErr != nil && !broker.IsNotFound(sinkErr) {
		return fmt.Errorf("unbind the sink: %w", sinkErr)
	}
	if err := deleteQueues(ctx, link, l.Delete); err != nil {
		return fmt.Errorf("delete the queues of removed groups: %w", err)
	}
	problems.trimmed = sinkErr == nil
	return nil
}

// change adds or removes adopted bindings. Each uses its own channel, because a refusal closes the channel.
func (p *Problems) change(ctx context.Context, link *broker.Link, adopted []Binding, call func(*amqp.Channel, Binding) error) error {
	for _, b := range adopted {
		err := link.Do(ctx, func(ch *amqp.Channel) error { return call(ch, b) })
		if refusal := refusalOf(err); refusal != nil {
			p.Refused = append(p.Refused, fmt.Errorf("binding of queue %q to exchange %q: %s", b.Queue, b.Exchange, refusal.Reason))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// refusalOf returns the broker's answer if it has refused a call and closed only that channel. Otherwise it returns nil.
func refusalOf(err error) *amqp.Error {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Server && refusal.Recover {
		return refusal
	}
	return nil
}

func bindQueue(ch *amqp.Channel, b Binding) error {
	return ch.QueueBind(b.Queue, b.Route, b.Exchange, false, nil)
}

func unbindQueue(ch *amqp.Channel, b Binding) error {
	return ch.QueueUnbind(b.Queue, b.Route, b.Exchange, nil)
}

func deleteQueue(ch *amqp.Channel, queue string) error {
	_, err := ch.QueueDelete(queue, false, false, false)
	return err
}

// Declare declares the queue, without bindings.
func (q Queue) Declare(ch *amqp.Channel) error {
	_, err := ch.QueueDeclare(q.Name, true, false, false, false, q.Args)
	return err
}

func each[T any](ctx context.Context, link *broker.Link, items []T, call func(*amqp.Channel, T) error) error {
	for chunk := range slices.Chunk(items, callsPerChannel) {
		err := link.Do(ctx, func(ch *amqp.Channel) error {
			for _, item := range chunk {
				if err := call(ch, item); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
