package callback

import (
	"context"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

// releaseEvery is how soon a replica notices a change that it did not store itself, such as a discard.
const releaseEvery = time.Second

// releaseBlocked releases the blocked cases of ordered groups when their turn comes, until ctx ends.
func (s *Service) releaseBlocked(ctx context.Context) {
	loop := lifecycle.NewLoop("release blocked cases", s.log)
	loop.Run(ctx, func(ctx context.Context) error {
		checked, released, err := s.db.ReleaseBlocked(ctx, s.cfg.Grace, s.cfg.Horizon)
		if err != nil {
			return err
		}
		loop.Up()
		if released > 0 {
			lifecycle.Wake(s.waitingDue)
		}
		if checked == 0 {
			lifecycle.SleepOrWake(ctx, releaseEvery, s.db.OrderChanged)
		}
		return nil
	})
}
