package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

// deadLetterWait is how long to wait for a dead letter's confirm before rejecting the message instead.
const deadLetterWait = 5 * time.Second

// hold includes messages in the hold events.
func (w *worker) hold(messages []held) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range messages {
		w.holding[&messages[i]] = struct{}{}
	}
}

// release stops holding a batch. Unsettled messages go back to the queue when their channel closes.
func (w *worker) release(batch []*held) {
	w.sequence.remove(batch[0])
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range batch {
		delete(w.holding, h)
	}
}

// succeed emits success events for a handled batch and acks it. The ack does not wait for the event, because during
// a broker alarm only acks get through.
func (w *worker) succeed(batch []*held) {
	w.inboxDB.Up()
	w.sequence.markHandled(batch[0])
	for _, h := range batch {
		last := false
		if !h.settled.Swap(true) {
			w.signals.handled.Add(1)
			last = h.delivery.finish()
		}
		if !w.watch {
			event := h.event()
			event.Partial = !last || h.delivery.rejected.Load()
			w.emit(wire.Success, event)
		}
		if last {
			h.delivery.settle()
		}
	}
	w.release(batch)
}

// fail dead-letters a batch, and finishes each message once the broker has confirmed its dead letter. Without a
// confirm it rejects the message's delivery, which loses the cause but not the message.
func (w *worker) fail(ctx context.Context, batch []*held, cause error) {
	letter := wire.DeadLetter{Group: w.group, Failure: wire.Failed, Cause: wire.CleanCause(cause.Error())}
	var missing []wire.Predecessor
	if v, ok := errors.AsType[*verdictError](cause); ok {
		letter.Failure, letter.RetryAt, missing = v.failure, v.at, v.missing
	}
	if letter.Failure != wire.Postponed && letter.Failure != wire.Blocked {
		w.log.Warn("message failed", "key", batch[0].Key, "attempt", batch[0].Attempt, "error", letter.Cause)
	}
	w.sequence.markStopped(batch[0])
	w.release(batch) // first, so that no hold event follows the dead letter

	var (
		failed []*held
		outs   []broker.Outgoing
	)
	for _, h := range batch {
		if h.settled.Swap(true) {
			continue
		}
		w.signals.failed[letter.Failure].Add(1)
		if !w.watch {
			letter.Message, letter.Partial = h.Message, !h.delivery.endsWithNext()
			if missing != nil {
				letter.Order = h.Order.WithMissing(missing)
			}
			failed = append(failed, h)
			exchange := wire.DomainOf(w.topic).Callback()
			outs = append(outs, broker.Outgoing{Exchange: exchange, Route: w.topic, Publishing: letter.Publishing()})
		} else if h.delivery.finish() {
			h.delivery.settle()
		}
	}
	if len(outs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, deadLetterWait)
	defer cancel()
	for i, err := range w.publisher.PublishAll(ctx, outs...) {
		d := failed[i].delivery
		if err != nil {
			d.rejected.Store(true)
		}
		if d.finish() {
			d.settle()
		}
	}
}

// sendHolds periodically reports the messages that this process has held for a while, so that the callback service
// does not treat them as lost.
func (w *worker) sendHolds(ctx context.Context) {
	for lifecycle.Sleep(ctx, wire.HoldEvery) {
		if w.publisher.Err() != nil {
			continue // the events would arrive too late, and take buffer space from success events
		}
		w.mu.Lock()
		for h := range w.holding {
			if h.readErr == nil && time.Since(h.delivery.since) >= wire.HoldEvery {
				w.emit(wire.Hold, h.event())
			}
		}
		w.mu.Unlock()
	}
}

func (h *held) event() wire.Item {
	event := h.Event()
	event.Priority = int(h.delivery.priority)
	return event
}

func (w *worker) emit(kind wire.Kind, event wire.Item) {
	w.publisher.Emit(wire.Head{Kind: kind, Topic: w.topic, Group: w.group}, event, func() {
		w.c.dropped.Add(1)
		w.signals.dropped.Add(1)
	})
}
