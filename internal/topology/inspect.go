package topology

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
)

// Found describes a queue as it exists in the broker.
type Found struct {
	Exists bool
	broker.Depth
	// Differs is the broker's description of an argument that has a different value.
	Differs string
}

// Inspect compares q with the queue in the broker. It changes nothing.
func (q Queue) Inspect(ctx context.Context, link *broker.Link) (Found, error) {
	depth, err := link.Depth(ctx, q.Name)
	if broker.IsNotFound(err) {
		return Found{}, nil
	}
	if err == nil {
		// AMQP cannot read a queue's arguments, but declaring an existing queue compares them.
		err = link.Do(ctx, q.Declare)
	}
	found := Found{Exists: true, Depth: depth}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && broker.IsMismatch(err) {
		found.Differs = strings.TrimPrefix(refusal.Reason, "PRECONDITION_FAILED - ")
	} else if err != nil {
		return Found{}, fmt.Errorf("inspect queue %s: %w", q.Name, err)
	}
	return found, nil
}

// Exists asks the broker whether it has the exchange.
func (e Exchange) Exists(ctx context.Context, link *broker.Link) (bool, error) {
	err := link.Do(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(e.Name, e.Kind, true, false, false, false, nil)
	})
	if broker.IsNotFound(err) {
		return false, nil
	}
	if broker.IsForbidden(err) { // assume that it exists; if not, binding to it fails later
		return true, nil
	}
	return err == nil, err
}

// Missing returns the adopted names that the broker does not have.
func (a Adopted) Missing(ctx context.Context, link *broker.Link) (exchanges, queues []string, err error) {
	for _, name := range a.Exchanges {
		// A passive declare compares only the name.
		if exists, err := (Exchange{name, amqp.ExchangeDirect}).Exists(ctx, link); err != nil {
			return nil, nil, fmt.Errorf("inspect exchange %s: %w", name, err)
		} else if !exists {
			exchanges = append(exchanges, name)
		}
	}
	for _, name := range a.Queues {
		if _, err := link.Depth(ctx, name); broker.IsNotFound(err) {
			queues = append(queues, name)
		} else if err != nil && !broker.IsForbidden(err) {
			return nil, nil, fmt.Errorf("inspect queue %s: %w", name, err)
		}
	}
	return exchanges, queues, nil
}
