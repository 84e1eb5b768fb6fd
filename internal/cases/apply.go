package cases

import (
	"cmp"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// shortly is the wait after an outcome that does not count as an attempt.
	shortly = time.Second
	// maxGuards limits a case's guards. A case that has had more never closes as void.
	maxGuards = 100

	// [Mask] matches these causes and prefixes in stored cases, so their text must not change.

	// CauseMissing is the cause of a case that a check or a reconcile has opened.
	CauseMissing  = "no success event"
	causeNotFound = "not found: the loader does not find this key"

	// A prefix is added to the cause of a case when it becomes dead.
	prefixExhausted = "no attempt left: "
	prefixManual    = "resend is manual: "
	prefixHorizon   = "past the horizon: "
)

// Apply returns the case after event e, and whether e changed it.
func Apply(c Case, e Event, p Policy, now time.Time) (Case, bool) {
	t := transition{Case: c, e: e, p: p, now: now}
	if !t.apply() {
		return c, false
	}
	t.Version++
	t.Cause = wire.CleanCause(t.Cause)
	return t.Case, true
}

type transition struct {
	Case
	e   Event
	p   Policy
	now time.Time
}

func (t *transition) apply() bool {
	if t.Outcome == Handled || t.Outcome == Superseded && t.e.Kind != Receipt {
		return false
	}
	switch t.e.Kind {
	case Check, Reconcile:
		return t.missing()
	case DeadLetter:
		return t.deadLetter()
	case Replay:
		return t.replay()
	case Receipt:
		return t.State != "" && t.close(Handled)
	case Discard:
		return (t.Open() || t.State == Dead) && t.close(Discarded)
	case Remove:
		return (t.Open() || t.State == Dead) && t.close(Removed)
	case Supersede:
		return t.State != "" && t.close(Superseded)
	case Awaited:
		return t.awaited()
	case Released:
		return t.Blocked() && t.release()
	case Hold:
		// A consumer's dead letter can arrive before its last hold. That hold is out of date.
		return t.Open() && t.Last != DeadLetter && !t.Blocked() && t.gated(t.State, later(t.DueAt, t.now.Add(t.p.Grace)))
	default:
		return t.Open() && t.claimed()
	}
}

// missing handles a check or a reconcile that found no receipt.
func (t *transition) missing() bool {
	newGuard := t.e.Guard != "" && !slices.Contains(t.Guards, t.e.Guard)
	happened := t.e.Guard == ""
	switch {
	case t.p.NoReceipts:
		return false
	case t.State == "":
		t.begin()
		t.OpenedAt = cmp.Or(t.e.BundledAt, t.now) // so the horizon includes the time in the bundle
		t.RenewedAt, t.SentAt = t.OpenedAt, cmp.Or(t.e.SentAt, t.OpenedAt)
	case t.Outcome == Void && (newGuard || happened):
		t.RenewedAt, t.SentAt = t.now, cmp.Or(t.e.SentAt, t.now)
	case t.State == Dead && t.Last == NotFound && newGuard:
		// Another transaction has sent the key since the loader was called.
		t.RenewedAt = t.now
	case t.State == Closed:
		return false
	case t.lacksOrderedCopy() && t.e.HasCopy: // this is the check that the case has waited for
		t.RenewedAt = t.now
	default:
		return t.mergeCheck(newGuard, happened)
	}
	t.mergeCheck(newGuard, happened)
	t.Attempts = max(t.Attempts, t.e.Attempt)
	t.Cause = CauseMissing
	if t.e.Passed {
		return t.due(Waiting, t.now.Add(t.p.Grace))
	}
	return t.gated(Waiting, t.now)
}

// mergeCheck adds a check's information about the message to the case, and reports whether any of it was new.
func (t *transition) mergeCheck(newGuard, happened bool) bool {
	newCopy := t.e.HasCopy && !t.HasCopy
	changed := t.mergeOrder() || newGuard || newCopy || happened && !t.Happened
	if newGuard {
		t.Guards = append(slices.Clip(t.Guards), t.e.Guard)
	}
	if len(t.Guards) > maxGuards {
		t.Guards, happened = t.Guards[1:], true
	}
	if newCopy {
		t.HasCopy, t.Source = true, t.e.Source
	}
	t.Happened = t.Happened || happened
	return changed
}

func (t *transition) begin() {
	t.OpenedAt, t.RenewedAt, t.SentAt = t.now, t.now, cmp.Or(t.e.SentAt, t.now)
	t.Source = cmp.Or(t.e.Source, wire.FromLoader)
}

