package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/wire"
)

// SendTx sends msgs as part of tx, which must be a transaction on [Config.DB]. If tx commits, every group receives
// the messages at least once. Otherwise no group receives them. This is also true if the connection breaks during
// the COMMIT and the caller cannot know the outcome.
//
// If the topic has a loader, the send is guarded: it writes no row, and the commit waits until the broker confirms
// a check for each message. After [Config.GuardTimeout] it writes outbox rows instead, so a broker outage is not an
// error.
//
// SendTx always writes an outbox row if the topic has no loader, the topic is stored, or the message is delayed. It
// also does so if a resend might not reach every queue, for example with "receipts: false" or an adopted exchange,
// and in a transaction that the caller commits (see [backstop.Join]).
//
// A message with an ordering key is always stored, and is resent exactly as it was sent. SendTx locks that ordering
// key until tx ends, so other transactions that use it wait.
func (t *Topic[T]) SendTx(ctx context.Context, tx *backstop.Tx, msgs ...backstop.Message[T]) error {
	switch err := t.refuseOrdering(msgs, true); {
	case err != nil:
		return err
	case t.cfg.Rapid:
		return fmt.Errorf("send %q: a rapid topic does not support SendTx; call Send after the commit", t.cfg.Name)
	case t.u.outbox == nil:
		return fmt.Errorf("send %q: a send in a transaction needs the outbox; set DB in the upstream's Config", t.cfg.Name)
	}
	return t.traced(ctx, msgs, func(ctx context.Context, batch []outgoing) error { return t.sendTx(ctx, tx, batch) })
}

func (t *Topic[T]) sendTx(ctx context.Context, tx *backstop.Tx, batch []outgoing) error {
	s := &txSend{sender: sender{u: t.u, publisher: t.publisher, signals: t.signals, topic: t.cfg.Name}, route: &t.guards}
	for _, o := range batch {
		if t.cfg.Load != nil && !t.cfg.Stored && !o.Delayed() && o.Order == nil {
			s.guarded = append(s.guarded, o)
		} else {
			o.Source = wire.FromCopy
			s.stored = append(s.stored, o)
		}
		if o.Order != nil {
			t.u.outbox.ordering.Store(true)
		}
	}
	if t.cfg.Exchange != "" || t.guards.isUnbound() {
		s.useOutbox()
	}
	err := (*bizdb.Tx)(tx).Add(ctx, t.u.outbox.OutboxTable, s)
	if _, invalid := errors.AsType[bizdb.OrderLimitError](err); invalid {
		err = fmt.Errorf("%w: %w", backstop.ErrInvalidMessage, err)
	}
	if err != nil {
		return fmt.Errorf("send %q: %w", t.cfg.Name, err)
	}
	return nil
}

// sender publishes the committed messages of one topic.
type sender struct {
	u         *Upstream
	topic     string
	publisher *broker.Publisher
	signals   *topicSignals
}

// txSend holds the messages of one SendTx call until the transaction ends.
type txSend struct {
	sender
	route   *guardRoute
	guarded []outgoing
	stored  []outgoing

	checks   *broker.Results
	deadline time.Time
	// fellBack is the number of guarded messages that were moved to stored.
	fellBack int
	// written is the number of stored messages that already have an outbox row.
	written int
}

func (s *txSend) Guarded() bool { return len(s.guarded) > 0 }

func (s *txSend) Store() {
	s.stored, s.guarded, s.fellBack = slices.Concat(s.stored, s.guarded), nil, 0
	for i := range s.stored {
		s.stored[i].Source = wire.FromCopy
	}
}

func (s *txSend) Unwritten() []outgoing {
	rows := s.stored[s.written:]
	s.written = len(s.stored)
	return rows
}

// Arm publishes the checks of the guarded messages, unless the broker is known to be unavailable.
func (s *txSend) Arm(guard string) {
	if len(s.guarded) == 0 {
		return
	}
	if err := s.publisher.Unavailable(); err != nil {
		s.fallBack(err)
		return
	}
	items := make([]wire.Item, len(s.guarded))
	for i, o := range s.guarded {
		items[i] = o.Check()
		items[i].Guard = guard
	}
	s.checks, s.deadline = s.publisher.Expect(len(items)), time.Now().Add(s.u.cfg.GuardTimeout)
	s.publisher.Frame(broker.NoWait(), wire.Head{Kind: wire.Check, Topic: s.topic, Guarded: true}, items, s.checks.Done)
}

// Await ensures that each message has a confirmed check or gets an outbox row.
func (s *txSend) Await(ctx context.Context) {
	if s.checks == nil {
		return
	}
	wait, cancel := context.WithDeadline(ctx, s.deadline)
	defer cancel()
	switch err := cmp.Or(s.checks.Wait(wait)...); {
	case err == nil:
		s.route.setBound()
	case errors.Is(err, broker.ErrUnroutable):
		s.route.setUnbound(s.u.cfg.Log, s.topic)
		s.useOutbox()
	default:
		s.fallBack(err)
	}
	s.checks = nil
}

func (s *txSend) fallBack(why error) {
	s.u.fallbackLog.Do(func() {
		s.u.cfg.Log.Warn("guarded send goes through the outbox", "topic", s.topic, "error", why)
	})
	s.useOutbox()
}

func (s *txSend) useOutbox() {
	s.fellBack = len(s.guarded)
	s.stored, s.guarded = slices.Concat(s.stored, s.guarded), nil
}

// Committed publishes without waiting. If that fails, the message's check or outbox row sends it later.
func (s *txSend) Committed(recheck bool) {
	s.u.fallbacks.Add(int64(s.fellBack))
	s.signals.fallbacks.Add(s.fellBack)
	s.signals.guarded.Add(len(s.guarded) + s.fellBack)
	s.signals.stored.Add(len(s.stored) - s.fellBack)
	if recheck {
		s.publishWithChecks(s.guarded)
	} else {
		ctx := broker.NoWait()
		for _, o := range s.guarded {
			key := o.Key
			done := func(err error) { s.reportFailure(key, err) }
			done(s.publisher.Publish(ctx, broker.To("", o.Message), done))
		}
	}
	s.publishWithChecks(s.stored)
}

// MayCommit leaves the guarded messages to their checks, and the stored ones to their rows.
func (s *txSend) MayCommit() { s.u.outbox.readBack.await(s.sender, s.stored) }

// publishWithChecks publishes committed messages without waiting, and has their rows marked if they have any.
func (s sender) publishWithChecks(batch []outgoing) {
	if len(batch) == 0 {
		return
	}
	if err := s.publisher.Unavailable(); err != nil {
		for _, o := range batch {
			s.reportFailure(o.Key, err)
		}
		return
	}
	publish(broker.NoWait(), s.publisher, batch, true, func(i int, err error) {
		o := &batch[i]
		if err == nil && o.RowID != 0 {
			s.u.outbox.confirmed(o.RowID)
		}
		s.reportFailure(o.Key, err)
	})
}

// reportFailure counts a failed publish after the COMMIT, and logs at most one a second. It ignores a nil error.
func (s sender) reportFailure(key string, err error) {
	if err == nil {
		return
	}
	total := s.u.failedAfterCommit.Add(1)
	s.signals.failedAfterCommit.Add(1)
	s.u.afterCommitLog.Do(func() {
		s.u.cfg.Log.Warn("publish failed after the commit; the message will be sent later",
			"topic", s.topic, "key", key, "error", remedy(err), "total", total)
	})
}
