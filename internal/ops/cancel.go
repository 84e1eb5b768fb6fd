package ops

import (
	"cmp"
	"context"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/wire"
)

// CancelOutcome says what happened to a key that was cancelled.
type CancelOutcome string

const (
	// Cancelled means that the message will not be sent.
	Cancelled CancelOutcome = "cancelled"
	// CancelledAhead means that no delayed message has this key yet. If one arrives later, it is cancelled.
	CancelledAhead CancelOutcome = "unknown"
	// CancelTooLate means that the message has been sent, or is being sent.
	CancelTooLate CancelOutcome = "too_late"
)

// Cancellation is the result of cancelling one key.
type Cancellation struct {
	Topic   string        `json:"topic"`
	Key     string        `json:"key"`
	Outcome CancelOutcome `json:"outcome"`
	// Detail is set if the key was cancelled before, so that this request changed nothing. It says who did that.
	Detail string `json:"detail,omitempty"`
}

// CancelRequest names the delayed messages to cancel.
type CancelRequest struct {
	Topic string   `json:"topic"`
	Keys  []string `json:"keys"`
	input.By
}

// Cancel cancels delayed messages. A cancelled key cannot be delayed again within the horizon. Cancelling a key
// again changes nothing.
func (a *Admin) Cancel(ctx context.Context, req CancelRequest) ([]Cancellation, error) {
	if err := req.Check(); err != nil {
		return nil, err
	}
	topic, keys := req.Topic, req.Keys
	for _, key := range keys {
		if err := wire.CheckKey(key); err != nil {
			return nil, input.Invalidf("key %.60q: %w", key, err)
		}
	}
	if err := a.RequireTopic(ctx, topic); err != nil || len(keys) == 0 {
		return nil, err
	}
	known, err := a.db.ScheduledKeys(ctx, topic, keys)
	if err != nil {
		return nil, err
	}
	changed, err := a.db.CancelScheduled(ctx, topic, keys, req.Action("cancel", input.Filter{Topic: topic, Keys: keys}.String()))
	if err != nil {
		return nil, err
	}
	unsent, err := a.db.UnsentOfKeys(ctx, []string{topic}, keys)
	if err != nil {
		return nil, err
	}
	// Each loop corrects the result of the one before.
	byKey := map[string]Cancellation{}
	for i, row := range unsent {
		if row.State == msgdb.ScheduledCancelled {
			byKey[row.Key] = Cancellation{Outcome: Cancelled, Detail: "it was already " + cancelledBy(&unsent[i])}
		}
	}
	for _, key := range changed {
		byKey[key] = Cancellation{Outcome: CancelledAhead}
	}
	for _, key := range known {
		if byKey[key].Outcome == CancelledAhead {
			byKey[key] = Cancellation{Outcome: Cancelled}
		}
	}
	results := make([]Cancellation, len(keys))
	for i, key := range keys {
		results[i] = Cancellation{Topic: topic, Key: key, Outcome: cmp.Or(byKey[key].Outcome, CancelTooLate), Detail: byKey[key].Detail}
	}
	return results, nil
}

func cancelledBy(row *msgdb.Scheduled) string {
	return "cancelled " + byAt(row.Actor, row.DueAt, row.Reason)
}

// RequireTopic returns an error if the topic is not in the message DB, or has been removed.
func (a *Admin) RequireTopic(ctx context.Context, name string) error {
	if err := wire.CheckTopic(name); err != nil {
		return input.Invalidf("%w", err)
	}
	topics, err := input.TopicsNamed(ctx, a.db, name)
	if err == nil && topics[0].Removed() {
		return input.NotFoundf(`topic %q was pruned; to restore it, list it in backstop.yaml and run "backstop topology apply"`, name)
	}
	return err
}
