package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
	"github.com/backstopmq/backstop/internal/ops/input"
	ischeduler "github.com/backstopmq/backstop/internal/scheduler"
	"github.com/backstopmq/backstop/scheduler"
)

const (
	// DefaultJobRuns is the default limit of [Admin.JobRuns].
	DefaultJobRuns = 20
	maxJobRuns     = 10_000
	followEvery    = 500 * time.Millisecond
)

// Job is a registered job with its newest run.
type Job struct {
	jobstore.Job
	LastRun JobRun `json:"last_run,omitzero"`
}

// JobRun is one run of a job.
type JobRun = jobstore.JobRun

// Jobs returns all jobs, including those that users define, sorted by name.
func (a *Admin) Jobs(ctx context.Context) ([]Job, error) {
	stored, err := a.db.Jobs(ctx)
	if err != nil {
		return nil, err
	}
	runs, err := a.db.LastJobRuns(ctx)
	if err != nil {
		return nil, err
	}
	last := map[string]JobRun{}
	for _, run := range runs {
		last[run.Job] = run
	}
	all := make([]Job, len(stored))
	for i, j := range stored {
		all[i] = Job{Job: j, LastRun: last[j.Name]}
	}
	return all, nil
}

// JobRunFilter selects runs. Its zero value selects the newest runs that were not idle.
type JobRunFilter struct {
	Job    string            `query:"job"`
	State  jobstore.RunState `query:"state"`
	Idle   bool              `query:"idle" doc:"Includes the runs that had nothing to do."`
	Before int64             `query:"before" doc:"Runs with a lower id, for the next page."`
	Limit  int               `query:"limit" doc:"Up to 10000. The default is 20."`
}

// JobRuns returns the runs that f selects, newest first.
func (a *Admin) JobRuns(ctx context.Context, f JobRunFilter) ([]JobRun, error) {
	switch {
	case f.State != "" && !slices.Contains(jobstore.RunStates(), f.State):
		return nil, input.Invalidf("%.40q is not a run state; use one of %v", f.State, jobstore.RunStates())
	case f.Limit < 0 || f.Limit > maxJobRuns:
		return nil, input.Invalidf("the limit is %d; use 1 to %d", f.Limit, maxJobRuns)
	case f.Job != "" && !ischeduler.IsName(f.Job):
		return nil, input.Invalidf("%.100q is not a valid job name; \"backstop jobs list\" shows the jobs", f.Job)
	}
	stored, err := a.db.JobRuns(ctx, jobstore.JobRunFilter{
		Job: f.Job, State: f.State, SkipIdle: !f.Idle, Before: f.Before, Limit: cmp.Or(f.Limit, DefaultJobRuns),
	})
	if err != nil {
		return nil, err
	}
	if len(stored) == 0 && f.Job != "" {
		if _, err := a.LastJobRun(ctx, f.Job); err != nil && !errors.Is(err, errNoRunYet) {
			return nil, err
		}
	}
	return append([]JobRun{}, stored...), nil // never null in JSON
}

var errNoRunYet = errors.New("has not run, or its runs have been purged")

// LastJobRun returns the newest run of a job, idle or not.
func (a *Admin) LastJobRun(ctx context.Context, name string) (JobRun, error) {
	if ischeduler.IsName(name) {
		runs, err := a.db.JobRuns(ctx, jobstore.JobRunFilter{Job: name, Limit: 1})
		if err != nil {
			return JobRun{}, err
		}
		if len(runs) > 0 {
			return runs[0], nil
		}
	}
	registered, err := a.jobIsRegistered(ctx, name)
	switch {
	case err != nil:
		return JobRun{}, err
	case registered:
		return JobRun{}, input.NotFoundf("job %q %w", name, errNoRunYet)
	}
	return JobRun{}, input.NotFoundf("there is no job %.100q; \"backstop jobs list\" shows the jobs", name)
}

func (a *Admin) jobIsRegistered(ctx context.Context, name string) (bool, error) {
	stored, err := a.db.Jobs(ctx)
	return slices.ContainsFunc(stored, func(j jobstore.Job) bool { return j.Name == name }), err
}

// JobRun returns one run.
func (a *Admin) JobRun(ctx context.Context, id int64) (JobRun, error) {
	run, err := a.db.JobRun(ctx, id)
	if errors.Is(err, jobstore.ErrNoJobRun) {
		return JobRun{}, input.NotFoundf("run %d: %w; \"backstop jobs runs\" shows the runs", id, err)
	}
	return run, err
}

// RunLog is a run with all of its log, or with the last part of it.
type RunLog struct {
	JobRun
	Log []jobstore.JobLogLine `json:"log"`
}

