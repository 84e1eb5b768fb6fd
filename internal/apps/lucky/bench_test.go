package lucky

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/topology"
)

// Each benchmark is one fixed run against a Lucky in a process of its own: use -benchtime 1x.

const (
	benchViewers = 500
	benchRate    = 500
	benchBacklog = 100_000
	benchDraws   = 20
)

type timings struct {
	mu  sync.Mutex
	all []time.Duration
}

func (t *timings) add(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = append(t.all, d)
}

// report reports the median and one higher percentile, and returns the median.
func (t *timings) report(b *testing.B, what, high string, share float64) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.all) == 0 {
		b.Fatalf("there is no %s to time", what)
	}
	slices.Sort(t.all)
	ms := func(share float64) float64 { return t.all[int(share*float64(len(t.all)-1))].Seconds() * 1000 }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ms(0.5), what+"-p50-ms")
	b.ReportMetric(ms(share), what+"-"+high+"-ms")
	return ms(0.5)
}

// load sends as phones do, on a fixed schedule, and returns the median in milliseconds. It times each send from its
// scheduled time, so that a stall is fully counted. The scheduled time is also the danmaku's content.
func load(b *testing.B, senders []*guest, length time.Duration) float64 {
	var took timings
	var sending sync.WaitGroup
	began := time.Now()
	for i := range int(length.Seconds() * benchRate) {
		due := began.Add(time.Duration(i) * time.Second / benchRate)
		time.Sleep(time.Until(due))
		sending.Go(func() {
			g := senders[i%len(senders)]
			req := danmaku.Request{ActivityID: g.activity, Content: due.Format(time.RFC3339Nano), RequestID: strconv.Itoa(i)}
			if r := g.call("POST /api/danmaku/send", req); r.status != http.StatusOK {
				b.Errorf("send: %d %s", r.status, r.body)
			}
			took.add(time.Since(due))
		})
	}
	sending.Wait()
	return took.report(b, "send", "p99", 0.99)
}

func BenchmarkDanmaku(b *testing.B) {
	s := newSite(b)
	r := s.start(1)[0]
	e := newEvent(b, logIn(b, r, r.password()))
	senders := make([]*guest, 2*benchRate) // so that no sender comes near its rate limit
	for i := range senders {
		senders[i] = e.visitor()
	}

	// The baseline: the minimum work for any server that responds after the broker's confirm.
	var bare float64
	b.Run("baseline=bare-confirm", func(b *testing.B) {
		conn := must(amqp.Dial(s.brokerURL))
		defer conn.Close()
		ch := must(conn.Channel())
		queue := must(ch.QueueDeclare(s.named("bare"), true, false, false, false, amqp.Table{"x-queue-type": "quorum"})).Name
		defer func() { must(ch.QueueDelete(queue, false, false, false)) }()
		must(0, ch.Confirm(false))
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			m := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: must(io.ReadAll(r.Body))}
			if !must(ch.PublishWithDeferredConfirm("", queue, true, false, m)).Wait() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		defer server.Close()
		bare = load(b, []*guest{senders[0].at(&replica{url: server.URL})}, 3*time.Second)
	})
	b.Run("baseline=no-viewers", func(b *testing.B) { load(b, senders, 4*time.Second) })

	b.Run("viewers=500", func(b *testing.B) {
		var toScreen, toPhone timings
		timed := func(into *timings) func(frame) {
			return func(f frame) {
				for _, d := range f.Danmaku {
					into.add(time.Since(must(time.Parse(time.RFC3339Nano, d.Content))))
				}
			}
		}
		go readFrames(e.dialScreen(r), timed(&toScreen))
		go readFrames(senders[0].dialPhone(), timed(&toPhone))
		for _, g := range senders[1:benchViewers] {
			conn := g.dialPhone()
			go func() {
				for err := error(nil); err == nil; {
					_, _, err = conn.Read(context.Background())
				}
			}()
		}
		everyoneOnline := func() (bool, any) { n := e.overview().Online; return n == benchViewers, n }
		dbtest.Wait(b, "the viewers", everyoneOnline)

		const length = 10 * time.Second
		if median := load(b, senders, length); bare > 0 {
			b.ReportMetric(median/bare, "x-bare")
		}
		if ok, n := everyoneOnline(); !ok {
			b.Errorf("only %d viewers are left", n)
		}
		time.Sleep(500 * time.Millisecond) // wait for danmaku that are still in flight
		toScreen.report(b, "screen", "p99", 0.99)
		toPhone.report(b, "phone", "p99", 0.99)
		b.ReportMetric(float64(len(toScreen.all))/length.Seconds(), "on-screen/s")
	})
}

// BenchmarkResult times a draw from its request to its arrival at the screen.
func BenchmarkResult(b *testing.B) {
	s := newSite(b)
	r := s.start(1, "--suspense=0s")[0]
	e := newEvent(b, logIn(b, r, r.password()))
	e.guests(benchDraws)
	prize, views := e.prize("Mug", benchDraws), make(chan *lottery.View, 1000)
	go readFrames(e.dialScreen(r), func(f frame) {
		if f.View != nil {
			views <- f.View
		}
	})
	queue := topology.Queue(danmaku.SentTopic(s.named("danmaku")), danmaku.StoreGroup)
	waiting := func() int { return must(s.link.Depth(b.Context(), queue)).Ready }

	var baseline float64
	measure := func(b *testing.B) {
		var took timings
		for range benchDraws {
			time.Sleep(150 * time.Millisecond)
			began := time.Now()
			id := decoded[lottery.Draw](e.draw(prize, 1)).ID
			for shown := false; !shown; {
				shown = slices.ContainsFunc((<-views).Reveals, func(r lottery.Reveal) bool { return r.DrawID == id })
			}
			took.add(time.Since(began))
		}
		median := took.report(b, "result", "max", 1)
		if baseline == 0 {
			baseline = median
		}
		b.ReportMetric(median/baseline, "x-baseline")
		b.ReportMetric(float64(waiting()), "waiting-at-end")
		must(s.db.Exec(s.sql(`DELETE FROM lucky.draws`)))
	}
	b.Run("baseline=none-waiting", measure)

	unlock, sender := s.lock(`lucky.danmaku IN EXCLUSIVE MODE`), s.sender()
	for sent := 0; sent < benchBacklog+10_000; sent += 1000 { // the extra danmaku are consumed during the measurement
		batch := make([]backstop.Message[danmaku.Danmaku], 1000)
		for i := range batch {
			batch[i] = message(danmaku.Danmaku{ActivityID: e.id, Content: "Happy new year to everyone", SentAt: time.Now()})
		}
		must(0, sender.Send(b.Context(), batch...))
	}
	b.Run("backlog=stalled", measure)
	unlock()
	b.Run("backlog=draining", measure)
}
