package ops_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// replayShop is a whole system. Its loader finds the keys that start with
// "order", and its handler fails on those that end with the broken suffix.
type replayShop struct {
	*ops.Admin
	t       *testing.T
	sys     *backstoptest.System
	dialer  *broker.Dialer
	topic   string
	paid    *upstream.Topic[int]
	billing *backstoptest.Group
	broken  atomic.Pointer[string]
}

func newReplayShop(t *testing.T) *replayShop {
	t.Helper()
	t.Parallel()
	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{{
		Name: "orders.paid", Upstream: "shop", Groups: []topology.Group{{Name: "billing"}},
		MaxResends: new(0), Backoff: topology.Backoff{First: 2 * time.Minute, Factor: 1}, CheckAfter: 10 * time.Minute,
	}}})
	s := &replayShop{t: t, sys: sys, topic: sys.Topic("orders.paid"), billing: sys.Group("orders.paid", "billing")}
	var err error
	s.dialer, err = broker.NewDialer(sys.BrokerURL, nil)
	s.must(err)
	s.Admin = ops.New(ops.Config{DB: dbtest.Open(t, msgdb.Config{URL: sys.MessageDB.URL, Schema: sys.MessageDB.Schema}), Broker: s.dialer, Log: sys.Log})
	t.Cleanup(s.Close)
	s.paid, err = upstream.NewTopic(sys.Upstream(upstream.Config{}), upstream.TopicConfig[int]{
		Name: s.topic,
		Load: func(_ context.Context, keys []string) (found []backstop.Message[int], _ error) {
			for _, key := range keys {
				if strings.HasPrefix(key, "order") {
					found = append(found, backstop.Message[int]{Key: key})
				}
			}
			return found, nil
		},
	})
	s.must(err)
	_, err = sys.DB.ExecContext(t.Context(), `CREATE TABLE invoices (key text)`)
	s.must(err)
	sys.Consume(func(c *consumer.Consumer) error {
		return consumer.HandleTx(c, consumer.Subscription[int]{Topic: s.topic, Group: "billing", Tries: 1}, s.bill)
	})
	return s
}

