package callback

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	pollEvery = 200 * time.Millisecond
	// laneWidth is how many batches of one lane may run at once, so that the database works on one batch while the
	// broker works on another.
	laneWidth = 2
)

// A lane is all groups with the same domain and upstream. Lanes run concurrently, so a slow upstream or one
// domain's backlog does not delay the other lanes.
type lane struct {
	domain   wire.Domain
	upstream string
}

type laneState struct {
	busy int
	// full is set while the lane's batches are full. Only then does the lane run more than one batch at once.
	full bool
	// err is the error of the lane's last batch. The lane waits until retryAt.
	err     error
	retryAt time.Time
	health  *lifecycle.Loop
}

// resender resends the due cases of one [msgdb.Share]. The service has one for the waiting cases, and each run of
// resend-stuck has one for the stuck cases.
type resender struct {
	*Service
	share      msgdb.Share
	publishers *broker.Publishers
	log        *slog.Logger

	working sync.WaitGroup
	freed   chan struct{}

	mu     sync.Mutex
	lanes  map[lane]*laneState
	totals outcomeCounts
}

func (s *Service) newResender(share msgdb.Share, publishers *broker.Publishers, log *slog.Logger) *resender {
	return &resender{
		Service: s, share: share, publishers: publishers, log: log,
		freed: make(chan struct{}, 1), lanes: map[lane]*laneState{},
	}
}

// resendWaiting resends waiting cases when they become due, until ctx ends.
func (s *Service) resendWaiting(ctx, work context.Context) {
	r := s.newResender(msgdb.Share{State: cases.Waiting}, s.publishers, s.log)
	r.freed = s.waitingDue
	defer r.working.Wait()
	s.resending.Run(ctx, func(ctx context.Context) error {
		_, err := r.poll(ctx, work, true)
		if err == nil {
			s.resending.Up()
			lifecycle.SleepOrWake(ctx, pollEvery, r.freed)
		}
		return err
	})
}

// drain resends until only failed lanes have due cases, and returns the errors of those lanes. When ctx ends,
// running batches get a short time to record their outcomes.
func (r *resender) drain(ctx context.Context) error {
	work, abort := lifecycle.Linger(ctx, drainTimeout)
	defer abort()
	defer r.working.Wait()
	for {
		busy, err := r.poll(ctx, work, false)
		if err != nil {
			return err
		}
		if !busy {
			break
		}
		lifecycle.SleepOrWake(ctx, pollEvery, r.freed)
	}
	r.working.Wait()
	var errs []error
	for _, state := range r.lanes {
		errs = append(errs, state.err)
	}
	return errors.Join(errs...)
}

// poll starts a batch for each group that has due cases and room in its lane, and reports whether any lane is busy.
// If retry is false, a failed lane is retried only while a healthy lane is busy. So a drain always ends, but one
// lane's long backlog does not keep a failed lane waiting.
func (r *resender) poll(ctx, work context.Context, retry bool) (busy bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	groups, err := r.db.DueGroups(ctx, r.share)
	if err != nil {
		return false, err
	}
	due := map[lane][]*msgdb.Group{}
	for _, g := range groups {
		l := lane{wire.DomainOf(g.TopicName), g.Topic.Upstream}
		due[l] = append(due[l], g)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, state := range r.lanes {
		retry = retry || state.busy > 0 && state.err == nil
	}
	for l, groups := range due {
		state := r.lanes[l]
		if state == nil {
			state = &laneState{health: lifecycle.NewLoop("resend in domain "+string(l.domain), r.log)}
			r.lanes[l] = state
		}
		if state.err != nil && (!retry || time.Now().Before(state.retryAt)) {
			continue
		}
		for state.busy == 0 || state.full && state.busy < laneWidth {
			state.busy++
			r.working.Go(func() { r.round(ctx, work, state, groups) })
		}
	}
	for _, state := range r.lanes {
		busy = busy || state.busy > 0
	}
	return busy, nil
}

// round resends one batch for each of a lane's groups.
func (r *resender) round(ctx, work context.Context, state *laneState, groups []*msgdb.Group) {
	var (
		errs          []error
		claimed, full bool
	)
	for _, g := range groups {
		if ctx.Err() != nil {
			break
		}
		n, limit, err := r.resendBatch(work, g)
		errs = append(errs, err)
		claimed = claimed || n > 0 && err == nil
		full = full || n == limit
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	state.busy--
	// One group's error, such as a missing loader, does not slow down the other groups of the lane.
	if err := errors.Join(errs...); err != nil && !claimed {
		state.err, state.full, state.retryAt = err, false, time.Now().Add(state.health.Down(err))
	} else if claimed {
		state.err, state.full = nil, full
		state.health.Up()
		lifecycle.Wake(r.freed)
	}
}
