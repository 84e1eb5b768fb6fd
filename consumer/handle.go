package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/wire"
)

// Subscription says what to consume and how. Only Topic and Group are required.
type Subscription[T any] struct {
	// Topic and Group are names from backstop.yaml. Leave Group empty for [Watch].
	Topic, Group string
	// Codec decodes the bodies; see [backstop.Codec] for the default. A decoding error is a [Permanent] failure.
	Codec backstop.Codec[T]
	// Concurrency is how many handlers run at the same time. The default is 4, and the limit is 10,000.
	Concurrency int
	// Prefetch is how many messages this process holds at a time. The default starts at 8 messages, or two batches,
	// per concurrent handler. Unless Queue is set, it grows up to 512 while the handlers finish that many in a
	// quarter of a second. The broker takes back a message that is unacknowledged for 30 minutes, so keep Prefetch ×
	// Tries × Timeout ÷ Concurrency below that. On a topic with packs, the process can hold up to 300 more.
	Prefetch int
	// PrefetchBytes limits the total size of the prefetched bodies. Messages that do not fit go back to the queue,
	// and the prefetch is lowered until messages are small again. The default is 64 MiB, and the range is 1 MiB to
	// 1 TiB.
	PrefetchBytes int64
	// Tries is how many times the handler runs for one delivery before the message is dead-lettered. The wait
	// between tries doubles from 50 ms to 1 s. The default is 4, and the limit is 100.
	Tries int
	// Timeout is the time limit on the context of one try. If the handler is still running a second later, its
	// message is dead-lettered. The default is 30 s.
	Timeout time.Duration
	// Ordered makes messages with the same ordering key take effect in commit order. It requires [HandleTx]. The order
	// holds across all topics of one domain that this group reads with Ordered, which must be on one [Consumer]. A
	// message waits only for earlier ones with its own ordering key, and waiting uses no try and no attempt.
	Ordered bool
	// BatchSize and BatchWait apply to [HandleBatch]. A batch is complete when it has BatchSize messages or 4 MiB,
	// or BatchWait after its first message. The defaults are 100 messages and 100 ms.
	BatchSize int
	BatchWait time.Duration

	// For an adopted topic, these fields must match backstop.yaml. Queue is the group's existing queue, and KeyFrom
	// is the topic's key setting. Exchange and RoutingKey are only for [Watch].
	Queue, KeyFrom       string
	Exchange, RoutingKey string
}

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

// mode says which of the Handle and Watch functions received a subscription.
type mode struct{ watch, inbox, batch bool }

// worker fills in the subscription's defaults, and returns a worker for it.
func (s *Subscription[T]) worker(c *Consumer, m mode, hasHandler bool) (*worker, error) {
	var errs settings.Errors
	errs.Add(wire.CheckTopic(s.Topic))
	switch {
	case !m.watch:
		errs.Add(wire.CheckGroup(s.Group))
	case s.Group != "":
		errs.Add(errors.New("a watcher has no group; leave Group out, or use Handle"))
	}
	via := wire.Via{Exchange: s.Exchange, RoutingKey: s.RoutingKey}
	errs.Add(cmp.Or(wire.CheckAdopted(s.Queue), wire.KeyRule(s.KeyFrom).Check(), wire.CheckAdopted(s.Exchange), via.CheckRoute()))
	if m.watch && s.Queue != "" || !m.watch && s.Exchange != "" {
		errs.Add(errors.New("only a group can use Queue, and only Watch can use Exchange; remove the field that does not apply"))
	}
	if !hasHandler {
		errs.Add(errors.New("the handler is nil"))
	}
	if m.inbox && c.cfg.DB == nil {
		errs.Add(errors.New("HandleTx needs the inbox; set DB in the consumer's Config"))
	}
	if s.Ordered && !m.inbox {
		errs.Add(errors.New("an ordered subscription needs the inbox; use HandleTx, or leave Ordered out"))
	}
	settings.Default(&errs, "Concurrency", &s.Concurrency, 4, 1, 10_000)
	settings.Default(&errs, "Tries", &s.Tries, 4, 1, 100)
	settings.Default(&errs, "Timeout", &s.Timeout, 30*time.Second, time.Millisecond, day)
	each := 8
	switch {
	case m.batch:
		settings.Default(&errs, "BatchSize", &s.BatchSize, 100, 1, 10_000)
		settings.Default(&errs, "BatchWait", &s.BatchWait, 100*time.Millisecond, time.Millisecond, time.Minute)
		each = 2 * s.BatchSize
	case s.BatchSize != 0 || s.BatchWait != 0:
		errs.Add(errors.New("BatchSize and BatchWait are for HandleBatch; leave them out"))
	}
	s.BatchSize = cmp.Or(s.BatchSize, 1)
	prefetch := min(max(each*s.Concurrency, s.BatchSize), math.MaxUint16)
	grows := s.Prefetch == 0
	settings.Default(&errs, "Prefetch", &s.Prefetch, prefetch, s.BatchSize, math.MaxUint16)
	settings.Default(&errs, "PrefetchBytes", &s.PrefetchBytes, 64<<20, 1<<20, 1<<40)
	s.Codec = wire.CodecOrDefault(s.Codec)

	p := plan{
		topic: s.Topic, group: s.Group, watch: m.watch, ordered: s.Ordered, queue: s.Queue, key: wire.KeyRule(s.KeyFrom), via: via,
		concurrency: s.Concurrency, prefetch: s.Prefetch, prefetchGrows: grows, tries: s.Tries, timeout: s.Timeout,
		batchSize: s.BatchSize, batchWait: s.BatchWait, prefetchBytes: int(min(s.PrefetchBytes, math.MaxInt)),
	}
	if err := errs.Err(p.name()); err != nil {
		return nil, err
	}
	return newWorker(c, p), nil
}
