package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/wire"
)

// Case records that one group has no receipt for a key.
type Case struct {
	ID         int64  `json:"id"`
	Topic      string `json:"topic"`
	Key        string `json:"key"`
	Group      string `json:"group"`
	Generation int    `json:"generation"`
	State      string `json:"state"`
	// Outcome says how a closed case ended.
	Outcome   string    `json:"outcome,omitempty"`
	Attempts  int       `json:"attempts"`
	Cause     string    `json:"cause"`
	OpenedAt  time.Time `json:"opened_at"`
	UpdatedAt time.Time `json:"updated_at"`
	DueAt     time.Time `json:"due_at,omitzero"`
}

func newCase(g *msgdb.Group, row *msgdb.FoundCase) Case {
	c := Case{
		ID: row.ID, Topic: g.TopicName, Key: row.Key, Group: g.Name, Generation: row.Generation,
		State: string(row.State), Outcome: string(row.Outcome), Attempts: row.Attempts, Cause: row.Cause,
		OpenedAt: row.OpenedAt, UpdatedAt: row.UpdatedAt, DueAt: row.DueAt,
	}
	if c.DueAt.Equal(cases.Never) {
		c.DueAt = time.Time{}
	}
	return c
}

// CasePage is one page of cases, oldest first.
type CasePage struct {
	Cases []Case `json:"cases"`
	// Next is the cursor for the next page. It is 0 on the last page.
	Next int64 `json:"next,omitempty"`
}

// Cases returns one page of cases. Pass 0 as after for the first page, and then the previous page's Next. The limit
// defaults to 100. Later pages are as fast as the first.
func (a *Admin) Cases(ctx context.Context, f input.Filter, after int64, limit int) (CasePage, error) {
	page := CasePage{Cases: []Case{}}
	limit, err := input.PageSize(limit)
	if err != nil {
		return page, err
	}
	sel, err := input.Select(ctx, a.db, f, input.MaxPage)
	if err != nil {
		return page, err
	}
	rows, err := a.db.FindCases(ctx, sel.Where, after, limit+1)
	if len(rows) > limit {
		rows, page.Next = rows[:limit], rows[limit-1].ID
	}
	for i := range rows {
		page.Cases = append(page.Cases, newCase(sel.Groups[rows[i].GroupID], &rows[i]))
	}
	return page, err
}

// CountCases returns how many cases match the filter.
func (a *Admin) CountCases(ctx context.Context, f input.Filter) (int, error) {
	sel, err := input.Select(ctx, a.db, f, input.MaxPage)
	if err != nil {
		return 0, err
	}
	n, _, err := a.db.CountCases(ctx, sel.Where)
	return n, err
}

// Now returns the time on the message DB's clock. The times in an [input.Filter] refer to that clock.
func (a *Admin) Now(ctx context.Context) (time.Time, error) { return a.db.Now(ctx) }

// Cause summarizes the cases whose causes are the same except for the ids in them.
type Cause struct {
	// Cause is the text with a * in place of each id, or [input.BlankCause]. It can be used as [input.Filter.Cause].
	Cause   string `json:"cause"`
	Cases   int    `json:"cases"`
	Waiting int    `json:"waiting"`
	Stuck   int    `json:"stuck"`
	Dead    int    `json:"dead"`
	Closed  int    `json:"closed"`
	// Groups are written as topic:group.
	Groups []string `json:"groups"`
	// FirstAt and LastAt are when the oldest and the newest case were opened.
	FirstAt time.Time `json:"first_at"`
	LastAt  time.Time `json:"last_at"`
	// ExampleKey and Example are the oldest case's key and unmasked cause.
	ExampleKey string `json:"example_key"`
	Example    string `json:"example"`
}

