package callback

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire/rpc"
	"github.com/backstopmq/backstop/topology"
)

// upstreamClients holds the client of each upstream, by name.
type upstreamClients map[string]*upstream

// upstreamOf returns the client for a group's resends, or nil if this replica has none.
func (s *Service) upstreamOf(g *msgdb.Group) *upstream {
	return (*s.upstreams.Load())[g.Topic.Upstream]
}

func (s *Service) upstreamSettings() (all []topology.Upstream) {
	for _, u := range *s.upstreams.Load() {
		all = append(all, u.Upstream)
	}
	return all
}

// upstream is a client of one resend endpoint.
type upstream struct {
	topology.Upstream
	client  rpc.UpstreamServiceClient
	limiter *rate.Limiter
	// size is the current batch size. It halves after a failed call and doubles after a successful one, so that a
	// slow loader gets batches that it can finish in time.
	size atomic.Int64
}

func newUpstream(u topology.Upstream, transport http.RoundTripper) *upstream {
	limiter := rate.NewLimiter(rate.Limit(u.Rate), min(u.Batch, u.Rate))
	up := &upstream{Upstream: u, client: rpc.NewClient(transport, u.URL, u.Token), limiter: limiter}
	up.size.Store(int64(limiter.Burst()))
	return up
}

func (u *upstream) batch() int { return int(u.size.Load()) }

// resend gives each attempt an outcome, and returns an error if the upstream is unavailable. u is nil if the
// topic's upstream is not in this replica's spec.
func (u *upstream) resend(ctx context.Context, g *msgdb.Group, attempts []*attempt) error {
	if len(attempts) == 0 {
		return nil
	}
	err := errors.New("it is not in this replica's backstop.yaml; add it under upstreams")
	if u != nil {
		if err = u.ask(ctx, g, attempts); err == nil {
			u.size.Store(int64(min(2*u.batch(), u.limiter.Burst())))
			return nil
		}
		u.size.Store(int64(max(u.batch()/2, 1)))
	}
	err = fmt.Errorf("upstream %q cannot resend: %w", g.Topic.Upstream, err)
	deferAll(attempts, cases.Down, err.Error())
	return err
}

// ask calls the endpoint. If the loader fails, ask splits the batch in half to find the key that fails.
func (u *upstream) ask(ctx context.Context, g *msgdb.Group, attempts []*attempt) error {
	if u.limiter.WaitN(ctx, len(attempts)) != nil {
		deferAll(attempts, cases.Later, "waiting for the upstream's rate limit")
		return nil
	}
	results, err := u.call(ctx, g, attempts)
	cause, loaderFailed := rpc.LoaderFailure(err)
	switch half := len(attempts) / 2; {
	case err == nil:
		for i, a := range attempts {
			a.setOutcome(results[i])
		}
		return nil
	case !loaderFailed: // any other error is an outage
		return err
	case half == 0:
		attempts[0].ends(cases.LoadFailed, cause)
		return nil
	default:
		if err := u.ask(ctx, g, attempts[:half]); err != nil {
			return err
		}
		return u.ask(ctx, g, attempts[half:])
	}
}

func (u *upstream) call(ctx context.Context, g *msgdb.Group, attempts []*attempt) ([]*rpc.ResendResult, error) {
	req := &rpc.ResendRequest{Topic: g.TopicName, Group: g.Name, Items: make([]*rpc.ResendItem, len(attempts))}
	for i, a := range attempts {
		req.Items[i] = &rpc.ResendItem{
			Key: a.Key, Generation: int32(a.Generation), Attempt: int32(a.NextAttempt()), SentAt: a.SentAt.UnixMilli(),
			Replayed: a.Replayed, Headers: a.Headers, Guards: a.Guards, AskOnly: a.step == cases.Ask,
		}
	}
	ctx, cancel := context.WithTimeout(ctx, u.Timeout)
	defer cancel()
	res, err := u.client.Resend(ctx, req)
	if err != nil {
		return nil, err
	}
	if len(res.Results) != len(attempts) {
		return nil, fmt.Errorf("it returned %d results for %d items; it must return one for each", len(res.Results), len(attempts))
	}
	for i, result := range res.Results {
		if result.Key != attempts[i].Key {
			return nil, errors.New("its results do not match the items; return them in the same order, each with its key")
		}
	}
	return res.Results, nil
}

func (a *attempt) setOutcome(r *rpc.ResendResult) {
	switch r.Outcome {
	case rpc.Outcome_OUTCOME_RESENT:
		a.ends(cases.Resent, "from the loader")
	case rpc.Outcome_OUTCOME_LATER:
		a.ends(cases.Later, r.Cause)
	case rpc.Outcome_OUTCOME_NOT_FOUND:
		a.ends(cases.NotFound, "")
	case rpc.Outcome_OUTCOME_ROLLED_BACK:
		a.ends(cases.RolledBack, "")
	case rpc.Outcome_OUTCOME_FAILED:
		a.ends(cases.LoadFailed, "the loaded message cannot be sent: "+r.Cause)
	case rpc.Outcome_OUTCOME_FOUND:
		a.ends(cases.Found, "")
	default:
		a.ends(cases.Down, "the upstream returned an outcome that this release does not know")
	}
}
