package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	// overdueAfter is how long a due case can stay unclaimed before its status reports a delay.
	overdueAfter = 10 * time.Second
	// depthWait limits requests to the broker. If they time out, the result is only less detailed.
	depthWait = 2 * time.Second
)

// KeyStatus is what one group did with a key.
type KeyStatus struct {
	Topic      string `json:"topic"`
	Key        string `json:"key"`
	Group      string `json:"group"`
	Generation int    `json:"generation"`
	// State is handled, or the state of the case. If there is no receipt and no case, it is scheduled, cancelled,
	// not_expected or unknown.
	State string `json:"state"`
	// Outcome says how a closed case ended.
	Outcome   string    `json:"outcome,omitempty"`
	HandledAt time.Time `json:"handled_at,omitzero"`
	// Repeats counts the new sends with this key after it was handled.
	Repeats  int    `json:"repeats"`
	CaseID   int64  `json:"case_id,omitempty"`
	Attempts int    `json:"attempts"`
	Cause    string `json:"cause,omitempty"`
	// WaitsFor completes the sentence "it waits for ...". It is empty if nothing more will happen.
	WaitsFor string `json:"waits_for,omitempty"`
	Ordering
	// CancelledAt is set for a delayed message that was cancelled. Actor and Reason are set if a person did that.
	CancelledAt time.Time `json:"cancelled_at,omitzero"`
	Actor       string    `json:"actor,omitempty"`
	Reason      string    `json:"reason,omitempty"`
}

// Status reports what each group of a topic did with a key. If topic is empty, it searches all topics and omits
// those that have no record of the key.
func (a *Admin) Status(ctx context.Context, topic, key string) ([]KeyStatus, error) {
	sel, known, err := a.lookUp(ctx, topic, key)
	if err != nil {
		return nil, err
	}
	return a.statuses(ctx, known, sel.Now)
}

// lookUp returns the states that [Admin.Status] reports, or an error if there are none.
func (a *Admin) lookUp(ctx context.Context, topic, key string) (*input.Selection, []input.KeyState, error) {
	sel, err := input.Select(ctx, a.db, input.Filter{Topic: topic, Keys: []string{key}}, 1)
	if err != nil {
		return nil, nil, err
	}
	all, err := sel.KeyStates(ctx, a.db, sel.Keys)
	known := slices.DeleteFunc(all, func(s input.KeyState) bool { return topic == "" && !s.Seen && s.Unsent == nil })
	switch {
	case err != nil || len(known) > 0:
		return sel, known, err
	case topic != "":
		return nil, nil, input.NotFoundf("topic %q has no group, so its keys are not recorded", topic)
	}
	return nil, nil, input.NotFoundf("no group has a receipt or a case for key %q: "+
		"it was never sent, is still in transit, or is older than the horizon", key)
}

// brokerContext returns a context with a time limit for broker requests. It does not end with ctx, because
// cancelling a request closes the connection that other callers share.
func brokerContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), depthWait)
}

func (a *Admin) statuses(ctx context.Context, known []input.KeyState, now time.Time) (_ []KeyStatus, err error) {
	orderings := make([]Ordering, len(known))
	for i, s := range known {
		if s.Case != nil && !s.Handled() {
			if orderings[i], err = a.orderingOf(ctx, s.Group, s.Case.Case.Case); err != nil {
				return nil, err
			}
		}
	}
	ctx, cancel := brokerContext(ctx)
	defer cancel()
	found := make([]KeyStatus, len(known))
	for i, s := range known {
		found[i] = a.statusOf(ctx, s, orderings[i], now)
	}
	return found, nil
}

