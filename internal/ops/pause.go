package ops

import (
	"context"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/wire"
)

// PauseRequest selects all groups of a topic, all groups with a name, or one group if both are set.
type PauseRequest struct {
	Topic string `json:"topic,omitempty"`
	Group string `json:"group,omitempty"`
	input.By
	// PausedAt and PausedBy name the pause that a resume is meant for, so that it does not end somebody else's.
	PausedAt time.Time `json:"paused_at,omitzero" doc:"For a resume: ends only a pause with exactly this value of since."`
	PausedBy string    `json:"paused_by,omitempty" minLength:"1" doc:"For a resume: ends only a pause with this actor."`
}

// Pause says whether a group's resends are stopped.
type Pause struct {
	Topic  string    `json:"topic"`
	Group  string    `json:"group"`
	Paused bool      `json:"paused"`
	Since  time.Time `json:"since,omitzero"`
	Actor  string    `json:"actor,omitempty"`
	Reason string    `json:"reason,omitempty"`
	// Breaker is true if the breaker paused the group. Such a pause ends automatically when a probe is handled, and
	// does not block replays.
	Breaker bool `json:"breaker"`
	// Changed is true if this request paused or resumed the group.
	Changed bool `json:"changed"`
	// Detail says whose pause this request ended, or why it left an existing pause as it was.
	Detail string `json:"detail,omitempty"`
}

// Pause stops the groups' resends, except for a batch that is already claimed. Their consumers keep running, and
// new cases still open. An existing manual pause is not changed. A pause by the breaker becomes a manual pause: the
// probes stop, and only a person can end it.
func (a *Admin) Pause(ctx context.Context, req PauseRequest) ([]Pause, error) {
	if !req.PausedAt.IsZero() || req.PausedBy != "" {
		return nil, input.Invalidf("paused_at and paused_by apply only to a resume; leave them out")
	}
	sel, ids, err := a.groupsToPause(ctx, req)
	if err != nil {
		return nil, err
	}
	changed, err := a.db.PauseGroups(ctx, ids, req.Actor, req.Reason)
	if err != nil {
		return nil, err
	}
	return a.pauses(ctx, sel.Filter, func(id int, p *Pause) {
		p.Changed = slices.Contains(changed, id)
		if p.Paused && !p.Changed && (p.Actor != req.Actor || p.Reason != req.Reason) {
			p.Detail = "it was already " + p.describe() + "; that pause continues, and yours was not recorded"
		}
	})
}

// Resume starts the groups' resends again. If the request names a pause and there are only other ones, it returns an
// error that matches [input.ErrConflict].
func (a *Admin) Resume(ctx context.Context, req PauseRequest) ([]Pause, error) {
	if wire.CleanCause(req.PausedBy) != req.PausedBy {
		return nil, input.Invalidf(`%.40q is not a name; copy one from "backstop pause --list"`, req.PausedBy)
	}
	sel, ids, err := a.groupsToPause(ctx, req)
	if err != nil {
		return nil, err
	}
	meant := msgdb.PauseFilter{At: req.PausedAt, Actor: req.PausedBy}
	changed, err := a.db.ResumeGroups(ctx, ids, meant, req.Actor, req.Reason)
	if err != nil {
		return nil, err
	}
	var conflict error
	pauses, err := a.pauses(ctx, sel.Filter, func(id int, p *Pause) {
		p.Changed = slices.Contains(changed, id)
		switch {
		case p.Changed && pauseOf(sel.Groups[id]).Paused:
			p.Detail = "it had been " + pauseOf(sel.Groups[id]).describe()
		case p.Paused && !p.Changed && meant != msgdb.PauseFilter{}:
			p.Detail = "it has a different pause: it was " + p.describe()
			conflict = input.Conflictf("group %s of %s was not resumed, because %s", p.Group, p.Topic, p.Detail)
		}
	})
	if conflict != nil && len(changed) == 0 {
		return nil, conflict
	}
	return pauses, err
}

// groupsToPause validates req, and returns the ids of its groups.
func (a *Admin) groupsToPause(ctx context.Context, req PauseRequest) (*input.Selection, []int, error) {
	if req.Topic == "" && req.Group == "" {
		return nil, nil, input.Invalidf("nothing is selected; name a topic, a group or both")
	}
	if err := req.Check(); err != nil {
		return nil, nil, err
	}
	sel, err := input.Select(ctx, a.db, input.Filter{Topic: req.Topic, Group: req.Group}, 0)
	if err != nil {
		return nil, nil, err
	}
	ids := sel.LiveGroupIDs()
	if len(ids) == 0 {
		return nil, nil, input.NotFoundf("%s has no group, or only removed ones", sel.Filter)
	}
	return sel, ids, nil
}

// Pauses reports whether each group is paused. Topic and group, if not empty, select the groups.
func (a *Admin) Pauses(ctx context.Context, topic, group string) ([]Pause, error) {
	return a.pauses(ctx, input.Filter{Topic: topic, Group: group}, func(int, *Pause) {})
}

// pauses reads the state of each group, and lets annotate add what a request did to it.
func (a *Admin) pauses(ctx context.Context, f input.Filter, annotate func(groupID int, p *Pause)) ([]Pause, error) {
	sel, err := input.Select(ctx, a.db, f, 0)
	if err != nil {
		return nil, err
	}
	pauses := []Pause{}
	for _, id := range sel.LiveGroupIDs() {
		p := pauseOf(sel.Groups[id])
		annotate(id, &p)
		pauses = append(pauses, p)
	}
	return pauses, nil
}

func (p Pause) describe() string { return "paused " + byAt(p.Actor, p.Since, p.Reason) }

func pauseOf(g *msgdb.Group) Pause {
	p := Pause{Topic: g.TopicName, Group: g.Name, Paused: !g.PausedAt.IsZero(), Since: g.PausedAt, Actor: g.PausedBy, Reason: g.PausedReason}
	if g.Tripped() {
		p.Paused, p.Breaker, p.Since, p.Actor, p.Reason = true, true, g.TrippedAt, cases.BreakerActor, g.TrippedReason
	}
	return p
}
