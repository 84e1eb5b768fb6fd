//go:build slow

package lucky

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
	"github.com/backstopmq/backstop/internal/testkit/browsertest"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

func TestRevealOutlivesAKilledReplica(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := s.start(1, "--suspense=500ms")[0]
	password := r.password()
	e := newEvent(t, logIn(t, r, password))
	g, endedLogin := e.guests(1)[0], logIn(t, r, password)
	endedLogin.call("POST /api/host/logout", nil).want(http.StatusOK)
	e.host("POST", "/draws", lottery.DrawRequest{RequestID: "first", PrizeID: e.prize("Mug", 1), Count: 1, WaitForScreen: true}).
		want(http.StatusOK)
	s.waitForCount(t, 1, `SELECT count(*) FROM lucky.announcements`)
	r.Kill()

	r = s.start(1, "--suspense=500ms")[0]
	e.client = e.on(r)
	endedLogin.on(r).call("GET /api/host/words", nil).want(http.StatusUnauthorized)
	s.waitForCount(t, 1, `SELECT count(*) FROM lucky.announcements WHERE reveal_at < now() - interval '100 ms'`)
	phone := g.at(r).phone()
	equal(t, "the prize before a screen has shown it", []string{phone.now().view.Won}, "")

	screen := browsertest.Chromium(t)(r.url+e.overview().ScreenPath, 640, 360)
	phone.until("the win", func(s shown) bool { return s.view.Won == "Mug" })
	tab{Tab: screen, t: t}.must(`document.querySelector("#reveal.revealed").textContent.includes("Guest 1")`)
}

func TestNothingIsLostWithAReplicaKilledAndTheLotteryPurged(t *testing.T) {
	t.Parallel()
	const draws = 8
	s := newSite(t)
	replicas := s.start(2, "--suspense=100ms")
	survivor, victim := replicas[0], replicas[1]
	e := newEvent(t, logIn(t, survivor, survivor.password()))
	guests, prize, screen := e.guests(2*draws), e.prize("Mug", 2*draws), e.screen(survivor)

	var (
		mu       sync.Mutex
		accepted []string
		sending  sync.WaitGroup
	)
	party, endParty := context.WithCancel(t.Context())
	defer sending.Wait()
	defer endParty()
	for i, g := range guests {
		g.at(replicas[i%2]).phone()
		sending.Go(func() {
			for n := i; party.Err() == nil; n++ {
				if r := g.at(replicas[n%2]).send("Hello"); r.status == http.StatusOK {
					mu.Lock()
					accepted = append(accepted, decoded[danmaku.Danmaku](r).ID)
					mu.Unlock()
				}
				time.Sleep(350 * time.Millisecond)
			}
		})
	}
	screen.until("everyone online", func(s shown) bool { return s.online == len(guests) })

	// Locking their tables makes the groups fall behind. So the killed replica holds unacknowledged messages, and
	// the queues still hold results when they are purged.
	unlock := s.lock(`lucky.awards, lucky.danmaku IN EXCLUSIVE MODE; LOCK lucky.announcements`)
	const storers = 4 // two on each replica
	s.waitForCount(t, storers, `SELECT count(*) FROM pg_locks WHERE relation = 'lucky.danmaku'::regclass AND NOT granted`)
	for i := range draws {
		(&event{e.on(replicas[i%2]), e.id}).draw(prize, 2).want(http.StatusOK)
	}
	victim.Kill()

	domain := wire.Domain(s.named("lottery"))
	topic := lottery.DrawnTopic(string(domain))
	for _, queue := range []string{
		topology.Queue(topic, lottery.AwardGroup), topology.Queue(topic, lottery.AnnounceGroup), domain.Delay(lottery.CheckAfter), domain.Callback(),
	} {
		var lost int
		if err := s.link.Do(t.Context(), func(ch *amqp.Channel) (err error) {
			lost, err = ch.QueuePurge(queue, false)
			return err
		}); err != nil || lost == 0 && strings.Contains(queue, topic) {
			t.Fatalf("purging %s lost %d: %v", queue, lost, err)
		}
		t.Logf("purged %d from %s", lost, queue)
	}
	unlock()

	screen.until("the victim's share to expire", func(s shown) bool { return s.online == len(guests)/2 })
	endParty()
	sending.Wait()

	var announced, won []string
	for _, r := range screen.until("every result", func(s shown) bool { return len(s.view.Reveals) == draws }).view.Reveals {
		for _, w := range r.Winners {
			announced = append(announced, w.Name)
		}
	}
	for _, d := range e.overview().Draws {
		for _, w := range d.Winners {
			won = append(won, w.Name)
		}
	}
	equal(t, "announced", slices.Sorted(slices.Values(announced)), slices.Sorted(slices.Values(won))...)
	for _, g := range guests {
		g.phone().until("the win", func(s shown) bool { return s.view.Won == "Mug" })
	}
	s.waitForCount(t, 2*draws, `SELECT count(*) FROM lucky.awards`)

	dbtest.Wait(t, "every accepted danmaku to be stored once", func() (bool, any) {
		times := map[string]int{}
		for _, id := range must(query.Column[string](t.Context(), s.db, s.sql(`SELECT id FROM lucky.danmaku`))) {
			times[id]++
		}
		wrong := slices.DeleteFunc(slices.Clone(accepted), func(id string) bool { return times[id] == 1 })
		return len(wrong) == 0, wrong
	})
	t.Logf("%d danmaku were accepted, and %d cases opened", len(accepted), s.count(`SELECT count(*) FROM lucky_backstop.cases`))
}
