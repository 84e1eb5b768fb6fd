package broker

import (
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// While a topic is busy, its packer asks the broker again whether it may pack. These are the waits after each answer.
	askAfterYes = time.Second
	askAfterNo  = 5 * time.Second
	// yesLasts is how long after a yes the packer may make packs.
	yesLasts = 2 * askAfterYes

	// When a pack of at least largePack messages is confirmed, its senders often send again at once. The next pack
	// waits up to regroupTime for them. Otherwise they would split into two halves, which wait for each other.
	largePack   = 8
	regroupTime = 2 * time.Millisecond
)

// packer joins a topic's messages into packs, if the topic allows that. Messages that become ready while an earlier
// one is unconfirmed wait for that confirm, or until they fill a pack. So a quiet topic sends single messages at once.
//
// A sender does not know the topic's settings, so the packer asks the broker: it publishes an empty check frame with
// [wire.PacksRoute], and a confirm without a return means yes. The packs themselves use the topic's ordinary routing
// key. With a key of their own, a pack could reach only some groups while the bindings change.
type packer struct {
	p     *Publisher
	topic string

	mu           sync.Mutex
	waiting      []*publish
	waitingBytes int
	inFlight     int
	allowed      bool
	asking       bool
	answeredAt   time.Time
	// expected is how many messages the next pack waits for. It is reset to 0 after regroupTime.
	expected int
	regroup  *time.Timer
}

func (p *Publisher) packer(topic string) *packer {
	p.mu.Lock()
	defer p.mu.Unlock()
	k := p.packers[topic]
	if k == nil {
		k = &packer{p: p, topic: topic}
		k.regroup = time.AfterFunc(regroupTime, func() { k.advance(func() { k.expected = 0 }) })
		k.regroup.Stop()
		p.packers[topic] = k
	}
	return k
}

// add takes a publish whose buffer space is reserved. Call [packer.flush] after the last one.
func (k *packer) add(pub *publish) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.waiting = append(k.waiting, pub)
	k.waitingBytes += wire.PackedSize(pub.Publishing)
}

// flush sends the messages that need not wait.
func (k *packer) flush() { k.advance(func() {}) }

// advance calls change under the lock, and then sends what is due. It queues the publishes under the lock, so that
// they keep their order.
func (k *packer) advance(change func()) {
	var stopped []*publish
	send := func(pub *publish) {
		if !k.p.tryEnqueue(pub) {
			stopped = append(stopped, pub)
		}
	}
	k.mu.Lock()
	change()
	busy, age := len(k.waiting) > 0 && len(k.waiting)+k.inFlight > 1, time.Since(k.answeredAt)
	if busy && !k.asking && (age > askAfterNo || k.allowed && age > askAfterYes) {
		k.asking = true
		send(k.question())
	}
	for mayPack := k.allowed && age <= yesLasts; k.isDue(mayPack); k.inFlight++ {
		messages := k.take(mayPack)
		pub := k.join(messages)
		pub.packer, pub.messages, k.expected = k, len(messages), 0
		send(pub)
	}
	k.mu.Unlock()
	for _, pub := range stopped {
		k.p.finish(pub, ErrStopped)
	}
}

// answered records the broker's answer to a publish of n messages.
func (k *packer) answered(n int) {
	k.advance(func() {
		k.inFlight--
		if n >= largePack {
			k.expected = n + len(k.waiting)
			k.regroup.Reset(regroupTime)
		}
	})
}

// isDue reports whether the oldest waiting message should be sent now.
func (k *packer) isDue(mayPack bool) bool {
	isTurn := k.inFlight == 0 && len(k.waiting) >= k.expected
	switch {
	case len(k.waiting) == 0:
		return false
	case !k.allowed, len(k.waiting) == 1 && isTurn:
		return true
	case !mayPack: // wait for the new answer
		return false
	}
	return isTurn || len(k.waiting) >= wire.MaxPack || k.waitingBytes >= wire.PackBytes
}

// take removes the oldest waiting message, and if mayPack is true also as many more as fit in a pack.
func (k *packer) take(mayPack bool) []*publish {
	n, bytes := 1, wire.PackedSize(k.waiting[0].Publishing)
	for ; mayPack && n < min(len(k.waiting), wire.MaxPack); n++ {
		size := wire.PackedSize(k.waiting[n].Publishing)
		if bytes+size > wire.PackBytes {
			break
		}
		bytes += size
	}
	taken := k.waiting[:n:n]
	k.waiting, k.waitingBytes = k.waiting[n:], k.waitingBytes-bytes
	if len(k.waiting) == 0 {
		k.waiting = nil // so that the array does not keep the bodies alive
	}
	return taken
}

func (k *packer) question() *publish {
	head := wire.Head{Kind: wire.Check, Topic: k.topic}
	out := Outgoing{Exchange: head.Exchange(), Route: wire.PacksRoute(k.topic), Publishing: head.Publishing(nil)}
	// The first question is published alone, because a sender of only rapid messages may have no permission for this exchange.
	return &publish{Outgoing: out, alone: k.answeredAt.IsZero(), done: func(err error) {
		k.advance(func() { k.asking, k.allowed, k.answeredAt = false, err == nil, time.Now() })
	}}
}

// join returns one publish that carries the messages. The broker's answer applies to each of them.
func (k *packer) join(messages []*publish) *publish {
	if len(messages) == 1 {
		return messages[0]
	}
	parts := make([]amqp.Publishing, len(messages))
	for i, m := range messages {
		parts[i], m.Publishing = m.Publishing, amqp.Publishing{}
	}
	out := Outgoing{Exchange: messages[0].Exchange, Route: messages[0].Route, Publishing: wire.Pack(parts)}
	return &publish{Outgoing: out, done: func(err error) {
		for _, m := range messages {
			k.p.finish(m, err)
		}
	}}
}
