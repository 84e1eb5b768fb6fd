package broker

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// Publishers keeps a [Publisher] for each domain, so that a full buffer or a closed channel in one domain does not
// delay the others.
type Publishers struct {
	dialer *Dialer
	role   string
	log    *slog.Logger

	mu       sync.Mutex
	byDomain map[wire.Domain]*Publisher
	start    func(*Publisher) // nil before Start
}

// Publishers returns an empty set of publishers. The role becomes part of their connection names.
func (d *Dialer) Publishers(role string, log *slog.Logger) *Publishers {
	return &Publishers{dialer: d, role: role, log: log, byDomain: map[wire.Domain]*Publisher{}}
}

// For returns the publisher for a topic's domain. Before [Publishers.Start], a publisher only buffers messages.
func (ps *Publishers) For(topic string) *Publisher {
	domain := wire.DomainOf(topic)
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byDomain[domain]
	if p == nil {
		p = newPublisher(ps.dialer.Link(ps.role+" "+string(domain)+" publish"), ps.log.With("domain", domain))
		ps.byDomain[domain] = p
		if ps.start != nil {
			ps.start(p)
		}
	}
	return p
}

// Start connects the existing publishers, and any that are created later. Call it once. The stop function waits up
// to drain for outstanding confirms, fails the remaining publishes, and returns when all publishers have ended.
func (ps *Publishers) Start() (stop func(drain time.Duration)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup

	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.start = func(p *Publisher) { running.Go(func() { p.run(ctx) }) }
	for _, p := range ps.byDomain {
		ps.start(p)
	}

	return func(drain time.Duration) {
		defer time.AfterFunc(drain, cancel).Stop()
		for _, p := range ps.all() {
			p.flush(ctx)
		}
		ps.mu.Lock()
		ps.start = func(p *Publisher) { p.stopped = true }
		ps.mu.Unlock()
		cancel()
		running.Wait()
	}
}

// Err returns nil while the broker accepts publishes in every domain.
func (ps *Publishers) Err() error {
	var errs []error
	for _, p := range ps.all() {
		errs = append(errs, p.Err())
	}
	return errors.Join(errs...)
}

// Outage describes the publishers that are unavailable. It is the zero value if there are none.
type Outage struct {
	Domains []string
	Err     error
	// Total is set if no other domain has a publisher yet.
	Total bool
	// CutOff is set if the connection of every publisher has failed or is blocked, so a new domain would not work either.
	CutOff bool
}

// Outage returns the domains for which [Publisher.Unavailable] reports an error.
func (ps *Publishers) Outage() (o Outage) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	var errs []error
	o.CutOff = len(ps.byDomain) > 0
	for domain, p := range ps.byDomain {
		o.CutOff = o.CutOff && p.cutOff()
		if err := p.Unavailable(); err != nil {
			o.Domains, errs = append(o.Domains, string(domain)), append(errs, err)
		}
	}
	o.Err, o.Total = errors.Join(errs...), len(errs) > 0 && len(errs) == len(ps.byDomain)
	return o
}

func (ps *Publishers) all() []*Publisher {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Collect(maps.Values(ps.byDomain))
}
