package lucky

import (
	"bytes"
	"flag"
	"fmt"
	"image/png"
	"io/fs"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/boombuler/barcode/qr"

	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

const testSuspense = 500 * time.Millisecond

// party is one scenario's event, on two replicas that all the scenarios share.
type party struct {
	*event
	site *site
	a, b *replica
}

func onlyGuestRoutesAreOpen(t *testing.T, p party) {
	g := p.visitor()
	cookie := g.jar.Cookies(must(http.NewRequest(http.MethodGet, g.url, nil)).URL)[0].Value
	_, otherKey, _ := strings.Cut(newEvent(t, p.client).overview().ScreenPath, "?")
	var open []string
	for _, r := range new(app).table() {
		if r.access == guests {
			open = append(open, r.pattern)
			continue
		}
		request := strings.NewReplacer("{activity}", fmt.Sprint(p.id), "{id}", "1").Replace(r.pattern)
		g.call(request, "{}").want(http.StatusUnauthorized)
		g.with("Authorization", "Bearer "+cookie).call(request+"?"+otherKey, "{}").want(http.StatusUnauthorized)
	}
	equal(t, "open routes", open,
		"GET /{$}", "GET /join/{activity}", "GET /pages/{file}", "POST /api/activities/{activity}/join", "GET /api/activities/{activity}/phone",
		"POST /api/danmaku/send", "GET /api/ready", "GET /host", "POST /api/host/login")
	g.call("GET "+p.overview().ScreenPath, nil).want(http.StatusOK)
	g.with("Origin", "https://elsewhere.example.com").call("POST /api/danmaku/send", "{}").want(http.StatusForbidden)

	dbtest.Wait(t, "wrong passwords to be slowed down", func() (bool, any) {
		status := g.at(p.b).call("POST /api/host/login", passwordBody{"Wrong password"}).status
		return status == http.StatusTooManyRequests, status
	})
}

func qrCodeHasThePublicURL(t *testing.T, p party) {
	_, key, _ := strings.Cut(p.overview().ScreenPath, "?")
	got := must(png.Decode(bytes.NewReader(p.call(fmt.Sprintf("GET /api/activities/%d/qr.png?%s", p.id, key), nil).want(http.StatusOK).body)))
	want := must(qr.Encode(fmt.Sprintf("https://party.example.com/join/%d", p.id), qr.M, qr.Auto))
	side := want.Bounds().Dx()
	scale := got.Bounds().Dx() / side
	for i := range side * side {
		g, _, _, _ := got.At(i%side*scale, i/side*scale).RGBA()
		if w, _, _, _ := want.At(i%side, i/side).RGBA(); g != w {
			t.Fatalf("module %d differs", i)
		}
	}
}

func onlineIsSummed(t *testing.T, p party) {
	screen, g := p.screen(p.a), p.visitor()
	g.phone()
	g.phone() // a second tab
	p.visitor().at(p.b).phone()
	last := p.visitor().at(p.b).phone()
	newEvent(t, p.client).visitor().phone()
	for _, d := range []*display{screen, last} {
		d.until("three online", func(s shown) bool { return s.online == 3 })
	}
	_ = last.conn.CloseNow()
	screen.until("two online", func(s shown) bool { return s.online == 2 })
}

func TestBadFlagsSayWhatToDo(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--port=70000":                       "from 0 to 65535",
		"--suspense=2h":                      "from 0s to 1m",
		"--namespace=a;b":                    "a-z",
		"--public-url=party.example.com":     "a scheme and a host",
		"--public-url=https://example.com/x": "no path",
		"--wifi":                             "not defined",
		"lan":                                "not a flag",
	} {
		var out bytes.Buffer
		if status := Main(t.Context(), []string{args}, func(string) string { return "set" }, &out, &out); status != 2 || !strings.Contains(out.String(), want) {
			t.Errorf("%s: status %d and %q, want 2 and %q", args, status, &out, want)
		}
	}
}

func TestDocsCoverEveryRouteAndFlag(t *testing.T) {
	t.Parallel()
	docs := string(must(os.ReadFile("../../../docs/lucky.md")))
	short := strings.NewReplacer("/api/host/activities/{activity}", "…", "{$}", "")
	for _, r := range new(app).table() {
		if want := "`" + short.Replace(r.pattern) + "`"; !strings.Contains(docs, want) {
			t.Errorf("the route %s is missing", want)
		}
	}
	new(config).flags().VisitAll(func(f *flag.Flag) {
		if !strings.Contains(docs, "| `--"+f.Name) {
			t.Errorf("the flag --%s is missing", f.Name)
		}
	})
}

func TestEveryTextOfThePagesHasBothLanguages(t *testing.T) {
	t.Parallel()
	entry := regexp.MustCompile(`(?m)^  "?([\w.]+)"?: \[\s*"(.*)",\s*"(.*)",?\s*\],$`)
	placeholders := func(text string) []string {
		return slices.Sorted(slices.Values(regexp.MustCompile(`\{\d\}`).FindAllString(text, -1)))
	}
	defined := map[string]bool{}
	for _, m := range entry.FindAllStringSubmatch(string(must(pages.ReadFile("pages/texts.js"))), -1) {
		key, english, chinese := m[1], m[2], m[3]
		hasHan := strings.ContainsFunc(chinese, func(r rune) bool { return unicode.Is(unicode.Han, r) })
		if defined[key] || english == "" || !hasHan || !slices.Equal(placeholders(english), placeholders(chinese)) {
			t.Errorf("%s is defined twice, or %q is no translation of %q", key, chinese, english)
		}
		defined[key] = true
	}
	use := regexp.MustCompile(`(?:\bt\(|\bbutton\(|data-t=|data-hint=)"([\w.]+)"`)
	for _, name := range must(fs.Glob(pages, "pages/*")) {
		for _, m := range use.FindAllSubmatch(must(pages.ReadFile(name)), -1) {
			if !defined[string(m[1])] {
				t.Errorf("%s uses the text %s, which is not defined", name, m[1])
			}
		}
	}
}

func TestLANAddressIsOneThatPhonesCanReach(t *testing.T) {
	t.Parallel()
	with := func(name string, flags net.Flags, ip string) adapter {
		return adapter{net.Interface{Name: name, Flags: flags}, []net.Addr{&net.IPNet{IP: net.ParseIP(ip)}}}
	}
	equal(t, "addresses", lanAddresses([]adapter{
		with("lo", net.FlagRunning|net.FlagLoopback, "127.0.0.1"),
		with("docker0", net.FlagRunning, "172.17.0.1"),
		with("tun0", net.FlagRunning|net.FlagPointToPoint, "10.8.0.2"),
		with("eth0", net.FlagUp, "10.0.0.5"),
		with("eth1", net.FlagRunning, "169.254.3.4"),
		with("eth2", net.FlagRunning, "203.0.113.9"),
		with("eth3", net.FlagRunning, "2001:db8::1"),
		with("wlan0", net.FlagRunning, "192.168.1.20"),
	}), "192.168.1.20", "203.0.113.9")
}
