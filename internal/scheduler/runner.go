// Package scheduler runs jobs and records their runs, for the built-in schedule, the xxl-job executor and manual
// runs.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
	"github.com/backstopmq/backstop/internal/telemetry"
)

const maxParam = 64 << 10

var jobName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.:-]{0,99}$`)

// ErrNoJob means that this process has no job with the given name.
var ErrNoJob = errors.New("there is no job")

// IsName reports whether name is a valid job name.
func IsName(name string) bool { return jobName.MatchString(name) }

// Func executes one run of a job and writes the run's lines to log. idle means that there was nothing to do.
type Func func(ctx context.Context, run jobstore.JobRun, log *slog.Logger) (idle bool, err error)

// entry is a job that was added to a Runner. Its schedule is in the form that [NormalSchedule] returns.
type entry struct {
	name, schedule string
	run            Func
}

// Runner runs the jobs of one process.
type Runner struct {
	db        jobstore.Store
	log       *slog.Logger
	lease     time.Duration
	scheduled bool
	replica   string
	jobs      map[string]entry
	// calls counts the job functions that have not returned.
	calls atomic.Int64
	runs  metric.Int64Counter
}

// New returns a Runner with no jobs. If scheduled is false, its jobs run only on demand.
func New(db jobstore.Store, log *slog.Logger, meters metric.MeterProvider, lease time.Duration, scheduled bool) *Runner {
	host, _ := os.Hostname() // used only as a label
	return &Runner{
		db:        db,
		log:       log,
		lease:     lease,
		scheduled: scheduled,
		replica:   fmt.Sprintf("%s:%d", host, os.Getpid()),
		jobs:      map[string]entry{},
		runs:      telemetry.NewMeter(meters, "scheduler").Counter("job_runs", "Runs of jobs that have ended, by state."),
	}
}

// Add validates a job and adds it. It must be called before any job runs. After an error, discard the Runner.
func (r *Runner) Add(name, schedule string, zone *time.Location, run Func) error {
	var errs []error
	if !IsName(name) {
		errs = append(errs, errors.New("a name must be 1 to 100 letters, digits and _ . : -, such as resend-stuck"))
	}
	if _, exists := r.jobs[name]; exists {
		errs = append(errs, errors.New("two jobs have this name; rename one"))
	}
	if run == nil {
		errs = append(errs, errors.New("it has no Func"))
	}
	schedule, err := NormalSchedule(schedule, zone)
	r.jobs[name] = entry{name: name, schedule: schedule, run: run}
	for _, state := range []jobstore.RunState{jobstore.RunSucceeded, jobstore.RunFailed, jobstore.RunTimedOut, jobstore.RunLost} {
		r.series(name, state)
	}
	return errors.Join(append(errs, err)...)
}

// series returns the counter of a job's runs that ended in state. The label is "name" because Prometheus
// reserves "job".
func (r *Runner) series(job string, state jobstore.RunState) telemetry.Series {
	return telemetry.NewSeries(r.runs, "name", job, "state", string(state))
}

// DB returns the message DB that holds the runs.
func (r *Runner) DB() jobstore.Store { return r.db }

// Log returns the process's log.
func (r *Runner) Log() *slog.Logger { return r.log }

// Check returns an error if the named job does not exist or param is not valid.
func (r *Runner) Check(name, param string) error {
	switch _, known := r.jobs[name]; {
	case !known:
		return fmt.Errorf("%w %.100q; the jobs are: %s", ErrNoJob, name, strings.Join(slices.Sorted(maps.Keys(r.jobs)), ", "))
	case len(param) > maxParam:
		return fmt.Errorf("the parameter has %d bytes and the limit is %d; split the work into several runs", len(param), maxParam)
	case !utf8.ValidString(param) || strings.Contains(param, "\x00"):
		return errors.New("the parameter contains a NUL or is not valid UTF-8; write it as plain text")
	}
	return nil
}

// Begin records a run that has passed [Runner.Check], and takes its lease. The caller must then call
// [Lease.Execute].
func (r *Runner) Begin(ctx context.Context, run jobstore.JobRun, also ...jobstore.RunRecorder) (*Lease, error) {
	l := r.newLease(run)
	if err := r.db.AddJobRun(ctx, &l.run, r.lease, also...); err != nil {
		return nil, fmt.Errorf("record the run in the message DB: %w", err)
	}
	return l, nil
}

// BeginManual is [Runner.Begin] for a manual run.
func (r *Runner) BeginManual(ctx context.Context, name, param string, also ...jobstore.RunRecorder) (*Lease, error) {
	run := jobstore.JobRun{Job: name, Trigger: jobstore.TriggerManual, Param: param, Shards: 1, State: jobstore.RunRunning}
	return r.Begin(ctx, run, also...)
}

// RunNow runs a job once and returns the ID of the run, or 0 if no run started.
func (r *Runner) RunNow(ctx context.Context, name, param string) (int64, error) {
	if err := r.Check(name, param); err != nil {
		return 0, err
	}
	l, err := r.BeginManual(ctx, name, param)
	if err != nil {
		return 0, fmt.Errorf("job %q: %w", name, err)
	}
	if err := l.Execute(ctx, Options{}); err != nil {
		return l.run.ID, fmt.Errorf("job %q, run %d: %w", name, l.run.ID, err)
	}
	return l.run.ID, nil
}

// Expire records every run whose lease has expired as lost, whichever replica it was on.
func (r *Runner) Expire(ctx context.Context) error {
	lost, err := r.db.ExpireJobRuns(ctx)
	for _, run := range lost {
		r.series(run.Job, jobstore.RunLost).Add(1)
		r.log.WarnContext(ctx, "a job run was lost because its lease expired", "job", run.Job, "run", run.ID, "replica", run.Replica)
	}
	return err
}
