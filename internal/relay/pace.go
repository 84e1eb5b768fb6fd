package relay

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

// pacePeriod is how much time one statement reserves, and how late a request may start after its turn.
const pacePeriod = 100 * time.Millisecond

// pacer spaces the requests of all replicas evenly. It reserves short periods in the message DB, and hands out the
// turns within them. Turns that are not used in time are dropped, so an idle group saves up no burst.
type pacer struct {
	gap time.Duration
	// reserve returns how long it is until the reserved period begins.
	reserve  func(ctx context.Context, length time.Duration) (time.Duration, error)
	database *lifecycle.Loop

	// first is held by the request that is next in line, and guards the fields below.
	first     *semaphore.Weighted
	next, end time.Time
}

// wait returns nil when a request may start. It waits while the message DB is down, and fails only when ctx ends.
func (p *pacer) wait(ctx context.Context) error {
	if err := p.first.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.first.Release(1)
	for ctx.Err() == nil {
		if !p.next.Before(p.end) {
			if err := p.database.Retry(ctx, p.renew); err != nil {
				return err
			}
		}
		if early := time.Until(p.next); early > 0 && !lifecycle.Sleep(ctx, early) {
			break
		}
		late := time.Since(p.next)
		p.next = p.next.Add(p.gap)
		if late <= pacePeriod {
			return nil
		}
	}
	return ctx.Err()
}

func (p *pacer) renew(ctx context.Context) error {
	length := max(pacePeriod.Truncate(p.gap), p.gap)
	wait, err := p.reserve(ctx, length)
	if err == nil {
		p.next = time.Now().Add(wait)
		p.end = p.next.Add(length)
	}
	return err
}
