package lucky

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

func danmakuFliesEverywhere(t *testing.T, p party) {
	const content = `<b>新年快乐</b> '); -- 🎉`
	other := newEvent(t, p.client)
	g, elsewhere := p.guests(1)[0], other.screen(p.a)
	displays := []*display{p.screen(p.a), p.screen(p.b), p.visitor().at(p.b).phone()}

	sent := decoded[danmaku.Danmaku](g.send("  " + content + "\n"))
	if want := (danmaku.Danmaku{ID: sent.ID, ActivityID: p.id, ParticipantID: g.id, Name: "Guest 1", Content: content, Status: 1, SentAt: sent.SentAt}); sent != want {
		t.Errorf("the reply is %+v, want %+v", sent, want)
	}
	for _, d := range displays {
		equal(t, "flown", d.sees(content), content)
	}
	p.site.waitForCount(t, 1, `SELECT count(*) FROM lucky.danmaku WHERE (id, participant_id, content, status) = ($1, $2, $3, 1)`, sent.ID, g.id, content)

	other.visitor().send("its own").want(http.StatusOK)
	equal(t, "flown at another event", elsewhere.sees("its own"), "its own")
}

func badSendsAreRefused(t *testing.T, p party) {
	g := p.guests(2)
	body := func(content string) string { return fmt.Sprintf(`{"activityId": %d, "content": "%s"}`, p.id, content) }
	for _, bad := range []struct {
		body   string
		status int
		says   string
	}{
		{`{"content": "hello"}`, 400, "activityId is missing"},
		{`{"activityId": 987654321987, "content": "hello"}`, 404, "no such event"},
		{`{"activityId": "1", "content": "hello"}`, 400, "activityId must be"},
		{`hello`, 400, "JSON"},
		{body(``), 400, "blank"},
		{body(` \u3000\u200b\u3164\u0000\n`), 400, "blank"},
		{body(strings.Repeat("好", 101)), 400, "101 characters"},
		{body(strings.Repeat("a", 5000)), 413, "4 KiB"},
		{fmt.Sprintf(`{"activityId": %d, "participantId": %d, "content": "hello"}`, p.id, g[1].id), 403, "not checked in as"},
	} {
		g[0].call("POST /api/danmaku/send", bad.body).want(bad.status, bad.says)
	}
	stranger := &guest{&client{t: t, url: p.url}, p.id, g[0].id}
	stranger.send("no cookie").want(http.StatusForbidden)
	g[0].with("Accept-Language", "zh-CN").call("POST /api/danmaku/send", body("")).want(http.StatusBadRequest, "不能为空")
	g[0].send(strings.Repeat("好", 100)).want(http.StatusOK) // the rejected sends did not count towards the rate limit
}

func oneASecond(t *testing.T, p party) {
	named := p.guests(1)[0]
	unnamed := &guest{named.client, p.id, 0}
	visitor, script := p.visitor(), &guest{&client{t: t, url: p.url}, p.id, 0}
	for name, pair := range map[string][2]*guest{
		"a participant, also without its id": {named, unnamed.at(p.b)},
		"an anonymous browser":               {visitor, visitor.at(p.b)},
		"a script without cookies":           {script, script.at(p.b)},
	} {
		began, accepted, refused := time.Now(), 0, 0
		for i := 0; accepted < 2 || refused == 0; i++ {
			if r := pair[i%2].send("again"); r.status == http.StatusOK {
				accepted++
			} else {
				r.want(http.StatusTooManyRequests)
				refused++
				time.Sleep(100 * time.Millisecond)
			}
			if took := time.Since(began); accepted > 1+int(took.Seconds()) {
				t.Fatalf("%s sent %d in %v", name, accepted, took)
			}
		}
	}
}

func hostBarsSenders(t *testing.T, p party) {
	g := p.guests(2)
	phone := g[0].at(p.b).phone()
	p.moderate(g[0], `{"muted": true}`)
	p.moderate(g[1], `{"removed": true}`)
	g[0].at(p.b).send("hello").want(http.StatusForbidden, "muted")
	(&guest{g[0].client, p.id, 0}).send("hello").want(http.StatusForbidden, "muted")
	g[1].at(p.b).send("hello").want(http.StatusForbidden, "removed")
	g[1].join("Guest 3", "").want(http.StatusForbidden, "removed")
	phone.until("word of the muting", func(s shown) bool { return s.view.Me.Muted })

	p.host("PUT", "", `{"name": "Party", "allowAnonymous": false}`).want(http.StatusOK)
	p.visitor().at(p.b).send("hello").want(http.StatusForbidden, "anonymous")
	p.moderate(g[0], `{"muted": false}`)
	g[0].send("hello").want(http.StatusOK)
}

