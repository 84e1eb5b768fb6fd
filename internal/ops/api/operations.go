package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
)

type keyQuery struct {
	Key   string `query:"key" required:"true"`
	Topic string `query:"topic" doc:"The default is every topic that has the key."`
}

type idPath struct {
	ID int64 `path:"id"`
}

func addQueries(api router, a *ops.Admin) {
	handle(api, operation("overview", "GET /overview", "Count handled, resent and dead messages, and show each group's status"),
		func(ctx context.Context, in *ops.OverviewRequest) (ops.Overview, error) {
			return a.Overview(ctx, *in)
		})
	handle(api, operation("status", "GET /status", "Show the status of a key in each group"),
		func(ctx context.Context, in *keyQuery) ([]ops.KeyStatus, error) {
			return a.Status(ctx, in.Topic, in.Key)
		})
	handle(api, operation("timeline", "GET /timeline", "Show everything that happened to a key"),
		func(ctx context.Context, in *keyQuery) (ops.Timeline, error) {
			return a.Timeline(ctx, in.Topic, in.Key)
		})

	type casesQuery struct {
		input.Filter
		After int64 `query:"after" doc:"The value of next from the previous page."`
		Limit int   `query:"limit" doc:"Up to 1000. The default is 100."`
	}
	handle(api, operation("cases", "GET /cases", "List cases, oldest first"),
		func(ctx context.Context, in *casesQuery) (ops.CasePage, error) {
			return a.Cases(ctx, in.Filter, in.After, in.Limit)
		})
	handle(api, operation("case", "GET /cases/{id}", "Show a case with its timeline and the payload that failed"),
		func(ctx context.Context, in *idPath) (ops.CaseDetail, error) { return a.Case(ctx, in.ID) })

	type causesQuery struct {
		input.Filter
		Limit int `query:"limit" doc:"Up to 1000. The default is 100."`
	}
	handle(api, operation("causes", "GET /causes", "Count cases by cause, the most frequent first"),
		func(ctx context.Context, in *causesQuery) ([]ops.Cause, error) {
			return a.Causes(ctx, in.Filter, in.Limit)
		})

	type groupsQuery struct {
		Topic string `query:"topic"`
		Group string `query:"group"`
	}
	handle(api, operation("pauses", "GET /pauses", "Show whether each group's resends are paused"),
		func(ctx context.Context, in *groupsQuery) ([]ops.Pause, error) {
			return a.Pauses(ctx, in.Topic, in.Group)
		})
	handle(api, operation("scheduled", "GET /scheduled", "List delayed messages, the next to be sent first"),
		func(ctx context.Context, in *ops.ScheduledRequest) (ops.ScheduledPage, error) {
			return a.Scheduled(ctx, *in)
		})

	type auditQuery struct {
		ops.AuditFilter
		Before int64 `query:"before" doc:"List only actions with a lower id, to get the next page."`
		Limit  int   `query:"limit" doc:"Up to 1000. The default is 100."`
	}
	handle(api, operation("audit", "GET /audit", "List who did what, newest first"),
		func(ctx context.Context, in *auditQuery) ([]ops.Action, error) {
			return a.Audit(ctx, in.AuditFilter, in.Before, in.Limit)
		})
}

// watching sends each step to the caller. It ignores errors: a failed write cancels the request, and so the
// work.
func watching(emit func(bulk.Step) error) bulk.Watch {
	return func(step bulk.Step) { _ = emit(step) }
}

