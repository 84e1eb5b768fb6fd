package jobstore

import (
	"context"
	"errors"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
)

// Trigger says what started a run.
type Trigger string

// The triggers.
const (
	TriggerSchedule Trigger = "schedule"
	TriggerManual   Trigger = "manual"
	TriggerXXLJob   Trigger = "xxl-job"
)

// RunState is the progress or the result of a run.
type RunState string

// The states of a run. All but the first two are final.
const (
	RunQueued    RunState = "queued"
	RunRunning   RunState = "running"
	RunSucceeded RunState = "succeeded"
	RunFailed    RunState = "failed"
	RunTimedOut  RunState = "timed-out"
	// RunKilled means that the xxl-job admin stopped the run.
	RunKilled RunState = "killed"
	// RunInterrupted means that the run was stopped because its process was shutting down.
	RunInterrupted RunState = "interrupted"
	// RunLost means that the run did not renew its lease.
	RunLost RunState = "lost"
)

// RunStates lists every state of a run.
func RunStates() []RunState {
	return []RunState{RunQueued, RunRunning, RunSucceeded, RunFailed, RunTimedOut, RunKilled, RunInterrupted, RunLost}
}

// LostRunMessage is the message of a run in the state [RunLost].
const LostRunMessage = "its lease expired: the replica died or could not reach the message DB"

var (
	// ErrNoJobRun says that a run never existed or has been purged.
	ErrNoJobRun = errors.New("there is no such run, or it has been purged")
	// ErrJobRunEnded says that a run already has its result.
	ErrJobRunEnded = errors.New("the run has ended")
)

// JobRun is one run of a job. The admin API and the CLI show it with these JSON names.
type JobRun struct {
	ID      int64   `bun:"id" json:"id"`
	Job     string  `bun:"job" json:"job"`
	Trigger Trigger `bun:"trigger" json:"trigger"`
	Param   string  `bun:"param" json:"param"`
	Shard   int     `bun:"shard" json:"shard"`
	Shards  int     `bun:"shards" json:"shards"`
	// Replica is the host and process id that claimed the run.
	Replica string   `bun:"replica" json:"replica"`
	State   RunState `bun:"state" json:"state"`
	// Idle is set for a run that succeeded and had nothing to do.
	Idle bool `bun:"idle" json:"idle"`
	// Message says why a run did not succeed. It may contain any character except NUL.
	Message   string    `bun:"message" json:"message"`
	CreatedAt time.Time `bun:"created_at" json:"created_at"`
	// StartedAt and FinishedAt are zero until the run starts and finishes.
	StartedAt  time.Time `bun:"started_at" json:"started_at,omitzero"`
	FinishedAt time.Time `bun:"finished_at" json:"finished_at,omitzero"`
	// Seconds is how long the run took. It is zero if the run has not ended or never started.
	Seconds float64 `bun:"-" json:"duration_seconds,omitzero"`

	// These are set for a run with [TriggerXXLJob]. XXLLogID is the run's id in the xxl-job admin.
	XXLApp     string `bun:"xxl_app" json:"-"`
	XXLLogID   int64  `bun:"xxl_log_id" json:"xxl_log_id,omitzero"`
	XXLLogTime int64  `bun:"xxl_log_time" json:"-"`
}

// RunRecorder writes other rows in the transaction that adds a run. After an error, the run is not added.
type RunRecorder func(ctx context.Context, tx bun.Tx, runID int64) error

// AddJobRun records run, which is queued or running, and sets its ID. It uses a transaction so that the run is not
// added if ctx ends while the insert is blocked.
func (s Store) AddJobRun(ctx context.Context, run *JobRun, lease time.Duration, also ...RunRecorder) error {
	return s.pool.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		if err := insertJobRun(ctx, tx, run, lease); err != nil {
			return err
		}
		for _, record := range also {
			if err := record(ctx, tx, run.ID); err != nil {
				return err
			}
		}
		return nil
	})
}

