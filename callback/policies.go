package callback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

// probeTimeout keeps a queue without a leader, or an alarm, from delaying the next round by much.
const probeTimeout = 5 * time.Second

// policyWatch protects the queues from the broker's policies where that is possible, and reports the policies that
// it finds. docs/servers.md lists what each policy does.
type policyWatch struct {
	*Service
	link *broker.Link
	// waiting has the queues that had messages in the last round.
	waiting map[string]bool
	// skipped has the queues that must not be read any more.
	skipped map[string]bool
	// probeAt is when to look for a domain's alternate exchanges. Many operators have an alert on returned messages,
	// so a replica looks again only while it finds one.
	probeAt map[wire.Domain]time.Time
}

func (s *Service) newPolicyWatch() policyWatch {
	return policyWatch{
		Service: s, link: s.dialer.Link("callback policies"),
		waiting: map[string]bool{}, skipped: map[string]bool{}, probeAt: map[wire.Domain]time.Time{},
	}
}

// watchPolicies checks the domains that this replica has declared for policies, until ctx ends.
func (s *Service) watchPolicies(ctx context.Context) {
	w := s.newPolicyWatch()
	defer w.link.Close()
	loop := lifecycle.NewLoop("check the broker's policies", s.log)
	for lifecycle.Sleep(ctx, repairEvery) {
		if err := w.round(ctx); err == nil {
			loop.Up()
		} else if ctx.Err() == nil {
			loop.Down(err)
		}
	}
}

func (w policyWatch) round(ctx context.Context) error {
	layouts := *w.declared.Load()
	fresh, err := topology.FreshCanaries(ctx, w.db, layouts)
	errs := []error{err} // the queues must stay in use while the message DB is down
	for _, l := range layouts {
		unread := append([]string{l.Domain.Parked()}, l.Delays...)
		unread = slices.DeleteFunc(unread, func(queue string) bool { return w.skipped[queue] })
		states, err := topology.Depths(ctx, w.link, append(unread, l.Domain.Canary()))
		if err == nil {
			err = w.keepInUse(ctx, l, unread, states)
		}
		canaryIsFine := states[l.Domain.Canary()].Ready > 0 && slices.Contains(fresh, l.Domain)
		errs = append(errs, err, w.probe(ctx, l, canaryIsFine))
	}
	return cmp.Or(errs...)
}

// keepInUse reads one message from each queue that holds messages and never has a consumer. Otherwise a policy with
// "expires" would delete the queue. Empty queues are read by [broker.LeaderWatch].
func (w policyWatch) keepInUse(ctx context.Context, l *topology.Layout, queues []string,
	states map[string]topology.QueueState) error {
	for _, queue := range queues {
		depth, err := states[queue].Depth, states[queue].Err
		if broker.IsNotFound(err) {
			w.skipped[queue] = !l.Declares(queue) // an earlier delay queue, which somebody has deleted
			continue
		}
		if err == nil && depth.Ready > 0 && w.waiting[queue] {
			err = w.link.Do(ctx, func(ch *amqp.Channel) error { return w.readOne(ctx, ch, l.Domain, queue) })
		}
		if err != nil {
			return fmt.Errorf("queue %s: %w", queue, err)
		}
		w.waiting[queue] = depth.Ready > 0
	}
	return nil
}

// readOne reads a message and puts it back. A requeue counts against the delivery limit, which a policy may have
// lowered. That only makes a check early, but it would drop a parked frame, so a frame is published again instead.
func (w policyWatch) readOne(ctx context.Context, ch *amqp.Channel, d wire.Domain, queue string) error {
	publisher := w.publishers.For(string(d))
	if queue == d.Parked() && publisher.Err() != nil {
		return nil
	}
	delivery, found, err := ch.Get(queue, false)
	if err != nil || !found {
		return err
	}
	if queue != d.Parked() {
		return delivery.Nack(false, true)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	err = publisher.PublishAll(ctx, broker.ToParked(d, &delivery, wire.ParkedCause(&delivery)))[0]
	if err != nil {
		w.skipped[queue] = errors.Is(err, broker.ErrRefused) // the queue is full, so each read would requeue a frame
		return err
	}
	return delivery.Ack(false)
}

func (w policyWatch) probe(ctx context.Context, l *topology.Layout, canaryIsFine bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if !canaryIsFine {
		err = w.keepCanary(ctx, l.Domain)
	}
	return cmp.Or(err, w.probeSink(ctx, l), w.probeExchanges(ctx, l.Domain))
}

func (w policyWatch) keepCanary(ctx context.Context, d wire.Domain) error {
	deleted, err := topology.KeepCanary(ctx, w.link, w.db, d)
	if err != nil {
		err = fmt.Errorf("queue %s: %w", d.Canary(), err)
	}
	if deleted {
		err = cmp.Or(w.report(ctx, msgdb.Incident{Kind: msgdb.Expires, Name: d.Canary(), Domain: d}), err)
	}
	if broker.IsForbidden(err) {
		err = w.report(ctx, msgdb.Incident{Kind: msgdb.NoPermission, Name: d.Canary(), Domain: d})
	}
	return err
}

func (w policyWatch) probeSink(ctx context.Context, l *topology.Layout) error {
	refuses, err := l.SinkRefuses(ctx, w.link)
	if !refuses {
		return err
	}
	w.log.Warn(`the sink refuses messages, so a quorum queue replaces it; look for a policy with "overflow"`, "queue", l.Domain.Sink())
	defer lifecycle.Wake(w.repair)
	return w.db.UseQuorumSink(ctx, l.Domain)
}

func (w policyWatch) probeExchanges(ctx context.Context, d wire.Domain) error {
	if at, probed := w.probeAt[d]; probed && (at.IsZero() || time.Now().Before(at)) {
		return nil
	}
	found, err := topology.FindAlternateExchanges(ctx, w.link, d)
	if err = cmp.Or(err, w.report(ctx, found...)); err != nil {
		return err
	}
	w.probeAt[d] = time.Time{}
	if len(found) > 0 {
		w.probeAt[d] = time.Now().Add(reportEvery)
	}
	return nil
}
