//go:build slow

package lucky

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/backstopmq/backstop/internal/testkit/browsertest"
)

func TestAnEveningInChromium(t *testing.T) {
	t.Parallel()
	const markup, name = `<img src=x onerror=alert(1)> 新年快乐`, "Guest <i>12</i>"
	r := newSite(t).start(1, "--sample", "--suspense=500ms")[0]
	open := browsertest.Chromium(t)

	host := open(r.printed("Host")+"?lang=en", 1200, 800)
	host.Types("#password", r.password()+"\r")
	roster := filepath.Join(t.TempDir(), "roster.csv")
	if err := os.WriteFile(roster, []byte("Name;Staff number\n"+name+";0012\nGuest 13;0013\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	host.Click(`[data-tab="guests"]`)
	host.Shows("#roster-size", "no roster")
	host.Do(chromedp.SetUploadFiles(chromedp.CSS("#roster-file"), []string{roster}))
	host.Shows("#preview-added", name)
	host.Click("#confirm-import")
	host.Shows("#participants li", name)
	host.Until(`fetch(document.getElementById("qr-link").href).then((r) => r.headers.get("Content-Type") === "image/png")`)

	screen := open(r.printed("Big screen")+"&lang=en", 640, 360)
	screen.Until(`document.getElementById("qr").naturalWidth > 0`)
	phone := open(r.printed("Guests")+"?lang=zh", 390, 760)
	phone.Types("#name", name)
	phone.Types("#staff-number", "0012\r")
	phone.Shows("#me", "签到成功")
	screen.Shows("#online", "1")
	phone.Types("#content", markup+"\r")
	screen.Shows(".danmaku", markup)
	phone.Shows("#feed .mine", markup)

	host.Click(`[data-tab="live"]`)
	host.Shows("#latest li", markup)
	host.Click("#draw button")
	screen.Shows("#reveal.revealed li", name)
	phone.Shows("#won", "Third prize")
	host.Shows("#winners li", name)

	screen.Do(chromedp.Reload())
	screen.Shows("#reveal.revealed li", name)
	phone.Do(chromedp.Reload())
	phone.Shows("#won", name)
	host.Click("#clear")
	screen.Until(`document.getElementById("reveal").hidden`)
	screen.Shows("#winners", name)

	// The current event, the password and the login affect the whole site.
	const password = "a password of my own"
	script := &client{t: t, url: r.url}
	host.Click(`[data-tab="set-up"]`)
	host.Types("#new-event-name", "Stray\r")
	host.Shows("#not-current", "not the current event")
	equal(t, "where / leads after adding an event", []string{home(t, r)}, "/join/1")
	host.Click("#make-current")
	host.Until(`document.getElementById("not-current").hidden`)
	equal(t, "where / leads after choosing it", []string{home(t, r)}, "/join/2")
	host.Until(`window.confirm = () => true`)
	host.Click("#delete-event")
	host.Until(`document.getElementById("events").textContent === "Annual Party · 年会 (current)"`)

	host.Types("#new-password", password)
	host.Types("#repeat-password", password+"!\r")
	host.Shows("#toast.error", "differ")
	host.Click("#show-password")
	host.Until(`document.getElementById("new-password").type === "text"`)
	host.Types("#new-password", "!\r")
	host.Shows("#toast", "Saved")

	var token string
	host.Do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) (err error) {
		token, err = chromedp.Evaluate[string](`sessionStorage.token`)(ctx, target)
		return err
	}))
	script, otherLogin := script.with("Authorization", "Bearer "+token), logIn(t, r, password+"!")
	script.call("GET /api/host/words", nil).want(http.StatusOK)
	host.Click("#log-out")
	host.Shows("#login", "Log in")
	script.call("GET /api/host/words", nil).want(http.StatusUnauthorized)
	otherLogin.call("GET /api/host/words", nil).want(http.StatusOK)
}

// home returns the path to which / redirects.
func home(t *testing.T, r *replica) string {
	res, err := transport.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, r.url, nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	return res.Header.Get("Location")
}

func TestPagesInChromium(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := s.start(1, "--suspense=200ms")[0]
	host := logIn(t, r, r.password())
	for _, c := range []struct {
		name     string
		scenario func(*testing.T, venue)
	}{
		{"a large reveal leaves everything readable", largeRevealIsReadable},
		{"phones follow the screen", phonesFollowTheScreen},
		{"moderation reaches the screen", moderationReachesTheScreen},
		{"a phone sends over a bad link", phoneSendsOverABadLink},
		{"viewers catch up", viewersCatchUp},
		{"a lost draw reply", lostDrawReply},
		{"the host imports a roster", hostImportsARoster},
		{"the host sets up", hostSetsUp},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.scenario(t, venue{newEvent(t, host), t, s, r, browsertest.Chromium(t)})
		})
	}
}
