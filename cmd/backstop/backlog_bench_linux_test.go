//go:build slow

package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

var waiting = flag.String("waiting", "200000,2000000", "the sizes of the backlogs in BenchmarkBacklog")

const (
	benchCheckAfter = 5 * time.Second
	benchGrace      = 3 * time.Second
	benchToken      = "0123456789abcdef"
	sendBatch       = 500
	firstOrder      = 1_000_000_000
)

// backlogShop is the real program, and an upstream with a loader and ListKeys whose orders are numbered from 0.
type backlogShop struct {
	*site
	serving *process
	db      *sql.DB
	paid    *upstream.Topic[int]
	handled atomic.Int64

	mu sync.Mutex
	// sentAt has the send time of each order, and resentAt the time of each call to the loader for it.
	sentAt   []time.Time
	resentAt map[int][]time.Time
}

func orderKey(n int) string { return fmt.Sprint("order-", firstOrder+n) }

func orderNumber(key string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(key, "order-")) // the benchmark has no other keys
	return n - firstOrder
}

func newBacklogShop(b *testing.B) *backlogShop {
	s := &backlogShop{site: newSite(b), db: dbtest.SQL(b), resentAt: map[int][]time.Time{}}
	up, err := upstream.New(upstream.Config{BrokerURL: s.brokerURL, Token: benchToken})
	must(b, err)
	s.paid, err = upstream.NewTopic(up, upstream.TopicConfig[int]{Name: s.topic, Load: s.load, ListKeys: s.listKeys})
	must(b, err)
	_, handler := up.ResendHandler()
	endpoint := httptest.NewServer(handler)
	b.Cleanup(endpoint.Close)

	must(b, os.WriteFile(s.dir+"/backstop.yaml", fmt.Appendf(nil, `
grace: %v
scheduler: {jobs: {reconcile: 30s}}
upstreams: {shop: {url: %q, token_env: SHOP_TOKEN}}
topics: {%s: {upstream: shop, groups: [billing], check_after: %v}}`, benchGrace, endpoint.URL, s.topic, benchCheckAfter), 0o600))
	s.env = []string{"SHOP_TOKEN=" + benchToken}
	s.build()
	s.serving = s.serve()
	s.serving.answers("/readyz", http.StatusOK)
	b.Cleanup(runInBackground(b, up.Run))
	return s
}

func (s *backlogShop) load(_ context.Context, keys []string) (msgs []backstop.Message[int], _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		s.resentAt[orderNumber(key)] = append(s.resentAt[orderNumber(key)], time.Now())
		msgs = append(msgs, backstop.Message[int]{Key: key})
	}
	return msgs, nil
}

func (s *backlogShop) listKeys(_ context.Context, since, until time.Time) (keys []string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, _ := slices.BinarySearchFunc(s.sentAt, since, time.Time.Compare)
	for n := first; n < len(s.sentAt) && s.sentAt[n].Before(until); n++ {
		keys = append(keys, orderKey(n))
	}
	return keys, nil
}

// send sends the next n orders.
func (s *backlogShop) send(ctx context.Context, n int) error {
	for ; n > 0; n -= sendBatch {
		msgs := make([]backstop.Message[int], min(n, sendBatch))
		s.mu.Lock()
		for i := range msgs {
			msgs[i].Key, s.sentAt = orderKey(len(s.sentAt)), append(s.sentAt, time.Now())
		}
		s.mu.Unlock()
		if err := s.paid.Send(ctx, msgs...); err != nil {
			return err
		}
	}
	return nil
}

func (s *backlogShop) consume(handle func(ctx context.Context, order int) error) (stop func()) {
	c, err := consumer.New(consumer.Config{BrokerURL: s.brokerURL, Log: slog.New(slog.DiscardHandler)})
	must(s.t, err)
	billing := consumer.Subscription[int]{Topic: s.topic, Group: "billing"}
	must(s.t, consumer.Handle(c, billing, func(ctx context.Context, d consumer.Delivery[int]) error {
		defer s.handled.Add(1)
		return handle(ctx, orderNumber(d.Key))
	}))
	return runInBackground(s.t, c.Run)
}