// RunLog returns a run with the log lines whose numbers are greater than after.
func (a *Admin) RunLog(ctx context.Context, id int64, after int) (RunLog, error) {
	// Read the run before its log. If the run has already ended, all of its lines are then stored.
	run, err := a.JobRun(ctx, id)
	if err != nil {
		return RunLog{}, err
	}
	lines, err := a.db.JobLog(ctx, id, after+1)
	return RunLog{JobRun: run, Log: append([]jobstore.JobLogLine{}, lines...)}, err // never null in JSON
}

// RunLogs reads the logs of runs. Both [Admin] and the admin API's client implement it.
type RunLogs interface {
	RunLog(ctx context.Context, id int64, after int) (RunLog, error)
}

// ShowJobLog calls show for each line of a run's log, and returns the run. If follow is true, it continues until
// the run has ended.
func ShowJobLog(ctx context.Context, from RunLogs, id int64, follow bool, show func(jobstore.JobLogLine) error) (JobRun, error) {
	log := jobLogReader{from: from, id: id, show: show}
	for {
		run, err := log.read(ctx)
		if err != nil || !follow || !run.FinishedAt.IsZero() {
			return run, err
		}
		if !lifecycle.Sleep(ctx, followEvery) {
			return run, ctx.Err()
		}
	}
}

// JobRequest asks for a manual run of a job.
type JobRequest struct {
	Job   string `json:"job"`
	Param string `json:"param,omitempty"`
	input.By
	input.Once
}

// beginJob records a run and who requested it, and returns its id. The caller must execute the returned lease. If the
// request was sent before, the id is that of the earlier run, and the lease is nil.
func (a *Admin) beginJob(ctx context.Context, s *scheduler.Scheduler, req JobRequest) (int64, *ischeduler.Lease, error) {
	runner := (*ischeduler.Runner)(s)
	if err := a.checkJob(ctx, runner, req); err != nil {
		return 0, nil, err
	}
	action := req.Action("run_job", "job="+req.Job)
	action.Count, action.RequestID = 1, req.RequestID
	if req.Param != "" {
		action.Subject += fmt.Sprintf(" param=%.200q", req.Param)
	}
	err := req.CheckUnused(ctx, a.db)
	if err == nil {
		lease, failure := runner.BeginManual(ctx, req.Job, req.Param, action.WithRun())
		if failure == nil {
			return lease.ID(), lease, nil
		}
		err = failure
		if errors.Is(failure, msgdb.ErrRepeated) { // the same request has run concurrently
			err = cmp.Or(req.CheckUnused(ctx, a.db), failure)
		}
	}
	if repeated, ok := errors.AsType[input.RepeatedError](err); ok && repeated.Earlier.Subject == action.Subject {
		return repeated.Earlier.RunID, nil, nil
	}
	return 0, nil, err
}

func (a *Admin) checkJob(ctx context.Context, runner *ischeduler.Runner, req JobRequest) error {
	refusal := runner.Check(req.Job, req.Param)
	if refusal == nil {
		return req.Check()
	}
	if registered, _ := a.jobIsRegistered(ctx, req.Job); registered && errors.Is(refusal, ischeduler.ErrNoJob) {
		return input.Invalidf("job %q belongs to another program; run it from there, or from an xxl-job admin", req.Job)
	}
	return input.Invalidf("%w", refusal)
}

// RunJob runs one of the jobs of s in this process, calls show for each new log line, and returns the run when it
// has ended. A failed run is reported in the run's state, not as an error. The run is interrupted when ctx ends.
// For a request that was sent before, RunJob follows the earlier run.
func (a *Admin) RunJob(ctx context.Context, s *scheduler.Scheduler, req JobRequest, show func(jobstore.JobLogLine) error) (JobRun, error) {
	id, lease, err := a.beginJob(ctx, s, req)
	if err != nil {
		return JobRun{}, err
	}
	if lease == nil {
		return ShowJobLog(ctx, a, id, true, show)
	}
	ended := make(chan error, 1)
	go func() { ended <- lease.Execute(input.WithBy(ctx, req.By), ischeduler.Options{}) }()

	log, reading := jobLogReader{from: a, id: id, show: show}, context.WithoutCancel(ctx)
	for {
		select {
		case <-time.After(followEvery):
			_, _ = log.read(reading) // the final read fetches any missed lines, or reports the error
		case failure := <-ended:
			run, err := log.read(reading)
			if err != nil || run.FinishedAt.IsZero() {
				return run, fmt.Errorf("run %d: %w", id, errors.Join(failure, err))
			}
			return run, nil
		}
	}
}

// jobLogReader shows each line of a growing log once.
type jobLogReader struct {
	from  RunLogs
	id    int64
	show  func(jobstore.JobLogLine) error
	shown int
}

func (r *jobLogReader) read(ctx context.Context) (JobRun, error) {
	found, err := r.from.RunLog(ctx, r.id, r.shown)
	for _, line := range found.Log {
		if err := r.show(line); err != nil {
			return found.JobRun, err
		}
		r.shown = line.Line
	}
	return found.JobRun, err
}
