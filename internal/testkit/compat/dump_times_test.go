package compat

import (
	"encoding/hex"
	"regexp"
	"strconv"
	"testing"
	"time"
)

const (
	// dumpedTime is in UTC. PostgreSQL adds +00.
	dumpedTime = "2006-01-02 15:04:05.999999"
	// A value that is further than this from the time of its dump is a marker, such as the year 9000, or not a time.
	nearDump = 30 * 24 * time.Hour
)

var (
	timeInDump   = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?`)
	millisInDump = regexp.MustCompile(`\b\d{13}\b`)
	bytesInDump  = regexp.MustCompile(`'\\x[0-9a-f]+'`)
)

// asOfNow moves the times in a dump forward by the dump's age, so that no row is older than a horizon. That includes
// the Unix milliseconds in JSON, such as those of an order or a bundle.
func asOfNow(t *testing.T, script string) string {
	t.Helper()
	parse := func(text string) time.Time {
		at, err := time.Parse(dumpedTime, text)
		check(t, err)
		return at
	}
	dumpedAt := parse(timeInDump.FindString(script))
	age := time.Since(dumpedAt).Truncate(time.Millisecond)
	move := func(at time.Time) time.Time {
		if at.Sub(dumpedAt).Abs() > nearDump {
			return at
		}
		return at.Add(age)
	}
	moveMillis := func(text string) string {
		return millisInDump.ReplaceAllStringFunc(text, func(digits string) string {
			millis, err := strconv.ParseInt(digits, 10, 64)
			check(t, err)
			if moved := move(time.UnixMilli(millis)).UnixMilli(); moved != millis {
				return strconv.FormatInt(moved, 10)
			}
			return digits
		})
	}
	script = timeInDump.ReplaceAllStringFunc(script, func(text string) string { return move(parse(text)).Format(dumpedTime) })
	return bytesInDump.ReplaceAllStringFunc(moveMillis(script), func(literal string) string {
		bytes, err := hex.DecodeString(literal[len(`'\x`) : len(literal)-1])
		check(t, err)
		return `'\x` + hex.EncodeToString([]byte(moveMillis(string(bytes)))) + `'`
	})
}
