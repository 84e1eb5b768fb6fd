package input

import "golang.org/x/time/rate"

const (
	maxRate          = 1_000_000
	batchesPerSecond = 10
)

// CheckRate validates a number of cases per second. Zero means no limit.
func CheckRate(perSecond int) error {
	if perSecond < 0 || perSecond > maxRate {
		return Invalidf("the rate is %d; set it from 1 to %d per second", perSecond, maxRate)
	}
	return nil
}

// NewLimiter returns a limiter for a valid rate. Its burst is the size of a batch, which is at most [MaxPage].
func NewLimiter(perSecond int, dryRun bool) *rate.Limiter {
	if perSecond == 0 || dryRun {
		return rate.NewLimiter(rate.Inf, MaxPage)
	}
	return rate.NewLimiter(rate.Limit(perSecond), min(max(perSecond/batchesPerSecond, 1), MaxPage))
}
