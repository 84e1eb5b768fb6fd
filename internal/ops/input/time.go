package input

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/settings"
)

var errNotTime = errors.New("write how long ago, such as 30m or 7d, " +
	"or a time, such as now, 2026-03-01, 2026-03-01 14:30 or 2026-03-01T14:30:00Z")

// ParseTime parses the time in a filter: "now", a duration before now, a date, or a time as the console or a command
// shows it. A date, or a time without an offset, is in zone. The error is only the remedy.
func ParseTime(text string, now time.Time, zone *time.Location) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	if strings.EqualFold(text, "now") {
		return now, nil
	}
	if ago, err := settings.ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	text = strings.Replace(strings.ToUpper(text), "UTC", "Z", 1)
	for _, clock := range []string{"", "T15:04", " 15:04", "T15:04:05", " 15:04:05"} {
		for _, offset := range []string{"", "Z07:00", " Z07:00"} {
			// The zero time would mean "no limit" in a filter.
			if at, err := time.ParseInLocation(time.DateOnly+clock+offset, text, zone); err == nil && !at.IsZero() {
				return at, nil
			}
		}
	}
	return time.Time{}, errNotTime
}

// LocalTime formats a time in the local time zone, in a form that [ParseTime] and [SplitAtTimes] read. It returns ""
// for the zero time.
func LocalTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// CheckPeriod validates the times of a filter. Either may be zero.
func CheckPeriod(since, until time.Time) error {
	if !until.IsZero() && !since.Before(until) {
		return Invalidf("since (%s) is not before until (%s); swap them", since.Format(time.RFC3339), until.Format(time.RFC3339))
	}
	return nil
}

// quoteOrTime also matches quoted text, so that a time in a user's key or cause is skipped.
var quoteOrTime = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)`)

// Phrase is a part of a text, and the time that follows it. At is zero in the last part.
type Phrase struct {
	Text string
	At   time.Time
}

// SplitAtTimes finds the RFC 3339 times in a text that Backstop wrote, so that they can be shown in the reader's zone.
func SplitAtTimes(text string) []Phrase {
	var phrases []Phrase
	start := 0
	for _, match := range quoteOrTime.FindAllStringIndex(text, -1) {
		if at, err := time.Parse(time.RFC3339, text[match[0]:match[1]]); err == nil && !at.IsZero() {
			phrases, start = append(phrases, Phrase{text[start:match[0]], at}), match[1]
		}
	}
	return append(phrases, Phrase{Text: text[start:]})
}
