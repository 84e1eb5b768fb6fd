package topology

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// Domains selects the topics of some domains. An empty list selects all topics.
type Domains []wire.Domain

// Has reports whether a topic, or a domain, is selected.
func (d Domains) Has(name string) bool { return len(d) == 0 || slices.Contains(d, wire.DomainOf(name)) }

// Spec returns the selected topics of a spec, and the upstreams that they name.
func (d Domains) Spec(all topology.Spec) topology.Spec {
	if len(d) == 0 {
		return all
	}
	topics := slices.DeleteFunc(slices.Clone(all.Topics), func(t topology.Topic) bool { return !d.Has(t.Name) })
	upstreams := slices.DeleteFunc(slices.Clone(all.Upstreams), func(u topology.Upstream) bool {
		return !slices.ContainsFunc(topics, func(t topology.Topic) bool { return t.Upstream == u.Name })
	})
	return topology.Spec{Upstreams: upstreams, Topics: topics}
}

// Stored returns the selected topics of the message DB.
func (d Domains) Stored(ctx context.Context, db *msgdb.DB) ([]*msgdb.Topic, error) {
	topics, err := db.Topics(ctx)
	return slices.DeleteFunc(topics, func(t *msgdb.Topic) bool { return !d.Has(t.Name) }), err
}

// UnknownDomainError means that a selected domain has no topic in the file or in the message DB.
type UnknownDomainError struct {
	Domain wire.Domain
	Known  []string
}

func (e UnknownDomainError) Error() string {
	text := fmt.Sprintf("neither the file nor the message DB has a topic in domain %q", e.Domain)
	if len(e.Known) == 0 {
		return text + "; add one to the file"
	}
	return text + "; name one of " + strings.Join(e.Known, ", ")
}

// check returns an [UnknownDomainError] for a mistyped domain, which would otherwise have nothing to change.
func (d Domains) check(ctx context.Context, db *msgdb.DB, spec topology.Spec) error {
	if len(d) == 0 {
		return nil
	}
	stored, err := db.Topics(ctx)
	if err != nil {
		return err
	}
	var known []string
	for _, t := range append(stored, msgdb.NewTopics(spec)...) {
		include(&known, string(wire.DomainOf(t.Name)))
	}
	for _, domain := range d {
		if !slices.Contains(known, string(domain)) {
			return UnknownDomainError{Domain: domain, Known: slices.Sorted(slices.Values(known))}
		}
	}
	return nil
}

// DomainsNotInSpec returns the domains from which the plan would remove topics, and of which its spec has no topic.
func (p Plan) DomainsNotInSpec() (names []string) {
	for _, c := range p.Changes {
		domain := wire.DomainOf(c.Topic)
		if c.Action == ActionRemove && len(Domains{domain}.Spec(p.spec).Topics) == 0 {
			include(&names, string(domain))
		}
	}
	return names
}
