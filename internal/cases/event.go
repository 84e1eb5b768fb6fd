package cases

import (
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// Kind is the type of an event, as the timeline shows it.
type Kind string

// Events that report on a message.
const (
	// Check and Reconcile mean that no receipt was found.
	Check      Kind = "check"
	Reconcile  Kind = "reconcile"
	DeadLetter Kind = "dead_letter"
	Hold       Kind = "hold"
	Receipt    Kind = "receipt"
)

// Events of ordered groups.
const (
	// Blocked replaces DeadLetter, in the case and its timeline, for a message that came before its predecessors.
	Blocked  Kind = "blocked"
	Released Kind = "released"
	// Awaited means that a blocked case waits for this message.
	Awaited Kind = "awaited"
)

// The outcomes of a claim.
const (
	Resent Kind = "resent"
	// Later means that a guard's transaction is still running, or that the message could not be published.
	Later Kind = "later"
	// Down means that the upstream, its database or the broker is unavailable.
	Down Kind = "down"
	// LoadFailed means that the loader failed on this key alone.
	LoadFailed Kind = "load_failed"
	// Found is the answer to [Ask] if the event happened.
	Found Kind = "found"
	// RolledBack means that no guard committed and the loader finds nothing.
	RolledBack Kind = "rolled_back"
	NotFound   Kind = "not_found"
	// Due ends a case whose next step is [End].
	Due Kind = "due"
)

// Actions of a person.
const (
	Replay  Kind = "replay"
	Discard Kind = "discard"
	// Remove closes a case whose group was pruned.
	Remove Kind = "remove"
	// Supersede closes a case when a forced replay opens its next generation.
	Supersede Kind = "supersede"
)

// Event is something that happens to a case. Each kind uses only some of the fields.
type Event struct {
	Kind Kind
	// Cause is a failure's text, or the reason that a person gave. Actor is that person.
	Cause, Actor string

	// These describe the message, for the events that can open a case.
	SentAt  time.Time
	Source  wire.Source
	HasCopy bool
	// Attempt is the attempt number of the message in a check, a dead letter or a resend. In a replay that opens a
	// case, it is the attempt count of the superseded case.
	Attempt int
	Guard   string
	// BundledAt is set for a check or a reconcile that was stored in a bundle, and is the time at which it found no
	// receipt. Passed is set if the group has since worked through the backlog that it had at that time.
	BundledAt time.Time
	Passed    bool

	// Position is 0 unless the message has an ordering key.
	OrderingKey string
	Position    int64

	Failure wire.Failure
	RetryAt time.Time

	// Jitter is a random number from 0 to 1.
	Jitter float64
}
