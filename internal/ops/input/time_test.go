package input_test

import (
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/ops/input"
)

var (
	zone = time.FixedZone("", 8*3600)
	now  = time.Date(2026, 12, 29, 12, 0, 0, 0, time.UTC)
)

func TestATimeIsReadAsPeopleTypeOrCopyIt(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		" Now ":                            "2026-12-29T12:00:00Z",
		"1d2h":                             "2026-12-28T10:00:00Z",
		"2026-12-29":                       "2026-12-28T16:00:00Z",
		"2026-12-29 UTC":                   "2026-12-29T00:00:00Z",
		"2026-12-29 9:30":                  "2026-12-29T01:30:00Z",
		"2026-12-29T09:30:15":              "2026-12-29T01:30:15Z",
		"\t2026-12-29\u00a009:30:15 UTC\n": "2026-12-29T09:30:15Z",
		"2026-12-29 09:30:15 -03:30":       "2026-12-29T13:00:15Z",
		"2026-12-29t09:30:15.123456z":      "2026-12-29T09:30:15.123456Z",
		"2026-12-29T09:30+01:00":           "2026-12-29T08:30:00Z",
		"yesterday":                        "",
		"2026-02-30":                       "",
		"01/02/2026":                       "",
		"2026-12-29 09:30 CST":             "",
		"0001-01-01T00:00:00Z":             "",
	} {
		at, err := input.ParseTime(text, now, zone)
		if got := at.UTC().Format(time.RFC3339Nano); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %s and %v, want %q", text, got, err, want)
		}
	}
}

func TestOnlyTheTimesOutsideQuotesAreFound(t *testing.T) {
	t.Parallel()
	got := input.SplitAtTimes(`key="a\" 2026-01-01T00:00:00Z" until=2026-12-29T20:00:00+08:00, or 2026-13-01T00:00:00Z`)
	if len(got) != 2 || got[0].Text != `key="a\" 2026-01-01T00:00:00Z" until=` || !got[0].At.Equal(now) ||
		got[1] != (input.Phrase{Text: ", or 2026-13-01T00:00:00Z"}) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParseTime(f *testing.F) {
	f.Add("2026-12-29 09:30:15 +01:00")
	f.Add("7d")
	f.Fuzz(func(t *testing.T, text string) {
		at, err := input.ParseTime(text, now, zone)
		if err != nil {
			return
		}
		again, err := input.ParseTime(at.Format(time.RFC3339Nano), now, zone)
		if _, offset := at.Zone(); offset > -24*3600 && offset < 24*3600 && (err != nil || !again.Equal(at)) {
			t.Errorf("%q gave %v, and then %v and %v", text, at, again, err)
		}
	})
}
