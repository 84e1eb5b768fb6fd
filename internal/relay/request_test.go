package relay

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/sync/semaphore"
	"pgregory.net/rapid"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

func TestAnyMessageGivesARequestThatTheLibraryAcceptsAndThatLosesNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		secret := "whsec_" + base64.StdEncoding.EncodeToString(rapid.SliceOfN(rapid.Byte(), 24, 64).Draw(t, "secret"))
		var d delivery
		d.Key, d.ContentType = rapid.String().Draw(t, "key"), rapid.String().Draw(t, "content type")
		d.Body = rapid.SliceOf(rapid.Byte()).Draw(t, "body")
		d.Headers = rapid.MapOfN(rapid.String(), rapid.String(), 1, 5).Draw(t, "headers")
		builder, err := newRequests(Endpoint{Topic: "orders.paid", Group: "partner", Secrets: secret})
		if err != nil {
			t.Fatal(err)
		}
		r := builder.build(context.Background(), d, time.Now())

		verifier, _ := standardwebhooks.NewWebhook(secret)
		if err := verifier.Verify(r.Body, r.Header); err != nil {
			t.Fatal(err)
		}
		for name, values := range r.Header {
			if ifPrintable(values[0]) != values[0] {
				t.Fatalf("%s is %q", name, values[0])
			}
		}
		var headers map[string]string
		_ = json.Unmarshal([]byte(r.Header.Get("Backstop-Headers")), &headers)
		if key, _ := url.PathUnescape(r.Header.Get("Backstop-Key")); key != d.Key || !maps.Equal(headers, d.Headers) {
			t.Fatalf("got %v", r.Header)
		}
	})
}

func FuzzParseSecrets(f *testing.F) {
	one := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte("ab?"), 11))
	for _, seed := range []string{"", "whsec_" + one, one + ", whsec_" + one + "\r\n", "whsec_c2hvcnQ=", one + " " + one + " " + one} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		keys, err := ParseSecrets(text)
		if err != nil && strings.Contains(text, one) && strings.Contains(err.Error(), one) {
			t.Fatalf("the error shows the secret: %v", err)
		}
		badSize := func(key []byte) bool { return len(key) < minSecret || len(key) > maxSecret }
		if err == nil && (len(keys) == 0 || len(keys) > 2 || slices.ContainsFunc(keys, badSize)) {
			t.Fatalf("got %q", keys)
		}
	})
}

func TestPacersThatShareAClockKeepTheRateAndSaveUpNoBurst(t *testing.T) {
	t.Parallel()
	for _, gap := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var (
				mu       sync.Mutex
				reserved time.Time
				starts   []time.Time
				replicas sync.WaitGroup
			)
			reserve := func(_ context.Context, length time.Duration) (time.Duration, error) {
				mu.Lock()
				defer mu.Unlock()
				wait := max(time.Until(reserved), 0)
				reserved = time.Now().Add(wait + length)
				return wait, nil
			}
			began := time.Now()
			for range 3 {
				p := &pacer{gap: gap, reserve: reserve, first: semaphore.NewWeighted(1), database: lifecycle.NewLoop("", slog.Default())}
				replicas.Go(func() {
					for i := range 1001 {
						if i == 1 {
							time.Sleep(time.Until(began.Add(time.Hour)))
						}
						_ = p.wait(t.Context())
						mu.Lock()
						starts = append(starts, time.Now())
						mu.Unlock()
					}
				})
			}
			replicas.Wait()
			for i := 1; i < len(starts); i++ {
				if apart := starts[i].Sub(starts[i-1]); apart < gap {
					t.Fatalf("with a gap of %v, request %d came after %v", gap, i, apart)
				}
			}
			if took := time.Since(began) - time.Hour; took > 3000*gap+3*pacePeriod {
				t.Errorf("with a gap of %v, 3,000 requests took %v", gap, took)
			}
		})
	}
}

// The held messages may be the only ones that fail, and those behind them must get their turn.
func TestAMessageIsPostponedAfterALongOutageUnlessResendsAreManual(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer server.Close()
	s := New(Config{Log: slog.New(slog.DiscardHandler)}, Settings{})
	e := Endpoint{URL: server.URL, Secrets: strings.Repeat("A", 32), Concurrency: 1, Timeout: time.Minute}
	c, err := s.newCourier(httpGroup{Endpoint: e})
	if err != nil {
		t.Fatal(err)
	}
	c.maxDown = 200 * time.Millisecond
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = c.deliver(ctx, ctx, delivery{})
	if verdict, ok := err.(interface{ ErrorType() string }); !ok || verdict.ErrorType() != string(wire.Postponed) ||
		ctx.Err() != nil || !strings.Contains(err.Error(), "502") {
		t.Errorf("got %v", err)
	}
	if c, _ := s.newCourier(httpGroup{Endpoint: e, manual: true}); min(c.maxDown, c.maxWait) < time.Hour {
		t.Errorf("with manual resends, a message is postponed after %v", min(c.maxDown, c.maxWait))
	}
}
