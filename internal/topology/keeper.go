package topology

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// Keeper declares the stored layouts round after round. While nothing changes, the number of statements in a round
// does not depend on the number of domains.
//
// Every round restores each layout's exchanges, queues and bindings, and finds its lost queues. The rest of
// [Layout.DeclareStored] needs statements for each domain. So a round does that only for the layouts that have
// recently changed or lack a queue, and for one more layout in turn.
type Keeper struct {
	Link *broker.Link
	DB   *msgdb.DB
	// Settle is how long a layout counts as recently changed. During that time, a slow replica may still add the
	// bindings of the previous layout.
	Settle time.Duration

	kept   map[wire.Domain]keptLayout
	rounds int

	// The fields below describe the current round.
	began time.Time
	turn  wire.Domain
	// seen has the queues that were found but are not yet recorded as seen.
	seen map[string]wire.Domain
}

// keptLayout is a layout that [Layout.DeclareStored] has declared completely.
type keptLayout struct {
	*Layout
	since     time.Time
	settled   bool
	differing []string
}

// Begin starts a round. Call [Keeper.Declare] for each of the layouts, and then [Keeper.End].
func (k *Keeper) Begin(layouts []*Layout) {
	if k.kept == nil {
		k.kept = map[wire.Domain]keptLayout{}
	}
	k.began, k.seen = time.Now(), map[string]wire.Domain{}
	if len(layouts) > 0 {
		k.turn = layouts[k.rounds%len(layouts)].Domain
		k.rounds++
	}
}

// Declare makes the broker match one layout of the round. Problems.Lost is valid even after an error.
func (k *Keeper) Declare(ctx context.Context, l *Layout) (Problems, error) {
	kept := k.kept[l.Domain]
	if !reflect.DeepEqual(kept.Layout, l) {
		kept = keptLayout{Layout: l}
	}
	if kept.settled && l.Domain != k.turn {
		problems, err := l.rebind(ctx, k.Link)
		switch {
		case err == nil:
			for _, queue := range l.holdingMessages() {
				k.seen[queue] = l.Domain
			}
			problems.Differing = kept.differing
			return problems, nil
		case errors.Is(err, errSinkDown):
			return l.replaceSink(ctx, k.Link, k.DB, nil)
		case refusalOf(err) == nil:
			return problems, err
		}
	}

	delete(k.kept, l.Domain)
	kept.settled = !kept.since.IsZero() && time.Since(kept.since) >= k.Settle
	problems, err := l.DeclareStored(ctx, k.Link, k.DB)
	if err == nil && problems.trimmed && len(problems.Refused) == 0 {
		if kept.since.IsZero() {
			kept.since = time.Now()
		}
		kept.differing = problems.Differing
		k.kept[l.Domain] = kept
	}
	return problems, err
}

// End records that the round's queues existed when it began.
func (k *Keeper) End(ctx context.Context) error {
	if len(k.seen) == 0 {
		return nil
	}
	unrecorded, err := k.DB.RenewQueues(ctx, slices.Collect(maps.Keys(k.seen)), time.Since(k.began))
	for _, queue := range unrecorded { // a replica with an earlier layout has deleted the record
		delete(k.kept, k.seen[queue])
	}
	return err
}

// rebind declares the layout's exchanges and bindings, on as few channels as possible. It creates no queue that can
// hold messages: the broker refuses the call if one is missing.
func (l *Layout) rebind(ctx context.Context, link *broker.Link) (problems Problems, err error) {
	var calls []func(*amqp.Channel) error
	for _, e := range l.Exchanges {
		calls = append(calls, e.declare)
	}
	bindings := l.bindingsByQueue()
	for _, q := range l.Queues {
		if q.Name == l.Domain.Sink() && isDown(ctx, link, q) {
			return problems, errSinkDown
		}
		calls = append(calls, func(ch *amqp.Channel) error {
			depth, err := broker.DepthOn(ch, q.Name)
			problems.noteDepth(q.Name, depth)
			return err
		})
		for _, b := range bindings[q.Name] {
			calls = append(calls, func(ch *amqp.Channel) error { return bindQueue(ch, b) })
		}
	}
	err = each(ctx, link, calls, func(ch *amqp.Channel, call func(*amqp.Channel) error) error { return call(ch) })
	if err == nil {
		err = problems.change(ctx, link, l.Adopted.Bindings, bindQueue)
	}
	return problems, err
}
