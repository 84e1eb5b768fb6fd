package lucky

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

// atOnce makes n concurrent calls, alternating between the two replicas, and returns those that succeeded.
func (p party) atOnce(n int, call func(*event) reply) (succeeded []reply) {
	replies := make([]reply, n)
	var calls sync.WaitGroup
	for i := range replies {
		r := []*replica{p.a, p.b}[i%2]
		calls.Go(func() { replies[i] = call(&event{p.on(r), p.id}) })
	}
	calls.Wait()
	for _, r := range replies {
		if r.status != http.StatusConflict {
			succeeded = append(succeeded, r.want(http.StatusOK))
		}
	}
	return succeeded
}

func rosterEntryIsClaimedOnce(t *testing.T, p party) {
	walkIn := p.guests(1)[0]
	p.host("PUT", "/roster", "工号;姓名\n007;Guest 7\n008;Guest 8\n009;Guest 9\n").want(http.StatusOK)
	walkIn.send("hello").want(http.StatusForbidden)
	walkIn.join("Guest 7", "008").want(http.StatusForbidden, "not on the guest list")

	if n := len(p.atOnce(6, func(e *event) reply { return e.visitor().join("Guest 8", "008") })); n != 1 {
		t.Errorf("%d phones claimed one entry", n)
	}
	first, second := p.visitor(), p.visitor()
	first.id = decoded[lottery.Participant](first.join(" ｇuest 7", "7").want(http.StatusOK, `"007"`)).ID
	first.join("Guest 9", "009").want(http.StatusOK, "Guest 7")
	p.moderate(first, `{"checkOut": true}`)
	second.join("Guest 7", "007").want(http.StatusOK)
	first.send("hello").want(http.StatusForbidden)

	prize := p.prize("Mug", 3)
	p.draw(prize, 3).want(http.StatusConflict, "can still win: 2")
	p.draw(prize, 2).want(http.StatusOK, "Guest 7", "Guest 8")
	p.host("PUT", "/roster", "Name,Staff number\nGuest 7,007\n").want(http.StatusConflict, "Guest 8")
	p.host("PUT", "/roster", "Name,Staff number\nGuest 7,007\nGuest 8,008\n").want(http.StatusOK)
	o := p.overview()
	equal(t, "on the roster and checked in", []int{o.Roster, o.CheckedIn}, 2, 2)
}

func concurrentDraws(t *testing.T, p party) {
	g := p.guests(13)
	p.moderate(g[0], `{"removed": true}`)
	scarce, plenty := p.prize("Scarce", 5), p.prize("Plenty", 100)
	first := p.atOnce(8, func(e *event) reply { return e.draw(scarce, 2) })
	second := p.atOnce(8, func(e *event) reply { return e.draw(plenty, 2) })
	equal(t, "draws that succeeded", []int{len(first), len(second)}, 2, 4)

	var winners, want []int64
	for _, r := range append(first, second...) {
		for _, w := range decoded[lottery.Draw](r).Winners {
			winners = append(winners, w.ParticipantID)
		}
	}
	for _, guest := range g[1:] {
		want = append(want, guest.id)
	}
	slices.Sort(winners)
	equal(t, "winners", winners, want...)
	p.host("PUT", fmt.Sprintf("/prizes/%d", scarce), `{"name": "Scarce", "quantity": 3}`).want(http.StatusConflict)
	p.host("DELETE", fmt.Sprintf("/prizes/%d", scarce), nil).want(http.StatusConflict)
	newEvent(t, p.client).draw(plenty, 1).want(http.StatusNotFound)
}

func repeatedRequestIsOneDraw(t *testing.T, p party) {
	p.guests(6)
	req := lottery.DrawRequest{RequestID: "the first", PrizeID: p.prize("Mug", 6), Count: 1}
	replies := p.atOnce(6, func(e *event) reply { return e.host("POST", "/draws", req) })
	draws := p.overview().Draws
	if len(replies) != 6 || len(draws) != 1 {
		t.Fatalf("%d replies and %d draws, want 6 and 1", len(replies), len(draws))
	}
	for _, r := range replies {
		d := decoded[lottery.Draw](r)
		equal(t, "draw and winner", []int64{d.ID, d.Winners[0].ParticipantID}, draws[0].ID, draws[0].Winners[0].ParticipantID)
	}
	req.Count++
	p.host("POST", "/draws", req).want(http.StatusConflict, "another draw")
}

func resultReachesScreenThenPhone(t *testing.T, p party) {
	g, prize := p.guests(2), p.prize("Mug", 1)
	screen, phones := p.screen(p.b), []*display{g[0].at(p.b).phone(), g[1].at(p.b).phone()}
	began := time.Now()
	winner := decoded[lottery.Draw](p.draw(prize, 1)).Winners[0]
	i := slices.IndexFunc(g, func(g *guest) bool { return g.id == winner.ParticipantID })

	reveal := screen.until("the result", func(s shown) bool { return len(s.view.Reveals) == 1 }).view.Reveals[0]
	equal(t, "on screen", reveal.Winners, lottery.Shown{Name: winner.Name})
	if after := phones[i].until("the win", func(s shown) bool { return s.view.Won == "Mug" }).wonAt.Sub(began); after < testSuspense {
		t.Errorf("the phone knew after %v, before the reveal", after)
	}
	p.site.waitForCount(t, 1, `SELECT count(*) FROM lucky.awards WHERE participant_id = $1`, winner.ParticipantID)

	// Viewers that connect only now.
	equal(t, "prizes on the phones", []string{g[i].phone().now().view.Won, g[1-i].phone().now().view.Won, phones[1-i].now().view.Won}, "Mug", "", "")
	if late := p.screen(p.a).now().view.Reveals; len(late) != 1 || late[0].InMS > 0 || late[0].Dismissed {
		t.Errorf("a late screen has %+v", late)
	}
	p.host("POST", "/clear", nil).want(http.StatusOK)
	screen.until("the dismissal", func(s shown) bool { return s.view.Reveals[0].Dismissed })
}

