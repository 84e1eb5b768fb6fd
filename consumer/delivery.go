package consumer

import (
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/wire"
)

// delivery is one AMQP delivery: a single message, or a pack. It is settled when all its messages are finished.
type delivery struct {
	acks     *broker.Acks
	tag      uint64
	priority uint8
	since    time.Time

	unfinished atomic.Int32
	// begun is set once a handler has started on one of its messages.
	begun atomic.Bool
	// rejected is set if one of its messages is neither handled nor dead-lettered. The broker must then dead-letter
	// the whole delivery.
	rejected atomic.Bool
}

// held is a message that this process has received and not yet finished with.
type held struct {
	wire.Message
	readErr  error // why it is not a valid Backstop message
	delivery *delivery
	settled  atomic.Bool
	// turn is nil unless both the message and the subscription are ordered.
	turn *turn
}

// read returns the messages in a delivery. An invalid pack is read as one invalid message.
func (p *plan) read(d *amqp.Delivery, acks *broker.Acks) []held {
	from := &delivery{acks: acks, tag: d.DeliveryTag, priority: d.Priority, since: time.Now()}
	var (
		parts   []amqp.Delivery
		invalid error
	)
	if wire.IsPack(d) {
		parts, invalid = wire.Unpack(d)
	}
	messages := make([]held, max(len(parts), 1))
	from.unfinished.Store(int32(len(messages)))
	for i := range messages {
		h := &messages[i]
		h.delivery = from
		if parts != nil {
			h.Message, h.readErr = wire.ReadMessage(p.topic, "", &parts[i])
		} else {
			h.Message, h.readErr = wire.ReadMessage(p.topic, p.key, d)
		}
	}
	if invalid != nil {
		messages[0].readErr = invalid
	}
	return messages
}

// finish records that one message is finished. If that was the last, the caller must call [delivery.settle].
func (d *delivery) finish() (last bool) {
	if d.unfinished.Add(-1) == 0 {
		return true
	}
	d.acks.Progress(d.tag)
	return false
}

func (d *delivery) settle() {
	if d.rejected.Load() {
		d.acks.Reject(d.tag)
	} else {
		d.acks.Ack(d.tag)
	}
}

// endsWithNext reports whether finishing one more message will ack the delivery.
func (d *delivery) endsWithNext() bool { return d.unfinished.Load() == 1 && !d.rejected.Load() }
