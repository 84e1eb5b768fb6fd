package relay_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/backstopmq/backstop/upstream"
)

func TestEachAnswerHasItsEffectAndNoSecretIsShown(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, withOutbox+`
breaker: false
topics:
  orders.paid: {<<: *quick, groups: [{name: partner, http: {<<: *http, timeout: 2s}}]}
`)
	s.answerWith(func(w http.ResponseWriter, r request) {
		status, _ := strconv.Atoi(r.key)
		switch {
		case r.nth > 1:
		case r.key == "slow":
			<-r.Context().Done()
		case strings.HasPrefix(r.key, "wait-"):
			status, _ = strconv.Atoi(r.key[5:])
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(status)
		default:
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = fmt.Fprint(w, "no such order at ", r.URL, " for ", secret, " ", r.Header.Get("Webhook-Signature"))
		}
	})
	url, _ := s.serve()
	group := s.Group(paid, "partner")
	handled, waited := []string{"200", "202", "502", "503", "504"}, []string{"wait-429", "wait-503"}
	retried := []string{"401", "403", "404", "408", "429", "500", "501", "slow"}
	dead := []string{"301", "307", "400", "410", "422"}
	s.send(paid, slices.Concat(handled, waited, retried, dead)...)

	group.WaitForReceipt(slices.Concat(handled, waited, retried)...)
	for _, key := range slices.Concat(handled, waited, retried) {
		got := s.got("partner", key)
		first, last := got[0], got[len(got)-1]
		if used := last.Header.Get("Backstop-Attempt") != "0"; used != slices.Contains(retried, key) {
			t.Errorf("%s ended with attempt %s", key, last.Header.Get("Backstop-Attempt"))
		}
		if first.Header.Get("Webhook-Id") != last.Header.Get("Webhook-Id") || first.body != last.body {
			t.Errorf("the id or the body of %s changed", key)
		}
		if wait := last.at.Sub(first.at); slices.Contains(waited, key) && wait < 2*time.Second {
			t.Errorf("%s came again after %v", key, wait)
		}
	}
	for _, key := range dead {
		c := group.WaitForCase(key, "dead")
		must(t, hasAll(c.Cause, `^the endpoint answered `+key+` [A-Za-z ]+: no such order at /hooks/\[token\] for whsec_\[token\]= `+
			`v1,\[token\] v1,\[token\]$`))
		if n := len(s.got("partner", key)); n != 1 {
			t.Errorf("%s was posted %d times", key, n)
		}
	}
	shown := s.awaitPage(url+"/cases", "no such order") + s.awaitPage(url+"/metrics", `http_requests_total\{.*result="refused".*\} 5`)
	for _, hidden := range []string{secret[6:30], urlToken} {
		if strings.Contains(shown+s.log.String(), hidden) {
			t.Errorf("%s was shown", hidden)
		}
	}

	// A replay keeps the id, and a forced one changes it.
	s.command("replay", "--topic", paid, "--group", "partner", "--wait", "400")
	s.command("replay", "--topic", paid, "--group", "partner", "--wait", "--force", "410")
	for key, same := range map[string]bool{"400": true, "410": false} {
		if got := s.got("partner", key); (got[0].Header.Get("Webhook-Id") == got[1].Header.Get("Webhook-Id")) != same {
			t.Errorf("the requests for %s have %v and %v", key, got[0].Header, got[1].Header)
		}
	}
}

func TestUsersHeadersStayTextAndReplaceNoHeaderOfTheRequest(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, withOutbox+oneGroup)
	s.serve()
	want := map[string]string{"Host": "other", "webhook-id": "mine", "a b": "1\r\nAuthorization: x", "名": " 😀\x7f ", "n": "007"}
	text, _ := json.Marshal(want)
	s.sendWithHeaders("a b/订单+.", string(text))

	r := s.awaitRequests(1, "partner")[0]
	var got map[string]string
	must(t, json.Unmarshal([]byte(r.Header.Get("Backstop-Headers")), &got))
	if !maps.Equal(got, want) || r.Host == "other" || r.Header.Get("Authorization") != "" || r.key != "a%20b%2F%E8%AE%A2%E5%8D%95%2B." {
		t.Errorf("got %q in %v", got, r.Header)
	}
}

