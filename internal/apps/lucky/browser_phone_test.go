//go:build slow

package lucky

import (
	"strings"
	"testing"
)

func phoneSendsOverABadLink(t *testing.T, v venue) {
	const stored = `SELECT count(*) FROM lucky.danmaku WHERE activity_id = $1`
	screen := v.screen(v.replica)
	phone, _ := v.openPhone("Guest 1")

	phone.loseReply(func() { phone.Types("#content", "once\r") }, `"content":"once"`)
	phone.must(`document.getElementById("content").value === "once"`)
	phone.Until(`!document.getElementById("offline").hidden`)
	phone.must(`!["toast", "offline"].every((id) => document.getElementById(id).checkVisibility())`) // one would cover the other
	phone.link.Restore()
	phone.press("#send-button")
	phone.Until(`!document.querySelector(".outgoing")`)
	phone.must(`document.getElementById("toast").hidden && document.getElementById("content").value === ""`)

	// The second comment is typed while the first has no response yet.
	phone.run(`for (const text of ["first", "second"]) {
		document.getElementById("content").value += text;
		document.getElementById("send").requestSubmit();
	}`)
	equal(t, "flown", screen.sees("second"), "once", "first", "second")
	phone.Until(`[...document.querySelectorAll("#feed .mine bdi")].map((line) => line.textContent).join() === "second,first,once"`)
	v.site.waitForCount(t, 3, stored, v.id)

	emoji := strings.Repeat("👍🏽", 100)
	phone.run(`document.getElementById("content").focus(), document.execCommand("insertText", false, %q)`, emoji+"!")
	phone.Shows("#length.over", "101 / 100")
	phone.press("#send-button")
	phone.Shows("#toast.error", "101 characters")
	phone.run(`document.getElementById("content").focus(), document.execCommand("delete")`)
	phone.press("#send-button")
	phone.must(`document.getElementById("toast").hidden`)
	screen.sees(emoji)
}
