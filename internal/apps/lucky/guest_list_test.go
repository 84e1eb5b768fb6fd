package lucky

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

func (e *event) checkIn(name, number string) *guest {
	g := e.visitor()
	g.id = decoded[lottery.Participant](g.join(name, number)).ID
	return g
}

func importIsPreviewed(t *testing.T, p party) {
	p.host("PUT", "/roster", "Name,Staff number\nGeust 1,001\nGuest 2,002\nGuest 3,003\nGuest 4,004\n").want(http.StatusOK)
	winner := p.checkIn("Geust 1", "001")
	p.draw(p.prize("Mug", 1), 1).want(http.StatusOK)
	p.checkIn("Guest 2", "002")

	const file = "Who,Badge\nGuest 1,001\nGuest 2,020\nGuest 4,004\nGuest 5,005\nTotal,4\n"
	if got := decoded[preview](p.host("POST", "/roster/preview", file)); got.Problem == "" || got.Confirm != "" || len(got.Sheets[0].Columns) != 2 {
		t.Errorf("without known headings, the preview is %+v", got)
	}
	layouts := "?layouts=" + url.QueryEscape(`{"0": {"headingRow": 1, "blocks": [{"name": 1, "staffNumber": 2}]}}`)
	got := decoded[preview](p.host("POST", "/roster/preview"+layouts, file))
	equal(t, "guests, skipped, unchanged, changed and dropped",
		[]int{got.Guests, got.Skipped.Count, got.Plan.Unchanged, len(got.Plan.Changed), len(got.Plan.Dropped)}, 4, 1, 1, 2, 1)
	equal(t, "added", got.Plan.Added, roster.Entry{Name: "Guest 5", StaffNumber: "005"})
	equal(t, "guests named Guest 5 before the import", p.participants("search=Guest+5"))

	// Without a preview, Lucky does not guess that Guest 1 is the winner.
	p.host("PUT", "/roster"+layouts, file).want(http.StatusConflict, "Geust 1", "use Edit")
	p.checkIn("Guest 3", "003")
	p.host("PUT", "/roster"+layouts+"&confirm="+got.Confirm, file).want(http.StatusConflict, "changed since the preview")
	got = decoded[preview](p.host("POST", "/roster/preview"+layouts, file))
	if dropped := got.Plan.Dropped[0]; dropped.Name != "Guest 3" || !dropped.CheckedIn {
		t.Errorf("the preview drops %+v", dropped)
	}
	p.host("PUT", "/roster"+layouts+"&confirm="+got.Confirm, file).want(http.StatusOK)
	o := p.overview()
	equal(t, "on the roster and checked in", []int{o.Roster, o.CheckedIn}, 4, 2)
	if w := o.Draws[0].Winners[0]; w.ParticipantID != winner.id || w.Name != "Guest 1" {
		t.Errorf("the winner is %+v", w)
	}

	p.host("POST", "/roster/preview", "Name\nGuest 9\n").want(http.StatusOK, "has won", `"dropped":[{`)
	p.host("POST", "/roster/preview?layouts=B", file).want(http.StatusBadRequest, "layouts must be")
}

func importWhileADrawWaitsForTheScreen(t *testing.T, p party) {
	winner := p.checkIn("Guest 1", "")
	req := lottery.DrawRequest{RequestID: "first", PrizeID: p.prize("Mug", 1), Count: 1, WaitForScreen: true}
	const without, with = "Name\nGuest 2\n", "Name,Department\nGuest 1,Sales\nGuest 2,Sales\n"
	beforeTheDraw := decoded[preview](p.host("POST", "/roster/preview", without)).Confirm
	draw := decoded[lottery.Draw](p.host("POST", "/draws", req))

	p.host("PUT", "/roster?confirm="+beforeTheDraw, without).want(http.StatusConflict, "changed since the preview")
	confirm := decoded[preview](p.host("POST", "/roster/preview", with)).Confirm
	p.host("PUT", "/roster?confirm="+confirm, with).want(http.StatusOK)

	_, key, _ := strings.Cut(p.overview().ScreenPath, "?")
	screen := watch(t, p.on(p.b).dial(fmt.Sprintf("/api/activities/%d/screen?%s&confirms", p.id, key)))
	reveal := screen.until("the result", func(s shown) bool { return len(s.view.Reveals) == 1 && s.view.Roster }).view.Reveals[0]
	equal(t, "on screen", reveal.Winners, lottery.Shown{Name: "Guest 1", Department: "Sales"})
	p.host("POST", fmt.Sprintf("/draws/%d/shown", draw.ID), nil).want(http.StatusOK)
	winner.phone().until("the win", func(s shown) bool { return s.view.Won == "Mug" })
}