func (a *Admin) statusOf(ctx context.Context, s input.KeyState, o Ordering, now time.Time) KeyStatus {
	status := KeyStatus{
		Topic: s.Group.TopicName, Key: s.Key, Group: s.Group.Name, Generation: s.Generation, Repeats: s.Repeats, Ordering: o,
	}
	if s.Case != nil {
		status.CaseID, status.Attempts = s.Case.ID, s.Case.Attempts
	}
	switch {
	case s.Receipt != nil:
		status.State, status.HandledAt = string(cases.Handled), s.Receipt.HandledAt
	case s.Handled():
		status.State, status.HandledAt = string(cases.Handled), s.Case.UpdatedAt
	case s.Case != nil:
		status.State, status.Outcome, status.Cause = string(s.Case.State), string(s.Case.Outcome), s.Case.Cause
		status.WaitsFor = a.waitsFor(ctx, s.Group, s.Case.Case.Case, o, now)
	case s.Unsent != nil && s.Unsent.State == msgdb.ScheduledCancelled:
		status.State, status.CancelledAt = msgdb.ScheduledCancelled, s.Unsent.DueAt
		status.Actor, status.Reason = s.Unsent.Actor, s.Unsent.Reason
	case s.Unsent != nil:
		status.State, status.WaitsFor = "scheduled", "its due time, "+input.LocalTime(s.Unsent.DueAt)
	case s.Group.NoReceipts:
		status.State, status.Cause = "not_expected", "the group emits no success events, and has no dead letter for this key"
	case !s.Group.Expects(s.SentAt):
		status.State, status.Cause = "not_expected", "it was sent before the group was added"
	default:
		status.State = "unknown"
		status.WaitsFor = fmt.Sprintf("a success event, or its check %v after the send, if it was sent within the horizon",
			s.Group.Topic.CheckAfter)
	}
	return status
}

// waitsFor describes what must happen before a case can change.
func (a *Admin) waitsFor(ctx context.Context, g *msgdb.Group, c cases.Case, o Ordering, now time.Time) string {
	switch {
	case c.State == cases.Closed:
		return ""
	case c.State == cases.Dead:
		return "a person to replay or discard it"
	case c.Blocked():
		return o.blockedWaitsFor()
	case !g.PausedAt.IsZero():
		return fmt.Sprintf("its group to be resumed; %s paused it at %s", g.PausedBy, input.LocalTime(g.PausedAt))
	case g.Tripped() && !c.Postponed && (!c.Replayed || c.Attempts > c.Forgiven):
		return fmt.Sprintf("a probe to be handled: the breaker paused its group at %s because %s",
			input.LocalTime(g.TrippedAt), g.TrippedReason)
	case c.Last == cases.Hold && c.DueAt.After(now):
		return "a consumer that still has the message"
	case !c.GateAt.IsZero() && !c.GateAt.After(now):
		return a.gateWaitsFor(ctx, g)
	case c.Last == cases.Awaited && c.DueAt.After(now):
		return "the message or its check, until " + input.LocalTime(c.DueAt)
	case c.Last == cases.Resent && c.DueAt.After(now):
		return "a success event for its last resend, until " + input.LocalTime(c.DueAt)
	case now.Sub(c.DueAt) < overdueAfter:
		return "its resend at " + input.LocalTime(c.DueAt)
	case c.State == cases.Stuck:
		return "the resend-stuck job, which is behind or not running: it was due at " + input.LocalTime(c.DueAt)
	}
	return "the callback service, which is behind or not running: it was due at " + input.LocalTime(c.DueAt)
}

func (a *Admin) gateWaitsFor(ctx context.Context, g *msgdb.Group) string {
	if a.link != nil {
		switch depth, err := a.link.Depth(ctx, g.Queue()); {
		case err != nil:
			a.log.DebugContext(ctx, "cannot get the state of a group's queue", "topic", g.TopicName, "group", g.Name, "error", err)
		case depth.Consumers == 0:
			return fmt.Sprintf("a consumer: the group's queue has none (%d ready)", depth.Ready)
		case depth.Ready > 0:
			return fmt.Sprintf("the group to clear its backlog (%d ready)", depth.Ready)
		default:
			return "the callback service to see that the group's queue is empty"
		}
	}
	return "the group to have a consumer and clear its backlog"
}

// byAt completes a sentence such as "it was paused ...". The actor and the reason may be empty.
func byAt(actor string, at time.Time, reason string) string {
	text := "at " + input.LocalTime(at)
	if actor != "" {
		text = "by " + actor + " " + text
	}
	if reason != "" {
		text += fmt.Sprintf(", with the reason %q", reason)
	}
	return text
}