func rejectedIsStoredAndNeverShown(t *testing.T, p party) {
	screen := p.screen(p.b)
	say := func(content string) danmaku.Status {
		return decoded[danmaku.Danmaku](p.visitor().at(p.b).send(content)).Status
	}
	before := say("turnip")
	equal(t, "words", decoded[wordList](p.call("PUT /api/host/words", wordList{Words: []string{" Turnip ", "", "TURNIP", "萝卜"}})).Words, "Turnip", "萝卜")
	during := []danmaku.Status{say("a ＴｕＲＮＩＰ!"), say("大萝卜")}
	p.visitor().join("Guest Turnip", "").want(http.StatusBadRequest)
	sender, repeated := p.visitor(), danmaku.Request{ActivityID: p.id, Content: "tur.nip", RequestID: "first"}
	sender.call("POST /api/danmaku/send", repeated).want(http.StatusOK, `"status":2`)
	p.site.waitForCount(t, 3, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1 AND status = 2`, p.id)
	p.call("PUT /api/host/words", wordList{}).want(http.StatusOK)
	sender.call("POST /api/danmaku/send", repeated).want(http.StatusOK, `"status":2`)

	equal(t, "statuses", append(during, before, say("萝卜")), 2, 2, 1, 1)
	equal(t, "flown", screen.sees("萝卜"), "turnip", "萝卜")
	for _, d := range p.overview().Danmaku.Latest {
		if d.Status != danmaku.Accepted {
			t.Errorf("the host is shown %+v", d)
		}
	}
}

func message(d danmaku.Danmaku) backstop.Message[danmaku.Danmaku] {
	d.ID, d.Status = rand.Text(), danmaku.Accepted
	return backstop.Message[danmaku.Danmaku]{Key: d.ID, Body: d}
}

func oldAndRepeatedDoNotFly(t *testing.T, p party) {
	screen := p.screen(p.a)
	old := message(danmaku.Danmaku{ActivityID: p.id, Content: "old", SentAt: time.Now().Add(-31 * time.Second)})
	twice := message(danmaku.Danmaku{ActivityID: p.id, Content: "twice", SentAt: time.Now()})
	if err := p.site.sender().Send(t.Context(), old, twice, twice); err != nil {
		t.Fatal(err)
	}
	p.visitor().send("last").want(http.StatusOK)
	equal(t, "flown", screen.sees("last"), "twice", "last")
	p.site.waitForCount(t, 3, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`, p.id)
}

func noticesAndClearing(t *testing.T, p party) {
	here, elsewhere := p.screen(p.b), newEvent(t, p.client).visitor().phone()
	p.call("POST /api/host/notices", danmaku.Request{ActivityID: p.id, Content: "Only here"}).want(http.StatusOK)
	p.call("POST /api/host/notices", `{"content": "`+noticeToAll+`"}`).want(http.StatusOK)
	p.call("POST /api/host/notices", `{"activityId": 987654321, "content": "Nowhere"}`).want(http.StatusNotFound)
	here.sees("Only here")
	here.sees(noticeToAll)
	equal(t, "flown at another event", elsewhere.sees(noticeToAll))

	p.host("POST", "/clear", nil).want(http.StatusOK)
	here.until("the clearing", func(s shown) bool { return s.clears == 1 })
}

