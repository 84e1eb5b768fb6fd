package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/topology"
)

// lateResend is how long a case may be overdue before the doctor reports it.
const lateResend = 5 * time.Minute

func (d *doctor) groups() (groups []*msgdb.Group) {
	for _, t := range d.topics {
		groups = append(groups, t.LiveGroups()...)
	}
	return groups
}

// depth returns a queue's depth. It treats a missing queue as empty and without consumers.
func (d *doctor) depth(ctx context.Context, queue string) (broker.Depth, error) {
	depth, err := d.link.Depth(ctx, queue)
	if err == nil && depth == (broker.Depth{}) { // a slow quorum queue also reports zeros, so ask again
		depth, err = d.link.Depth(ctx, queue)
	}
	if broker.IsNotFound(err) {
		return broker.Depth{}, nil
	}
	return depth, err
}

func (d *doctor) checkService(ctx context.Context, e *findings) (string, error) {
	if err := d.needServers(); err != nil {
		return "", err
	}
	const remedy = `start "backstop serve"; if it is running, its log and /readyz show what it is waiting for`
	if len(d.topics) == 0 && len(d.Domains) > 0 {
		return "", needError("a stored topic in the chosen domains")
	}
	if len(d.topics) == 0 {
		e.add(problem, remedy, "the message DB has no topic, so the callback service has never run on it")
	}
	for _, domain := range msgdb.DomainsOf(d.topics) {
		if depth, err := d.depth(ctx, domain.Callback()); err != nil {
			return "", err
		} else if depth.Consumers == 0 {
			e.add(problem, remedy, "no callback service reads domain %s (frames waiting: %d)", domain, depth.Ready)
		}
	}
	return "the callback service reads every domain", nil
}

func (d *doctor) checkConsumers(ctx context.Context, e *findings) (string, error) {
	if err := d.needServers(); err != nil {
		return "", err
	}
	for _, g := range d.groups() {
		if depth, err := d.depth(ctx, g.Queue()); broker.IsForbidden(err) {
			what, remedy := topology.Describe(msgdb.Incident{Kind: msgdb.NoPermission, Name: g.Queue()})
			e.add(warning, remedy, "%s", what)
		} else if err != nil {
			return "", err
		} else if depth.Consumers == 0 {
			use, err := d.useOfGroup(ctx, g)
			if err != nil {
				return "", err
			}
			remedy := "start its consumer"
			if prune := d.pruneCommand(g.TopicName); use == "" && prune != "" {
				remedy += ", or remove the group from the file and run " + prune
			}
			e.add(problem, remedy, "group %s of %s has no consumer (messages waiting: %d)", g.Name, g.TopicName, depth.Ready)
		}
	}
	return "every group has a consumer", nil
}

func (d *doctor) checkParked(ctx context.Context, e *findings) (string, error) {
	if err := d.needServers(); err != nil {
		return "", err
	}
	for _, domain := range msgdb.DomainsOf(d.topics) {
		if depth, err := d.depth(ctx, domain.Parked()); err != nil {
			return "", err
		} else if depth.Ready > 0 {
			e.add(problem, fmt.Sprintf(`see why with "backstop parked --domain %s", fix the cause, then add --feed`, domain),
				"domain %s has parked frames: %d", domain, depth.Ready)
		}
	}
	return "no frame is parked", nil
}

func (d *doctor) checkCases(ctx context.Context, e *findings) (string, error) {
	if err := d.needDatabase(); err != nil {
		return "", err
	}
	counts, err := d.db.CountByState(ctx)
	for _, g := range d.groups() {
		name := fmt.Sprintf("group %s of %s", g.Name, g.TopicName)
		flags := fmt.Sprintf("--topic %s --group %s", g.TopicName, g.Name)
		switch {
		case g.Tripped():
			e.add(problem, `see "backstop cases causes `+flags+`" and fix the handler; resends then resume automatically`,
				"the breaker paused %s at %s, because %s", name, input.LocalTime(g.TrippedAt), g.TrippedReason)
		case !g.PausedAt.IsZero():
			e.add(warning, `run "backstop resume `+flags+`"`, "%s paused %s at %s", g.PausedBy, name, input.LocalTime(g.PausedAt))
		}
		for _, row := range counts {
			late := time.Duration(row.Overdue) * time.Second
			switch {
			case row.GroupID != g.ID:
			case row.State == cases.Dead:
				e.add(warning, `see "backstop cases causes `+flags+` --state dead", then replay or discard them`,
					"%s has dead cases: %d", name, row.Cases)
			case late < lateResend || g.Tripped() || !g.PausedAt.IsZero():
			case row.State == cases.Stuck:
				e.add(problem, `check in "backstop jobs list" that resend-stuck runs and succeeds`,
					"%s has a stuck case that has been due for %v", name, late)
			default:
				e.add(problem, `check that "backstop serve" is running, and that the upstream's rate is high enough`,
					"%s has a waiting case that has been due for %v", name, late)
			}
		}
	}
	return "no group is paused, and no case is dead or overdue", err
}

// unsafeGuardWarning is how long the doctor warns after the last unsafe guarded send.
const unsafeGuardWarning = 24 * time.Hour

func (d *doctor) checkSenders(_ context.Context, e *findings) (string, error) {
	if err := d.needDatabase(); err != nil {
		return "", err
	}
	for _, t := range d.topics {
		if why := t.WhyNotGuarded(); why != "" && !t.Removed() && time.Since(t.UnsafeGuardAt) < unsafeGuardWarning {
			e.add(warning, "upgrade the sender's Backstop library, or set Stored in its TopicConfig",
				"a guarded send to %s was last seen at %s; a crash of that sender can lose a message, because %s",
				t.Name, input.LocalTime(t.UnsafeGuardAt), why)
		}
	}
	return "no sender made a guarded send to a topic that needs the outbox in the last 24 hours", nil
}