func (s *replayShop) bill(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[int]) error {
	if suffix := s.broken.Load(); suffix != nil && strings.HasSuffix(d.Key, *suffix) {
		return fmt.Errorf("bill %s: customer %x has no address", d.Key, time.Now().UnixNano())
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES ($1)`, d.Key)
	return err
}

func (s *replayShop) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *replayShop) send(keys ...string) {
	msgs := make([]backstop.Message[int], len(keys))
	for i, key := range keys {
		msgs[i].Key = key
	}
	s.must(s.paid.Send(s.t.Context(), msgs...))
}

func (s *replayShop) replayAndWait(req bulk.ReplayRequest, patience time.Duration, want bulk.Report) bulk.Report {
	s.t.Helper()
	req.Topic, req.Wait, req.TimeoutSeconds = s.topic, true, patience.Seconds()
	got, err := s.Replay(s.t.Context(), req, nil)
	s.must(err)
	wantCounts(s.t, got, want)
	return got
}

func (s *replayShop) wantInvoices(want map[string]int) {
	s.t.Helper()
	rows, err := s.sys.DB.QueryContext(s.t.Context(), `SELECT key FROM invoices`)
	s.must(err)
	defer rows.Close()
	got := map[string]int{}
	for rows.Next() {
		var key string
		s.must(rows.Scan(&key))
		got[key]++
	}
	if s.must(rows.Err()); !maps.Equal(got, want) {
		s.t.Errorf("the invoices are %v, want %v", got, want)
	}
}

func TestOneBugIsOneCauseAndIsReplayedInSteps(t *testing.T) {
	s := newReplayShop(t)
	keys := numberedKeys(50)
	s.broken.Store(new(""))
	s.send(keys...)
	var causes []ops.Cause
	s.sys.WaitFor("one cause of all", func() (err error) {
		if causes, err = s.Causes(t.Context(), input.Filter{}, 0); err == nil && (len(causes) != 1 || causes[0].Dead != len(keys)) {
			err = fmt.Errorf("the causes are %+v", causes)
		}
		return err
	})

	s.broken.Store(nil)
	req := replayOf(input.Filter{Cause: causes[0].Cause})
	req.Limit = 10
	s.replayAndWait(req, time.Minute, bulk.Report{Replayed: 10, Handled: 10})
	req.Limit = 0
	s.replayAndWait(req, time.Minute, bulk.Report{Replayed: 40, Handled: 40})
	once := map[string]int{}
	for _, key := range keys {
		once[key] = 1
	}
	s.wantInvoices(once)
}

func TestAWaitReportsEachAnswerAndAPauseHoldsThemBack(t *testing.T) {
	s := newReplayShop(t)
	s.broken.Store(new("bad"))
	pause := ops.PauseRequest{Group: "billing", By: byAnn}
	_, err := s.Pause(t.Context(), pause)
	s.must(err)

	req := replayOf(input.Filter{Keys: []string{"order-never-sent", "order-bad", "typo"}})
	held := s.replayAndWait(req, time.Second, bulk.Report{Replayed: 3, Paused: 3, Pending: 3})
	if last := held.Examples[len(held.Examples)-1]; !strings.Contains(last.Why, "resumed") {
		t.Errorf("got %+v, want it to name the pause", last)
	}
	req.Topic, req.Wait = s.topic, true
	changed := true
	again, err := s.Replay(t.Context(), req, func(step bulk.Step) {
		if step.Waiting {
			if got, err := s.Resume(t.Context(), pause); err != nil || len(got) != 1 || got[0].Paused || got[0].Changed != changed {
				t.Fatalf("resuming gave %+v and %v", got, err)
			}
			changed = false
		}
	})
	s.must(err)
	wantCounts(t, again, bulk.Report{UnderWay: 3, Handled: 1, FailedAgain: 1, NotFound: 1})

	actions, err := s.Audit(t.Context(), ops.AuditFilter{}, 0, 0)
	s.must(err)
	var got []string
	for _, a := range actions {
		got = append(got, a.Action+" "+a.Actor+" "+a.Reason)
	}
	if want := "resume ann fixed, replay ann fixed, pause ann fixed"; strings.Join(got, ", ") != want {
		t.Errorf("the audit has %q, want %q", got, want)
	}
}

func TestAForcedReplayTakesEffectOnceThroughTheInbox(t *testing.T) {
	s := newReplayShop(t)
	s.send("order-1", "order-2")
	s.billing.WaitForReceipt("order-1", "order-2")
	req := replayOf(input.Filter{Group: "billing", Keys: []string{"order-1", "order-2"}})
	s.replayAndWait(req, time.Minute, bulk.Report{AlreadyHandled: 2})

	req.Force, req.Limit = true, 1
	first := s.replayAndWait(req, time.Minute, bulk.Report{Replayed: 1, Handled: 1})
	req.Limit, req.Until = 0, first.StartedAt
	s.replayAndWait(req, time.Minute, bulk.Report{Replayed: 1, LeftOut: 1, Handled: 1})
	s.wantInvoices(map[string]int{"order-1": 2, "order-2": 2})

	req.Keys, req.Until = req.Keys[:1], time.Time{}
	s.replayAndWait(req, time.Minute, bulk.Report{Replayed: 1, Handled: 1})
	s.wantInvoices(map[string]int{"order-1": 3, "order-2": 2})
	if got, err := s.Status(t.Context(), s.topic, "order-1"); err != nil || got[0].State != "handled" || got[0].Generation != 2 || got[0].Repeats != 0 {
		t.Errorf("got %+v and %v, want generation 2 handled, and no fresh send", got, err)
	}
}