func insertJobRun(ctx context.Context, tx bun.Tx, run *JobRun, lease time.Duration) error {
	return tx.NewRaw(`
		INSERT INTO ?schema.job_runs (job, trigger, param, shard, shards, replica, state, started_at, lease_until,
			unreported, xxl_app, xxl_log_id, xxl_log_time)
		VALUES (?0, ?1, ?2, ?3, ?4, ?5, ?6, CASE WHEN ?6 = 'running' THEN now() END, now() + make_interval(secs => ?7),
			?8, CASE WHEN ?8 THEN ?9 END, CASE WHEN ?8 THEN ?10 END, CASE WHEN ?8 THEN ?11 END)
		RETURNING id`,
		run.Job, run.Trigger, run.Param, run.Shard, run.Shards, run.Replica, run.State, lease.Seconds(),
		run.Trigger == TriggerXXLJob, run.XXLApp, run.XXLLogID, run.XXLLogTime).Scan(ctx, &run.ID)
}

// RenewJobRun extends a run's lease, sets its state to queued or running, and stores lines. It returns
// [ErrJobRunEnded] if the run has been recorded as lost.
func (s Store) RenewJobRun(ctx context.Context, id int64, state RunState, lease time.Duration, lines []JobLogLine) error {
	return s.pool.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		var ids []int64
		err := tx.NewRaw(`
			UPDATE ?schema.job_runs SET state = ?1, lease_until = now() + make_interval(secs => ?2),
				started_at = coalesce(started_at, CASE WHEN ?1 = 'running' THEN now() END)
			WHERE id = ?0 AND finished_at IS NULL RETURNING id`, id, state, lease.Seconds()).Scan(ctx, &ids)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			return ErrJobRunEnded
		}
		return insertJobLog(ctx, tx, id, lines)
	})
}

// JobResult is how a run ended, in the fields of [JobRun].
type JobResult struct {
	State   RunState
	Message string
	Idle    bool
}

// FinishJobRun stores a run's last lines, and its result unless it already has one. If a scheduled run was
// interrupted or lost, its job becomes due again.
func (s Store) FinishJobRun(ctx context.Context, id int64, result JobResult, lines []JobLogLine) error {
	return s.pool.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		var ended []JobRun
		err := tx.NewRaw(`
			UPDATE ?schema.job_runs SET state = ?, message = ?, idle = ?, finished_at = now(), lease_until = now()
			WHERE id = ? AND finished_at IS NULL RETURNING job, trigger`, result.State, result.Message, result.Idle, id).Scan(ctx, &ended)
		if err != nil {
			return err
		}
		if result.State == RunInterrupted || result.State == RunLost {
			if err := repeatTicks(ctx, tx, ended); err != nil {
				return err
			}
		}
		return insertJobLog(ctx, tx, id, lines)
	})
}

// ExpireJobRuns records the runs with an expired lease as lost, and returns them. If such a run was scheduled, its
// job becomes due again.
func (s Store) ExpireJobRuns(ctx context.Context) ([]JobRun, error) {
	var lost []JobRun
	err := s.pool.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		err := tx.NewRaw(`
			UPDATE ?schema.job_runs SET state = ?, message = ?, finished_at = lease_until
			WHERE id = ANY (ARRAY(SELECT id FROM ?schema.job_runs
				WHERE finished_at IS NULL AND lease_until < now() FOR NO KEY UPDATE SKIP LOCKED))
			RETURNING *`, RunLost, LostRunMessage).Scan(ctx, &lost)
		if err != nil {
			return err
		}
		return repeatTicks(ctx, tx, lost)
	})
	if err != nil {
		return nil, err
	}
	return lost, nil
}

// JobRunFilter selects runs. A field with the zero value matches all runs.
type JobRunFilter struct {
	Job      string
	State    RunState
	SkipIdle bool
	// Before selects the runs with a lower id.
	Before int64
	// Limit defaults to 100.
	Limit int
}

// JobRuns returns the runs that f selects, newest first.
func (s Store) JobRuns(ctx context.Context, f JobRunFilter) ([]JobRun, error) {
	if f.Limit <= 0 {
		f.Limit = 100
	}
	return s.queryJobRuns(ctx, `SELECT * FROM ?schema.job_runs
		WHERE (?0 = '' OR job = ?0) AND (?1 = '' OR state = ?1) AND NOT (?2 AND idle) AND (?3 = 0 OR id < ?3)
		ORDER BY id DESC LIMIT ?4`, f.Job, f.State, f.SkipIdle, f.Before, f.Limit)
}

