package callback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// A message that is still in the queue is not lost. So a gated case is claimed, and a bundle is opened, only after
// its group has worked through the messages that were queued at a given time. That is true when, after that time,
// the queue had consumers and no ready messages, or the group has settled as many deliveries as were ready then. A
// delivery with a priority is not counted, because it can overtake older ones.
//
// The service does not act on a queue's depth immediately. It sends the depth through the callback queue, so that
// all earlier events are stored first.

const (
	gateInterval = 500 * time.Millisecond
	// recordEvery is the shortest time between two recorded backlogs of a group, from all replicas together.
	recordEvery = time.Second
)

// watchGates measures the queues of the groups that have gated cases or bundles, until ctx ends.
func (s *Service) watchGates(ctx context.Context) {
	link := s.dialer.Link("callback gates")
	defer link.Close()
	lifecycle.NewLoop("measure the groups' queues", s.log).Every(ctx, gateInterval, func(ctx context.Context) error {
		gates, err := s.db.Gates(ctx, s.cfg.Horizon)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(gates, func(g msgdb.Gate) bool { return g.BundlesDue }) {
			lifecycle.Wake(s.bundlesDue)
		}
		gates = s.looks.due(gates)
		groups, err := s.groupsOf(ctx, gates)
		errs := []error{err}
		for i, g := range groups {
			errs = append(errs, s.reportDepth(ctx, link, g, gates[i]))
		}
		return errors.Join(errs...)
	})
}

// groupsOf returns the group of each gate.
func (s *Service) groupsOf(ctx context.Context, gates []msgdb.Gate) ([]*msgdb.Group, error) {
	if len(gates) == 0 {
		return nil, nil
	}
	names := make([]string, len(gates))
	for i, gate := range gates {
		names[i] = gate.Topic
	}
	topics, err := s.topics(ctx, names...)
	if err != nil {
		return nil, err
	}
	groups := make([]*msgdb.Group, len(gates))
	for i, gate := range gates {
		if t := topics[gate.Topic]; t != nil {
			groups[i] = t.Group(gate.Group)
		}
		if groups[i] == nil { // Backstop itself never deletes one
			return nil, fmt.Errorf("group %q of %q has been deleted from the message DB", gate.Group, gate.Topic)
		}
	}
	return groups, nil
}

func (s *Service) reportDepth(ctx context.Context, link *broker.Link, g *msgdb.Group, gate msgdb.Gate) error {
	// A check can open a case while its group is being pruned. That group has no queue to measure, so its gate is
	// opened here. The resender then closes the case.
	if g.Removed() {
		return s.db.OpenGate(ctx, g, gate.Now, 0)
	}
	depth, known, err := s.measure(ctx, link, g)
	if err != nil {
		return err
	}
	changed := s.looks.record(gate, depth)
	switch {
	case !known:
		return nil
	case depth.Ready > 0 && gate.Now.Sub(g.MeasuredAt) < recordEvery:
		return nil
	case depth.Ready > 0 && !changed && !gate.Newest.After(g.MeasuredAt): // the recorded backlog is still right
		return nil
	}
	if p := s.publishers.For(g.TopicName); p.Err() == nil {
		head := wire.Head{Kind: wire.Gate, Topic: g.TopicName, Group: g.Name}
		p.Emit(head, wire.Item{At: gate.Now.UnixMilli(), Depth: depth.Ready}, func() {}) // the next look replaces a lost frame
	}
	return nil
}

// measure returns the depth of a group's queue. If known is false, the depth must not move the gate.
func (s *Service) measure(ctx context.Context, link *broker.Link, g *msgdb.Group) (depth broker.Depth, known bool, err error) {
	if !g.Topic.Gate { // the gate has been turned off, and a depth of zero releases the gated cases
		return depth, true, nil
	}
	depth, err = link.Depth(ctx, g.Queue())
	switch {
	case broker.IsNotFound(err):
		if g.AdoptedQueue == "" { // Backstop does not create adopted queues
			lifecycle.Wake(s.repair)
		}
		return depth, false, nil
	case broker.IsForbidden(err): // resending too early is better than never
		incident := msgdb.Incident{Kind: msgdb.NoPermission, Name: g.Queue(), Domain: wire.DomainOf(g.TopicName)}
		return depth, true, s.report(ctx, incident)
	}
	// A backlog is recorded even without a consumer, so that a message that was lost early in an outage does not
	// wait for all that were sent during the outage.
	return depth, depth.Consumers > 0 || depth.Ready > 0, err
}

// moveGates first counts a batch's settled deliveries against the backlogs that were recorded before the batch, and
// only then applies the batch's queue depths. This order may count too few, which only delays a resend.
func (in *intake) moveGates(ctx context.Context, b *batch) error {
	passed := map[*msgdb.Group]time.Time{}
	for g, n := range b.settled {
		in.looks.hurry(g.ID)
		if g.MeasuredAt.IsZero() {
			continue
		}
		at, err := in.db.ReduceBacklog(ctx, g, n-b.overtook[g])
		if err != nil {
			return err
		}
		passed[g] = at
	}
	for _, f := range b.depths {
		if f.depth == 0 && f.at.After(passed[f.group]) {
			passed[f.group] = f.at
		}
	}
	for g, at := range passed {
		if !at.IsZero() {
			if err := in.db.OpenGate(ctx, g, at, in.cfg.Grace); err != nil {
				return err
			}
		}
	}
	for _, f := range b.depths {
		if f.depth > 0 && f.at.After(passed[f.group]) {
			if err := in.db.RecordBacklog(ctx, f.group, f.at, f.depth); err != nil {
				return err
			}
		}
	}
	return nil
}
