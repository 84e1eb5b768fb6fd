package tasks

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/backstopmq/backstop/internal/outbound"
	"github.com/backstopmq/backstop/topology"
)

func TestTheWaitGrowsToItsCapAndNeverUndercutsRetryAfter(t *testing.T) {
	t.Parallel()
	s := Settings{Backoff: topology.Backoff{First: time.Second, Factor: 2, Max: time.Minute}}
	for _, c := range []struct {
		earlier     int
		asked, want time.Duration
		jitter      float64
	}{
		{want: time.Second},
		{earlier: 3, want: 8 * time.Second},
		{earlier: 1 << 30, jitter: 1, want: 72 * time.Second},
		{asked: time.Hour, jitter: 0.5, want: time.Hour + 100*time.Millisecond},
	} {
		if got := s.wait(c.earlier, c.asked, c.jitter); got != c.want {
			t.Errorf("%+v gave %v", c, got)
		}
	}
}

func TestWhileThePlatformIsDownNoCallOfThatOutageCountsAsAnAttempt(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var h health
		used := map[string]int{}
		for _, id := range rapid.SliceOf(rapid.SampledFrom(strings.Split("abcdefg", ""))).Draw(t, "calls") {
			o := rapid.SampledFrom([]outcome{transient, transient, transient, unreachable}).Draw(t, "outcome")
			var refund []string
			if h, refund = h.after(id, o); !h.down() {
				used[id]++
			}
			for _, id := range refund {
				used[id]--
			}
			for id, n := range used {
				if n < 0 || n > 0 && h.down() || o == unreachable && !h.down() {
					t.Fatalf("task %s has used %d attempts, with %+v", id, n, h)
				}
			}
		}
	})
}

func TestAFewBadTasksAreNotAnOutageAndAnOutageOnlySlowsTheCalls(t *testing.T) {
	t.Parallel()
	var h health
	for id := range strings.SplitSeq(strings.Repeat("abcd", 10), "") {
		h, _ = h.after(id, transient)
	}
	if h.down() || h.gap(100) != 10*time.Millisecond {
		t.Errorf("four tasks have brought down %+v", h)
	}
	h, _ = h.after("e", transient)
	for rate, want := range map[float64]time.Duration{100: 100 * time.Millisecond, 5: time.Second, 0.5: 2 * time.Second} {
		if got := h.gap(rate); got != want {
			t.Errorf("at a rate of %v the gap is %v, want %v", rate, got, want)
		}
	}
}

func TestATokenWithAHeaderGoesAsItIsAndNoErrorShowsTheURL(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != "s3cret" || r.Header.Get("Authorization") != "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	p := Platform{URL: server.URL + "?signature=hidden", Token: "s3cret", TokenHeader: "X-Api-Key", Timeout: time.Minute}
	c := command{id: "1", body: []byte("{}")}
	if a := call(t.Context(), outbound.NewClient(), p, c); a.outcome != succeeded {
		t.Errorf("got %+v", a)
	}
	p.URL = strings.Replace(p.URL, "http:", "https:", 1)
	if a := call(t.Context(), outbound.NewClient(), p, c); a.outcome != unreachable || strings.Contains(a.problem+a.cause.Error(), "hidden") {
		t.Errorf("a failed handshake gave %+v", a)
	}
}