func TestWhileTheEndpointIsDownMessagesUseNoAttemptAndThenBadOnesBlockNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, withOutbox+`
topics:
  orders.paid: {<<: *quick, max_resends: 0, groups: [{name: partner, http: {<<: *http, concurrency: 1}}]}
`)
	s.answerWith(func(http.ResponseWriter, request) { panic(http.ErrAbortHandler) })
	s.serve()
	group := s.Group(paid, "partner")
	s.send(paid, "early")
	s.awaitRequests(6, "partner", "early") // longer than check_after and the grace

	s.answerWith(func(w http.ResponseWriter, r request) {
		if strings.HasPrefix(r.key, "bad") {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	// There are more bad messages than a replica holds.
	var good []string
	for i, bad := range numbered("bad", 40) {
		good = append(good, fmt.Sprint("good", i))
		s.send(paid, bad, good[i])
	}
	group.WaitForReceipt(append(good, "early")...)
	for _, c := range group.Cases() {
		if c.Attempts > 0 || c.State == "dead" {
			t.Errorf("got the case %+v", c)
		}
	}
}

func TestTheRateHoldsAcrossReplicasAndASlowEndpointDelaysNoOtherGroup(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, `
topics:
  orders.paid:
    pack: true
    groups:
      - {name: paced, http: {<<: *http, rate: 40}}
      - {name: slow, http: {<<: *http, concurrency: 2, timeout: 5m}}
`)
	release := make(chan struct{})
	defer close(release)
	s.answerWith(func(_ http.ResponseWriter, r request) {
		if r.group == "slow" {
			<-release
		}
	})
	first, _ := s.serve()
	second, _ := s.serve()
	s.awaitPage(first, `(?s)data-group="paced".*?Consumers">2`)
	keys, topic := numbered("k", 100), s.goTopic(s.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{Name: paid})
	began := time.Now()
	for some := range slices.Chunk(keys, 10) {
		must(t, topic.Send(t.Context(), messages(some...)...))
	}

	s.Group(paid, "paced").WaitForReceipt(keys...)
	for i, r := range s.got("paced") {
		if since := r.at.Sub(began); since < time.Duration(i-2)*time.Second/40 {
			t.Fatalf("request %d came after only %v", i, since)
		}
	}
	for _, replica := range []string{first, second} {
		s.awaitPage(replica+"/metrics", `http_requests_total\{group="paced".*result="handled".*\} [1-9]`)
	}
	if n := len(s.got("slow")); n < 2 || n > 4 {
		t.Errorf("the slow endpoint has %d running requests, want 2 of each replica that has a message", n)
	}
}

func TestAReloadAddsChangesAndRemovesOutboxesAndHTTPGroups(t *testing.T) {
	t.Parallel()
	const plain = "topics: {orders.paid: {<<: *quick, groups: [partner]}}\n"
	s := newSite(t, false, plain)
	s.env["OTHER_URL"] = s.env["PARTNER_URL"] + "?moved"
	url, _ := s.serve()
	group := s.Group(paid, "partner")
	s.send(paid, "added")
	s.write(withOutbox + oneGroup)
	group.WaitForReceipt("added")

	s.write(withOutbox + plain)
	s.awaitPage(url, `dead">none<`)
	s.send(paid, "purged")
	s.WaitFor("a message to purge", func() error {
		if group.PurgeQueue() == 0 {
			return errors.New("the queue is empty")
		}
		return nil
	})

	s.write(strings.Replace(oneGroup, "*http", `{<<: *http, url: "${OTHER_URL}"}`, 1))
	group.WaitForReceipt("purged") // from the copy in its check
	if r := s.got("partner", "purged")[0]; r.URL.RawQuery != "moved" || r.body != "{}" {
		t.Errorf("got %s with %q", r.URL, r.body)
	}
	if page := s.awaitPage(url); strings.Contains(page, "data-outbox") {
		t.Error("the removed outbox is still shown")
	}
}

func TestAnHTTPGroupHasTheBreakerPausesAndTheSettingsOfAnyGroup(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, withOutbox+`
topics:
  orders.paid: {<<: *quick, groups: [{name: partner, http: *http}]}
  orders.brief: {<<: *quick, groups: [{name: brief, ttl: 3s, http: *http}]}
  orders.manual: {resend: manual, groups: [{name: manual, http: *http}]}
  orders.rapid: {groups: [{name: rapid, http: *http}]}
`)
	var fixed atomic.Bool
	s.answerWith(func(w http.ResponseWriter, r request) {
		if !fixed.Load() || r.group == "brief" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	url, _ := s.serve()
	keys := numbered("k", 25)
	s.send(paid, keys...)
	s.send("orders.brief", "1")
	s.send("orders.manual", "1")
	rapid := s.goTopic(s.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{Name: "orders.rapid", Rapid: true})
	must(t, rapid.Send(t.Context(), messages("1")...))

	s.awaitPage(url, `paused</span> by <b class="text">breaker`)
	s.Group("orders.manual", "manual").WaitForCase("1", "dead")
	s.Group("orders.rapid", "rapid").WaitForCase("1", "dead")
	s.command("pause", "--topic", "orders.manual", "--group", "manual")
	fixed.Store(true)
	s.send("orders.manual", "new") // a pause stops only resends
	s.Group("orders.manual", "manual").WaitForReceipt("new")
	s.Group(paid, "partner").WaitForReceipt(keys...)
	if c := s.Group("orders.brief", "brief").WaitForCase("1", "closed"); c.Outcome != "expired" {
		t.Errorf("got %+v", c)
	}
}
