package ops

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/wire"
)

// maxSearchWords is the maximum number of words in [AuditFilter.Search].
const maxSearchWords = 20

// ActionNames returns the values of [Action.Action].
func ActionNames() []string {
	return []string{
		"replay", "force", "discard", "pause", "resume", "feed_parked", "discard_parked", "prune", "cancel", "run_job",
		"backfill",
	}
}

// Action is one entry of the audit log: an operation that a person performed.
type Action struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	// Action is one of [ActionNames].
	Action  string `json:"action"`
	Subject string `json:"subject"`
	// Count is the number of cases, groups, frames, messages or runs that the action affected.
	Count  int    `json:"count"`
	Actor  string `json:"actor"`
	Reason string `json:"reason"`
	// Groups has every group whose cases were changed, as topic:group. Keys has the first 100 keys that were changed.
	Groups []string `json:"groups,omitempty"`
	Keys   []string `json:"keys,omitempty"`
	// RunID is the job run that the action started.
	RunID int64 `json:"run_id,omitempty"`
}

// AuditFilter selects the actions that match all of its fields.
type AuditFilter struct {
	Search string    `query:"search" doc:"Words that each occur in the actor, subject, reason, groups or keys."`
	Action string    `query:"action" doc:"One kind of action, such as discard."`
	Since  time.Time `query:"since" doc:"Actions that began then or later."`
	Until  time.Time `query:"until" doc:"Actions that began before then."`
}

func (f AuditFilter) check() error {
	switch {
	case f.Action != "" && !slices.Contains(ActionNames(), f.Action):
		return input.Invalidf("%.40q is not an action; %s", f.Action, input.OneOf(ActionNames()))
	case wire.CleanCause(f.Search) != f.Search || len(strings.Fields(f.Search)) > maxSearchWords:
		return input.Invalidf("a search must be UTF-8 text of at most %d bytes and %d words", wire.MaxCause, maxSearchWords)
	}
	return input.CheckPeriod(f.Since, f.Until)
}

// Audit returns a page of actions, newest first. If before is not 0, it returns only actions with lower ids. The
// limit defaults to 100.
func (a *Admin) Audit(ctx context.Context, f AuditFilter, before int64, limit int) ([]Action, error) {
	limit, err := input.PageSize(limit)
	if err != nil {
		return nil, err
	}
	if err := f.check(); err != nil {
		return nil, err
	}
	where := msgdb.ActionFilter{Kind: f.Action, Words: strings.Fields(f.Search), Since: f.Since, Until: f.Until, Before: before}
	rows, err := a.db.Actions(ctx, where, limit)
	actions := make([]Action, len(rows))
	for i, row := range rows {
		actions[i] = Action{
			ID: row.ID, At: row.At, Action: row.Kind, Subject: row.Subject, Count: row.Count, Actor: row.Actor, Reason: row.Reason,
			Groups: row.Routes, Keys: row.Keys, RunID: row.RunID,
		}
	}
	return actions, err
}
