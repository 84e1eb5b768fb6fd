// Package cases has the state machine of a case, as the pure function [Apply], and the rules of the breaker and of
// ordering. It does no I/O and reads no clock.
package cases

import (
	"math"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// State says who acts next.
type State string

const (
	// Waiting cases are resent by the callback service at their due time.
	Waiting State = "waiting"
	// Stuck cases are resent by the resend-stuck job at their due time.
	Stuck State = "stuck"
	// Dead cases wait for a person.
	Dead State = "dead"
	// Closed cases need no action.
	Closed State = "closed"
)

// Outcome says how a closed case ended.
type Outcome string

// The ways in which a case can close.
const (
	Handled   Outcome = "handled"
	Void      Outcome = "void"
	Expired   Outcome = "expired"
	Discarded Outcome = "discarded"
	Removed   Outcome = "removed"
	// SentAgain closes a resent case of a group that has no receipts to wait for.
	SentAgain Outcome = "resent"
	// Superseded means that a forced replay has opened the next generation in place of this
	// case. Nothing reopens it, because both generations would then be handled.
	Superseded Outcome = "superseded"
)

// Case holds the fields of a case that the transitions use. The zero value means that no case exists. The tags say
// how the message DB stores it.
type Case struct {
	State   State
	Outcome Outcome `bun:",nullzero"`
	// Version increases with every change.
	Version int64
	// Last is the last event that set the case's state or due time.
	Last Kind `bun:"last_event"`
	// Cause is the reason for the case's current state. Failure is the cause of the last dead letter.
	Cause, Failure string

	// Attempts counts all resends. It never decreases, so that a late dead letter cannot undo a replay. Forgiven is
	// the part of it that does not count against the limit: all attempts before the last replay, and probes.
	Attempts, Forgiven int
	Replayed           bool
	// Postponed is set if the handler postponed the message, or if it was blocked. The next resend uses the copy and
	// is not an attempt.
	Postponed bool `bun:"put_off"`

	// DueAt is zero unless the case is open.
	DueAt time.Time `bun:",nullzero"`
	// GateAt, if set, blocks claims until the group has worked through the messages queued at that time.
	GateAt time.Time `bun:",nullzero"`
	// SentAt is the time of the message's first send. RenewedAt is when the case was opened or last replayed.
	SentAt, OpenedAt, RenewedAt time.Time

	// Guards identify the transactions that sent the key. Happened is set once anything other than a guarded check
	// has reported the key. The case can then never be void.
	Guards   []string `bun:",array"`
	Happened bool

	Source  wire.Source
	HasCopy bool

	// OrderingKey and Position are from the first [wire.Order] that an event had for this case.
	OrderingKey string
	Position    int64
}

// Open reports whether Backstop still acts on the case automatically.
func (c Case) Open() bool { return c.State == Waiting || c.State == Stuck }

// Policy holds the settings from the spec and the service that apply to one group.
type Policy struct {
	MaxResends  int
	Backoff     topology.Backoff
	TTL         time.Duration
	CheckAfter  time.Duration
	Gate        bool
	HasUpstream bool
	// Manual allows a resend only after a replay, and only one.
	Manual bool
	// NoReceipts is set for a group that emits no success events.
	NoReceipts bool
	// Grace is the wait after a gate opens. Horizon limits how long a case stays open.
	Grace, Horizon time.Duration
}

// maxJitter is the largest fraction by which jitter lengthens a wait.
const maxJitter = 0.2

func jittered(d time.Duration, jitter float64) time.Duration {
	return d + time.Duration(float64(d)*maxJitter*jitter)
}

// wait returns the back-off of a case that has used the given number of attempts.
func (p Policy) wait(used int, jitter float64) time.Duration {
	grown := float64(p.Backoff.First) * math.Pow(p.Backoff.Factor, float64(max(used-1, 0)))
	return jittered(time.Duration(min(grown, float64(p.Backoff.Max))), jitter)
}

func (c Case) used() int { return c.Attempts - c.Forgiven }

func (c Case) exhausted(p Policy) bool {
	allowed := p.MaxResends
	if p.Manual {
		allowed = 0
	}
	if c.Replayed {
		allowed = max(allowed, 1)
	}
	return c.used() >= allowed
}

// NextAttempt returns the attempt number of the case's next resend.
func (c Case) NextAttempt() int {
	if c.Postponed {
		return c.Attempts
	}
	return c.Attempts + 1
}

// Step is the action to take for a case that is due.
type Step int

// The steps.
const (
	// End means no resend. The caller applies a [Due] event, which sets the reason.
	End Step = iota
	ResendFromLoader
	ResendFromCopy
	// Ask asks the upstream whether the event happened at all, so that a rolled-back send with no attempts left
	// becomes void instead of dead.
	Ask
)

// Next returns the step for a claimed case that has no receipt.
func (c Case) Next(p Policy, now time.Time) Step {
	switch {
	case c.needsNoReceipt(p), c.expired(p, now), c.pastHorizon(p, now):
		return End
	case c.Postponed && c.HasCopy && (!p.Manual || c.Ordered() && c.Failure == ""): // a blocked message has not failed
		return ResendFromCopy
	case c.lacksOrderedCopy():
		return End
	case c.exhausted(p) && !c.Happened && p.HasUpstream:
		return Ask
	case c.exhausted(p):
		return End
	case c.HasCopy && (c.Source != wire.FromLoader || !p.HasUpstream):
		return ResendFromCopy
	case p.HasUpstream:
		return ResendFromLoader
	}
	return End
}

// needsNoReceipt reports whether the case is open only for a missing receipt, and its group no longer has receipts.
func (c Case) needsNoReceipt(p Policy) bool { return p.NoReceipts && c.Failure == "" && !c.Replayed }

func (c Case) expired(p Policy, now time.Time) bool {
	return p.TTL > 0 && !c.Replayed && now.Sub(c.SentAt) > p.TTL
}

func (c Case) pastHorizon(p Policy, now time.Time) bool {
	return now.Sub(c.RenewedAt) >= p.Horizon && !c.Blocked()
}
