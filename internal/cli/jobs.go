package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/callback"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/scheduler"
)

func jobsCommand() command {
	return command{
		name:    "jobs",
		summary: "list background jobs, run one, or read the logs of their runs",
		example: "backstop jobs list\nbackstop jobs run resend-stuck",
		subcommands: []command{{
			name:    "list",
			summary: "list the jobs with their schedules and last runs",
			about:   "A job appears in the list after a replica that has the job has started.",
			example: "backstop jobs list",
			flags:   operatorFlags(),
			run:     withOperator(listJobs),
		}, {
			name:    "run",
			summary: "run a job once, and print its log",
			about: "The job runs in this process, with the same configuration file as serve. This is safe while replicas\n" +
				"are running. The exit status is 1 unless the run succeeds. Ctrl-C interrupts the run.\n" +
				"With --server, the job runs on that replica and continues after Ctrl-C.",
			args:    "NAME",
			example: "backstop jobs run resend-stuck\nbackstop jobs run replay --param 'topic=orders.paid state=dead'",
			flags: operatorFlags(append(byFlags(), requestIDFlag(),
				&cli.StringFlag{Name: "param", Usage: "give the job the parameter `TEXT`"})...),
			run: func(ctx context.Context, c *call) error {
				if len(c.args) != 1 {
					return usagef("specify one job; put its parameter in quotes after --param")
				}
				return remoteOr(startJob, runJob)(ctx, c)
			},
		}, {
			name:    "runs",
			summary: "list runs, newest first",
			about:   "Runs that had nothing to do are left out unless you pass --idle.",
			example: "backstop jobs runs\nbackstop jobs runs --job resend-stuck --state failed --limit 100",
			flags: operatorFlags(
				&cli.StringFlag{Name: "job", Usage: "only runs of the job `NAME`"},
				&cli.StringFlag{Name: "state", Usage: fmt.Sprintf("only runs in `STATE`, one of %v", jobstore.RunStates())},
				boolFlag("idle", "include the runs that had nothing to do"),
				&cli.Int64Flag{Name: "before", Usage: "only runs older than the run with this `ID`", Base: 10, DefaultText: "none"},
				&cli.IntFlag{Name: "limit", Value: ops.DefaultJobRuns, Usage: "list at most `N` runs, up to 10000", Base: 10},
			),
			run: withOperator(listJobRuns),
		}, {
			name:    "log",
			summary: "print the log of a run, or of a job's newest run",
			args:    "ID|NAME",
			example: "backstop jobs log 1042\nbackstop jobs log resend-stuck --follow",
			flags:   operatorFlags(boolFlag("follow", "keep printing until the run ends")),
			run:     withOperator(printJobLog),
		}},
	}
}

func listJobs(ctx context.Context, c *call, a operator) error {
	jobs, err := a.Jobs(ctx)
	if err != nil {
		return err
	}
	if len(jobs) == 0 {
		c.remark(`No job is registered yet; start "backstop serve".`)
	}
	t := c.table("JOB", "SCHEDULE", "NEXT", "LAST RUN", "AT", "STATE")
	for _, job := range jobs {
		next, last := input.LocalTime(job.NextAt), ""
		if job.Due {
			next = "due since " + next
		}
		if job.LastRun.ID != 0 {
			last = strconv.FormatInt(job.LastRun.ID, 10)
		}
		err := t.row(job, job.Name, job.Schedule, next, last, input.LocalTime(job.LastRun.CreatedAt), jobRunState(job.LastRun))
		if err != nil {
			return err
		}
	}
	return t.flush()
}

func listJobRuns(ctx context.Context, c *call, a operator) error {
	filter := ops.JobRunFilter{
		Job: c.flags.String("job"), State: jobstore.RunState(c.flags.String("state")),
		Idle: c.flags.Bool("idle"), Before: c.flags.Int64("before"), Limit: c.flags.Int("limit"),
	}
	runs, err := a.JobRuns(ctx, filter)
	switch {
	case err != nil:
		return err
	case len(runs) == 0 && filter.Idle:
		c.remark("No runs.")
	case len(runs) == 0:
		c.remark("No runs. Add --idle to include the runs that had nothing to do.")
	}
	t := c.table("RUN", "JOB", "TRIGGER", "SHARD", "AT", "TOOK", "STATE", "PARAM", "MESSAGE")
	for _, run := range runs {
		shard := ""
		if run.Shards > 1 {
			shard = fmt.Sprintf("%d/%d", run.Shard, run.Shards)
		}
		err := t.row(run, strconv.FormatInt(run.ID, 10), run.Job, string(run.Trigger), shard, input.LocalTime(run.CreatedAt),
			jobRunTook(run), jobRunState(run), jobCell(run.Param, 40), jobCell(run.Message, 100))
		if err != nil {
			return err
		}
	}
	return t.flush()
}

