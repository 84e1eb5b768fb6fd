package consumer

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/backstopmq/backstop"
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
