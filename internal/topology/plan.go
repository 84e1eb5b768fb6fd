package topology

import (
	"context"
	"log/slog"
	"slices"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// Manager plans and applies changes to the topology.
type Manager struct {
	DB     *msgdb.DB
	Dialer *broker.Dialer
	Link   *broker.Link
	Log    *slog.Logger
}

// Action is a kind of [Change].
type Action string

const (
	// ActionAdd adds a topic or a group, or restores a removed one.
	ActionAdd Action = "add"
	// ActionSet changes a stored setting.
	ActionSet Action = "set"
	// ActionDeclare creates an exchange or a queue that is missing in the broker.
	ActionDeclare Action = "declare"
	// ActionReplace replaces a group's queue that has different arguments.
	ActionReplace Action = "replace"
	// ActionRemove removes a topic or a group that is not in the spec.
	ActionRemove Action = "remove"
	// ActionKeep reports that one of a domain's own queues has different arguments. It is not replaced.
	ActionKeep Action = "keep"
	// ActionMissing reports an adopted exchange or queue that does not exist. Such a plan cannot be applied.
	ActionMissing Action = "missing"
)

// Change is one difference between a spec and the running system.
type Change struct {
	Action Action `json:"action"`
	// Skipped means that the change will not be made, because its option is not set.
	Skipped  bool   `json:"skipped"`
	Topic    string `json:"topic,omitempty"`
	Group    string `json:"group,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Queue    string `json:"queue,omitempty"`

	Setting string `json:"setting,omitempty"`
	From    string `json:"from,omitempty"`
	To      string `json:"to,omitempty"`
	// Reason says why a queue is replaced or kept, or that a removal does not delete it.
	Reason string `json:"reason,omitempty"`

	// Cases counts the open and dead cases that a removal closes, and Delayed the messages that it cancels.
	// Messages counts the ready messages in the queue. A removal deletes them, and a replacement moves them.
	Cases     int `json:"cases,omitempty"`
	Delayed   int `json:"delayed,omitempty"`
	Messages  int `json:"messages,omitempty"`
	Consumers int `json:"consumers,omitempty"`

	topic *msgdb.Topic
	group *msgdb.Group
}

// Options limit a plan, and enable the changes that are skipped by default.
type Options struct {
	// Domains limits the plan. Other domains are not compared, stored, pruned or declared.
	Domains Domains
	// Prune removes the topics and groups that are not in the spec.
	Prune bool
	// ReplaceQueues replaces the groups' queues that have different arguments.
	ReplaceQueues bool
}

// Plan lists the changes that [Manager.Apply] makes.
type Plan struct {
	Changes []Change
	spec    topology.Spec
	domains Domains
}

// Plan compares a valid spec with the message DB and the broker, and changes nothing. AMQP cannot list bindings, so
// the plan does not show missing bindings.
func (m Manager) Plan(ctx context.Context, spec topology.Spec, opts Options) (Plan, error) {
	if err := opts.Domains.check(ctx, m.DB, spec); err != nil {
		return Plan{}, err
	}
	spec = opts.Domains.Spec(spec)
	stored, err := opts.Domains.Stored(ctx, m.DB)
	if err != nil {
		return Plan{}, err
	}
	p := planner{Manager: m, opts: opts}
	wanted := msgdb.NewTopics(spec)
	for _, t := range wanted {
		p.compare(namedTopic(stored, t.Name), t)
		t.QuorumSink = slices.ContainsFunc(stored, func(s *msgdb.Topic) bool {
			return s.QuorumSink && wire.DomainOf(s.Name) == wire.DomainOf(t.Name)
		})
	}
	if err := p.inspect(ctx, wanted); err != nil {
		return Plan{}, err
	}
	for _, t := range stored {
		if err := p.prune(ctx, t, namedTopic(wanted, t.Name)); err != nil {
			return Plan{}, err
		}
	}
	return Plan{Changes: p.changes, spec: spec, domains: opts.Domains}, nil
}

func namedTopic(topics []*msgdb.Topic, name string) *msgdb.Topic {
	if i := slices.IndexFunc(topics, func(t *msgdb.Topic) bool { return t.Name == name }); i >= 0 {
		return topics[i]
	}
	return nil
}

type planner struct {
	Manager
	opts    Options
	changes []Change
}

func (p *planner) note(c Change) { p.changes = append(p.changes, c) }

// compare adds the differences between a stored topic and the wanted one. have may be nil.
func (p *planner) compare(have, want *msgdb.Topic) {
	set := func(changes []msgdb.SettingChange) {
		for _, c := range changes {
			p.note(Change{Action: ActionSet, Topic: want.Name, Group: c.Group, Setting: c.Setting, From: c.From, To: c.To})
		}
	}
	if have == nil || have.Removed() {
		have = &msgdb.Topic{}
		p.note(Change{Action: ActionAdd, Topic: want.Name})
	} else {
		set(have.Changes(want))
	}
	for _, g := range want.Groups {
		if old := have.Group(g.Name); old == nil || old.Removed() {
			p.note(Change{Action: ActionAdd, Topic: want.Name, Group: g.Name})
		} else {
			set(old.Changes(g))
		}
	}
}

// inspect adds the exchanges and queues that are missing or different in the broker.
func (p *planner) inspect(ctx context.Context, wanted []*msgdb.Topic) error {
	owners := map[string]*msgdb.Group{}
	for _, t := range wanted {
		for _, g := range t.Groups {
			owners[GroupQueue(g).Name] = g
		}
	}
	for _, l := range Of(wanted) {
		for _, e := range l.Exchanges {
			if exists, err := e.Exists(ctx, p.Link); err != nil {
				return err
			} else if !exists {
				p.note(Change{Action: ActionDeclare, Exchange: e.Name})
			}
		}
		for _, q := range l.Queues {
			if err := p.inspectQueue(ctx, q, owners[q.Name]); err != nil {
				return err
			}
		}
		if err := p.inspectAdopted(ctx, l.Adopted); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) inspectAdopted(ctx context.Context, adopted Adopted) error {
	exchanges, queues, err := adopted.Missing(ctx, p.Link)
	for _, name := range exchanges {
		p.note(Change{Action: ActionMissing, Skipped: true, Exchange: name})
	}
	for _, name := range queues {
		p.note(Change{Action: ActionMissing, Skipped: true, Queue: name})
	}
	return err
}

// inspectQueue inspects a group's queue or, if g is nil, one of a domain's own queues.
func (p *planner) inspectQueue(ctx context.Context, q Queue, g *msgdb.Group) error {
	found, err := q.Inspect(ctx, p.Link)
	if err != nil {
		return err
	}
	if !found.Exists {
		p.note(Change{Action: ActionDeclare, Queue: q.Name})
	}
	if g == nil {
		if found.Differs != "" {
			p.note(Change{Action: ActionKeep, Skipped: true, Queue: q.Name, Reason: found.Differs})
		}
		return nil
	}
	spare, err := Spare(g).Inspect(ctx, p.Link)
	change := Change{Action: ActionReplace, Topic: g.TopicName, Group: g.Name, Queue: q.Name, Messages: spare.Ready, group: g}
	switch {
	case found.Differs != "":
		change.Skipped, change.Reason = !p.opts.ReplaceQueues, found.Differs
		change.Messages, change.Consumers = change.Messages+found.Ready, found.Consumers
		p.note(change)
	case spare.Exists:
		change.Reason = "an earlier replacement was interrupted"
		p.note(change)
	}
	return err
}

// stays describes the adopted queue that stays in the broker when a group is removed, if there is one.
func stays(g *msgdb.Group) string {
	if g.AdoptedQueue == "" {
		return ""
	}
	return "its adopted queue " + g.AdoptedQueue + " stays, with its messages"
}

// prune adds the removal of a stored topic's groups that are not in want, and of the topic if want is nil. It
// includes a topic or group that is already removed if an interrupted removal left cases or delayed messages.
func (p *planner) prune(ctx context.Context, have, want *msgdb.Topic) error {
	for _, g := range have.Groups {
		if want != nil && want.Group(g.Name) != nil {
			continue
		}
		unclosed, err := p.DB.CountUnclosed(ctx, g)
		if err != nil {
			return err
		}
		queue := GroupQueue(g)
		found, err := queue.Inspect(ctx, p.Link)
		if err != nil {
			return err
		}
		if !g.Removed() || unclosed > 0 {
			p.note(Change{
				Action: ActionRemove, Skipped: !p.opts.Prune, Topic: have.Name, Group: g.Name, Queue: queue.Name,
				Cases: unclosed, Messages: found.Ready, Consumers: found.Consumers, Reason: stays(g), group: g,
			})
		}
	}
	if want != nil {
		return nil
	}
	unsent, err := p.DB.CountUnsent(ctx, have)
	if !have.Removed() || unsent > 0 {
		p.note(Change{Action: ActionRemove, Skipped: !p.opts.Prune, Topic: have.Name, Delayed: unsent, topic: have})
	}
	return err
}