func voidExportAndReset(t *testing.T, p party) {
	p.host("PUT", "/roster", "Name,Staff number,Department\n=1+1,001,@Sales\nGuest 2,002,\n").want(http.StatusOK)
	absent, present, prize := p.visitor(), p.visitor(), p.prize("+Mug", 1)
	absent.id = decoded[lottery.Participant](absent.join("=1+1", "001")).ID
	phone, screen := absent.phone(), p.screen(p.b)
	p.draw(prize, 1).want(http.StatusOK)
	phone.until("the win", func(s shown) bool { return s.view.Won != "" })

	present.join("Guest 2", "002").want(http.StatusOK)
	present.send("rehearsing").want(http.StatusOK)
	p.draw(prize, 1).want(http.StatusConflict, "0 left")
	p.host("POST", fmt.Sprintf("/winners/%d/void", absent.id), nil).want(http.StatusOK)
	phone.until("the voiding", func(s shown) bool { return s.view.Won == "" && s.view.Voided == "+Mug" })
	p.draw(prize, 1).want(http.StatusOK, "Guest 2")

	book := must(excelize.OpenReader(bytes.NewReader(p.host("GET", "/winners.xlsx", nil).want(http.StatusOK).body)))
	rows := must(book.GetRows("Sheet1"))
	equal(t, "the voided row", slices.Delete(rows[1], 4, 5), "+Mug", "=1+1", "001", "@Sales", "voided")
	equal(t, "the other row", slices.Delete(rows[2], 4, 5), "+Mug", "Guest 2", "002", "", "won")
	for _, cell := range []string{"A2", "B2", "C2", "D2"} {
		if must(book.GetCellType("Sheet1", cell)) != excelize.CellTypeSharedString {
			t.Errorf("cell %s is not text", cell)
		}
	}

	screen.until("both draws", func(s shown) bool { return len(s.view.Reveals) == 2 })
	p.site.waitForCount(t, 1, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`, p.id)
	p.host("POST", "/reset", `{}`).want(http.StatusOK)
	screen.until("the reset", func(s shown) bool { return len(s.view.Reveals) == 0 })
	o := p.overview()
	equal(t, "draws, won, danmaku and eligible", []int{len(o.Draws), o.Prizes[0].Won, o.Danmaku.Accepted, o.Eligible}, 0, 0, 0, 2)
	p.host("POST", "/reset", `{"guests": true}`).want(http.StatusOK)
	o = p.overview()
	equal(t, "on the roster and checked in", []int{o.Roster, o.CheckedIn}, 2, 0)
}

func phonesWaitForTheScreen(t *testing.T, p party) {
	g := p.guests(1)[0]
	req := lottery.DrawRequest{RequestID: "first", PrizeID: p.prize("Mug", 1), Count: 1, WaitForScreen: true}
	shownPath := fmt.Sprintf("/draws/%d/shown", decoded[lottery.Draw](p.host("POST", "/draws", req)).ID)
	dbtest.Wait(t, "the time of the reveal to pass", func() (bool, any) {
		o := p.overview()
		return len(o.Unshown) == 1 && o.Unshown[0].Announced && o.Unshown[0].LateMS > 100, o.Unshown
	})
	phone := g.at(p.b).phone()
	equal(t, "the prize without a screen", []string{phone.now().view.Won}, "")

	newEvent(t, p.client).host("POST", shownPath, nil).want(http.StatusNotFound)
	_, key, _ := strings.Cut(p.overview().ScreenPath, "?")
	p.visitor().call(fmt.Sprintf("POST /api/activities/%d%s?%s", p.id, shownPath, key), nil).want(http.StatusOK)
	phone.until("the win", func(s shown) bool { return s.view.Won == "Mug" })
	equal(t, "unshown draws", p.overview().Unshown)

	p.screen(p.b)
	dbtest.Wait(t, "the other replica's screen", func() (bool, any) { n := p.overview().Screens; return n == 1, n })
}

func deletedEventIsGone(t *testing.T, p party) {
	g := p.guests(1)[0]
	g.send("hello").want(http.StatusOK)
	p.draw(p.prize("Mug", 1), 1).want(http.StatusOK)
	p.site.waitForCount(t, 1, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`, p.id)
	phone := g.at(p.b).dialPhone()

	p.host("DELETE", "", nil).want(http.StatusOK)
	var closed atomic.Bool
	go func() { readFrames(phone, func(frame) {}); closed.Store(true) }()
	dbtest.Wait(t, "the phone to be disconnected", func() (bool, any) { return closed.Load(), nil })
	p.host("DELETE", "", nil).want(http.StatusNotFound)
	g.call(fmt.Sprintf("GET /join/%d", p.id), nil).want(http.StatusNotFound, "<html", "no such event", "活动不存在")
	g.call("GET /join/", nil).want(http.StatusNotFound, "<html", "Check the link")
	p.site.waitForCount(t, 0, `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`, p.id)
}
