package cases

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

var orderedTopics = []string{"orders.created", "orders.paid", "orders.cancelled"}

// orderedWorld is one ordering key and one group. The rules of the sender, the consumer and the callback service are
// the real ones. The broker loses, repeats and shuffles messages, and the tables are maps.
type orderedWorld struct {
	*testing.T
	random *rand.Rand
	now    time.Time
	policy Policy
	reads  []string

	latest    wire.Latest
	committed []wire.Message
	// queue and checks are in no order.
	queue, checks []wire.Message
	// inbox is false for a message that was waived and not handled. skipped has the position of the last on each topic.
	skipped         map[string]int64
	inbox, receipts map[wire.MessageID]bool
	cases           map[wire.MessageID]Case
	orders          map[wire.MessageID]*wire.Order
	mustPlan        bool

	// The model is the list of commits, without those that a person or the ttl has dropped.
	effects []wire.MessageID
	dropped map[wire.MessageID]bool
}

func (w *orderedWorld) isRead(topic string) bool { return slices.Contains(w.reads, topic) }

func (w *orderedWorld) send() {
	m := wire.Message{Topic: orderedTopics[w.random.IntN(3)], Key: fmt.Sprint(len(w.committed)), SentAt: w.now}
	m.Order = &wire.Order{Key: "entity"}
	*m.Order, w.latest = w.latest.Append(m)
	if w.committed = append(w.committed, m); w.isRead(m.Topic) {
		w.queue, w.checks = append(w.queue, m), append(w.checks, m)
	}
}

func (w *orderedWorld) take(from *[]wire.Message) wire.Message {
	i := w.random.IntN(len(*from))
	m := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return m
}

// apply does what the message DB does with an event.
func (w *orderedWorld) apply(id wire.MessageID, e Event, order *wire.Order) {
	if order != nil {
		e.OrderingKey, e.Position = order.Key, order.Position
	}
	c, changed := Apply(w.cases[id], e, w.policy, w.now)
	if !changed {
		return
	}
	w.cases[id], w.orders[id] = c, cmp.Or(order, w.orders[id])
	w.mustPlan = w.mustPlan || c.State == Closed || c.Blocked()
	w.dropped[id] = w.dropped[id] || c.Outcome == Discarded || c.Outcome == Expired
}

func (w *orderedWorld) report(m wire.Message, kind Kind, failure wire.Failure) {
	if !w.receipts[m.ID()] {
		e := Event{Kind: kind, Failure: failure, Cause: "cause", SentAt: m.SentAt, Attempt: m.Attempt, HasCopy: true, Source: wire.FromCopy}
		w.apply(m.ID(), e, m.Order)
	}
}

func (w *orderedWorld) deliver(m wire.Message, failure wire.Failure) {
	missing := slices.DeleteFunc(m.Order.Awaited(w.isRead), func(p wire.Predecessor) bool { _, ok := w.inbox[p.MessageID]; return ok })
	switch handled, recorded := w.inbox[m.ID()]; {
	case len(missing) > 0:
		before := w.cases[m.ID()]
		m.Order = m.Order.WithMissing(missing)
		if w.report(m, DeadLetter, wire.Blocked); w.cases[m.ID()].Attempts > max(before.Attempts, m.Attempt) {
			w.Fatalf("waiting used an attempt of %v", m.ID())
		}
		return
	case !handled && m.Order.Position <= w.skipped[m.Topic]:
		w.report(m, DeadLetter, wire.Permanent)
		return
	case !recorded && w.receipts[m.ID()]: // the inbox refuses a message that is older than its last purge
		return
	case !recorded && failure != "":
		w.report(m, DeadLetter, failure)
		return
	case !recorded:
		for _, p := range m.Order.After {
			if _, ok := w.inbox[p.MessageID]; p.Waived && !ok {
				w.inbox[p.MessageID], w.skipped[p.Topic] = false, p.Position
			}
		}
		w.inbox[m.ID()] = true
		w.takeEffect(m)
	}
	w.receipts[m.ID()] = true
	w.apply(m.ID(), Event{Kind: Receipt}, nil)
}

// takeEffect compares an effect with the model.
func (w *orderedWorld) takeEffect(m wire.Message) {
	for i, other := range w.committed {
		done, position := slices.Contains(w.effects, other.ID()), int64(i+1)
		if position >= m.Order.Position && done {
			w.Fatalf("%v takes effect after %v; the effects are %v", m.ID(), other.ID(), w.effects)
		}
		if position < m.Order.Position && w.isRead(other.Topic) && !done && !w.dropped[other.ID()] {
			w.Fatalf("%v has passed %v; the effects are %v", m.ID(), other.ID(), w.effects)
		}
	}
	w.effects = append(w.effects, m.ID())
}

