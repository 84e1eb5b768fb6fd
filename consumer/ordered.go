package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// The wait between two looks at the inbox doubles from firstLook to slowestLook.
	firstLook   = 2 * time.Millisecond
	slowestLook = 100 * time.Millisecond

	// A message that waives a predecessor adds that predecessor to the inbox, so that it cannot take effect later. These
	// two generations are additional rows. The first says that the predecessor was not really handled. The second says
	// that a person has replayed it since.
	skipped         = -1
	replayedSkipped = -2
)

var errSkipped = errors.New("the group stopped waiting for this message, and has handled a later one with its ordering key; " +
	"replay it to handle it out of order, or discard it")

// handleInTurn waits until the inbox has the predecessors of t, and then handles it. It takes a handler's slot only to
// look at the inbox. If the predecessors do not come soon, it leaves the waiting to the callback service.
func (s *session) handleInTurn(t *turn) {
	batch, waits := []*held{t.held}, lifecycle.Waits(firstLook, slowestLook)
	for since := time.Now(); s.live.Err() == nil; {
		now := s.sequence.look(t, nil)
		if now.queued {
			lifecycle.SleepOrWake(s.live, patience, t.wake)
			since = time.Now()
			continue
		}
		left := now.patience - time.Since(since)
		if now.running && left > 0 { // its end will wake this message
			lifecycle.SleepOrWake(s.live, left, t.wake)
			continue
		}
		if !s.acquire(s.live, batch) {
			return
		}
		missing, err := s.stillMissing(t, now.missing)
		if err == nil && len(missing) == 0 {
			t.delivery.begun.Store(true)
			if err := s.tryInSlot(batch); err != nil {
				s.retry(batch, err)
			}
			return
		}
		s.slots.Release(1)
		switch {
		case s.live.Err() != nil:
		case err != nil:
			lifecycle.Sleep(s.live, s.inboxDB.Down(err))
		case left <= 0:
			s.fail(s.work, batch, s.blockedError(t.Message, missing))
			return
		default:
			lifecycle.SleepOrWake(s.live, min(waits.NextBackOff(), left), t.wake)
		}
	}
	s.release(batch)
}

// stillMissing looks for predecessors in the inbox. It does so before the handler's transaction begins, so that
// transaction sees their effects at any isolation level.
func (s *session) stillMissing(t *turn, missing []wire.Predecessor) ([]wire.Predecessor, error) {
	if len(missing) == 0 {
		return nil, nil
	}
	ids := make([]wire.MessageID, len(missing))
	for i, p := range missing {
		ids[i] = p.MessageID
	}
	found, err := s.sequence.inboxes[s.topic].Rows(s.live, ids)
	if err != nil {
		return nil, fmt.Errorf("read the inbox: %w", err)
	}
	s.inboxDB.Up()
	return s.sequence.look(t, found).missing, nil
}

func (s *session) blockedError(m wire.Message, missing []wire.Predecessor) error {
	if m.Generation == 0 && time.Since(unhandledAt(m)) > s.c.cfg.InboxRetention && !m.SentAt.IsZero() {
		return Permanent(errTooOld) // its release would make it look new
	}
	last := missing[len(missing)-1]
	cause := fmt.Errorf("it came before its predecessor, key %q of %s", last.Key, last.Topic)
	return &verdictError{failure: wire.Blocked, missing: missing, err: cause}
}

// unhandledAt returns the latest time at which m is known not to have been handled. With it, a message that was blocked
// for longer than the inbox's retention is not too old.
func unhandledAt(m wire.Message) time.Time {
	return wire.Time(max(wire.Millis(m.SentAt), m.Order.ReleasedAt))
}

// handleOnce is the function handleOnce for a message whose turn has come.
func (q *sequence) handleOnce(ctx context.Context, m wire.Message, handle func(*backstop.Tx) error) error {
	in := q.inboxes[m.Topic]
	m.SentAt = unhandledAt(m)
	waiveAndHandle := func(tx *backstop.Tx) error {
		if err := q.recordWaivers(ctx, (*bizdb.Tx)(tx), m.Order); err != nil {
			return fmt.Errorf("write to the inbox: %w", err)
		}
		return handle(tx)
	}
	duplicate, err := handleOnce(ctx, in, m, waiveAndHandle)
	if err != nil || !duplicate || m.Generation > 0 {
		return err
	}
	rows, err := in.CurrentRows(ctx, []wire.MessageID{m.ID()})
	has := func(generation int) bool {
		return slices.Contains(rows, bizdb.InboxRow{MessageID: m.ID(), Generation: generation})
	}
	switch {
	case err != nil:
		return inboxUnavailableError{fmt.Errorf("read the inbox: %w", err)}
	case !has(skipped) || has(replayedSkipped):
		return nil
	case !m.Replayed:
		return Permanent(errSkipped)
	}
	m.Generation = replayedSkipped
	_, err = handleOnce(ctx, in, m, waiveAndHandle)
	return err
}

// recordWaivers adds the waived predecessors to the inbox. If one of them is being handled right now, that waits for it.
func (q *sequence) recordWaivers(ctx context.Context, tx *bizdb.Tx, order *wire.Order) error {
	for _, p := range order.After {
		if !p.Waived || !q.reads(p.Topic) {
			continue
		}
		in, m := q.inboxes[p.Topic], wire.Message{Key: p.Key, SentAt: wire.Time(p.SentAt)}
		fresh, _, err := in.Record(ctx, tx, m)
		if fresh && err == nil {
			m.Generation = skipped
			_, _, err = in.Record(ctx, tx, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
