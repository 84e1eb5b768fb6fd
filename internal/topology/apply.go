package topology

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
)

// Apply stores the plan's spec, makes the changes that are not skipped, and declares everything that the stored
// topics of its domains need. It removes only what the plan shows, and records each removal in the audit log.
//
// Senders and the callback service may keep running. After a failure, a new plan shows the remaining changes.
func (m Manager) Apply(ctx context.Context, plan Plan, actor, reason string, progress func(done, total int)) error {
	var removals, replacements []Change
	for _, c := range plan.Changes {
		switch {
		case c.Action == ActionMissing:
			return fmt.Errorf("nothing was changed: %q does not exist, and Backstop does not create adopted exchanges or queues; "+
				"check the name and the vhost", c.Exchange+c.Queue)
		case c.Skipped:
		case c.Action == ActionRemove:
			removals = append(removals, c)
		case c.Action == ActionReplace && c.Consumers > 0:
			return fmt.Errorf("nothing was changed: queue %s cannot be replaced while it has consumers; "+
				"stop the consumers of group %q, apply again, then start them", c.Queue, c.Group)
		case c.Action == ActionReplace:
			replacements = append(replacements, c)
		}
	}
	if err := m.checkClaims(ctx, plan); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if err := m.DB.ApplyTopics(ctx, plan.spec); err != nil {
		return err
	}
	for _, c := range removals {
		if err := m.applyRemoval(ctx, c, actor, reason, progress); err != nil {
			return err
		}
	}
	topics, err := plan.domains.Stored(ctx, m.DB)
	if err != nil {
		return err
	}
	var refused []error
	for _, l := range Of(topics) {
		problems, err := l.DeclareStored(ctx, m.Link, m.DB)
		for _, queue := range problems.Lost {
			LogIncident(m.Log, msgdb.Incident{Kind: msgdb.QueueLost, Name: queue})
		}
		if err != nil {
			return err
		}
		refused = append(refused, problems.Refused...) // the plan already shows the queues that differ
	}
	if len(refused) > 0 {
		return fmt.Errorf("the settings are stored, but the broker refused the %w; "+
			"check the broker user's permissions, and apply again", refused[0])
	}

	publishers := m.Dialer.Publishers("admin", m.Log)
	defer publishers.Start()(time.Second)
	for _, c := range replacements {
		r := Replacer{Link: m.Link, Publisher: publishers.For(c.Topic), Progress: progress}
		if err := r.Replace(ctx, c.group); err != nil {
			return fmt.Errorf("%w; no message is lost; apply again to finish the replacement", err)
		}
	}
	return nil
}

// checkClaims fails if a different message DB is using a domain that the plan would declare.
func (m Manager) checkClaims(ctx context.Context, plan Plan) error {
	stored, err := plan.domains.Stored(ctx, m.DB)
	for _, l := range Of(append(stored, msgdb.NewTopics(plan.spec)...)) {
		err = cmp.Or(err, CheckClaim(ctx, m.Link, m.DB, l.Domain))
	}
	return err
}

// applyRemoval marks a group as removed before it closes the group's cases, so that no new case opens meanwhile.
// A check that a replica is already storing can still open one. The callback service closes that case.
func (m Manager) applyRemoval(ctx context.Context, c Change, actor, reason string, progress func(done, total int)) error {
	var err error
	if c.group == nil {
		err = m.DB.RemoveTopic(ctx, c.topic)
	} else {
		err = m.DB.RemoveGroup(ctx, c.group)
	}
	if err == nil {
		subject := strings.TrimSuffix("topic="+c.Topic+" group="+c.Group, " group=")
		action := msgdb.Action{Kind: "prune", Subject: subject, Count: 1, Actor: actor, Reason: reason}
		err = m.DB.SaveAction(context.WithoutCancel(ctx), &action)
	}
	if err != nil || c.group == nil {
		return err
	}
	removed := cases.Event{Kind: cases.Remove, Actor: actor, Cause: reason}
	for after, closed := (msgdb.Identity{}), 0; ; {
		ids, err := m.DB.Unclosed(ctx, c.group, after)
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := m.DB.ApplyToAll(ctx, ids, removed, cases.Policy{}); err != nil {
			return err
		}
		after, closed = ids[len(ids)-1], closed+len(ids)
		progress(closed, c.Cases)
	}
}
