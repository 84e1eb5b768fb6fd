package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
)

// MaxTimeline is the maximum number of case events in one [Timeline].
const MaxTimeline = 1000

// Timeline is the history of a key.
type Timeline struct {
	Groups []KeyStatus `json:"groups"`
	// Events are oldest first.
	Events []KeyEvent `json:"events"`
	// Cut is true if older events were omitted. [Admin.Case] still returns all events of a case.
	Cut bool `json:"cut"`
}

// KeyEvent is an event from the timeline of a case, or a "sent" or "handled" event.
type KeyEvent struct {
	Topic string `json:"topic"`
	// Group is empty for the send.
	Group      string `json:"group,omitempty"`
	Generation int    `json:"generation,omitempty"`
	CaseID     int64  `json:"case_id,omitempty"`
	CaseEvent
}

// Timeline returns the same as [Admin.Status], plus the events that led to that status.
func (a *Admin) Timeline(ctx context.Context, topic, key string) (Timeline, error) {
	sel, known, err := a.lookUp(ctx, topic, key)
	if err != nil {
		return Timeline{}, err
	}
	t := Timeline{Events: []KeyEvent{}}
	if t.Groups, err = a.statuses(ctx, known, sel.Now); err != nil {
		return Timeline{}, err
	}
	ids := make([]msgdb.Identity, len(known))
	for i, s := range known {
		ids[i] = s.Identity
		if !s.SentAt.IsZero() && (i == 0 || known[i-1].KeyHistory != s.KeyHistory) {
			t.Events = append(t.Events, KeyEvent{Topic: s.Group.TopicName, CaseEvent: CaseEvent{At: s.SentAt, Event: "sent"}})
		}
	}
	sends := len(t.Events)
	add := func(id msgdb.Identity, caseID int64, e CaseEvent) {
		g := sel.Groups[id.GroupID]
		t.Events = append(t.Events, KeyEvent{Topic: g.TopicName, Group: g.Name, Generation: id.Generation, CaseID: caseID, CaseEvent: e})
	}

	receipts, err := a.db.ReceiptsOfKeys(ctx, ids)
	if err != nil {
		return Timeline{}, err
	}
	rows, err := a.db.CasesOfKeys(ctx, ids, msgdb.CaseFilter{GroupIDs: sel.Where.GroupIDs})
	if err != nil {
		return Timeline{}, err
	}
	caseIDs := make([]int64, len(rows))
	for i, row := range rows {
		caseIDs[i] = row.ID
	}
	lines, err := a.db.NewestEvents(ctx, caseIDs, MaxTimeline+1)
	if err != nil {
		return Timeline{}, err
	}
	t.Cut = len(lines) > MaxTimeline
	lines = lines[:min(len(lines), MaxTimeline)]
	slices.SortFunc(lines, func(a, b msgdb.CaseEvent) int { return cmp.Compare(a.Version, b.Version) })
	for _, row := range rows {
		own := slices.DeleteFunc(slices.Clone(lines), func(e msgdb.CaseEvent) bool { return e.CaseID != row.ID })
		var handledAt time.Time
		if i := slices.IndexFunc(receipts, func(r msgdb.Receipt) bool { return r.Identity == row.Identity }); i >= 0 {
			handledAt = receipts[i].HandledAt
			own = slices.DeleteFunc(own, func(e msgdb.CaseEvent) bool { return e.Kind == cases.Receipt })
		}
		for _, e := range newCaseEvents(own, handledAt) {
			add(row.Identity, row.ID, e)
		}
	}
	for _, r := range receipts {
		add(r.Identity, 0, CaseEvent{At: r.HandledAt, Event: string(cases.Handled)})
	}
	// The sends stay first, even if the sender's clock is ahead.
	slices.SortStableFunc(t.Events[sends:], func(a, b KeyEvent) int { return a.At.Compare(b.At) })
	return t, nil
}
