package outbound

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// maxQuote limits how many bytes of an answer are quoted, so that the text fits in a case's cause.
	maxQuote = 1500
	// maxRetryAfter is longer than any deadline, but much too small to overflow a Duration.
	maxRetryAfter = 400 * 24 * time.Hour
)

// Answer is the result of a request.
type Answer struct {
	// Failure and Err are set if there was no answer. Err may name the host, but not the rest of the URL.
	Failure Failure
	Err     error

	Status int
	Body   []byte
	// Cut is set if Body is incomplete.
	Cut bool
	// RetryAfter is 0 unless the server asked for a wait.
	RetryAfter time.Duration

	secrets []string
}

// OK reports whether the status is 2xx, even if the body is incomplete.
func (a Answer) OK() bool { return a.Status/100 == 2 }

// Summary returns the status and the start of the body, such as "404 Not Found: no such order".
func (a Answer) Summary() string {
	status := strings.TrimSpace(fmt.Sprintf("%d %s", a.Status, http.StatusText(a.Status)))
	if text := quote(string(a.Body), a.secrets); text != "" {
		return status + ": " + text
	}
	return status
}

// quote returns the start of a server's text, made safe to store in a text column and to show.
func quote(text string, secrets []string) string {
	// The longest comes first, because one secret may contain another.
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[token]")
		}
	}
	text = strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD"))
	if len(text) > maxQuote {
		return strings.ToValidUTF8(text[:maxQuote], "") + "…"
	}
	return text
}

// retryAfter parses Retry-After as seconds or as a date, and returns 0 for anything else. It compares a date with
// the response's Date header, so it works even if the server's clock is wrong.
func retryAfter(h http.Header, now time.Time) time.Duration {
	text := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	if sent, err := http.ParseTime(h.Get("Date")); err == nil {
		now = sent
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}
