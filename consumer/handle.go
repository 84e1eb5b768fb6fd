package consumer

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
)

// Delivery is a message as a handler receives it.
type Delivery[T any] struct {
	backstop.Message[T]
	// SentAt is the time of the first send, by the sender's clock. It is zero if the sender did not set it.
	SentAt time.Time
	// Attempt is 0 for the first send and n for the nth resend.
	Attempt int
	// Replayed is true if a person requested this delivery with a replay.
	Replayed bool
	// Generation is 0 until a forced replay raises it. If you keep your own inbox,
	// treat a message as a duplicate only if both Key and Generation match.
	Generation int
	// ContentType is the media type that the sender gave the encoded body. It may be empty.
	ContentType string
}

// Handle calls handler for each message of a group, at least once, and in any order. The handler returns nil when it
// has handled the message. After an error or a panic it is tried again. If the last try fails, the callback service
// opens a case to resend the message. See also [Permanent] and [RetryAt].
func Handle[T any](c *Consumer, sub Subscription[T], handler func(context.Context, Delivery[T]) error) error {
	return handleOne(c, sub, false, handler)
}

// Watch calls handler with a copy of each message that is sent to a topic while this process is connected. It does
// not affect any group, and does not guarantee delivery: there are no receipts, retries or resends, and errors are
// only logged. If more than 10,000 messages are waiting, the oldest are dropped.
func Watch[T any](c *Consumer, sub Subscription[T], handler func(context.Context, Delivery[T]) error) error {
	return handleOne(c, sub, true, handler)
}

func handleOne[T any](c *Consumer, sub Subscription[T], watch bool, handler func(context.Context, Delivery[T]) error) error {
	w, err := sub.worker(c, mode{watch: watch}, handler != nil)
	if err != nil {
		return err
	}
	w.handle = func(ctx context.Context, batch []*held) error {
		return sub.call(ctx, w, batch, func(ds []Delivery[T]) error { return handler(ctx, ds[0]) })
	}
	return c.add(w, nil)
}

// HandleTx is like [Handle], but each message takes effect exactly once. The handler runs in a transaction on
// [Config.DB] that also records the message in the inbox table. A duplicate is reported as handled without calling
// the handler. While the inbox cannot be written, messages wait without using a try, and [Consumer.Ready] says why.
func HandleTx[T any](c *Consumer, sub Subscription[T], handler func(context.Context, *backstop.Tx, Delivery[T]) error) error {
	w, err := sub.worker(c, mode{inbox: true}, handler != nil)
	if err != nil {
		return err
	}
	in := &bizdb.GroupInbox{
		DB: c.cfg.DB, Topic: sub.Topic, Group: sub.Group, Retention: c.cfg.InboxRetention, IdleTimeout: sub.Timeout + abortGrace,
	}
	w.handle = func(ctx context.Context, batch []*held) error {
		call := func(tx *backstop.Tx) error {
			return sub.call(ctx, w, batch, func(ds []Delivery[T]) error { return handler(ctx, tx, ds[0]) })
		}
		if batch[0].turn != nil {
			return w.sequence.handleOnce(ctx, batch[0].Message, call)
		}
		_, err := handleOnce(ctx, in, batch[0].Message, call)
		return err
	}
	return c.add(w, in)
}

// HandleBatch is like [Handle], but passes many messages at a time. A nil result means that all were handled. A
// failed batch is halved and retried until the failing messages are isolated, so the handler must be atomic or
// idempotent. [RetryAt] postpones the whole batch. At shutdown, the messages collected so far are still handled.
func HandleBatch[T any](c *Consumer, sub Subscription[T], handler func(context.Context, []Delivery[T]) error) error {
	w, err := sub.worker(c, mode{batch: true}, handler != nil)
	if err != nil {
		return err
	}
	w.handle = func(ctx context.Context, batch []*held) error {
		return sub.call(ctx, w, batch, func(ds []Delivery[T]) error { return handler(ctx, ds) })
	}
	return c.add(w, nil)
}

// call decodes a batch and passes it to the handler. It decodes for every try, so no try sees another's changes.
func (s *Subscription[T]) call(ctx context.Context, w *worker, batch []*held, handler func([]Delivery[T]) error) error {
	return w.supervise(ctx, batch, func() error {
		ds := make([]Delivery[T], len(batch))
		for i, h := range batch {
			body, err := s.Codec.Decode(h.Body)
			if err != nil {
				return Permanent(fmt.Errorf("decode the body as %T: %w", body, err))
			}
			ds[i] = Delivery[T]{
				Message: backstop.Message[T]{Key: h.Key, Body: body, Headers: maps.Clone(h.Headers)},
				SentAt:  h.SentAt, Attempt: h.Attempt, Replayed: h.Replayed, Generation: h.Generation,
				ContentType: h.ContentType,
			}
			if h.Order != nil {
				ds[i].OrderingKey = h.Order.Key
			}
		}
		return handler(ds)
	})
}
