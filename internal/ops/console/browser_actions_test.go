//go:build slow

package console_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/testkit/browsertest"
)

// signIn signs in as ann on the page that tab shows.
func signIn(tab *browsertest.Tab) *browsertest.Tab {
	tab.Types(`[name="token"]`, annToken+"\r")
	tab.Shows(".caller", "ann")
	return tab
}

func fatal(key, cause string) backstop.Message[[]byte] {
	return backstop.Message[[]byte]{Key: "fatal-" + key, Body: []byte(cause)}
}

func distinct(text, pattern string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(pattern).FindAllString(text, -1))))
}

// wantRows checks how many rows of the audit have an action.
func (s *site) wantRows(action string, want int) {
	s.t.Helper()
	if got := s.wantCommand("", "audit", "--json", "--action", action); strings.Count(got, "\n") != want {
		s.t.Errorf("want %d rows of %s in the audit, got:\n%s", want, action, got)
	}
}

func TestAConfirmedActionTakesOnlyItsCasesAndOnlyOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, "breaker: false\ntopics: {ORDERS.paid: {groups: [billing], check_after: 1h, max_resends: 1, backoff: {first: 100ms}}}")
	s.consume("billing", func(string) {})
	s.wantCommand("paused", "pause", "--group", "billing") // so that the bad orders keep their last attempt
	s.send(append(orders("bad-", 15), fatal("1", "no such customer"))...)
	s.waitFor("/cases", "16 cases")

	open := browsertest.Chromium(t)
	discarding, replaying := signIn(open(s.url+"/discard?state=dead", 1280, 800)), signIn(open(s.url+"/replay?state=dead", 1280, 800))
	discarding.Shows("h1", "Discard 1 case")
	discarding.Shows("#cases", "fatal-1"+s.topic+"billing")
	replaying.Shows("h1", "Replay 1 case")
	s.wantCommand("running", "resume", "--group", "billing")
	s.waitFor("/cases?state=dead", "16 cases")
	discarding.Click(".primary")
	discarding.Shows("#report", "Discarded1\n")
	replaying.Click(".primary")
	replaying.Shows("#report", "Replayed0\n")
	s.want(200, "GET /cases?state=dead", "15 cases")

	// The trials fail again, but each takes other keys, and the reason stays.
	tab := replaying
	tab.Open(s.url + "/replay?state=dead")
	tab.Types(`[name="reason"]`, "try 1.4.2")
	for _, rest := range []string{"Replay 9 cases", "Replay 3 cases"} {
		tab.Types(`[name="limit"]`, "6\r")
		tab.Shows("#report", "Replayed6")
		s.waitFor("/cases?state=dead", "15 cases")
		tab.Click(".pages .primary")
		tab.Shows("h1", rest)
	}
	tab.Click("#back")
	tab.Shows("#count", "15 cases")
	if got := s.wantCommand("", "audit", "--json", "--search", "1.4.2"); len(distinct(got, `"bad-\d+"`)) != 12 {
		t.Errorf("want the reason on two trials of different keys, got %s", got)
	}

	tab.Open(s.url + "/discard?state=dead")
	tab.Types(`[name="limit"]`, "5\r")
	tab.Shows("#report", "Discarded5")
	tab.Do(chromedp.Reload())
	tab.Shows("[role=alert]", "nothing more was done, because ann already sent this request")
	s.want(200, "GET /cases?state=dead", "10 cases")

	// The script ignores a second click. Without the script, the form arrives twice.
	s.fixed.Store(true)
	tab.Open(s.url + "/jobs")
	tab.Click(`[data-job="replay"] [popovertarget]`)
	tab.Types(`:popover-open [name="param"]`, "state=dead")
	tab.Types(`:popover-open [name="reason"]`, "fixed at last")
	tab.Until(`fetch("/runs", {method: "POST", body: new URLSearchParams(new FormData(document.querySelector(":popover-open")))})`)
	tab.Do(chromedp.DoubleClick(chromedp.CSS(":popover-open .primary")))
	tab.Shows("#log", "replayed=10")
	s.wantRows("run_job", 1)
	s.want(200, "GET /audit?search=at+last", "ann replay 10 state=dead Groups: "+s.topic+":billing", "ann run job 1")

	s.waitFor("/cases?state=handled", "10 cases")
	tab.Open(s.url + "/discard?state=handled")
	tab.Shows("h1", "Nothing to discard")
	tab.Shows("dl", "10: it is already handled")
	tab.Until(`!document.querySelector(".primary")`)
}

