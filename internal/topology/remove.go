package topology

import (
	"context"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// startTimeout is how long queues may take to start before they are considered broken.
	startTimeout = 10 * time.Second
	// deleteTimeout is how long a failed delete is repeated. It is well within the time for which
	// [msgdb.DB.HoldTopics] keeps its lock.
	deleteTimeout = 3 * time.Second
)

// Remove deletes the layout's exchanges and queues, with their messages. It does not delete adopted ones.
func (l *Layout) Remove(ctx context.Context, link *broker.Link) error {
	queues := []string{l.Domain.Canary()}
	for _, b := range slices.Concat(l.Bindings, l.Unbind, l.Adopted.Bindings, l.Adopted.Unbind) {
		if wire.IsOwn(b.Queue) {
			include(&queues, b.Queue)
		}
	}
	if err := RemoveQueues(ctx, link, queues...); err != nil {
		return err
	}
	return each(ctx, link, l.Exchanges, func(ch *amqp.Channel, e Exchange) error { return ch.ExchangeDelete(e.Name, false, false) })
}

// RemoveQueues deletes queues that may still be starting, even if the client that declared them has exited.
// Deleting a starting queue breaks the whole node (see docs/servers.md), so it first waits for each to respond.
func RemoveQueues(ctx context.Context, link *broker.Link, queues ...string) error {
	queues = slices.Clone(queues)
	deadline := time.Now().Add(startTimeout)
	for range 2 { // the first response can come before the queue has fully started
		queues = slices.DeleteFunc(queues, func(queue string) bool {
			return broker.IsNotFound(purgeOnceStarted(ctx, link, queue, deadline))
		})
	}
	return deleteQueues(ctx, link, queues)
}

// deleteQueues deletes queues that another process may be deleting too. RabbitMQ 4 then closes the connection of
// the slower one with INTERNAL_ERROR.
func deleteQueues(ctx context.Context, link *broker.Link, queues []string) error {
	return retryInternalErrors(ctx, time.Now().Add(deleteTimeout), func() error { return each(ctx, link, queues, deleteQueue) })
}

// purgeOnceStarted waits until the queue itself responds. A passive declare does not wait for that.
func purgeOnceStarted(ctx context.Context, link *broker.Link, queue string, deadline time.Time) error {
	return retryInternalErrors(ctx, deadline, func() error { return purgeQueue(ctx, link, queue) })
}

func purgeQueue(ctx context.Context, link *broker.Link, queue string) error {
	return link.Do(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueuePurge(queue, false)
		return err
	})
}

// retryInternalErrors repeats call until the deadline, for as long as the broker answers with INTERNAL_ERROR.
func retryInternalErrors(ctx context.Context, deadline time.Time, call func() error) error {
	for {
		err := call()
		refusal, ok := errors.AsType[*amqp.Error](err)
		if !ok || refusal.Code != amqp.InternalError || time.Now().After(deadline) || !lifecycle.Sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}