// Causes returns the most frequent causes first. Limit defaults to 100.
func (a *Admin) Causes(ctx context.Context, f input.Filter, limit int) ([]Cause, error) {
	limit, err := input.PageSize(limit)
	if err != nil {
		return nil, err
	}
	sel, err := input.Select(ctx, a.db, f, input.MaxPage)
	if err != nil {
		return nil, err
	}
	rows, err := a.db.CountCauses(ctx, sel.Where, limit)
	causes := make([]Cause, len(rows))
	for i, row := range rows {
		causes[i] = Cause{
			Cause: cmp.Or(row.Pattern, input.BlankCause), Cases: row.Cases,
			Waiting: row.Waiting, Stuck: row.Stuck, Dead: row.Dead, Closed: row.Closed,
			FirstAt: row.FirstAt, LastAt: row.LastAt, ExampleKey: row.Key, Example: row.Cause,
		}
		for _, id := range row.GroupIDs {
			causes[i].Groups = append(causes[i].Groups, wire.GroupRoute(sel.Groups[id].TopicName, sel.Groups[id].Name))
		}
		slices.Sort(causes[i].Groups)
	}
	return causes, err
}

// CaseDetail is everything that is stored about a case.
type CaseDetail struct {
	Case
	SentAt time.Time `json:"sent_at"`
	// WaitsFor is as in [KeyStatus].
	WaitsFor string `json:"waits_for,omitempty"`
	Ordering
	Timeline []CaseEvent       `json:"timeline"`
	Headers  map[string]string `json:"headers,omitempty"`
	// Payload is the body that failed last, or else the body that a check carried. It is empty if neither exists.
	Payload
}

// CaseEvent is one line of a timeline: an event, and the state of the case after it.
type CaseEvent struct {
	At       time.Time `json:"at"`
	Event    string    `json:"event"`
	State    string    `json:"state,omitempty"`
	Outcome  string    `json:"outcome,omitempty"`
	Attempts int       `json:"attempts"`
	// Cause is the case's cause, or the reason that Actor gave.
	Cause string `json:"cause,omitempty"`
	Actor string `json:"actor,omitempty"`
}

// newCaseEvents converts one case's events, oldest first. The time next is that of its receipt, or zero. A resend
// is recorded only after it is sent, so its time is lowered to that of the next event if necessary.
func newCaseEvents(lines []msgdb.CaseEvent, next time.Time) []CaseEvent {
	events := make([]CaseEvent, len(lines))
	for i, e := range slices.Backward(lines) {
		if e.Kind == cases.Resent && !next.IsZero() && next.Before(e.At) {
			e.At = next
		}
		events[i] = CaseEvent{
			At: e.At, Event: string(e.Kind), State: string(e.State), Outcome: string(e.Outcome),
			Attempts: e.Attempts, Cause: e.Cause, Actor: e.Actor,
		}
		next = e.At
	}
	return events
}

// Case returns the case with that id.
func (a *Admin) Case(ctx context.Context, id int64) (CaseDetail, error) {
	rows, err := a.db.CasesByID(ctx, []int64{id}, false)
	if err != nil {
		return CaseDetail{}, err
	}
	if len(rows) == 0 {
		return CaseDetail{}, input.NotFoundf("there is no case %d; closed cases are purged after the horizon", id)
	}
	sel, err := input.Select(ctx, a.db, input.Filter{}, 0)
	if err != nil {
		return CaseDetail{}, err
	}
	row, g := &rows[0], sel.Groups[rows[0].GroupID]
	detail := CaseDetail{Case: newCase(g, row), SentAt: row.SentAt}

	events, err := a.db.Timeline(ctx, id)
	if err != nil {
		return detail, err
	}
	detail.Timeline = newCaseEvents(events, time.Time{})
	contents, err := a.db.Contents(ctx, id)
	if err != nil {
		return detail, err
	}
	if detail.Headers = contents[id].ShowHeaders(); row.HasCopy {
		detail.Payload = newPayload(contents[id].ContentType, contents[id].Body)
	}
	if detail.Ordering, err = a.orderingOf(ctx, g, row.Case.Case); err != nil {
		return detail, err
	}
	ctx, cancel := brokerContext(ctx)
	defer cancel()
	detail.WaitsFor = a.waitsFor(ctx, g, row.Case.Case, detail.Ordering, sel.Now)
	return detail, nil
}
