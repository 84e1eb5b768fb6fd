package consumer

import (
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

// The wait between two queries of the inbox doubles from firstPoll to slowestPoll.
const (
	firstPoll   = 2 * time.Millisecond
	slowestPoll = 100 * time.Millisecond
)

// handleInTurn waits until the inbox has the predecessors of t, and then handles it. It takes a handler's slot only to
// query the inbox. If the predecessors are not handled soon, it dead-letters the message as blocked.
func (s *session) handleInTurn(t *turn) {
	batch, waits := []*held{t.held}, lifecycle.Waits(firstPoll, slowestPoll)
	for since := time.Now(); s.live.Err() == nil; {
		now := s.sequence.refresh(t, nil)
		if now.queued {
			lifecycle.SleepOrWake(s.live, patience, t.wake)
			since = time.Now()
			continue
		}
		left := now.patience - time.Since(since)
		if now.running && left > 0 { // the earlier message wakes this one when it finishes
			lifecycle.SleepOrWake(s.live, left, t.wake)
			continue
		}
		if !s.acquire(s.live, batch) {
			return
		}
		missing, err := s.stillMissing(t, now.missing)
		if err == nil && len(missing) == 0 {
			t.delivery.begun.Store(true)
			s.process(batch)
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
	return s.sequence.refresh(t, found).missing, nil
}

func (s *session) blockedError(m wire.Message, missing []wire.Predecessor) error {
	if m.Generation == 0 && time.Since(unhandledAt(m)) > s.c.cfg.InboxRetention && !m.SentAt.IsZero() {
		return Permanent(errTooOld) // after a release it would pass the inbox's check of its age
	}
	last := missing[len(missing)-1]
	cause := fmt.Errorf("it came before its predecessor, key %q of %s", last.Key, last.Topic)
	return &verdictError{failure: wire.Blocked, missing: missing, err: cause}
}
