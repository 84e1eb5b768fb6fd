//go:build slow

package lucky

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/xuri/excelize/v2"

	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

func lostDrawReply(t *testing.T, v venue) {
	v.guests(5)
	v.draw(v.prize("Pen", 1), 1).want(http.StatusOK)
	v.prize("Mug", 4)
	host := v.openHost("live")
	host.must(`document.getElementById("draw-prize").selectedOptions[0].text === "Mug (4 left)"`)
	draw := func() { host.press("#draw button") }
	draws := func() []int { return []int{len(v.overview().Draws)} }

	// Pressing Draw again at once, before the page has seen the result, draws nobody else.
	host.loseReply(draw, `"prize":"Mug"`)
	host.Until(`!document.querySelector("#draw button").disabled`)
	host.run(`Object.defineProperty(document, "hidden", {value: true, configurable: true})`) // this stops the polling
	host.link.Restore()
	draw()
	host.Shows("#toast", "it went through")
	equal(t, "draws after the retry", draws(), 2)

	// A later round with the same prize and number is a new draw.
	draw()
	host.Shows("#toast", "have been drawn")
	host.must(`asked.length === 1 && asked[0].includes("Draw 1 more?")`)
	equal(t, "draws after the later round", draws(), 3)
}

func hostImportsARoster(t *testing.T, v venue) {
	v.host("PUT", "/roster", "Name,Staff number\nGeust 1,0001\nLeaver,0999\n").want(http.StatusOK)
	v.checkIn("Geust 1", "1")
	v.draw(v.prize("Mug", 1), 1).want(http.StatusOK)
	v.checkIn("Leaver", "999")

	book := excelize.NewFile()
	must(0, book.SetSheetRow("Sheet1", "A1", &[]string{"Name", "Staff number", "Office"}))
	for i := 1; i <= 250; i++ {
		must(0, book.SetSheetRow("Sheet1", fmt.Sprint("A", i+1), &[]string{fmt.Sprint("Guest ", i), fmt.Sprintf("%04d", i), "Sales"}))
	}
	must(0, book.SetSheetRow("Sheet1", "A252", &[]string{"Leaver", "0999"}))
	must(0, book.SetRowVisible("Sheet1", 252, false))

	host := v.openHost("guests")
	host.upload(must(book.WriteToBuffer()).Bytes())
	host.Shows("#preview-sheets", "guests: 250")
	host.Shows("#preview-skipped", "row 252hidden")
	host.Shows("#preview-dropped", "check-ins lost: 1")
	host.Shows("#preview-changed", "was Geust 1")
	host.set(`#preview [name="department"]`, "3")
	host.Shows("#preview-changed", "Guest 1 · 0001 · Sales")
	equal(t, "the roster's size before the host confirms", []int{v.overview().Roster}, 2)
	host.press("#confirm-import")

	host.Shows("#range", "1–200 of 250")
	host.press("#next")
	host.Shows("#range", "201–250 of 250")
	host.Shows("#participants", "Guest 250")
	host.set("#filter", "true")
	host.Shows("#range", "1–1 of 1")
	host.press(`#participants [name="edit"]`)
	host.set("#guest-number", "0002")
	host.press("#guest .primary")
	host.Shows("#guest-error", "already has the staff number")
	host.set("#guest-number", "0001")
	host.set("#guest-name", "Winner 1")
	host.press("#guest .primary")
	host.Shows("#participants", "Winner 1")
	equal(t, "the winner", []string{v.overview().Draws[0].Winners[0].Name}, "Winner 1")

	host.set("#filter", "")
	host.set("#search", "ｌate\u3000comer")
	host.press("#add-guest")
	host.Types("#guest-name", "Latecomer\r")
	host.Shows("#range", "1–1 of 1")
	host.Shows("#participants", "Latecomer")
	host.doubleClick(`#participants [name="remove"]`, `document.querySelector('#participants [name="restore"]')`)
	host.must(`asked.length === 1`)
}

func hostSetsUp(t *testing.T, v venue) {
	pen, mug := v.prize("Pen", 1), v.prize("Mug", 1)
	row := func(prize int64, field string) string { return fmt.Sprintf(`#prize-%d [name="%s"]`, prize, field) }
	prizes := func() (names []string) {
		for _, p := range v.overview().Prizes {
			names = append(names, p.Name)
		}
		return names
	}
	const rows = `document.getElementById("prizes").children.length`
	host := v.openHost("set-up")
	host.Shows("#prizes", "Save")

	host.set(row(mug, "prize"), "Big mug")
	host.set(row(pen, "prize"), "Red pen")
	host.press(row(pen, "save"))
	host.Until(`document.getElementById("draw-prize").textContent.includes("Red pen")`)
	host.set(`#new-prize [name="prize"]`, "Hat")
	host.doubleClick("#new-prize button", rows+" === 3")
	host.must(fmt.Sprintf(`document.querySelector(%q).value === "Big mug"`, row(mug, "prize")))

	host.run(`window.answer = false`)
	host.press(row(pen, "delete"))
	host.must(`asked[0].includes("Red pen")`)
	equal(t, "prizes after the host declines", prizes(), "Red pen", "Mug", "Hat")
	host.run(`window.answer = true`)
	host.doubleClick(row(pen, "delete"), rows+" === 2")
	equal(t, "prizes", prizes(), "Mug", "Hat")

	// Another tab saves a word while this one is editing the list.
	host.Types("#word-list", "\nradish")
	v.call("PUT /api/host/words", `{"words": ["celery"], "previous": []}`).want(http.StatusOK)
	host.press("#words button")
	dbtest.Wait(t, "both words", func() (bool, any) {
		words := decoded[wordList](v.call("GET /api/host/words", nil)).Words
		return slices.Contains(words, "radish") && slices.Contains(words, "celery"), words
	})
	host.Until(`document.getElementById("word-list").value.includes("celery")`)
}