// count runs a query that has ?s in place of the schema.
func (s *backlogShop) count(query string, args ...any) (n int) {
	s.t.Helper()
	must(s.t, s.db.QueryRowContext(s.t.Context(), strings.ReplaceAll(query, "?s", s.schema), args...).Scan(&n))
	return n
}

// await waits until got returns want, for as long as its result changes at least once a minute.
func (s *backlogShop) await(what string, want int, got func() int) {
	s.t.Helper()
	for last := got(); last != want; {
		before := last
		dbtest.Wait(s.t, fmt.Sprint(want, " ", what), func() (bool, any) {
			time.Sleep(500 * time.Millisecond)
			last = got()
			return last != before, last
		})
	}
}

const walPosition = `SELECT pg_current_wal_lsn() - '0/0'`

// BenchmarkBacklog measures what messages cost that wait in their queue until all of them have been checked and
// reconciled. In the baseline, the consumer keeps up. It needs a database server that nothing else uses.
func BenchmarkBacklog(b *testing.B) {
	for i, size := range strings.Split(*waiting, ",") {
		n, err := strconv.Atoi(size)
		must(b, err)
		if i == 0 {
			b.Run("baseline-"+size, func(b *testing.B) { measureBacklog(b, n, false) })
		}
		b.Run("waiting-"+size, func(b *testing.B) { measureBacklog(b, n, true) })
	}
}

