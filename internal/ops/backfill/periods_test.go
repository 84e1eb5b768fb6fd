package backfill

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/backstopmq/backstop/internal/msgdb"
)

func TestEachMomentIsInOneGapUnlessItIsCovered(t *testing.T) {
	t.Parallel()
	const seconds = 20
	moment := rapid.Map(rapid.Int64Range(0, seconds), func(n int64) time.Time { return time.Unix(n, 0) })
	rapid.Check(t, func(t *rapid.T) {
		whole := period{moment.Draw(t, "start"), moment.Draw(t, "end")}
		covered := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) msgdb.CoveredPeriod {
			return msgdb.CoveredPeriod{Since: moment.Draw(t, "since"), Reached: moment.Draw(t, "reached")}
		}), 0, 5).Draw(t, "covered")
		slices.SortFunc(covered, func(a, b msgdb.CoveredPeriod) int { return a.Since.Compare(b.Since) })

		gaps := uncovered(whole, covered)
		for n := range int64(seconds) {
			has := func(p period) bool { return p.start.Unix() <= n && n < p.end.Unix() }
			want := 0
			if has(whole) && !slices.ContainsFunc(covered, func(c msgdb.CoveredPeriod) bool { return has(period{c.Since, c.Reached}) }) {
				want = 1
			}
			if got := len(slices.DeleteFunc(slices.Clone(gaps), func(p period) bool { return !has(p) })); got != want {
				t.Fatalf("second %d is in %d of the gaps %v, want %d", n, got, gaps, want)
			}
		}
	})
}
