package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

func (d *doctor) checkTopology(ctx context.Context, e *findings) (string, error) {
	if d.cfg == nil {
		return "", needError("a valid file")
	}
	if err := d.needServers(); err != nil {
		return "", err
	}
	plan, err := topology.Manager{DB: d.db, Link: d.link}.Plan(ctx, d.wholeSpec, topology.Options{Domains: d.Domains})
	if unknown, ok := errors.AsType[topology.UnknownDomainError](err); ok {
		e.add(problem, "check --domain", "%v", unknown)
		return "", nil
	}
	if err != nil {
		return "", err
	}
	uses, err := d.usesOfRemovals(ctx, plan)
	if err != nil {
		return "", err
	}
	for i, change := range plan.Changes {
		what, _, _ := strings.Cut(d.DescribeChange(change), "\n")
		apply := d.applyCommand()
		switch change.Action {
		case topology.ActionKeep:
			e.add(warning, `see "backstop topology plan"`, "%s", what)
		case topology.ActionMissing:
			e.add(problem, "check its name in the file, or start the service that declares it",
				"the broker does not have the adopted %s", cmp.Or(change.Queue, change.Exchange))
		case topology.ActionRemove:
			d.reportRemoval(e, change.Topic, what, uses[i])
		case topology.ActionReplace:
			e.add(problem, fmt.Sprintf(`stop the group's consumers, and run "%s --replace-queues"`, apply),
				"applying the file would replace %s", what)
		default:
			e.add(problem, fmt.Sprintf(`run "%s"`, apply), "applying the file would %s %s", change.Action, what)
		}
	}
	return "the message DB and the broker match the file", nil
}

func (d *doctor) applyCommand() string {
	command := "backstop topology apply"
	for _, domain := range d.Domains {
		command += " --domain " + string(domain)
	}
	return command
}

func (d *doctor) reportRemoval(e *findings, topic, what, use string) {
	switch prune := d.pruneCommand(topic); {
	case use != "":
		e.add(problem, "add it to the file, or include the file that has it; if it belongs to another team, "+
			"check only your own topics with --domain", "the file does not have %s, which may be in use: %s", what, use)
	case prune == "":
		e.add(problem, "first add to the file what is in use in this domain, and then run the doctor again",
			"the file does not have %s", what)
	default:
		e.add(problem, "add it to the file, or run "+prune, "the file does not have %s", what)
	}
}

// pruneCommand returns the quoted command that prunes a topic's domain. It returns "" if that command could also
// remove a topic or a group that is in use.
func (d *doctor) pruneCommand(topic string) string {
	domain := wire.DomainOf(topic)
	if d.unsafeToPrune == nil || d.unsafeToPrune[domain] {
		return ""
	}
	return fmt.Sprintf(`"backstop topology apply --prune --domain %s"`, domain)
}

// usesOfRemovals returns a sign of use, or "", for each change of the plan. It also sets d.unsafeToPrune.
func (d *doctor) usesOfRemovals(ctx context.Context, plan topology.Plan) ([]string, error) {
	uses, unsafe := make([]string, len(plan.Changes)), map[wire.Domain]bool{}
	for i, change := range plan.Changes {
		if change.Action != topology.ActionRemove {
			continue
		}
		var err error
		if uses[i], err = d.useOfRemoval(ctx, change); err != nil {
			return nil, err
		}
		if uses[i] != "" {
			unsafe[wire.DomainOf(change.Topic)] = true
		}
	}
	d.unsafeToPrune = unsafe
	return uses, nil
}

func (d *doctor) useOfRemoval(ctx context.Context, change topology.Change) (string, error) {
	i := slices.IndexFunc(d.topics, func(t *msgdb.Topic) bool { return t.Name == change.Topic })
	if i < 0 || change.Group != "" && d.topics[i].Group(change.Group) == nil {
		return "it was added just now", nil
	}
	t := d.topics[i]
	groups := t.LiveGroups()
	switch {
	case t.Removed(): // an earlier prune was interrupted
		return "", nil
	case change.Group != "":
		return d.useOfGroup(ctx, t.Group(change.Group))
	case change.Delayed > 0:
		return "it has delayed messages", nil
	case len(groups) == 0:
		return "it has no group, so its senders and watchers leave no trace", nil
	}
	for _, g := range groups {
		if use, err := d.useOfGroup(ctx, g); use != "" || err != nil {
			return use, err
		}
	}
	return "", nil
}

// useOfGroup returns a sign that a group is in use, or "" if there is none.
func (d *doctor) useOfGroup(ctx context.Context, g *msgdb.Group) (string, error) {
	if g.Removed() {
		return "", nil
	}
	depth, err := d.depth(ctx, g.Queue())
	if broker.IsForbidden(err) {
		return "the broker does not show the queue of group " + g.Name, nil
	}
	recorded, recordsErr := d.db.HasRecords(ctx, g)
	delayed, delayedErr := d.db.CountUnsent(ctx, g.Topic)
	if err := cmp.Or(err, recordsErr, delayedErr); err != nil {
		return "", err
	}
	var sign string
	switch {
	case depth.Consumers > 0:
		sign = "has a consumer"
	case depth.Ready > 0:
		sign = "has messages waiting"
	case recorded:
		sign = "has receipts or cases"
	case delayed > 0:
		sign = "has delayed messages to come"
	case g.NoReceipts:
		sign = "has receipts: false, so its messages leave no trace"
	default:
		return "", nil
	}
	return "group " + g.Name + " " + sign, nil
}
