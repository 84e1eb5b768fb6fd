//go:build slow

package relay_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestADomainThatGetsNoConfirmsHoldsUpNoRowsOfAnother(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		groups := []topology.Group{{Name: "audit"}}
		s := &site{t: t, mysql: mysql, System: backstoptest.New(t, backstoptest.Config{MySQL: mysql, Topics: []topology.Topic{
			{Name: paid, Groups: groups, CheckAfter: time.Hour}, {Name: "users.joined", Groups: groups, CheckAfter: time.Hour},
		}})}
		joined := s.Topic("users.joined")
		for _, topic := range []string{s.own(paid), joined} {
			s.Consume(func(c *consumer.Consumer) error {
				return consumer.Handle(c, consumer.Subscription[[]byte]{Topic: topic, Group: "audit"},
					func(context.Context, consumer.Delivery[[]byte]) error { return nil })
			})
		}
		link, loop := testlink.New(t, s.BrokerURL), lifecycle.NewLoop("publish the outbox", s.Log)
		s.Go(func(ctx context.Context) error {
			return bizdb.Relay(ctx, bizdb.RelayConfig{
				BrokerURL: link.URL + "?heartbeat=60", // so that a silent connection lasts for 90 s
				DB:        s.DB, Loop: loop, Log: s.Log,
				Routes: func() bizdb.Routes { return bizdb.Routes{s.own(paid): {}, joined: {}} },
			})
		})
		s.send(paid, "first")
		s.awaitStates("no rows")

		// Only the domain of orders has a connection so far.
		link.HalfOpen()
		s.send(paid, "unconfirmed")
		reportsOutage := func() error { return hasAll(fmt.Sprint(loop.Err()), "confirmed nothing") }
		s.WaitFor("the relay to report the outage", reportsOutage)

		// Each kind of row has more than a batch of orders in front of the other domain's row.
		stored, sent := numbered("stored", 600), numbered("sql", 1000)
		s.leaveRows(paid, stored...)
		s.leaveRows(joined, "stored")
		before := s.unpublished(s.own(paid))
		must(t, backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error {
			for _, key := range sent {
				if _, err := tx.ExecContext(t.Context(), s.sendSQL(), s.own(paid), key, "{}"); err != nil {
					return err
				}
			}
			return nil
		}))
		s.send(joined, "sql")
		s.WaitFor("the other domain's rows to be published", func() (err error) {
			for _, row := range s.unpublished(joined) {
				err = errors.Join(err, fmt.Errorf("row %q is %s", row.Key, row.State))
			}
			return err
		})
		s.Group("users.joined", "audit").WaitForReceipt("stored", "sql")

		after := s.unpublished(s.own(paid))
		if want := len(before) + len(sent); len(after) != want {
			t.Fatalf("%d orders are waiting, want %d", len(after), want)
		}
		if !slices.Equal(after[1:len(before)], before[1:]) {
			t.Error("a sweep has claimed stored orders during their domain's outage")
		}
		if i := slices.IndexFunc(after, func(r bizdb.OutboxRow) bool { return r.Refusals > 0 }); i >= 0 {
			t.Errorf("the outage has used a try of %+v", after[i])
		}
		must(t, reportsOutage())

		link.Cut()
		link.Restore()
		s.Group(paid, "audit").WaitForReceipt(slices.Concat(stored, sent, []string{"unconfirmed"})...)
		s.WaitFor("the relay to report no outage", loop.Err)
	})
}

// leaveRows commits stored sends that only a sweep publishes.
func (s *site) leaveRows(topic string, keys ...string) {
	s.t.Helper()
	idle, err := upstream.New(upstream.Config{
		BrokerURL: s.BrokerURL, DB: s.DB, Log: s.Log, Outbox: upstream.OutboxConfig{SweepEvery: 10 * time.Millisecond},
	})
	must(s.t, err)
	stored := s.goTopic(idle, upstream.TopicConfig[[]byte]{Name: topic})
	must(s.t, backstop.InTx(s.t.Context(), s.DB, func(tx *backstop.Tx) error {
		return stored.SendTx(s.t.Context(), tx, messages(keys...)...)
	}))
}

func (s *site) unpublished(topic string) []bizdb.OutboxRow {
	s.t.Helper()
	rows, err := bizdb.ListOutbox(s.t.Context(), s.DB, bizdb.OutboxFilter{Topic: topic}, 0)
	must(s.t, err)
	return rows
}
