package callback

import (
	"context"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

const (
	// releaseEvery is how soon a replica notices a change that it did not store itself, such as a discard.
	releaseEvery = time.Second
	// releasePause is the shortest time between two rounds. Without it, an ordering key with many blocked messages
	// would be checked again after each batch of dead letters.
	releasePause = 250 * time.Millisecond
)

// releaseBlocked releases the blocked cases of ordered groups when their turn comes, until ctx ends.
func (s *Service) releaseBlocked(ctx context.Context) {
	lifecycle.NewLoop("release blocked cases", s.log).Run(ctx, func(ctx context.Context) error {
		released, more, err := s.db.ReleaseBlocked(ctx, s.cfg.Grace, s.cfg.Horizon)
		if err != nil {
			return err
		}
		if released > 0 {
			lifecycle.Wake(s.waitingDue)
		}
		if !more && lifecycle.Sleep(ctx, releasePause) {
			lifecycle.SleepOrWake(ctx, releaseEvery-releasePause, s.db.OrderChanged)
		}
		return nil
	})
}