// LastJobRuns returns the newest run of each registered job that has one.
func (s Store) LastJobRuns(ctx context.Context) ([]JobRun, error) {
	return s.queryJobRuns(ctx, `SELECT r.* FROM ?schema.jobs j,
		LATERAL (SELECT * FROM ?schema.job_runs WHERE job = j.name ORDER BY job DESC, id DESC LIMIT 1) r`)
}

// JobRun returns one run, or [ErrNoJobRun].
func (s Store) JobRun(ctx context.Context, id int64) (JobRun, error) {
	return firstJobRun(s.queryJobRuns(ctx, `SELECT * FROM ?schema.job_runs WHERE id = ?`, id))
}

// JobRunByXXLLog returns app's newest run with that log id, or [ErrNoJobRun].
func (s Store) JobRunByXXLLog(ctx context.Context, app string, logID int64) (JobRun, error) {
	return firstJobRun(s.queryJobRuns(ctx, `SELECT * FROM ?schema.job_runs
		WHERE xxl_log_id = ? AND xxl_app = ? ORDER BY id DESC LIMIT 1`, logID, app))
}

// ClaimUnreportedRuns leases finished runs of app whose results the xxl-job admin has not received yet.
// [Store.ReleaseUnreportedRuns] ends the lease.
func (s Store) ClaimUnreportedRuns(ctx context.Context, app string, lease time.Duration, limit int) ([]JobRun, error) {
	return s.queryJobRuns(ctx, `
		UPDATE ?schema.job_runs SET lease_until = now() + make_interval(secs => ?)
		WHERE id = ANY (ARRAY(SELECT id FROM ?schema.job_runs
			WHERE unreported AND xxl_app = ? AND finished_at IS NOT NULL AND lease_until <= now()
			ORDER BY id LIMIT ? FOR NO KEY UPDATE SKIP LOCKED))
		RETURNING *`, lease.Seconds(), app, limit)
}

// ReleaseUnreportedRuns records whether the admin accepted the results of these runs.
func (s Store) ReleaseUnreportedRuns(ctx context.Context, ids []int64, reported bool) error {
	return s.pool.Exec(ctx, "release unreported runs", `UPDATE ?schema.job_runs SET unreported = ?, lease_until = now()
		WHERE id = ANY (?::bigint[]) AND unreported`, !reported, pgdialect.Array(ids))
}

// PurgeJobRuns deletes one batch of the runs that ended more than age ago, with their logs, and returns the number
// deleted. Call it until it returns 0. Replicas that purge concurrently delete different runs.
//
// An idle run is deleted after an hour, unless it is its job's newest run or an xxl-job admin is still waiting for
// its result.
func (s Store) PurgeJobRuns(ctx context.Context, age time.Duration) (int, error) {
	// The batch is small because a run has up to a thousand log lines.
	const batch = 200
	purged, err := s.queryJobRuns(ctx, `
		DELETE FROM ?schema.job_runs WHERE id = ANY (ARRAY(SELECT id FROM ?schema.job_runs
			WHERE finished_at < now() - make_interval(secs => ?0) ORDER BY finished_at LIMIT ?1 FOR UPDATE SKIP LOCKED
		) || ARRAY(SELECT id FROM ?schema.job_runs r
			WHERE idle AND finished_at < now() - interval '1 hour' AND NOT unreported
				AND EXISTS (SELECT FROM ?schema.job_runs WHERE job = r.job AND id > r.id)
			ORDER BY finished_at LIMIT ?1 FOR UPDATE SKIP LOCKED))
		RETURNING id`, age.Seconds(), batch)
	return len(purged), err
}

func (s Store) queryJobRuns(ctx context.Context, query string, args ...any) ([]JobRun, error) {
	var runs []JobRun
	err := s.pool.Query(ctx, "query the job runs in the message DB", &runs, query, args...)
	for i, r := range runs {
		if !r.StartedAt.IsZero() && !r.FinishedAt.IsZero() {
			runs[i].Seconds = r.FinishedAt.Sub(r.StartedAt).Seconds()
		}
	}
	return runs, err
}

func firstJobRun(runs []JobRun, err error) (JobRun, error) {
	if err != nil {
		return JobRun{}, err
	}
	if len(runs) == 0 {
		return JobRun{}, ErrNoJobRun
	}
	return runs[0], nil
}
