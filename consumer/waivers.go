package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// A waived predecessor, or an earlier message of its topic, may still be in a queue. It must not take effect after the
// message that stopped waiting for it. So that message adds two rows to the inbox:
//
//   - the predecessor's own row, as if it had been handled;
//   - a skip row, whose key is the ordering key, and whose negative generation encodes the predecessor's position.

const (
	// replayedAfterSkip is the generation under which a waived message is recorded when a person replays it.
	replayedAfterSkip = -1
	// Positions are stored modulo skipCycle, to fit the column. A skip row is purged long before they wrap around.
	skipCycle = 1 << 30
)

var errSkipped = errors.New("the group stopped waiting for this message, and has handled a later one with its ordering key; " +
	"replay it to handle it out of order, or discard it")

func skipGeneration(position int64) int { return replayedAfterSkip - 1 - int(position%skipCycle) }

// history summarises the inbox rows of one ordered message.
type history struct {
	recorded bool
	// waived is set if a successor wrote its row, so the handler has not run. passed is set if a later message of its
	// topic was waived.
	waived, passed bool
}

// readHistory reads with [bizdb.GroupInbox.Rows] or [bizdb.GroupInbox.CurrentRows].
func readHistory(ctx context.Context, m wire.Message,
	read func(context.Context, []wire.MessageID) ([]bizdb.InboxRow, error),
) (h history, _ error) {
	rows, err := read(ctx, []wire.MessageID{m.ID(), {Topic: m.Topic, Key: m.Order.Key}})
	if err != nil {
		return h, inboxUnavailableError{fmt.Errorf("read the inbox: %w", err)}
	}
	h.recorded = slices.Contains(rows, bizdb.InboxRow{MessageID: m.ID()})
	for _, row := range rows {
		if row.Key == m.Order.Key && row.Generation < replayedAfterSkip {
			ahead := (skipGeneration(m.Order.Position) - row.Generation + skipCycle) % skipCycle
			h.waived, h.passed = h.waived || ahead == 0, h.passed || ahead > 0 && ahead < skipCycle/2
		}
	}
	h.waived = h.waived && !slices.Contains(rows, bizdb.InboxRow{MessageID: m.ID(), Generation: replayedAfterSkip})
	return h, nil
}

// handleOnce is like the function [handleOnce], for an ordered message whose turn has come. It also records the
// message's waivers, and refuses a message that the group has skipped, unless a person has replayed it.
func (q *sequence) handleOnce(ctx context.Context, m wire.Message, handle func(*backstop.Tx) error) error {
	in := q.inboxes[m.Topic]
	// Only a late message can have been skipped, so the others do not need this query.
	if late := time.Since(m.SentAt).Abs() > patience; late && !m.Replayed {
		switch h, err := readHistory(ctx, m, in.Rows); {
		case err != nil:
			return err
		case h.passed && !h.recorded:
			return Permanent(errSkipped)
		}
	}
	waiveAndHandle := func(tx *backstop.Tx) error {
		if err := q.recordWaivers(ctx, (*bizdb.Tx)(tx), m.Order); err != nil {
			return fmt.Errorf("write to the inbox: %w", err)
		}
		return handle(tx)
	}
	m.SentAt = unhandledAt(m)
	duplicate, err := handleOnce(ctx, in, m, waiveAndHandle)
	if err != nil || !duplicate || m.Generation > 0 {
		return err
	}
	switch h, err := readHistory(ctx, m, in.CurrentRows); {
	case err != nil || !h.waived:
		return err
	case !m.Replayed:
		return Permanent(errSkipped)
	}
	m.Generation = replayedAfterSkip
	_, err = handleOnce(ctx, in, m, waiveAndHandle)
	return err
}

// unhandledAt returns the latest time at which m is known not to have been handled. With it, a message that was blocked
// for longer than the inbox's retention is not too old.
func unhandledAt(m wire.Message) time.Time {
	return wire.Time(max(wire.Millis(m.SentAt), m.Order.ReleasedAt))
}

// recordWaivers adds the waived predecessors to the inbox. If one of them is being handled, it waits for that.
func (q *sequence) recordWaivers(ctx context.Context, tx *bizdb.Tx, order *wire.Order) error {
	for _, p := range order.After {
		if !p.Waived || !q.reads(p.Topic) {
			continue
		}
		in := q.inboxes[p.Topic]
		fresh, _, err := in.Record(ctx, tx, wire.Message{Key: p.Key, SentAt: wire.Time(p.SentAt)})
		if fresh && err == nil {
			_, _, err = in.Record(ctx, tx, wire.Message{Key: order.Key, Generation: skipGeneration(p.Position)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
