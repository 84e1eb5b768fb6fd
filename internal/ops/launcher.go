package ops

import (
	"context"
	"errors"
	"sync"

	"github.com/backstopmq/backstop/internal/ops/input"
	ischeduler "github.com/backstopmq/backstop/internal/scheduler"
	"github.com/backstopmq/backstop/scheduler"
)

// MaxLaunched is the maximum number of manual runs in progress on one replica.
const MaxLaunched = 16

// Launcher runs jobs in the background, for callers that do not wait for the result.
type Launcher struct {
	admin *Admin
	jobs  *scheduler.Scheduler

	// Cancelling life interrupts the runs. Each run takes a slot before it is recorded.
	life  context.Context
	end   context.CancelFunc
	slots chan struct{}
	once  sync.Once
}

// Launcher returns a Launcher for the jobs of s. The caller must close it.
func (a *Admin) Launcher(s *scheduler.Scheduler) *Launcher {
	l := &Launcher{admin: a, jobs: s, slots: make(chan struct{}, MaxLaunched)}
	l.life, l.end = context.WithCancel(context.Background())
	return l
}

// Start starts a run and returns it. The run continues after ctx ends. For a request that was sent before, Start
// returns the earlier run.
func (l *Launcher) Start(ctx context.Context, req JobRequest) (JobRun, error) {
	if l.life.Err() != nil {
		return JobRun{}, errors.New("this replica is stopping; use another replica")
	}
	select {
	case l.slots <- struct{}{}:
	default:
		return JobRun{}, input.Invalidf("this replica already has %d manual runs in progress; wait for one to end", MaxLaunched)
	}
	// A run that is recorded must also be executed, even if the caller disconnects during the commit.
	id, lease, err := l.admin.beginJob(context.WithoutCancel(ctx), l.jobs, req)
	go func() {
		defer func() { <-l.slots }()
		if lease != nil {
			lease.LogFailure(l.life, lease.Execute(input.WithBy(l.life, req.By), ischeduler.Options{}))
		}
	}()
	if err != nil {
		return JobRun{}, err
	}
	return l.admin.JobRun(ctx, id)
}

// Close interrupts the runs, and waits until they are recorded.
func (l *Launcher) Close() {
	l.once.Do(func() {
		l.end()
		for range MaxLaunched {
			l.slots <- struct{}{}
		}
	})
}