func TestDialogsDoNotOverwriteOthersOrHideTheState(t *testing.T) {
	s := newShop(t, "billing")
	s.send(backstop.Message[[]byte]{Key: "later", NotBefore: time.Now().Add(time.Hour)})
	const button, resends = `[data-group="billing"] [popovertarget]`, `[data-group="billing"] .resends`
	asBob := func(command, reason string) {
		s.wantCommand("", command, "--group", "billing", "--by", "bob", "--reason", reason)
	}
	tab := signIn(browsertest.Chromium(t)(s.url, 1280, 800))

	tab.Click(button)
	tab.Types(`:popover-open [name="reason"]`, "never mind"+kb.Escape)
	tab.Until(`document.activeElement.matches("[popovertarget]:focus-visible")`)
	asBob("pause", "first")
	tab.Shows(resends, "first")

	// The page cannot refresh behind an open dialog, and says so.
	tab.Click(button)
	asBob("resume", "done")
	asBob("pause", "second")
	tab.Shows("#stale", "Refreshing is paused")
	tab.Shows("#stale", " s ago.")
	tab.Click(":popover-open .primary")
	tab.Shows("[role=alert]", `was not resumed, because it has a different pause: it was paused by ann for bob`)
	tab.Click("#back")
	tab.Shows(resends, "second")

	tab.Click(button)
	asBob("resume", "done")
	tab.Click(`:popover-open [popovertargetaction="hide"]`)
	tab.Shows(resends, "running")
	tab.Until(`document.getElementById("stale").hidden && !document.querySelector(":popover-open")`)

	tab.Click(button)
	asBob("pause", "third")
	tab.Types(`:popover-open [name="reason"]`, "mine\r")
	tab.Shows("[role=alert]", `with the reason "third"; that pause continues, and yours was not recorded`)

	tab.Open(s.url + "/scheduled")
	tab.Click("#scheduled [popovertarget]")
	s.wantCommand("cancelled", "cancel", "--topic", s.topic, "later", "--by", "bob", "--reason", "refunded")
	tab.Click(":popover-open .primary")
	tab.Shows("[role=alert]", "it was already cancelled by ann for bob")
	s.wantRows("cancel", 1)
	tab.Open(s.url + "/audit")
	tab.Types(`[name="search"]`, "LATER\r")
	tab.Until(`location.search && document.querySelectorAll("#audit tbody tr").length === 1`)
	tab.Click(`#audit a[href^="/key"]`)
	tab.Shows("#statuses", "by ann for bob at 20")
	tab.Shows("#statuses", "refunded")
}

func TestPagesUseOneTimeZoneAndFitAPhone(t *testing.T) {
	s := newShop(t, "billing, shipping")
	s.consume("billing", func(string) {})
	due := time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, 2)
	s.send(fatal("trace", "panic: nil map"+strings.Repeat("\n\tat main.bill", 120)+"\nthe end"), fatal("blank", " \n"),
		backstop.Message[[]byte]{Key: "later", NotBefore: due})
	s.waitFor("/cases?state=dead", "2 cases")
	s.waitFor("/scheduled", "later")
	s.wantCommand("paused", "pause", "--group", "shipping", "--reason", strings.Repeat("long", 50))
	open := browsertest.Chromium(t, "TZ=Asia/Kolkata")
	tab := signIn(open(s.url+keyPath("later"), 1280, 800))
	tab.Shows("#statuses", "its due time, "+due.Format(time.DateOnly)+" 05:30:00 +05:30")

	filter := func(field, text, count string) {
		t.Helper()
		tab.Open(s.url + "/cases")
		tab.Types(`[name="`+field+`"]`, text+"\r")
		tab.Until(`location.search`)
		tab.Shows("#count", count)
	}
	tab.Open(s.url + "/cases")
	copied := tab.Text("#cases time")
	filter("since", copied, "2 cases")
	filter("until", copied, "0 cases")
	filter("since", strings.TrimSuffix(copied, " +05:30"), "2 cases") // as UTC, this would be in the future
	filter("since", copied[:len(time.DateOnly)], "2 cases")
	filter("until", "now", "2 cases")

	tab.Open(s.url + keyPath("fatal-trace"))
	tab.Until(`document.querySelector('[data-group="shipping"]').getBoundingClientRect().bottom < 400`)
	tab.Click("#statuses summary")
	tab.Until(`document.querySelector('[data-group="shipping"]').getBoundingClientRect().bottom > 2000`)

	tab.Open(s.url + "/causes")
	tab.Click(`#causes a[href*="no+text"]`)
	tab.Shows("#count", "1 case")
	tab.Click(`a[href^="/discard"]`)
	tab.Click(".primary")
	tab.Shows("#report", "Discarded1")
	s.wantCommand("succeeded", "jobs", "run", "purge")
	tab.Open(s.url + "/audit")
	run := tab.Text(`a[href^="/runs/"]`)

	tab.Do(chromedp.EmulateViewport(360, 700))
	for _, path := range []string{
		"/", "/causes", "/cases", "/cases/1", "/replay?state=dead", keyPath("fatal-trace"), "/scheduled", "/jobs", "/audit",
		"/runs/" + strings.TrimPrefix(run, "Run "),
	} {
		tab.Open(s.url + path)
		tab.Until(fmt.Sprintf(`/* %s fits */ [document.documentElement, ...document.querySelectorAll(".card")]
			.every((box) => box.scrollWidth <= box.clientWidth) && innerWidth === 360`, path))
		tab.Until(fmt.Sprintf(`/* %s has one zone */ !/UTC|\d\dT\d\d:/.test(document.body.innerText)`, path))
	}
}
