//go:build slow

package lucky

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

// inspectScreen looks at the screen 20 times a second. It collects what was readable, and the flaws that it saw.
const inspectScreen = `
	Object.assign(window, {flaws: new Set(), cards: new Set(), listed: new Set(), flown: new Set()});
	const box = (node) => node.getBoundingClientRect(), all = (selector) => [...document.querySelectorAll(selector)];
	const overlap = (a, b) => a.top < b.bottom && b.top < a.bottom && a.left < b.right && b.left < a.right;
	const inside = (a, b) => a.top >= b.top - 1 && a.bottom <= b.bottom + 1 && a.left >= b.left - 1 && a.right <= b.right + 1;
	const textBoxes = (node, from = 0, to = node.firstChild.length) => {
		const range = new Range();
		range.setStart(node.firstChild, from), range.setEnd(node.firstChild, to);
		return [...range.getClientRects()];
	};
	const inspectName = (name, container, seen, smallest) => {
		if (parseFloat(getComputedStyle(name).fontSize) < smallest) flaws.add("small: " + name.textContent);
		for (const word of name.textContent.matchAll(/[^ -]+/g)) {
			if (textBoxes(name, word.index, word.index + word[0].length).length > 1) flaws.add("split: " + word[0]);
		}
		if (textBoxes(name).every((b) => inside(b, box(document.getElementById(container))))) seen.add(name.textContent);
	};
	setInterval(() => {
		const covers = all("#reveal:not([hidden]), #notice:not([hidden])").map(box);
		for (const node of all(".danmaku")) {
			if (covers.some((cover) => overlap(cover, box(node)))) flaws.add("covered: " + node.textContent);
			else if (inside(box(node), box(document.getElementById("lanes")))) flown.add(node.textContent);
		}
		for (const name of all(".revealed bdi").filter((n) => !cards.has(n.textContent))) inspectName(name, "names", cards, 24);
		for (const name of all("#winners bdi").filter((n) => !listed.has(n.textContent))) inspectName(name, "winners", listed, 12);
	}, 50)`

// stopFlights holds each danmaku at the start of its lane, so that it blocks the lane and cannot leave by itself.
const stopFlights = `Element.prototype.animate = ((animate) => function (...args) {
	const flight = animate.apply(this, args);
	flight.pause();
	return flight;
})(Element.prototype.animate)`

func largeRevealIsReadable(_ *testing.T, v venue) {
	const winners, comments = 100, 30
	for i := range winners {
		v.checkIn(fmt.Sprint([]string{"Guest ", "嘉宾", "Guest Withalongfamilyname", "名字很长的一位嘉宾"}[i%4], i), "")
	}
	congratulate := func(from, to int) {
		for i := from; i < to; i++ {
			v.visitor().send(fmt.Sprint("恭喜 ", i)).want(http.StatusOK)
		}
	}
	screen := v.openScreen(1280, 720)
	screen.run("%s", inspectScreen)
	congratulate(0, comments/2) // these are in the air when the reveal covers their lanes
	v.draw(v.prize("Mug", winners), winners).want(http.StatusOK)
	screen.Shows(".revealed #verdict", "2 / ")
	congratulate(comments/2, comments)
	v.notice("Dinner is served")
	screen.Shows("#notice", "Dinner")
	screen.Until(fmt.Sprintf(`cards.size === %d && flown.size === %d`, winners, comments))

	// The list turns its own pages. The test sees the first turn, and then makes the others at once.
	screen.Until(`document.getElementById("winners").scrollTop > 0`)
	screen.run(`document.getElementById("winners").scrollTo = function ({top}) { this.scrollTop = top }`)
	screen.Until(fmt.Sprintf(`import("/pages/screen-names.js").then((m) => m.turnWinners()).then(() => listed.size === %d)`, winners))
	screen.run(`if (flaws.size > 0) throw new Error([...flaws].join("; "))`)
}

func phonesFollowTheScreen(_ *testing.T, v venue) {
	phone, g := v.openPhone("Guest 1")
	prize, screen, host := v.prize("Mug", 1), v.openScreen(640, 360), v.openHost("live")
	screen.link.Cut()
	host.Shows("#warnings", "No big screen is connected")

	unlock := v.site.lock(`lucky.announcements IN EXCLUSIVE MODE`)
	defer unlock()
	v.draw(prize, 1).want(http.StatusOK)
	host.Shows("#warnings", "announcement is delayed")
	unlock()
	host.Shows("#warnings", "their phones are waiting")
	phone.must(`document.getElementById("won").hidden`)

	screen.link.Restore()
	phone.Shows("#won", "Mug")
	screen.must(`document.querySelector("#reveal.revealed").textContent.includes("Guest 1")`)

	// The host removes the winner, declines to void the win, and is reminded.
	host.press(`[data-tab="guests"]`)
	host.run(`window.confirm = (text) => asked.push(text) === 1`)
	host.press(`#participants [name="remove"]`)
	host.Until(`asked[1]?.includes("Void that win too")`)
	host.press(`[data-tab="live"]`)
	host.Shows("#warnings", "still has a prize")
	host.run(`window.confirm = () => true`)
	host.press(`#warnings [name="void"]`)
	host.Shows("#winners", "voided")
	v.moderate(g, `{"removed": false}`)
	phone.Shows("#me", "voided your win")
}

