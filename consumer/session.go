package consumer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	firstRetry   = 50 * time.Millisecond
	longestRetry = time.Second
)

// session handles the deliveries of one channel.
type session struct {
	*worker
	channel *broker.Channel
	// live ends at shutdown or when the channel closes, and no try starts after that. work is the handlers' context.
	live, work context.Context
}

// budget returns the limits on the messages that one session holds.
func (p plan) budget() broker.Budget {
	b := broker.Budget{Bytes: p.prefetchBytes, MaxRequeues: broker.GroupRequeues, Unpacks: true}
	switch {
	case p.queue != "": // a change of prefetch can requeue messages, and this queue's delivery limit is unknown
		b.MaxRequeues = broker.AdoptedRequeues
	case p.prefetchGrows:
		b.MaxPrefetch = grownPrefetch
	}
	return b
}

// dispatch starts the goroutines that run the handlers, in order of arrival. They end when arrived is closed.
func (s *session) dispatch(arrived <-chan *held) {
	if s.batchSize > 1 {
		s.running.Go(func() { s.startBatches(arrived) })
		return
	}
	for range s.concurrency {
		s.running.Go(func() { s.handleEach(arrived) })
	}
}

// handleEach handles one message after another. After a failure it stays with that message, and a new goroutine takes
// its place, so that failing messages do not block the others.
func (s *session) handleEach(arrived <-chan *held) {
	for h := range arrived {
		until, batch := s.live, []*held{h}
		if h.delivery.begun.Load() { // a shutdown finishes this pack, or its handled messages would come again
			until = s.work
		}
		if !s.acquire(until, batch) {
			continue
		}
		h.delivery.begun.Store(true)
		if err := s.tryInSlot(batch); err != nil {
			s.running.Go(func() { s.handleEach(arrived) })
			s.retry(batch, err)
			return
		}
	}
}

func (s *session) startBatches(arrived <-chan *held) {
	for {
		// Closing arrived ends the wait, which lets a shutdown flush the last batch.
		batch := broker.Gather(context.Background(), arrived, s.batchSize, s.batchWait, func(h *held) int { return len(h.Body) })
		if len(batch) == 0 {
			return
		}
		s.start(s.work, batch)
	}
}

// start waits for a concurrency slot, then processes a batch in the background.
func (s *session) start(until context.Context, batch []*held) {
	if s.acquire(until, batch) {
		s.running.Go(func() { s.process(batch) })
	}
}

// process tries a batch that has a slot, and continues until the batch is settled or released.
func (s *session) process(batch []*held) {
	if err := s.tryInSlot(batch); err != nil {
		s.retry(batch, err)
	}
}

// acquire takes a slot for a batch. If it cannot, it releases the batch, which the broker then redelivers.
func (s *session) acquire(until context.Context, batch []*held) bool {
	if s.slots.Acquire(until, 1) == nil {
		if until.Err() == nil && !s.channel.IsClosed() {
			return true
		}
		s.slots.Release(1)
	}
	s.release(batch)
	return false
}

// tryInSlot tries a batch, frees its slot, and settles the batch if it was handled.
func (s *session) tryInSlot(batch []*held) error {
	err := s.try(batch)
	s.slots.Release(1)
	if err == nil {
		s.succeed(batch)
	}
	return err
}

// retry continues with a batch whose first try failed with err, until the batch is settled or released.
func (s *session) retry(batch []*held, err error) {
	waits := lifecycle.Waits(firstRetry, longestRetry)
	for tries := 0; err != nil; err = s.tryInSlot(batch) {
		verdict, _ := errors.AsType[*verdictError](err)
		_, unavailable := errors.AsType[inboxUnavailableError](err)
		switch {
		case s.live.Err() != nil, batch[0].settled.Load():
			s.release(batch)
			return
		case unavailable:
			lifecycle.Sleep(s.live, s.inboxDB.Down(err))
		case len(batch) > 1 && (verdict == nil || verdict.failure != wire.Postponed):
			s.start(s.live, batch[:len(batch)/2])
			s.start(s.live, batch[len(batch)/2:])
			return
		case verdict != nil || s.watch || tries+1 >= s.tries:
			s.fail(s.work, batch, err)
			return
		default:
			tries++
			lifecycle.Sleep(s.live, waits.NextBackOff())
		}
		if !s.acquire(s.live, batch) {
			return
		}
	}
}

func (s *session) try(batch []*held) error {
	for _, h := range batch {
		if h.readErr != nil {
			return Permanent(h.readErr)
		}
	}
	ctx, cancel := context.WithTimeout(s.work, s.timeout)
	defer cancel()
	return s.observe(ctx, batch)
}

// supervise runs the user's code, and turns a panic into an error. Code that ignores its deadline cannot be
// stopped, so it keeps its slot. Its messages are failed, because holding them forever would hide the problem.
func (w *worker) supervise(ctx context.Context, batch []*held, call func() error) (err error) {
	deadline, _ := ctx.Deadline()
	overrun := time.AfterFunc(time.Until(deadline)+abortGrace, func() {
		w.overrunning.Add(1)
		w.fail(context.Background(), batch,
			fmt.Errorf("the handler exceeded its time limit of %v; it must return when its context ends", w.timeout))
	})
	defer func() {
		if !overrun.Stop() {
			w.overrunning.Add(-1)
		}
	}()
	defer func() {
		if v := recover(); v != nil {
			w.log.Error("handler panicked", "key", batch[0].Key, "panic", v, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", v)
		}
	}()
	if err = call(); err != nil {
		_ = err.Error() // if err holds a nil pointer, panic here, where the panic is recovered
	}
	return err
}
