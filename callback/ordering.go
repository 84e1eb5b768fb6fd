package callback

import (
	"context"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

const (
	// releaseEvery is how soon a replica notices a change that it did not store itself, such as a discard.
	releaseEvery = time.Second
	// releasePause keeps a stuck entity with many messages from causing a check for each batch of them.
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