func (t *transition) deadLetter() bool {
	switch {
	case t.State == "", t.Outcome == Void:
		t.begin()
	case t.Outcome == SentAgain, t.p.NoReceipts: // reopen the case, because nothing else would report this failure
	case t.State == Closed:
		return false
	}
	awaited := t.lacksOrderedCopy() // then this is the copy that the case has waited for, even if it is dead by now
	if awaited {
		t.RenewedAt = t.now
	}
	stale := t.e.Attempt < t.Attempts // a later resend is still in transit
	t.Attempts = max(t.Attempts, t.e.Attempt)
	t.Happened, t.HasCopy, t.Source = true, true, cmp.Or(t.e.Source, t.Source)
	t.Cause, t.Failure = t.e.Cause, t.e.Cause
	t.Postponed = t.e.Failure == wire.Postponed && !t.p.Manual
	t.mergeOrder()

	switch {
	case t.e.Failure == wire.Blocked:
		return t.block()
	case t.Postponed:
		return t.due(Waiting, later(t.e.RetryAt, t.now.Add(shortly)))
	case t.State == Dead && !awaited:
		return t.die(t.Cause)
	case t.e.Failure == wire.Expired && t.p.TTL > 0 && !t.Replayed:
		return t.close(Expired)
	case t.e.Failure == wire.Permanent, t.Source == wire.FromNowhere:
		return t.die(t.Cause)
	case stale && t.Open():
		return true
	}
	return t.failed()
}

// failed moves the case after a try or an attempt that is known to have failed.
func (t *transition) failed() bool {
	if t.exhausted(t.p) {
		return t.stopTrying(t.Cause)
	}
	state := Waiting
	if t.used() > 0 {
		state = Stuck
	}
	return t.due(state, t.now.Add(t.p.wait(t.used(), t.e.Jitter)))
}

func (t *transition) replay() bool {
	if t.State == "" {
		t.begin()
		t.HasCopy, t.Happened, t.Attempts = t.e.HasCopy, true, t.e.Attempt
		t.mergeOrder()
	}
	t.Replayed, t.Postponed, t.Forgiven, t.RenewedAt = true, false, t.Attempts, t.now
	t.Cause = t.lastFailure()
	return t.due(Waiting, t.now)
}

// claimed handles the outcome of a claim.
func (t *transition) claimed() bool {
	soon := t.now.Add(jittered(shortly, t.e.Jitter))
	switch t.e.Kind {
	case Resent:
		t.Attempts, t.Postponed, t.Happened, t.Cause = t.NextAttempt(), false, true, t.lastFailure()
		if t.p.NoReceipts {
			return t.close(SentAgain)
		}
		return t.gated(Stuck, t.now.Add(t.p.wait(t.used(), t.e.Jitter)))
	case Later:
		t.Cause = t.e.Cause
		return t.due(t.State, soon)
	case Down:
		t.Cause = t.e.Cause
		return t.due(Stuck, soon)
	case LoadFailed:
		t.Attempts, t.Postponed, t.Cause = t.Attempts+1, false, t.e.Cause
		return t.failed()
	case Found:
		t.Happened = true
		return t.due(t.State, t.now)
	case RolledBack:
		if !t.Happened {
			t.Cause = "its transaction did not commit"
			return t.close(Void)
		}
		t.e.Kind = NotFound
		return t.die(causeNotFound)
	case NotFound:
		return t.die(causeNotFound)
	case Due:
		return t.end()
	default:
		return false
	}
}

func (t *transition) end() bool {
	switch {
	case t.Next(t.p, t.now) != End:
		return false
	case t.needsNoReceipt(t.p):
		t.Cause = "its group emits no success events"
		return t.close(Discarded)
	case t.lacksOrderedCopy(): // it must not expire, because nothing is known about the messages before it
		return t.die(causeNoCopy)
	case t.expired(t.p, t.now):
		return t.close(Expired)
	case t.pastHorizon(t.p, t.now):
		return t.die(prefixHorizon + t.Cause)
	case t.exhausted(t.p):
		return t.stopTrying(t.lastFailure())
	}
	return t.die("nothing to resend from: the topic has no upstream and the check carried no body")
}

// stopTrying makes a case dead because it may not be resent any more.
func (t *transition) stopTrying(cause string) bool {
	if t.p.Manual {
		return t.die(prefixManual + cause)
	}
	return t.die(prefixExhausted + cause)
}

// lastFailure returns the known reason why the group has no receipt.
func (t *transition) lastFailure() string { return cmp.Or(t.Failure, CauseMissing) }

// The four methods below always return true, so that a transition can return their result.

func (t *transition) due(state State, at time.Time) bool {
	t.State, t.Outcome, t.Last = state, "", t.e.Kind
	t.DueAt, t.GateAt = at, time.Time{}
	return true
}

// gated is like due, for a message that may still be waiting in the group's queue. The gate time is only one grace
// period before the due time, so that the queue depth that opens the gate is recent when the case is claimed.
func (t *transition) gated(state State, at time.Time) bool {
	t.due(state, at)
	if t.p.Gate {
		t.GateAt = later(t.now, at.Add(-t.p.Grace))
	}
	return true
}

func (t *transition) die(cause string) bool {
	t.Cause, t.Postponed = cause, false
	return t.due(Dead, time.Time{})
}

func (t *transition) close(outcome Outcome) bool {
	t.due(Closed, time.Time{})
	t.Outcome, t.Postponed = outcome, false
	return true
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
