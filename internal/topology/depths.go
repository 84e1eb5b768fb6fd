package topology

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
)

// QueueState is the result of [broker.Link.Depth] for one queue.
type QueueState struct {
	broker.Depth
	// Err is the broker's refusal, for example because the queue does not exist.
	Err error
}

// Depths returns the states of queues, by name. It asks for many on one channel, because opening a channel costs the
// broker more than the answer.
func Depths(ctx context.Context, link *broker.Link, queues []string) (map[string]QueueState, error) {
	states := make(map[string]QueueState, len(queues))
	for len(queues) > 0 {
		err := link.Do(ctx, func(ch *amqp.Channel) error {
			for range min(len(queues), callsPerChannel) {
				depth, err := broker.DepthOn(ch, queues[0])
				if err != nil {
					return err
				}
				states[queues[0]], queues = QueueState{Depth: depth}, queues[1:]
			}
			return nil
		})
		switch {
		case broker.IsNotFound(err), broker.IsForbidden(err):
			states[queues[0]], queues = QueueState{Err: err}, queues[1:]
		case err != nil:
			return nil, fmt.Errorf("queue %s: %w", queues[0], err)
		}
	}
	return states, nil
}
