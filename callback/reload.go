package callback

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/topology"
)

// Reload gives a running service a new Spec. The service uses the Spec's upstreams from then on, and adds its new
// topics and groups for all replicas.
//
// Reload changes no stored setting, removes nothing and adopts no exchange or queue. It leaves a topic with such a
// difference as it is, and logs a warning; "backstop topology apply" makes the change. An upstream that is no longer
// in the Spec stays for as long as a stored topic names it.
//
// After an error, the service keeps its upstreams, and it is safe to call Reload again. Reload fails if the Spec is
// invalid, a server is unavailable, a new domain cannot be used, or [Service.Run] has not stored the first Spec yet.
func (s *Service) Reload(ctx context.Context, spec topology.Spec) error {
	if err := s.reload(ctx, spec); err != nil {
		return fmt.Errorf("callback: reload: %w", err)
	}
	return nil
}

func (s *Service) reload(ctx context.Context, spec topology.Spec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	select {
	case <-s.specAdded:
	default:
		return errors.New("the service has not started yet; try again when it is ready")
	}
	s.reloading.Lock()
	defer s.reloading.Unlock()

	stored, err := s.topics(ctx)
	if err != nil {
		return err
	}
	var additions []*msgdb.Topic
	needApply := map[string]string{}
	for _, t := range msgdb.NewTopics(spec) {
		if difference := msgdb.CompareForAddition(stored[t.Name], t); difference.Adds {
			additions = append(additions, t)
		} else if difference.NeedsApply != "" {
			needApply[t.Name] = difference.NeedsApply
		}
	}
	if err := s.storeAdditions(ctx, additions); err != nil {
		return err
	}
	s.setUpstreams(spec.WithDefaults().Upstreams, stored)
	if len(additions) > 0 {
		lifecycle.Wake(s.repair)
	}
	for _, name := range slices.Sorted(maps.Keys(needApply)) {
		s.log.Warn(`a reload does not make this change; see "backstop topology plan", and then apply it`,
			"topic", name, "change", needApply[name])
	}
	return nil
}

// storeAdditions first makes sure that the topics' domains can be used. A stored topic that cannot be declared
// would make every replica unready.
func (s *Service) storeAdditions(ctx context.Context, topics []*msgdb.Topic) error {
	if len(topics) == 0 {
		return nil
	}
	link := s.dialer.Link("callback reload")
	defer link.Close()
	for _, l := range itopology.Of(topics) {
		if err := itopology.CheckClaim(ctx, link, s.db, l.Domain); err != nil {
			return err
		}
		if err := l.DeclareExchanges(ctx, link); err != nil {
			return fmt.Errorf("domain %s: %w", l.Domain, err)
		}
	}
	return s.db.StoreAdditions(ctx, topics)
}

// setUpstreams replaces the clients of the upstreams that have changed. The others keep their rate limiters.
func (s *Service) setUpstreams(wanted []topology.Upstream, stored map[string]*msgdb.Topic) {
	old, next := *s.upstreams.Load(), upstreamClients{}
	for _, u := range wanted {
		client := old[u.Name]
		if client == nil || client.Upstream != u {
			client = newUpstream(u, s.transport)
		}
		next[u.Name] = client
	}
	for _, t := range stored {
		if !t.Removed() && next[t.Upstream] == nil && old[t.Upstream] != nil {
			next[t.Upstream] = old[t.Upstream]
			s.log.Warn("this upstream is no longer configured, but a topic still needs it; it stays until the next restart",
				"upstream", t.Upstream, "topic", t.Name)
		}
	}
	s.upstreams.Store(&next)
}