func repeatedSendIsOneDanmaku(t *testing.T, p party) {
	g, screen := p.guests(2), p.screen(p.b)
	send := func(g *guest, content string) (d danmaku.Danmaku) {
		req := danmaku.Request{ActivityID: p.id, ParticipantID: g.id, Content: content, RequestID: "first"}
		dbtest.Wait(t, "the sender's turn", func() (bool, any) {
			r := g.call("POST /api/danmaku/send", req)
			if r.status != http.StatusTooManyRequests {
				d = decoded[danmaku.Danmaku](r)
			}
			return d.ID != "", r.status
		})
		return d
	}
	first := send(g[0], "hello")
	p.site.waitForCount(t, 1, `SELECT count(*) FROM lucky.danmaku WHERE id = $1`, first.ID)
	again := send(g[0].at(p.b), "hello")
	if again.ID != first.ID || again.SentAt.Sub(first.SentAt).Abs() > time.Microsecond {
		t.Errorf("the repetition is %+v, want %+v", again, first)
	}
	send(g[1], "hello") // another sender's request id is its own
	notice := danmaku.Request{ActivityID: p.id, Content: "notice", RequestID: "first"}
	p.call("POST /api/host/notices", notice).want(http.StatusOK)
	p.call("POST /api/host/notices", notice).want(http.StatusOK)
	send(g[0], "last")
	equal(t, "flown", screen.sees("last"), "hello", "hello", "notice", "last")
	p.site.waitForCount(t, 4, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`, p.id)

	// A stored danmaku's repetition needs no turn and no permission. Its request id admits nothing else.
	p.moderate(g[0], `{"muted": true}`)
	req := danmaku.Request{ActivityID: p.id, ParticipantID: g[0].id, Content: "hello", RequestID: "first"}
	for range 3 {
		g[0].call("POST /api/danmaku/send", req).want(http.StatusOK, first.ID)
	}
	req.Content = "something else"
	g[0].call("POST /api/danmaku/send", req).want(http.StatusForbidden, "muted")
}

func muteReachesTheOtherReplicasViewers(t *testing.T, p party) {
	g, screen := p.guests(2), p.screen(p.b)
	g[0].send("kept").want(http.StatusOK)
	g[1].send("withdrawn").want(http.StatusOK)
	screen.sees("withdrawn")
	p.moderate(g[1], `{"muted": true}`)
	equal(t, "withdrawn", screen.until("the revision", func(s shown) bool { return s.withdrawn != nil }).withdrawn, "withdrawn")
}

func lateViewerGetsRecentDanmaku(t *testing.T, p party) {
	g := p.guests(3)
	g[0].send("before the clear").want(http.StatusOK)
	p.host("POST", "/clear", nil).want(http.StatusOK)
	p.call("POST /api/host/notices", danmaku.Request{ActivityID: p.id, Content: "notice"}).want(http.StatusOK)
	want, sender := []string{"notice"}, p.site.sender()
	for i := range 40 {
		must(0, sender.Send(t.Context(), message(danmaku.Danmaku{ActivityID: p.id, Content: fmt.Sprint(i), SentAt: time.Now()})))
		if i > 10 {
			want = append(want, fmt.Sprint(i))
		}
	}
	g[1].send("from a muted guest").want(http.StatusOK)
	p.moderate(g[1], `{"muted": true}`)
	p.site.waitForCount(t, 43, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`, p.id)
	equal(t, "recent danmaku", g[2].at(p.b).phone().now().recent, want...)
}

func slowViewerIsDropped(t *testing.T, p party) {
	screen, sender := p.screen(p.a), p.site.sender()
	p.visitor().dialPhone() // this phone never reads
	screen.until("the phone", func(s shown) bool { return s.online == 1 })

	// Send more data than the socket buffers can hold.
	for i := range 6 {
		content := fmt.Sprint(i, strings.Repeat("x", 1<<20))
		if err := sender.Send(t.Context(), message(danmaku.Danmaku{ActivityID: p.id, Content: content, SentAt: time.Now()})); err != nil {
			t.Fatal(err)
		}
	}
	p.visitor().send("last").want(http.StatusOK)
	screen.sees("last")
	screen.until("the phone to be dropped", func(s shown) bool { return s.online == 0 })
}

func TestViewerPastItsBacklogIsDroppedAtOnce(t *testing.T) {
	t.Parallel()
	h, dropped := newHub(), map[string]bool{}
	enter := func(browser string) *viewer {
		v := &viewer{activity: 1, browser: browser, frames: make(chan []byte, backlog), drop: func() { dropped[browser] = true }}
		if err := h.enter(v); err != nil {
			t.Fatal(err)
		}
		return v
	}
	enter("slow")
	quick := enter("quick")
	for range backlog + 1 {
		h.Show(1, nil, []danmaku.Danmaku{{}})
		<-quick.frames
	}
	if !dropped["slow"] || dropped["quick"] {
		t.Errorf("dropped %v, want the slow one alone", dropped)
	}
}