func (w *orderedWorld) plan() {
	chain := Chain{Records: map[wire.MessageID]Record{}}
	for _, m := range w.committed {
		c, exists := w.cases[m.ID()]
		chain.Records[m.ID()] = Record{
			Handled: w.receipts[m.ID()], Unclosed: exists && c.State != Closed, Closed: c.State == Closed, Expected: true,
		}
		switch m.Order = w.orders[m.ID()]; {
		case c.State == Closed && m.Order != nil:
			chain.Hidden = append(chain.Hidden, m.Order.After...)
		case exists:
			chain.Hidden = append(chain.Hidden, wire.Predecessor{MessageID: m.ID(), Position: c.Position})
		}
		if c.Blocked() && len(chain.Blocked) < 3 { // a small window
			chain.Blocked = append(chain.Blocked, m)
		}
	}
	released, holders := chain.Plan()
	w.mustPlan = false
	for _, m := range released {
		w.apply(m.ID(), Event{Kind: Released, RetryAt: w.now}, m.Order)
	}
	for _, p := range holders {
		w.apply(p.MessageID, Event{Kind: Awaited, SentAt: wire.Time(p.SentAt), OrderingKey: "entity", Position: p.Position}, nil)
	}
}

// tick lets time pass, and processes the cases that are due.
func (w *orderedWorld) tick() {
	w.now = w.now.Add(time.Second)
	for _, m := range w.committed {
		c := w.cases[m.ID()]
		switch {
		case !c.Open() || c.DueAt.After(w.now):
		case c.Next(w.policy, w.now) == End:
			w.apply(m.ID(), Event{Kind: Due}, nil)
		case c.Next(w.policy, w.now) == ResendFromCopy:
			m.Attempt, m.Order = c.NextAttempt(), w.orders[m.ID()]
			w.queue = append(w.queue, m)
			w.apply(m.ID(), Event{Kind: Resent}, nil)
		default:
			w.Fatalf("the loader is asked for %v", m.ID())
		}
	}
}

// step does one thing. If faulty is false, it is something that a healthy system or a helpful person does.
func (w *orderedWorld) step(faulty bool) {
	id := w.committed[w.random.IntN(len(w.committed))].ID()
	c := w.cases[id]
	switch n := w.random.IntN(20); {
	case n < 6 && len(w.queue) > 0:
		failure := []wire.Failure{wire.Failed, wire.Permanent, "", "", ""}[w.random.IntN(5)]
		if !faulty {
			failure = ""
		}
		w.deliver(w.take(&w.queue), failure)
	case n == 6 && len(w.checks) > 0:
		w.report(w.take(&w.checks), Check, "")
	case n == 7 || n == 8:
		w.tick()
	case n == 9 && c.State == Dead && c.HasCopy:
		w.apply(id, Event{Kind: Replay}, nil)
	case n > 16 && w.mustPlan:
		w.plan()
	case !faulty:
	case n == 10 || n == 11:
		w.send()
	case n == 12 && len(w.queue) > 0:
		w.take(&w.queue)
	case n == 13 && len(w.queue) > 0:
		m := w.take(&w.queue)
		w.queue = append(w.queue, m, m)
	case n == 14:
		w.discard(id)
	case n == 15 && w.inbox[id]:
		delete(w.inbox, id)
	}
}

// discard also gives up on the messages that only the discarded one could have named, if it has no copy.
func (w *orderedWorld) discard(id wire.MessageID) {
	w.apply(id, Event{Kind: Discard}, nil)
	if c := w.cases[id]; c.Outcome == Discarded && !c.HasCopy {
		for _, m := range w.committed[:c.Position] {
			if earlier, exists := w.cases[m.ID()]; m.Topic == id.Topic && (!exists || earlier.State == Closed) {
				w.dropped[m.ID()] = true
			}
		}
	}
}

func (w *orderedWorld) isFinished() bool {
	return !slices.ContainsFunc(w.committed, func(m wire.Message) bool {
		return w.isRead(m.Topic) && !slices.Contains(w.effects, m.ID()) && !w.dropped[m.ID()]
	})
}

func TestOrderedMessagesTakeEffectOnceInCommitOrderAndNoneWaitsForEver(t *testing.T) {
	t.Parallel()
	var effects, drops int
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := &orderedWorld{
			T: t, random: random, now: time.Date(2026, time.May, 1, 0, 0, 0, 0, time.UTC), reads: orderedTopics[:1+random.IntN(3)],
			policy: Policy{
				MaxResends: 2, Backoff: topology.Backoff{First: time.Second, Factor: 1, Max: time.Second}, HasUpstream: true,
				TTL: time.Duration(random.IntN(2)) * 8 * time.Second, CheckAfter: time.Second, Grace: time.Second,
				Horizon: 20 * time.Second, Manual: random.IntN(4) == 0,
			},
			inbox: map[wire.MessageID]bool{}, receipts: map[wire.MessageID]bool{}, dropped: map[wire.MessageID]bool{},
			cases: map[wire.MessageID]Case{}, orders: map[wire.MessageID]*wire.Order{}, skipped: map[string]int64{},
		}
		w.send()
		for range 150 {
			w.step(true)
		}
		for steps := 0; !w.isFinished(); steps++ {
			if w.step(false); steps > 100_000 {
				t.Fatalf("seed %d does not finish; the effects are %v, and the cases %+v", seed, w.effects, w.cases)
			}
		}
		maps.DeleteFunc(w.dropped, func(_ wire.MessageID, dropped bool) bool { return !dropped })
		effects, drops = effects+len(w.effects), drops+len(w.dropped)
	}
	if effects < 1000 || drops < 100 {
		t.Errorf("only %d effects and %d dropped messages were tested", effects, drops)
	}
}
