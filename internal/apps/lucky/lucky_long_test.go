//go:build slow

package lucky

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
)

func TestTwoReplicas(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := s.start(2, "--suspense="+testSuspense.String(), "--public-url=https://party.example.com/")
	host := logIn(t, r[0], r[1].password())
	for name, scenario := range map[string]func(*testing.T, party){
		"only guest routes are open":          onlyGuestRoutesAreOpen,
		"the QR code has the public URL":      qrCodeHasThePublicURL,
		"online is summed":                    onlineIsSummed,
		"a danmaku flies everywhere":          danmakuFliesEverywhere,
		"bad sends are refused":               badSendsAreRefused,
		"one a second":                        oneASecond,
		"the host bars senders":               hostBarsSenders,
		"rejected is stored and never shown":  rejectedIsStoredAndNeverShown,
		"old and repeated danmaku do not fly": oldAndRepeatedDoNotFly,
		"notices and clearing":                noticesAndClearing,
		"a slow viewer is dropped":            slowViewerIsDropped,
		"a roster entry is claimed once":      rosterEntryIsClaimedOnce,
		"concurrent draws":                    concurrentDraws,
		"a repeated request is one draw":      repeatedRequestIsOneDraw,
		"a result reaches screen then phone":  resultReachesScreenThenPhone,
		"void, export and reset":              voidExportAndReset,
		"an import is previewed":              importIsPreviewed,
		"one guest is added or corrected":     oneGuestIsAddedOrCorrected,
		"the guest list has pages":            guestListHasPages,
		"a reset keeps guests barred":         resetKeepsGuestsBarred,
		"a check-out makes no new person":     checkOutMakesNoNewPerson,
		"phones wait for the screen":          phonesWaitForTheScreen,
		"a repeated send is one danmaku":      repeatedSendIsOneDanmaku,
		"a late viewer gets recent danmaku":   lateViewerGetsRecentDanmaku,
		"a mute reaches the other replica":    muteReachesTheOtherReplicasViewers,
		"an import while a draw waits":        importWhileADrawWaitsForTheScreen,
		"a deleted event is gone":             deletedEventIsGone,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, party{newEvent(t, host), s, r[0], r[1]})
		})
	}
}

func TestStopsCleanlyAndKeepsItsData(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := s.start(1, "--sample")[0]
	password := r.password()
	e := &event{logIn(t, r, password), 1}
	if got := r.printed("Guests"); got != r.url+"/join/1" || !strings.HasPrefix(r.url, "http://127.0.0.1:") {
		t.Errorf("the guests' link is %q on %q", got, r.url)
	}
	script := &client{t: t, url: r.url}
	script.call("GET "+strings.TrimPrefix(r.printed("Big screen"), r.url), nil).want(http.StatusOK)
	g, screen := e.guests(1)[0], e.screen(r)

	unlock := s.lock(`lucky.danmaku IN EXCLUSIVE MODE`)
	script.call("POST /api/danmaku/send", `{"activityId": 1, "content": "while storing waits"}`).want(http.StatusOK, `"status":1`)
	screen.sees("while storing waits")
	s.waitForCount(t, 1, `SELECT count(*) FROM pg_locks WHERE relation = 'lucky.danmaku'::regclass AND NOT granted`)

	r.Signal(syscall.SIGTERM)
	for script.call("GET /api/ready", nil).status != 0 {
		time.Sleep(10 * time.Millisecond)
	}
	unlock()
	if status, stored := r.Wait(), s.count(`SELECT count(*) FROM lucky.danmaku`); status != 0 || stored != 1 {
		t.Errorf("it ended with status %d and %d stored, want 0 and 1", status, stored)
	}

	r = s.start(1, "--sample")[0]
	equal(t, "recent danmaku after a restart", g.at(r).phone().now().recent, "while storing waits")
	if all := decoded[[]lottery.Activity](logIn(t, r, password).call("GET /api/host/activities", nil)); len(all) != 1 {
		t.Errorf("a restart left the events %v", all)
	}
	if me := g.at(r).phone().now().view.Me; me == nil || me.ID != g.id {
		t.Errorf("after a restart the guest is %+v", me)
	}
}
