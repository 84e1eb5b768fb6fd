package compat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/backstopmq/backstop/internal/apps/lucky"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/topology"
)

const (
	luckySecret  = "no secret: it is only for a test"
	hostPassword = "only for this test"
	event        = "/api/host/activities/1"
	luckyRoster  = "name,staff number,department\nGuest 1,001,Sales\nGuest 2,002,研发\nGuest 3,003,Sales\n"
)

var (
	luckyDump   = dump{name: "v1/lucky", schema: "lucky_sample", tables: "*", migrate: migrateLucky, fill: fillLucky}
	luckyDumpV2 = dump{name: "v2/lucky", schema: "lucky_sample", tables: "*", migrate: migrateLucky, fill: fillLuckyV2}
)

func migrateLucky(s *site) {
	app, _ := s.lucky()
	app.stop()
}

func (s *site) lucky() (app *running, url string) {
	s.t.Helper()
	link, messageDB := s.link(), dbtest.Open(s.t, msgdb.Config{URL: s.MessageDB.URL, Schema: s.own("lucky_sample_backstop")})
	s.t.Cleanup(func() {
		topics, err := messageDB.Topics(context.Background())
		for _, l := range topology.Of(topics) {
			err = errors.Join(err, l.Remove(context.Background(), link))
		}
		if err != nil {
			s.t.Logf("leaving queues behind: %v", err)
		}
	})
	app = s.start(func(ctx context.Context, stdout, stderr io.Writer) int {
		return lucky.Main(ctx, []string{"--port=0", "--suspense=0s", "--namespace=" + s.id}, s.getenv, stdout, stderr)
	})
	return app, app.await(`Host +(\S+)/host`)
}

func (s *site) host(url, password string) *client {
	s.t.Helper()
	host := s.client(url)
	var login struct{ Token string }
	check(s.t, json.Unmarshal([]byte(host.call("POST /api/host/login", `{"password": "`+password+`"}`, http.StatusOK)), &login))
	host.header.Set("Authorization", "Bearer "+login.Token)
	return host
}

const awards = `SELECT count(*) FROM lucky_sample.awards`

// fillLucky leaves an event half way: a roster, guests, danmaku and one draw.
func fillLucky(s *site) {
	s.exec(s.own(`UPDATE lucky_sample.settings SET secret = '` + luckySecret + `'`))
	app, url := s.lucky()
	host := s.host(url, app.await(`Password +(\S+)`))
	host.call("POST /api/host/activities", `{"name": "Annual Party · 年会"}`, http.StatusOK)
	host.call("POST "+event+"/prizes", `{"name": "First prize", "quantity": 2}`, http.StatusOK)
	host.call("PUT "+event+"/roster", luckyRoster, http.StatusOK)
	host.call("PUT /api/host/words", `{"words": ["spoiler"]}`, http.StatusOK)
	for n := 1; n <= 2; n++ {
		guest := s.client(url)
		guest.call("POST /api/activities/1/join", fmt.Sprintf(`{"name": "Guest %d", "staffNumber": "00%[1]d"}`, n), http.StatusOK)
		guest.call("POST /api/danmaku/send", fmt.Sprintf(`{"activityId": 1, "participantId": %d, "content": "新年快乐 %[1]d"}`, n), http.StatusOK)
	}
	host.call("POST /api/host/notices", `{"activityId": 1, "content": "Dinner is served"}`, http.StatusOK)
	host.call("POST "+event+"/draws", `{"requestId": "first", "prizeId": 1, "count": 1}`, http.StatusOK)
	host.call("PUT /api/host/password", `{"password": "`+hostPassword+`"}`, http.StatusOK)
	s.awaitText("1", awards)
	s.awaitText("1", `SELECT count(*) FROM lucky_sample.announcements`)
	s.awaitText("3", `SELECT count(*) FROM lucky_sample.danmaku`)
}