func moderationReachesTheScreen(t *testing.T, v venue) {
	const anyText = `[...document.querySelectorAll(".danmaku")].some((d) => /%s/.test(d.textContent))`
	named, muted, screen := v.checkIn("Guest Parsnip", ""), v.checkIn("Guest 2", ""), v.openScreen(640, 360)
	screen.run(`window.tookOff = "", new MutationObserver((changes) => changes.forEach((c) =>
		c.addedNodes.forEach((node) => (tookOff += node.textContent)))).observe(document.getElementById("lanes"), {childList: true, subtree: true})`)
	screen.run(stopFlights)
	phone, _ := v.openPhone("Guest 3")
	named.send("hello").want(http.StatusOK)
	v.visitor().send("a swe.de").want(http.StatusOK)
	phone.Shows("#feed", "Parsnip")
	screen.Until(fmt.Sprintf(anyText, "swe.de"))

	v.call("PUT /api/host/words", `{"words": ["parsnip", "swede"], "previous": []}`).want(http.StatusOK)
	screen.Until("!" + fmt.Sprintf(anyText, "Parsnip|swe.de") + " && " + fmt.Sprintf(anyText, "hello"))
	phone.Until(`!/Parsnip|swe.de/.test(document.getElementById("feed").textContent)`)
	for range 13 {
		v.visitor().send("filler").want(http.StatusOK)
	}
	screen.Until(`[...document.querySelectorAll(".lane")].every((lane) => lane.firstChild)`)
	muted.send("from a muted guest").want(http.StatusOK)

	host := v.openHost("live")
	host.Shows("#latest li", "from a muted guest")
	phone.Do(chromedp.Reload()) // the phones' display cap may have dropped it
	phone.Shows("#feed", "from a muted guest")
	host.press(`#latest li:first-child [name="mute"]`)
	host.Shows("#latest .tag", "muted")
	phone.Until(`!document.getElementById("feed").textContent.includes("from a muted guest")`)
	if r := named.send("last").want(http.StatusOK); strings.Contains(string(r.body), "Parsnip") {
		t.Errorf("a new danmaku has the blocked name: %s", r.body)
	}
	v.notice("The revision has arrived") // after the frame that withdrew the muted guest's danmaku
	screen.Shows("#notice", "arrived")
	screen.run(`document.querySelectorAll(".danmaku").forEach((d) => d.remove())`)
	screen.Until(`tookOff.includes("last")`)
	screen.must(`!tookOff.includes("from a muted guest")`)

	v.draw(v.prize("Mug", 3), 3).want(http.StatusOK)
	screen.Shows(".revealed li", "***")
	screen.must(`!document.body.textContent.includes("Parsnip")`)
}

func viewersCatchUp(_ *testing.T, v venue) {
	screen := v.openScreen(640, 360)
	screen.run(stopFlights)
	phone, _ := v.openPhone("Guest 1")
	phone.Types("#content", "before\r")
	phone.Shows("#feed .mine", "before")
	phone.Do(chromedp.Reload())
	phone.Shows("#feed .mine", "before")
	screen.Shows(".danmaku", "before")

	for _, viewer := range []tab{phone, screen} {
		viewer.link.Cut()
		viewer.Shows("#offline", "Reconnecting")
	}
	v.host("POST", "/clear", nil).want(http.StatusOK)
	v.notice("While you were away")
	phone.link.Restore()
	screen.link.Restore()
	phone.Shows("#feed .notice", "While you were away")
	phone.must(`!document.getElementById("feed").textContent.includes("before")`)
	screen.Shows("#notice", "While you were away")
	screen.must(`!document.querySelector(".danmaku")`)

	// To the server, each socket of a browser is a tab.
	phone.run(`window.sockets = Array.from({length: 7}, () => new WebSocket("ws://" + location.host + "/api/activities/%d/phone"))`, v.id)
	phone.Until(`sockets.every((s) => s.readyState === WebSocket.OPEN)`)
	phone.run(`import("/pages/common.js").then((m) => m.follow("/api/activities/%d/phone", {}))`, v.id)
	phone.Shows("#offline", "8 other tabs")
	phone.run(`sockets[0].close()`)
	phone.Until(`document.getElementById("offline").hidden`)
	phone.must(`["offsetWidth", "offsetHeight"].every((side) => document.getElementById("language")[side] >= 44)`)

	v.host("DELETE", "", nil).want(http.StatusOK)
	screen.Shows("#offline", "no such event")
	phone.Do(chromedp.Reload())
	phone.Shows("#refusal", "活动不存在")
}
