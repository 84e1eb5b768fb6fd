package callback

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/reconcile"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

// lossLease is how long other replicas leave a claimed loss alone. It is also the wait after a failed reconcile.
const lossLease = time.Minute

// reconcileLosses reconciles each domain that has lost a queue, until ctx ends. It does not wait for the reconcile
// job, which may run rarely or never.
func (s *Service) reconcileLosses(ctx context.Context) {
	loop := lifecycle.NewLoop("reconcile after the loss of a queue", s.log)
	for lifecycle.SleepOrWake(ctx, repairEvery, s.lost) && lifecycle.Sleep(ctx, topology.LossWait) {
		losses, err := s.db.ClaimLosses(ctx, lossLease)
		for _, loss := range losses {
			err = errors.Join(err, s.reconcileLoss(ctx, loss))
		}
		if err != nil && ctx.Err() == nil {
			loop.Down(err)
		} else if len(losses) > 0 {
			loop.Up()
		}
	}
}

func (s *Service) reconcileLoss(ctx context.Context, loss msgdb.Loss) error {
	pass, err := s.newReconcilePass(ctx, s.log)
	if err != nil {
		return err
	}
	topics, err := s.db.Topics(ctx)
	errs := []error{err}
	for _, t := range topics {
		if t.Removed() || wire.DomainOf(t.Name) != loss.Domain {
			continue
		}
		// The queue may have held older messages too. Before the watermark, each has a receipt, a case or a bundle.
		since := slices.MinFunc([]time.Time{t.ReconciledTo, loss.Since.Add(-t.CheckAfter - watermarkLag)}, time.Time.Compare)
		_, err := pass.since(ctx, t, since, loss.Until, loss.Until)
		if errors.Is(err, reconcile.ErrNotListed) {
			s.log.Warn("this topic cannot be reconciled, so a message that was lost together with its check stays lost",
				"topic", t.Name, "from", loss.Since, "to", loss.Until, "error", err)
		} else {
			errs = append(errs, err)
		}
	}
	if err := errors.Join(append(errs, pass.finish(ctx))...); err != nil {
		return err
	}
	return s.db.FinishLoss(ctx, loss, topology.LossWait)
}
