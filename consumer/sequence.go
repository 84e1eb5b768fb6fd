package consumer

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// patience is how long the first waiting message of an entity waits in memory before it becomes a blocked case. The
	// message counts against the prefetch, so a long wait would hold up the queue. shortPatience applies instead if a
	// predecessor is overdue, and so probably lost.
	patience      = time.Second
	shortPatience = 50 * time.Millisecond
	// disorder is how far a message may fall behind later ones on the way to its queue before it counts as overdue.
	disorder = 10 * time.Second
	// remembered is the minimum number of entries that a [recent] map keeps.
	remembered = 10_000
)

// sequence keeps the order for the ordered subscriptions that have one group name in one domain. Only the inbox decides
// whether a message may run. The state in memory is a cache that saves queries and waiting time. The methods that take
// a [held] message do nothing on a nil sequence, or for a message without an order.
type sequence struct {
	// inboxes has the ordered topics. It does not change once the consumer runs.
	inboxes map[string]*bizdb.GroupInbox

	mu sync.Mutex
	// entities has the messages that this process holds for each ordering key, in order of position.
	entities map[string][]*turn
	handled  recent[wire.MessageID, bool]
	// stopped has the earliest message of each ordering key that was dead-lettered since the last success.
	stopped recent[string, stop]
	// newest has, for each topic, the times of the latest delivery that was not a resend.
	newest map[string]arrival
}

// stop is the position of a dead-lettered message, and the time at which its chain was last released.
type stop struct{ position, releasedAt int64 }

// arrival says when a message was sent, and when this process received it.
type arrival struct{ sentAt, at time.Time }

// turn is one message's place in a sequence.
type turn struct {
	*held
	// missing has the predecessors that are not known to be handled. The message is waiting while it has any.
	missing []wire.Predecessor
	wake    chan struct{}
}

// sequenceOf returns the sequence that w shares with the consumer's other workers, or a new one.
func (c *Consumer) sequenceOf(w *worker) *sequence {
	for _, o := range c.workers {
		if o.ordered && o.group == w.group && wire.DomainOf(o.topic) == wire.DomainOf(w.topic) {
			return o.sequence
		}
	}
	return &sequence{inboxes: map[string]*bizdb.GroupInbox{}, entities: map[string][]*turn{}, newest: map[string]arrival{}}
}

func (q *sequence) add(w *worker, in *bizdb.GroupInbox) {
	w.sequence, q.inboxes[w.topic], q.newest[w.topic] = q, in, arrival{at: time.Now()}
}

func (q *sequence) reads(topic string) bool { return q.inboxes[topic] != nil }

// admit adds a message that has arrived. It returns nil if the message can be handled at once.
func (q *sequence) admit(h *held) *turn {
	if q == nil || h.Order == nil || h.readErr != nil {
		return nil
	}
	t := &turn{held: h, missing: h.Order.Awaited(q.reads), wake: make(chan struct{}, 1)}
	h.turn = t
	q.mu.Lock()
	defer q.mu.Unlock()
	if h.Attempt == 0 && h.Order.ReleasedAt == 0 {
		q.newest[h.Topic] = arrival{h.SentAt, time.Now()}
	}
	turns := q.entities[h.Order.Key]
	i, _ := slices.BinarySearchFunc(turns, h.Order.Position+1, func(t *turn, position int64) int {
		return cmp.Compare(t.Order.Position, position)
	})
	q.entities[h.Order.Key] = slices.Insert(turns, i, t)
	if q.dropHandled(t); len(t.missing) == 0 {
		return nil
	}
	return t
}

func (q *sequence) dropHandled(t *turn) {
	t.missing = slices.DeleteFunc(t.missing, func(p wire.Predecessor) bool { return q.handled.get(p.MessageID) })
}

// waitStatus describes a waiting message, so that its goroutine can decide what to do next.
type waitStatus struct {
	missing []wire.Predecessor
	// queued is set if an earlier message of the entity is waiting too, and running if one is being handled.
	queued, running bool
	patience        time.Duration
}

// refresh records that the predecessors in found are in the inbox, and returns the status of t.
func (q *sequence) refresh(t *turn, found []bizdb.InboxRow) waitStatus {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, row := range found {
		if row.Generation >= 0 {
			q.handled.put(row.MessageID, true)
		}
	}
	if q.dropHandled(t); len(t.missing) == 0 {
		q.wakeFirstWaiting(t.Order.Key)
		return waitStatus{}
	}
	s := waitStatus{missing: slices.Clone(t.missing), patience: patience}
	for _, earlier := range q.entities[t.Order.Key] {
		if earlier == t || s.queued {
			break
		}
		s.queued, s.running = len(earlier.missing) > 0, true
	}
	// Do not wait for an earlier message that was dead-lettered, unless the callback service has released the chain
	// again since then.
	switch at := q.stopped.get(t.Order.Key); {
	case s.running:
	case at.position > 0 && at.position < t.Order.Position && t.Order.ReleasedAt <= at.releasedAt:
		s.patience = 0
	case t.Order.ReleasedAt == 0 && slices.ContainsFunc(t.missing, q.isOverdue):
		s.patience = shortPatience
	}
	return s
}

// isOverdue reports whether the queue of p's topic has moved on to much later messages, or is idle.
func (q *sequence) isOverdue(p wire.Predecessor) bool {
	newest := q.newest[p.Topic]
	if time.Since(newest.at) > patience {
		newest.sentAt = time.Now()
	}
	return wire.Time(p.SentAt).Before(newest.sentAt.Add(-disorder))
}

func (q *sequence) wakeFirstWaiting(key string) {
	turns := q.entities[key]
	if i := slices.IndexFunc(turns, func(t *turn) bool { return len(t.missing) > 0 }); i >= 0 {
		lifecycle.Wake(turns[i].wake)
	}
}

// markHandled records that h is in the inbox.
func (q *sequence) markHandled(h *held) {
	if h.turn == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.handled.put(h.ID(), true)
	q.stopped.delete(h.Order.Key)
}

// markStopped records that h is being dead-lettered, so that its successors do not wait for it in memory.
func (q *sequence) markStopped(h *held) {
	if h.turn == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	at := q.stopped.get(h.Order.Key)
	if at.position == 0 || h.Order.Position < at.position {
		at.position = h.Order.Position
	}
	at.releasedAt = max(at.releasedAt, h.Order.ReleasedAt)
	q.stopped.put(h.Order.Key, at)
}

// remove forgets a message that this process no longer holds.
func (q *sequence) remove(h *held) {
	if h.turn == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	key := h.Order.Key
	q.entities[key] = slices.DeleteFunc(q.entities[key], func(t *turn) bool { return t == h.turn })
	if q.wakeFirstWaiting(key); len(q.entities[key]) == 0 {
		delete(q.entities, key)
	}
}

// recent is a map that keeps at least the last [remembered] entries, and at most twice as many.
type recent[K comparable, V comparable] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) V { return cmp.Or(r.young[key], r.old[key]) }

func (r *recent[K, V]) put(key K, value V) {
	if r.young == nil || len(r.young) >= remembered {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = value
}

func (r *recent[K, V]) delete(key K) {
	delete(r.young, key)
	delete(r.old, key)
}