func measureBacklog(b *testing.B, n int, wait bool) {
	s := newBacklogShop(b)
	consume := func() { b.Cleanup(s.consume(func(context.Context, int) error { return nil })) }
	_, err := s.db.ExecContext(b.Context(), `CHECKPOINT`)
	must(b, err)
	walBefore := s.count(walPosition)
	if !wait {
		consume()
		for sent := 0; sent < n; sent += sendBatch {
			dbtest.Wait(b, "the consumer to catch up", func() (bool, any) { return sent-int(s.handled.Load()) <= 4*sendBatch, sent })
			must(b, s.send(b.Context(), min(sendBatch, n-sent)))
		}
	} else {
		must(b, s.send(b.Context(), n))
		sent := time.Now()
		s.await("checks", n, func() int {
			return s.count(`SELECT least($1, (SELECT count(*) FROM ?s.cases WHERE last_event = 'check') + coalesce(sum(size), 0))
				FROM ?s.bundles WHERE kind = 'check'`, n)
		})
		dbtest.Wait(b, "a reconcile of all keys", func() (bool, any) {
			return s.count(`SELECT count(*) FROM ?s.job_runs WHERE job = 'reconcile' AND state = 'succeeded' AND started_at > $1`,
				sent.Add(benchCheckAfter)) > 0, nil
		})
		b.ReportMetric(float64(s.count(`SELECT pg_total_relation_size('?s.bundles')`))/float64(n), "bundle-B/msg")
		s.measurePages(b, n)
		consume()
	}
	s.await("handled messages", n, func() int { return min(int(s.handled.Load()), n) })
	s.await("receipts", n, func() int { return s.count(`SELECT count(*) FROM ?s.receipts`) })
	s.await("bundles and open cases", 0, func() int {
		return s.count(`SELECT (SELECT count(*) FROM ?s.bundles) + count(*) FROM ?s.cases WHERE state <> 'closed'`)
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	b.ReportMetric(0, "ns/op")
	for _, figure := range []struct {
		unit         string
		value, limit float64
	}{
		{"%-cases", 100 * float64(s.count(`SELECT count(*) FROM ?s.cases`)) / float64(n), 1},
		{"WAL-B/msg", float64(s.count(walPosition)-walBefore) / float64(n), 500},
		{"resends", float64(len(s.resentAt)), 0},
		{"serve-MB", peakMemoryMB(b, s.serving.cmd.Process.Pid), 150},
	} {
		if b.ReportMetric(figure.value, figure.unit); figure.value > figure.limit {
			b.Logf("MISS: %.2f %s, and the target is %v", figure.value, figure.unit, figure.limit)
		}
	}
}

// measurePages reports the slowest of ten answers for each page.
func (s *backlogShop) measurePages(b *testing.B, n int) {
	var slowest time.Duration
	for path, shows := range map[string]string{
		"/": "billing", "/cases": orderKey(0), "/causes": "no success event", "/discard?state=waiting": "behind a backlog",
		"/key?key=" + orderKey(n/2): "ready)", "/key?key=" + orderKey(n-1): "ready)",
	} {
		for range 10 {
			began := time.Now()
			if page := s.serving.answers(path, http.StatusOK); !strings.Contains(page, shows) {
				b.Fatalf("%s does not show %q:\n%s", path, shows, page)
			}
			slowest = max(slowest, time.Since(began))
		}
	}
	if b.ReportMetric(slowest.Seconds()*1000, "page-max-ms"); slowest >= 200*time.Millisecond {
		b.Logf("MISS: a page took %v, and the target is 200ms", slowest)
	}
}

// BenchmarkLostBehindABacklog measures how long after it would have been handled a lost message is resent. A
// consumer handles messages as fast as they are sent, but a backlog behind. Another client takes a message from the
// queue every two seconds. The backlog is sent as one burst, and the losses in that burst are reported separately.
func BenchmarkLostBehindABacklog(b *testing.B) {
	for _, run := range []struct {
		name      string
		perSecond int
		behind    time.Duration
	}{{"baseline-5s-behind", 200, 5 * time.Second}, {"54s-behind", 200, 54 * time.Second}, {"54s-behind-10x", 2000, 54 * time.Second}} {
		b.Run(run.name, func(b *testing.B) { measureLosses(b, run.perSecond, run.behind) })
	}
}

func measureLosses(b *testing.B, perSecond int, behind time.Duration) {
	const steadyLosses = 15
	s, burst := newBacklogShop(b), perSecond*int(behind.Seconds())
	must(b, s.send(b.Context(), burst))
	defer runInBackground(b, func(ctx context.Context) error {
		for pace := rate.NewLimiter(rate.Limit(perSecond), perSecond/10); pace.WaitN(ctx, perSecond/20) == nil; {
			if err := s.send(context.WithoutCancel(ctx), perSecond/20); err != nil {
				return err
			}
		}
		return nil
	})()
	var handledAt sync.Map
	pace := rate.NewLimiter(rate.Limit(perSecond), perSecond/10)
	defer s.consume(func(ctx context.Context, order int) error {
		err := pace.Wait(ctx)
		handledAt.LoadOrStore(order, time.Now())
		return err
	})()

	conn, err := amqp.Dial(s.brokerURL)
	must(b, err)
	defer conn.Close()
	thief, err := conn.Channel()
	must(b, err)
	var lost []int
	for steady := 0; steady < steadyLosses; time.Sleep(2 * time.Second) {
		d, ok, err := thief.Get(topology.Queue(s.topic, "billing"), true)
		must(b, err)
		if order := orderNumber(d.MessageId); ok && !slices.Contains(lost, order) {
			if lost = append(lost, order); order >= burst {
				steady++
			}
		} else if s.handled.Load() > int64(burst+4*steadyLosses*perSecond) {
			b.Fatal("the consumer has prefetched the whole backlog, so no message can be taken")
		}
	}
	s.await("resent messages", len(lost), func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(slices.DeleteFunc(slices.Clone(lost), func(order int) bool { return s.resentAt[order] == nil }))
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	latest := map[bool]time.Duration{}
	for _, order := range lost {
		next, ok := handledAt.Load(order + 1) // this is when the lost message would have been handled
		if !ok {
			b.Fatalf("order %d was resent before the next one was handled", order)
		}
		latest[order < burst] = max(latest[order < burst], s.resentAt[order][0].Sub(next.(time.Time)))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(latest[true].Seconds(), "burst-late-max-s")
	b.ReportMetric(float64(len(s.resentAt)-len(lost)), "needless-resends")
	target := benchCheckAfter + benchGrace + 5*time.Second
	if b.ReportMetric(latest[false].Seconds(), "late-max-s"); latest[false] > target {
		b.Logf("MISS: a message was %v late, and the target is %v", latest[false], target)
	}
}