func printJobLog(ctx context.Context, c *call, a operator) error {
	if len(c.args) != 1 {
		return usagef("specify one run ID or one job name")
	}
	id, err := strconv.ParseInt(c.args[0], 10, 64)
	if err != nil {
		last, err := a.LastJobRun(ctx, c.args[0])
		if err != nil {
			return err
		}
		id = last.ID
	}
	run, err := ops.ShowJobLog(ctx, a, id, c.flags.Bool("follow"), c.printJobLine)
	if err == nil && (run.FinishedAt.IsZero() || run.State == jobstore.RunLost) { // the log does not show these states
		c.remark("Run %d is %s.", id, run.State)
	}
	return unlessEnded(ctx, err)
}

func (c *call) jobRequest() (ops.JobRequest, error) {
	once, err := c.once()
	return ops.JobRequest{Job: c.args[0], Param: c.flags.String("param"), By: c.by(), Once: once}, err
}

func startJob(ctx context.Context, c *call, client *api.Client) error {
	req, err := c.jobRequest()
	if err != nil {
		return err
	}
	started, err := client.StartJob(ctx, req)
	if err != nil {
		return err
	}
	run, err := ops.ShowJobLog(ctx, client, started.ID, true, c.printJobLine)
	if err != nil {
		return fmt.Errorf(`%w; the run continues; watch it with "backstop jobs log %d --follow"`, err, started.ID)
	}
	return c.endJob(run)
}

func runJob(ctx context.Context, c *call) error {
	req, err := c.jobRequest()
	if err != nil {
		return err
	}
	cfg, err := c.loadConfig(config.Options{})
	if err != nil {
		return err
	}
	brokerURL, err := c.brokerURL()
	if err != nil {
		return err
	}
	return c.withDatabase(ctx, func(db *msgdb.DB) error {
		service, err := callback.New(callback.Config{
			BrokerURL: brokerURL, DB: db.Public(), Spec: cfg.Spec, Grace: cfg.Grace, Horizon: cfg.Horizon, Log: c.log,
		})
		if err != nil {
			return fmt.Errorf("check %s: %w", envBrokerURL, err) // the other settings were validated with the file
		}
		jobs, err := scheduler.New(scheduler.Config{DB: db.Public(), Jobs: service.Jobs(), Log: c.log, Lease: cfg.Scheduler.Lease})
		if err != nil {
			return err
		}
		a := ops.New(ops.Config{DB: db, Log: c.log})
		defer a.Close()
		run, err := a.RunJob(ctx, jobs, req, c.printJobLine)
		if err != nil {
			return err
		}
		return c.endJob(run)
	})
}

func (c *call) endJob(run ops.JobRun) error {
	err := c.print(run, "Run %d of %s: %s, after %s.", run.ID, run.Job, run.State, jobRunTook(run))
	if run.State != jobstore.RunSucceeded {
		return fmt.Errorf("%s: %s", run.State, printable(run.Message))
	}
	return err
}

func (c *call) printJobLine(line jobstore.JobLogLine) error { return c.print(line, "%s", line.Text) }

func jobRunState(run ops.JobRun) string {
	if run.Idle {
		return string(run.State) + " (idle)"
	}
	return string(run.State)
}

func jobRunTook(run ops.JobRun) string {
	if run.FinishedAt.IsZero() {
		return ""
	}
	return time.Duration(run.Seconds * float64(time.Second)).Round(time.Millisecond).String()
}

// jobCell truncates text to width characters. The run's log shows more.
func jobCell(text string, width int) string {
	if cut := fmt.Sprintf("%.*s", width, text); cut != text {
		return cut + "…"
	}
	return text
}
