//go:build slow

package lucky

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/backstopmq/backstop/internal/testkit/browsertest"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
)

// venue is one browser test's event, on a replica that the tests share.
type venue struct {
	*event
	test    *testing.T
	site    *site
	replica *replica
	browser func(url string, width, height int64) *browsertest.Tab
}

// tab is a page that reaches the replica through its own link, which the test can cut.
type tab struct {
	*browsertest.Tab
	t    *testing.T
	link *testlink.Link
}

func (v venue) open(path string, width, height int64) tab {
	link := testlink.New(v.test, v.replica.url)
	return tab{v.browser(link.URL+path, width, height), v.test, link}
}

func (v venue) openScreen(width, height int64) tab {
	screen := v.open(v.overview().ScreenPath+"&lang=en", width, height)
	screen.Shows("#join-url", "/join/")
	return screen
}

// openPhone checks in under name, and returns the participant.
func (v venue) openPhone(name string) (tab, *guest) {
	phone := v.open(fmt.Sprintf("/join/%d?lang=en", v.id), 390, 760)
	phone.Types("#name", name+"\r")
	phone.Shows("#me", "Good luck")
	in := v.participants("")
	return phone, &guest{id: in[len(in)-1].ID}
}

// openHost reuses the test's login, because logins are rate-limited.
func (v venue) openHost(section string) tab {
	host := v.open("/host?lang=en", 1200, 900)
	token := strings.TrimPrefix(v.header.Get("Authorization"), "Bearer ")
	host.run(`Object.assign(sessionStorage, {token: %q, event: %d})`, token, v.id)
	host.reloadHost()
	host.Click(`[data-tab="` + section + `"]`)
	return host
}

// reloadHost also answers the page's questions with window.answer, and collects them in window.asked.
func (b tab) reloadHost() {
	b.Do(chromedp.Reload())
	b.Until(`document.querySelector("#counts li")`)
	b.run(`window.asked = [], window.answer = true, window.confirm = (text) => asked.push(text) && answer`)
}

// run evaluates a JavaScript expression once.
func (b tab) run(format string, args ...any) {
	b.t.Helper()
	b.Do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(format, args...)))
}

// must fails the test unless a JavaScript expression is true now.
func (b tab) must(expression string) {
	b.t.Helper()
	b.run(`(() => { if (!(%s)) throw new Error(%[1]q + " is false") })()`, expression)
}

// set replaces a field's value, as pasting does.
func (b tab) set(selector, value string) {
	b.t.Helper()
	b.run(`((field) => { field.value = %q; for (const name of ["input", "change"]) field.dispatchEvent(new Event(name, {bubbles: true})) })(
		document.querySelector(%q))`, value, selector)
}

// press clicks a button as the keyboard does, so that two presses in quick succession are not a double click.
func (b tab) press(selector string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`((b) => b?.checkVisibility() && !b.disabled && !b.click())(document.querySelector(%q))`, selector))
}

// loseReply lets a request reach the server, and cuts the link before the response returns.
func (b tab) loseReply(send func(), response string) {
	b.t.Helper()
	b.link.Lose(testlink.FromServer)
	send()
	dbtest.Wait(b.t, "the response", func() (bool, any) { return b.link.HasLost(response), nil })
	b.link.Cut()
	b.Shows("#toast.error", "cannot be reached")
}

func (v venue) notice(text string) {
	v.call("POST /api/host/notices", fmt.Sprintf(`{"activityId": %d, "content": %q}`, v.id, text)).want(http.StatusOK)
}

// doubleClick clicks twice at one point. The second click comes after the first has had its effect, which a JavaScript
// expression describes.
func (b tab) doubleClick(selector, effect string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`document.querySelector(%q)?.checkVisibility()`, selector))
	var at [2]float64
	b.Do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) (err error) {
		at, err = chromedp.Evaluate[[2]float64](fmt.Sprintf(`((r) => [r.x + r.width / 2, r.y + r.height / 2])(
			document.querySelector(%q).getBoundingClientRect())`, selector))(ctx, target)
		return err
	}))
	b.Do(chromedp.MouseClickXY(at[0], at[1]))
	b.Until(effect)
	// A click that the page ignores never reaches the document.
	b.run(`window.clicked = false, document.addEventListener("click", (e) => clicked ||= e.target.matches("button"))`)
	b.Do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(2)))
	b.must(`!clicked`)
}

func (b tab) upload(content []byte) {
	path := filepath.Join(b.t.TempDir(), "roster")
	must(0, os.WriteFile(path, content, 0o600))
	b.Do(chromedp.SetUploadFiles(chromedp.CSS("#roster-file"), []string{path}))
}
