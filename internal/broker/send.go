package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/backstopmq/backstop/internal/wire"
)

// Send publishes messages of one topic to one group, or to all groups if group is empty. Each message gets a check
// unless it is rapid. Send blocks only if the buffer is full. It calls done once for each message, when the broker
// has answered for both the message and its check. done must not block.
func (p *Publisher) Send(ctx context.Context, group string, msgs []wire.Message, done func(i int, err error)) {
	p.send(ctx, group, msgs, false, done)
}

// SendStored is like [Publisher.Send], for messages that a database keeps until done is called with nil. Their checks
// are not urgent, so they are batched for the linger time, like events.
//
// Such a message is published again after a failure, to all queues. So if one queue refuses it, SendStored publishes
// a check on [wire.RefusedRoute], which opens a case for that group alone. If that check is confirmed, it reports success.
func (p *Publisher) SendStored(ctx context.Context, msgs []wire.Message, done func(i int, err error)) {
	p.send(ctx, "", msgs, true, func(i int, refusal error) {
		if !errors.Is(refusal, errNacked) {
			done(i, refusal)
			return
		}
		head := wire.Head{Kind: wire.Check, Topic: msgs[i].Topic, Refused: true}
		p.frame(NoWait(), head, []wire.Item{msgs[i].Check()}, true, func(_ int, err error) {
			if err == nil {
				refusal = nil
			}
			done(i, refusal)
		})
	})
}

func (p *Publisher) send(ctx context.Context, group string, msgs []wire.Message, lingers bool, done func(i int, err error)) {
	if len(msgs) == 0 {
		return
	}
	answers := make([]answer, len(msgs))

	// Publish the checks first. If the process dies before the messages are sent, the checks cause resends.
	checks := p.framer(wire.Head{Kind: wire.Check, Topic: msgs[0].Topic, Group: group})
	for i, m := range msgs {
		a := &answers[i]
		a.index, a.done, a.awaited = i, done, 1
		if m.Source != wire.FromNowhere {
			a.awaited++
			checks.put(ctx, m.Check(), lingers, a.add)
		}
	}
	if !lingers {
		checks.release()
	}
	var waiting *packer
	for i, m := range msgs {
		k, err := p.accept(ctx, To(group, m), answers[i].add)
		if err != nil {
			answers[i].add(err)
		}
		waiting = cmp.Or(k, waiting)
	}
	if waiting != nil {
		waiting.flush()
	}
}

// answer combines the broker's answers for one message and its check.
type answer struct {
	index int
	done  func(i int, err error)

	mu      sync.Mutex
	awaited int
	err     error
}

func (a *answer) add(err error) {
	a.mu.Lock()
	a.err = cmp.Or(a.err, err)
	a.awaited--
	last := a.awaited == 0
	a.mu.Unlock()
	if last {
		a.done(a.index, a.err)
	}
}

// Results collects the answers to n publishes, for a caller that waits for them.
type Results struct {
	p       *Publisher
	all     chan struct{}
	mu      sync.Mutex
	errs    []error // errNoResult until there is a result
	missing int
}

var errNoResult = errors.New("no result yet")

// Expect returns a collector for the results of the next n publishes.
func (p *Publisher) Expect(n int) *Results {
	r := &Results{p: p, all: make(chan struct{}), errs: slices.Repeat([]error{errNoResult}, n), missing: n}
	if n == 0 {
		close(r.all)
	}
	return r
}

// Done records the result of publish i. Call it once for each publish.
func (r *Results) Done(i int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs[i] = err
	if r.missing--; r.missing == 0 {
		close(r.all)
	}
}

// Wait returns the result of each publish. A publish that has no result when ctx ends gets an error that says what
// the publisher is waiting for.
func (r *Results) Wait(ctx context.Context) []error {
	select {
	case <-r.all:
		return r.errs
	case <-ctx.Done():
	}
	late := r.p.explain("not confirmed in time", ctx.Err())
	r.mu.Lock()
	defer r.mu.Unlock()
	errs := slices.Clone(r.errs)
	for i, err := range errs {
		if errors.Is(err, errNoResult) {
			errs[i] = late
		}
	}
	return errs
}

// PublishAll publishes outs, and returns the results of [Results.Wait].
func (p *Publisher) PublishAll(ctx context.Context, outs ...Outgoing) []error {
	results := p.Expect(len(outs))
	for i, out := range outs {
		if err := p.Publish(ctx, out, func(err error) { results.Done(i, err) }); err != nil {
			results.Done(i, err)
		}
	}
	return results.Wait(ctx)
}

// SendAll calls [Publisher.Send], and returns the results of [Results.Wait].
func (p *Publisher) SendAll(ctx context.Context, group string, msgs []wire.Message) []error {
	results := p.Expect(len(msgs))
	p.Send(ctx, group, msgs, results.Done)
	return results.Wait(ctx)
}

// NoWait returns a context with which a publish fails at once if the buffer is full.
func NoWait() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errNoWait)
	return ctx
}