func oneGuestIsAddedOrCorrected(t *testing.T, p party) {
	added := decoded[lottery.Participant](p.host("POST", "/participants", roster.Entry{Name: "Guest 0", StaffNumber: "9"}))
	equal(t, "the added guest, and the roster's size", []int64{p.checkIn("guest 0", "").id, int64(p.overview().Roster)}, added.ID, 0)

	p.host("PUT", "/roster", "Name,Staff number\nGeust 1,001\n").want(http.StatusOK)
	winner := p.checkIn("Geust 1", "001")
	p.draw(p.prize("Mug", 1), 1).want(http.StatusOK)
	p.moderate(winner, `{"name": "Guest 1", "department": "Sales"}`)
	p.screen(p.b).until("the corrected name", func(s shown) bool {
		return len(s.view.Reveals) == 1 && s.view.Reveals[0].Winners[0] == lottery.Shown{Name: "Guest 1", Department: "Sales"}
	})
	p.visitor().join("Guest 1", "001").want(http.StatusConflict, "another phone")

	p.host("POST", "/participants", roster.Entry{Name: "Guest 2", StaffNumber: "002"}).want(http.StatusOK)
	p.host("POST", "/participants", roster.Entry{Name: "guest 2", StaffNumber: "2"}).want(http.StatusConflict, "already on")
	second := fmt.Sprintf("/participants/%d", p.checkIn("Guest 2", "2").id)
	p.host("PATCH", second, `{"staffNumber": "1"}`).want(http.StatusConflict, "already has the staff number")
	p.host("PATCH", second, `{"name": " "}`).want(http.StatusBadRequest, "blank")
	newEvent(t, p.client).host("PATCH", second, `{"name": "Guest 3"}`).want(http.StatusNotFound)
}

func crowd(n int) string {
	file := "Name,Staff number\n"
	for i := 1; i <= n; i++ {
		file += fmt.Sprintf("Guest %d,%04[1]d\n", i)
	}
	return file
}

func guestListHasPages(t *testing.T, p party) {
	p.host("PUT", "/roster", crowd(249)+"嘉\u3000宾,0250\n").want(http.StatusOK)
	p.checkIn("Guest 230", "230")
	for query, want := range map[string]string{
		"":                           "200 of 250 from Guest 1",
		"offset=200":                 "50 of 250 from Guest 201",
		"offset=900":                 "0 of 250",
		"checkedIn=true":             "1 of 1 from Guest 230",
		"checkedIn=false&offset=229": "20 of 249 from Guest 231",
		"search=嘉宾":                  "1 of 1 from 嘉 宾",
	} {
		r := p.host("GET", "/participants?"+must(url.ParseQuery(query)).Encode(), nil)
		page := decoded[[]lottery.Participant](r)
		got := fmt.Sprintf("%d of %s", len(page), r.header.Get("X-Total-Count"))
		if len(page) > 0 {
			got += " from " + page[0].Name
		}
		equal(t, query, []string{got}, want)
	}
	p.host("GET", "/participants?offset=-1", nil).want(http.StatusBadRequest, "offset")
}

func resetKeepsGuestsBarred(t *testing.T, p party) {
	for _, file := range []string{"", "Name\nGuest 1\nGuest 2\nGuest 3\n"} {
		e := newEvent(t, p.client)
		if file != "" {
			e.host("PUT", "/roster", file).want(http.StatusOK)
		}
		g := e.guests(3)
		e.moderate(g[0], `{"removed": true}`)
		e.moderate(g[1], `{"muted": true}`)
		e.host("POST", "/reset", `{"guests": true}`).want(http.StatusOK)
		equal(t, "checked in", e.participants("checkedIn=true"))

		g[0].join("Guest 1", "").want(http.StatusForbidden, "removed")
		e.visitor().join("Guest 1", "").want(http.StatusForbidden, "removed")
		(&guest{g[0].client, e.id, 0}).send("hello").want(http.StatusForbidden, "removed")
		g[1].join("Guest 2", "").want(http.StatusOK, `"muted":true`)
		g[2].join("Guest 3", "").want(http.StatusOK)
		e.draw(e.prize("Mug", 3), 3).want(http.StatusConflict, "can still win: 2")
	}
}

func checkOutMakesNoNewPerson(t *testing.T, p party) {
	winner, prize := p.checkIn("Winner", ""), p.prize("Mug", 2)
	p.draw(prize, 1).want(http.StatusOK)
	idOf := func(r reply) int64 { return decoded[lottery.Participant](r).ID }
	p.moderate(winner, `{"checkOut": true}`)
	sameBrowser := idOf(winner.join("Somebody else", ""))
	p.moderate(winner, `{"checkOut": true}`)
	equal(t, "the winner under a new name, and on a new phone", []int64{sameBrowser, idOf(p.visitor().join("ｗinner", ""))}, winner.id, winner.id)
	winner.join("Somebody else", "").want(http.StatusConflict, "another phone")
	p.draw(prize, 1).want(http.StatusConflict, "can still win: 0")

	muted := p.checkIn("Muted", "")
	p.moderate(muted, `{"muted": true, "checkOut": true}`)
	(&guest{muted.client, p.id, 0}).send("hello").want(http.StatusForbidden, "muted")
	muted.join("Somebody new", "").want(http.StatusOK, `"muted":true`)
	muted.send("hello").want(http.StatusForbidden, "muted")

	lender := p.checkIn("Lender", "")
	p.moderate(lender, `{"checkOut": true}`)
	lender.join("Borrower", "").want(http.StatusOK, "Borrower")
}