func addChanges(api router, a *ops.Admin) {
	stream(api, operation("replay", "POST /replay", "Replay messages, selected by key or by filter"), onRequest,
		func(ctx context.Context, in *change[bulk.ReplayRequest], emit func(bulk.Step) error) (bulk.Report, error) {
			in.Body.Actor = in.actor(ctx)
			return a.Replay(ctx, in.Body, watching(emit))
		})
	stream(api, operation("discard", "POST /discard", "Close cases, so that nothing is resent for them"), onRequest,
		func(ctx context.Context, in *change[bulk.Sweep], emit func(bulk.Step) error) (bulk.Report, error) {
			in.Body.Actor = in.actor(ctx)
			return a.Discard(ctx, in.Body, watching(emit))
		})
	handle(api, operation("pause", "POST /pause", "Pause the resends to groups"),
		func(ctx context.Context, in *change[ops.PauseRequest]) ([]ops.Pause, error) {
			in.Body.Actor = in.actor(ctx)
			return a.Pause(ctx, in.Body)
		})
	handle(api, operation("resume", "POST /resume", "Resume the resends to groups"),
		func(ctx context.Context, in *change[ops.PauseRequest]) ([]ops.Pause, error) {
			in.Body.Actor = in.actor(ctx)
			return a.Resume(ctx, in.Body)
		})
	handle(api, operation("cancel", "POST /cancel", "Cancel delayed messages"),
		func(ctx context.Context, in *change[ops.CancelRequest]) ([]ops.Cancellation, error) {
			in.Body.Actor = in.actor(ctx)
			return a.Cancel(ctx, in.Body)
		})
}

// frameCount is how many parked frames were moved.
type frameCount struct {
	Frames int `json:"frames"`
}

// progress reports how much of a long operation is done.
type progress struct {
	Done  int `json:"done"`
	Total int `json:"total"`
}

func addParked(api router, a *ops.Admin) {
	type (
		input = change[ops.ParkedRequest]
		each  = func(ops.ParkedFrame) error
	)
	frames := func(op huma.Operation, move func(context.Context, ops.ParkedRequest, each) error) {
		stream(api, op, always, func(ctx context.Context, in *input, emit each) (count frameCount, err error) {
			in.Body.Actor = in.actor(ctx)
			err = move(ctx, in.Body, func(frame ops.ParkedFrame) error {
				count.Frames++
				return emit(frame)
			})
			return count, err
		})
	}
	frames(operation("show-parked", "POST /parked/show", "Show parked frames; this moves each to the end of its queue"), a.Parked)
	frames(operation("discard-parked", "POST /parked/discard", "Show and delete a domain's parked frames"), a.DiscardParked)
	stream(api, operation("feed-parked", "POST /parked/feed", "Send parked frames back to the callback service"), onRequest,
		func(ctx context.Context, in *input, emit func(progress) error) (frameCount, error) {
			in.Body.Actor = in.actor(ctx)
			fed, err := a.FeedParked(ctx, in.Body, func(done, total int) { _ = emit(progress{done, total}) }) // see watching
			return frameCount{fed}, err
		})
}

func addJobs(api router, a *ops.Admin, launcher *ops.Launcher) {
	handle(api, operation("jobs", "GET /jobs", "List the jobs with their schedules and last runs"),
		func(ctx context.Context, _ *struct{}) ([]ops.Job, error) { return a.Jobs(ctx) })
	handle(api, operation("runs", "GET /runs", "List runs, newest first"),
		func(ctx context.Context, in *ops.JobRunFilter) ([]ops.JobRun, error) { return a.JobRuns(ctx, *in) })

	start := operation("start-run", "POST /runs", "Start a job on this replica")
	start.DefaultStatus = http.StatusAccepted
	handle(api, start, func(ctx context.Context, in *change[ops.JobRequest]) (ops.JobRun, error) {
		in.Body.Actor = in.actor(ctx)
		return launcher.Start(ctx, in.Body)
	})

	type jobQuery struct {
		Job string `query:"job" required:"true"`
	}
	handle(api, operation("last-run", "GET /last-run", "Show a job's newest run"),
		func(ctx context.Context, in *jobQuery) (ops.JobRun, error) { return a.LastJobRun(ctx, in.Job) })

	type runQuery struct {
		ID    int64 `path:"id"`
		After int32 `query:"after" minimum:"0" maximum:"1000000" doc:"Return only the log lines after this line number."`
	}
	handle(api, operation("run", "GET /runs/{id}", "Show a run and its log"),
		func(ctx context.Context, in *runQuery) (ops.RunLog, error) {
			return a.RunLog(ctx, in.ID, int(in.After))
		})
}
