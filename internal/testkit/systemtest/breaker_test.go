package systemtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/topology"
)

var (
	byAnn     = input.By{Actor: "ann", Reason: "fixed"}
	errBroken = errors.New("broken")
)

// brokenShop is a shop whose billing fails every order until it is fixed.
type brokenShop struct {
	*shop
	*ops.Admin
	tries *running
	fixed atomic.Bool
	keys  []string
}

// breakBilling returns once the breaker has tripped on 60 orders, which may have two resends each.
func breakBilling(t *testing.T, cfg setup) *brokenShop {
	t.Helper()
	cfg.Topic.CheckAfter, cfg.Topic.MaxResends = never, new(2)
	if cfg.Topic.Backoff.First == 0 {
		cfg.Topic.Backoff = topology.Backoff{First: 2 * time.Second, Factor: 1}
	}
	s := &brokenShop{shop: startShop(t, cfg), keys: numbered("order", 60)}
	s.Admin = s.operator()
	s.tries = s.consume(subscription{Tries: 1}, func(_ context.Context, d delivery) error {
		if s.fixed.Load() {
			return nil
		}
		return fmt.Errorf("order %s has no address", d.Key)
	})
	s.pay(s.keys...)
	s.waitForPause("the breaker to trip", func(p ops.Pause) bool { return p.Breaker })
	// Failures that are stored only after a resumption would trip the breaker again.
	s.waitForCount("failures in the breaker's count", len(s.keys), func() int {
		return s.count(`SELECT max(recent_failed)::int FROM ` + s.MessageDB.Schema + `.groups`)
	})
	return s
}

func (s *shop) operator() *ops.Admin {
	db, _ := s.messageDB()
	return ops.New(ops.Config{DB: db})
}

func (s *brokenShop) waitForPause(what string, want func(ops.Pause) bool) {
	s.t.Helper()
	s.WaitFor(what, func() error {
		pauses, err := s.Pauses(s.t.Context(), s.topic, "billing")
		if err == nil && !want(pauses[0]) {
			err = fmt.Errorf("it is %+v", pauses[0])
		}
		return err
	})
}

// pausesOnRecord returns the audit's pauses and resumptions, oldest first.
func (s *shop) pausesOnRecord() (lines []string) {
	db, _ := s.messageDB()
	actions, err := db.Actions(s.t.Context(), msgdb.ActionFilter{}, 100)
	must(s.t, err)
	for _, a := range slices.Backward(actions) {
		if a.Kind == "pause" || a.Kind == "resume" {
			lines = append(lines, fmt.Sprintf("%s by %s: %s", a.Kind, a.Actor, a.Reason))
		}
	}
	return lines
}

func TestABrokenHandlerIsProbedOneMessageAtATimeAndResumedWhenOneIsHandled(t *testing.T) {
	t.Parallel()
	for name, copies := range map[string]bool{"from the loader": false, "from copies": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := breakBilling(t, setup{Copies: copies})
			s.StartCallback()
			status, err := s.Status(t.Context(), s.topic, s.keys[0])
			must(t, err)
			says(t, status[0].WaitsFor, "a probe to be handled")

			// Without the breaker, every case would have used both of its resends during these probes.
			s.waitForCount("probes", 3, func() int { return s.rows("cases WHERE forgiven > 0") })
			equal(t, "dead cases", s.rows("cases WHERE state = 'dead'"), 0)
			equal(t, "probes within a second of another", s.count(fmt.Sprintf(`
				SELECT count(*) FROM (SELECT at - lag(at) OVER (ORDER BY at) AS gap FROM %[1]s.case_events e JOIN %[1]s.cases c ON c.id = e.case_id
					WHERE kind = 'resent' AND forgiven > 0 AND e.attempts = c.attempts) probes WHERE gap < interval '1 second'`, s.MessageDB.Schema)), 0)

			s.fixed.Store(true)
			s.billing.WaitForReceipt(s.keys...)
			same(t, "the audit", s.pausesOnRecord(), "pause by breaker: it failed 100% of its recent messages", "resume by breaker: a probe was handled")
			s.waitForLog("the breaker paused", "group=billing")
		})
	}
}

func TestTheProbeIsTheLongestDueCaseWhetherWaitingOrStuck(t *testing.T) {
	t.Parallel()
	s := breakBilling(t, setup{Topic: topology.Topic{Backoff: topology.Backoff{First: time.Hour}}})
	s.StopCallback()
	for key, set := range map[string]string{
		s.keys[0]: `due_at = now() - interval '1 second'`,
		s.keys[1]: `due_at = now() - interval '1 minute', state = 'stuck'`,
	} {
		s.exec(fmt.Sprintf(`UPDATE %s.cases SET %s WHERE key = '%s'`, s.MessageDB.Schema, set, key))
	}

	db, billing := s.messageDB()
	probes, err := db.ClaimProbe(t.Context(), billing, time.Minute)
	must(t, err)
	if len(probes) != 1 || probes[0].Key != s.keys[1] {
		t.Errorf("claimed %+v, want the stuck case, which has been due for longer", probes)
	}
}
