package outbound

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestRetryAfterIsSecondsOrADateByTheServersClock(t *testing.T) {
	t.Parallel()
	now := time.Date(2031, 1, 31, 9, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		text, date string
		want       time.Duration
	}{
		{text: "120", want: 2 * time.Minute},
		{text: "1.5", want: 1500 * time.Millisecond},
		{text: "99999999999999999999", want: maxRetryAfter},
		{text: "Fri, 31 Jan 2031 09:00:30 GMT", want: 30 * time.Second},
		{text: "Fri, 31 Jan 2031 08:00:30 GMT", date: "Fri, 31 Jan 2031 08:00:00 GMT", want: 30 * time.Second},
		{text: "Fri, 31 Jan 2031 08:00:30 GMT"},
		{text: "-1"}, {text: "NaN"}, {text: "soon"}, {},
	} {
		if got := retryAfter(http.Header{"Retry-After": {c.text}, "Date": {c.date}}, now); got != c.want {
			t.Errorf("%+v gave %v", c, got)
		}
	}
}

func TestAnyAnswerCanBeQuotedAndHidesTheToken(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{"\x00", "\xff", "s3cret", " ", strings.Repeat("語", 200)})).Draw(t, "pieces")
		got := quote(strings.Join(pieces, ""), []string{"s3", "", "s3cret"})
		if !utf8.ValidString(got) || strings.Contains(got, "\x00") || strings.Contains(got, "cret") || len(got) > maxQuote+len("…") {
			t.Fatalf("got %q", got)
		}
	})
}

func TestAnEndlessAnswerIsReadOnlyUpToTheLimit(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("x", 4096))
		}
	}))
	defer server.Close()
	a := NewClient().Post(t.Context(), Request{URL: server.URL, Header: http.Header{}, Timeout: time.Hour, MaxAnswer: 10})
	if !a.OK() || string(a.Body) != "xxxxxxxxxx" || !a.Cut {
		t.Errorf("got %+v", a)
	}
}

func TestAnAnswerThatIsNotHTTPIsQuotedWithoutSecrets(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "s3cret\r\n\r\n")
			_ = conn.Close()
		}
	}))
	defer server.Close()
	a := NewClient().Post(t.Context(), Request{URL: server.URL, Header: http.Header{}, Timeout: time.Hour, Secrets: []string{"s3cret"}})
	if a.Failure != Broken || !strings.Contains(a.Err.Error(), "[token]") {
		t.Errorf("got %+v", a)
	}
}