func TestAnOldEventContinues(t *testing.T) {
	t.Parallel()
	s := luckyDump.open(t)
	_, url := s.lucky()
	host := s.host(url, hostPassword)
	var got strings.Builder
	for _, route := range []string{"GET " + event, "GET " + event + "/participants", "GET /api/host/words"} {
		fmt.Fprintf(&got, "%s\n%s", route, indented(t, host.call(route, "", http.StatusOK)))
	}
	golden(t, "output/lucky-api.txt", masked(got.String(), "joinUrl"))

	// The stored entries still match what a guest types, and what the same file contains.
	s.client(url).call("POST /api/activities/1/join", `{"name": "guest 3", "staffNumber": "3"}`, http.StatusOK)
	if plan := host.call("POST "+event+"/roster/preview", luckyRoster, http.StatusOK); !strings.Contains(plan, `"unchanged":3`) {
		t.Errorf("importing the same roster again would change it: %s", plan)
	}
	host.call("POST "+event+"/draws", `{"requestId": "second", "prizeId": 1, "count": 1}`, http.StatusOK)
	s.awaitText("2", awards)
}

// login returns a client with one of the host's logins after the password was changed.
func (s *site) login(url, id string) *client {
	host := s.client(url)
	claims := jwt.RegisteredClaims{ID: id, Audience: jwt.ClaimStrings{"host"}, Subject: "2"}
	host.header.Set("Authorization", "Bearer "+s.signed(luckySecret, claims))
	return host
}

// phone returns a client with the cookie of one guest's browser.
func (s *site) phone(url string) *client {
	guest := s.client(url)
	claims := jwt.RegisteredClaims{Audience: jwt.ClaimStrings{"guest"}, Subject: "the-browser-of-guest-3"}
	guest.header.Set("Cookie", "lucky_guest_"+s.id+"="+s.signed(luckySecret, claims))
	return guest
}

// fillLuckyV2 goes on with that event, and uses everything that migration 0002 added.
func fillLuckyV2(s *site) {
	fillLucky(s)
	_, url := s.lucky()
	host := s.login(url, "ended")
	host.call("POST /api/host/activities", `{"name": "Next year"}`, http.StatusOK)
	host.call("POST "+event+"/current", "", http.StatusOK)
	s.phone(url).call("POST /api/activities/1/join", `{"name": "Guest 3", "staffNumber": "003"}`, http.StatusOK)
	host.call("PATCH "+event+"/participants/3", `{"muted": true, "checkOut": true}`, http.StatusOK)
	host.call("POST "+event+"/clear", "", http.StatusOK)
	host.call("POST "+event+"/draws", `{"requestId": "second", "prizeId": 1, "count": 1, "waitForScreen": true}`, http.StatusOK)
	s.awaitText("2", awards)
	s.awaitText("1", `SELECT count(*) FROM lucky_sample.announcements WHERE awaits_screen`)
	host.call("POST /api/host/logout", "", http.StatusOK)
}

func TestAnOldLogoutMuteCurrentEventAndUnshownDrawStillHold(t *testing.T) {
	t.Parallel()
	s := luckyDumpV2.open(t)
	_, url := s.lucky()
	s.login(url, "ended").call("GET "+event, "", http.StatusUnauthorized)
	refusal := s.phone(url).call("POST /api/danmaku/send", `{"activityId": 1, "content": "hello"}`, http.StatusForbidden)
	wantIn(t, "the answer to a muted guest's former browser", refusal, "muted")

	visitor := s.client(url)
	visitor.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	wantIn(t, "the redirect to the current event", visitor.call("GET /", "", http.StatusFound), "/join/1")

	host := s.login(url, "another")
	wantIn(t, "the overview", host.call("GET "+event, "", http.StatusOK), `"unshown":[{"drawId":2,"announced":true`)
	host.call("POST "+event+"/draws/2/shown", "", http.StatusOK)
	if overview := host.call("GET "+event, "", http.StatusOK); strings.Contains(overview, "unshown") {
		t.Errorf("the draw still waits for the screen: %s", overview)
	}
}
