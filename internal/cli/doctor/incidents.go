package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

// freshIncident is how long a recorded incident is a problem. After that it is a warning.
const freshIncident = 5 * time.Minute

// checkIncidents reports the incidents that it finds now, and those that the callback service has recorded.
func (d *doctor) checkIncidents(ctx context.Context, e *findings) (string, error) {
	if err := d.needServers(); err != nil {
		return "", err
	}
	current, probeErr := d.findIncidents(ctx)
	for _, i := range current {
		what, remedy := topology.Describe(i)
		e.add(problem, remedy, "%s", what)
	}
	recorded, err := d.db.RecentIncidents(ctx)
	for _, i := range recorded {
		if slices.Contains(current, i.Incident) || !d.Domains.Has(string(i.Domain)) {
			continue
		}
		status := warning
		if i.Age < freshIncident.Seconds() && i.Kind != msgdb.NoPermission {
			status = problem
		}
		what, remedy := topology.Describe(i.Incident)
		e.add(status, remedy, "%s (last seen at %s)", what, input.LocalTime(i.LastAt))
	}
	if probeErr != nil {
		e.add(warning, "check the broker for a memory or disk alarm, and the broker user's permissions",
			"cannot test the exchanges: %v", probeErr)
	}
	return "no policy, lost queue or second deployment was noticed in the last 24 hours", err
}

func (d *doctor) findIncidents(ctx context.Context) (found []msgdb.Incident, _ error) {
	topics := d.topics
	if d.cfg != nil {
		topics = slices.Concat(topics, msgdb.NewTopics(d.cfg.Spec))
	}
	for _, domain := range msgdb.DomainsOf(topics) {
		more, err := d.findDomainIncidents(ctx, domain)
		found = append(found, more...)
		if err != nil {
			return found, err
		}
	}
	return found, nil
}

func (d *doctor) findDomainIncidents(ctx context.Context, domain wire.Domain) ([]msgdb.Incident, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := topology.CheckClaim(ctx, d.link, d.db, domain)
	if other, ok := errors.AsType[topology.IncidentError](err); ok {
		return []msgdb.Incident{other.Incident}, nil
	}
	if err != nil {
		return nil, err
	}
	return topology.FindAlternateExchanges(ctx, d.link, domain)
}
