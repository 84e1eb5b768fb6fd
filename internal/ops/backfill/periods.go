package backfill

import (
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
)

// period is the time from start (inclusive) to end (exclusive).
type period struct{ start, end time.Time }

// uncovered returns the parts of whole that are in none of the covered periods, which must be sorted by their start.
func uncovered(whole period, covered []msgdb.CoveredPeriod) (gaps []period) {
	for _, c := range covered {
		if !c.Since.Before(whole.end) {
			break
		}
		if !c.Reached.After(c.Since) || !c.Reached.After(whole.start) {
			continue
		}
		if c.Since.After(whole.start) {
			gaps = append(gaps, period{whole.start, c.Since})
		}
		whole.start = c.Reached
	}
	if whole.start.Before(whole.end) {
		gaps = append(gaps, whole)
	}
	return gaps
}
