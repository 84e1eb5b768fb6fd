package cases

import (
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// An ordered group dead-letters a message whose predecessors it has not handled. The case is then blocked: it is
// waiting, but has no due time of its own. [Chain.Plan] decides when it is released.

const (
	causeAwaited = "a later message waits for it, and neither it nor its check has arrived"
	causeNoCopy  = "a later message waits for it, but no copy of it has arrived; send it again with the same key, or discard it"
	// causeNoReceipts reports a setup error that cannot be found at start-up: only the consumer knows that the group is
	// ordered, and only the service knows that it has no receipts.
	causeNoReceipts = `an ordered group needs receipts; remove "receipts: false" from the group, then replay this case`
)

// Never is the due time of a blocked case in a group without a ttl.
var Never = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// Ordered reports whether the case's message has an ordering key.
func (c Case) Ordered() bool { return c.Position > 0 }

// Blocked reports whether the case waits for its predecessors.
func (c Case) Blocked() bool { return c.Last == Blocked }

// lacksOrderedCopy reports whether the case is ordered and has no copy. It cannot be resent until a copy arrives,
// because a loader returns neither the original data nor the predecessors.
func (c Case) lacksOrderedCopy() bool { return c.Ordered() && !c.HasCopy }

// mergeOrder records the event's ordering key, and reports whether the case had none.
func (t *transition) mergeOrder() bool {
	if t.Ordered() || t.e.Position == 0 {
		return false
	}
	t.OrderingKey, t.Position = t.e.OrderingKey, t.e.Position
	return true
}

// block handles the dead letter of a message that came before its predecessors. Its handler has not run, so the
// message has not failed.
func (t *transition) block() bool {
	if t.p.NoReceipts {
		return t.die(causeNoReceipts)
	}
	t.e.Kind, t.Failure, t.Postponed = Blocked, "", true
	if t.p.TTL > 0 && !t.Replayed {
		return t.due(Waiting, t.SentAt.Add(t.p.TTL+time.Millisecond))
	}
	return t.due(Waiting, Never)
}

// release makes a blocked case due. The time that it was blocked does not count towards the horizon.
func (t *transition) release() bool {
	t.RenewedAt, t.Cause = t.now, t.lastFailure()
	return t.due(Waiting, t.e.RetryAt)
}

// awaited ensures that a missing predecessor has a case, whose end will wake its successors. A successor proves that
// the message was sent, even if its check is lost too. The new case is due when that check should have arrived.
func (t *transition) awaited() bool {
	if t.State != "" {
		return t.State != Closed && t.mergeOrder()
	}
	t.begin()
	t.mergeOrder()
	t.Source, t.Happened, t.Cause = wire.FromCopy, true, causeAwaited
	return t.gated(Waiting, t.now.Add(2*t.p.CheckAfter+t.p.Grace))
}

// Record is what the message DB knows about one message in one group, in all generations.
type Record struct {
	// Handled is set if it has a receipt, or a case that closed as handled.
	Handled bool
	// Unclosed is set if it has an open or dead case, and Closed if it has any other.
	Unclosed, Closed bool
	// Expected is false if it was sent before the group existed, or so long ago that its receipt may be purged.
	Expected bool
}

// dropped reports whether the group will never handle the message, or may have handled it long ago.
func (r Record) dropped() bool { return !r.Handled && !r.Unclosed && (r.Closed || !r.Expected) }

// Chain holds the blocked messages of one ordering key, in the groups of one name and domain.
type Chain struct {
	// Blocked has the first of those messages, in order of position.
	Blocked []wire.Message
	// Hidden has the messages that may be unsettled although no blocked message lists them: those with an unclosed
	// case, and the predecessors of those whose case closed without a receipt. Only [Chain.Dropped] topics need it.
	Hidden  []wire.Predecessor
	Records map[wire.MessageID]Record
}

// Missing returns the predecessors that the blocked messages wait for.
func (c Chain) Missing() (missing []wire.Predecessor) {
	for _, m := range c.Blocked {
		for _, p := range m.Order.After {
			if p.Missing {
				missing = append(missing, p)
			}
		}
	}
	return missing
}

// Dropped returns the missing predecessors that will never be handled.
func (c Chain) Dropped() []wire.Predecessor {
	return slices.DeleteFunc(c.Missing(), func(p wire.Predecessor) bool { return !c.Records[p.MessageID].dropped() })
}

// Plan returns the messages to resend now, in order, with their waivers. It also returns the messages that hold up
// the first one that stays blocked. All messages after that one stay blocked too.
//
// A predecessor is waived if it has a receipt, because the consumer may not find it in its inbox. One that is dropped
// is waived only if no earlier message of its topic is unsettled. Otherwise C would pass a dead A when B expires.
func (c Chain) Plan() (released []wire.Message, holders []wire.Predecessor) {
	resent := map[wire.MessageID]bool{}
	for _, m := range c.Blocked {
		m.Order = m.Order.Clone()
		for i, p := range m.Order.After {
			switch r := c.Records[p.MessageID]; {
			case !p.Missing:
			case r.Handled:
				m.Order.After[i].Waived = true
			case r.dropped():
				m.Order.After[i].Waived = true
				holders = append(holders, c.unsettledBefore(p)...)
			case !resent[p.MessageID]: // otherwise the consumer waits for it
				holders = append(holders, p)
			}
		}
		if len(holders) > 0 {
			break
		}
		released, resent[m.ID()] = append(released, m), true
	}
	return released, holders
}

func (c Chain) unsettledBefore(p wire.Predecessor) []wire.Predecessor {
	return slices.DeleteFunc(slices.Clone(c.Hidden), func(h wire.Predecessor) bool {
		r := c.Records[h.MessageID]
		return h.Topic != p.Topic || h.Position >= p.Position || r.Handled || r.dropped()
	})
}
