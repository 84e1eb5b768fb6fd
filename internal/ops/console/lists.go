package console

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	shownRuns    = 50
	shownActions = 100
)

func (c *console) scheduled(r *http.Request) (ops.ScheduledPage, error) {
	req := ops.ScheduledRequest{Topic: strings.TrimSpace(r.FormValue("topic")), After: r.FormValue("after")}
	return c.Admin.Scheduled(r.Context(), req)
}

// cancel reads the key from the URL, because a browser would alter line breaks in a form field.
func (c *console) cancel(r *http.Request) (string, error) {
	q := r.URL.Query()
	results, err := c.Admin.Cancel(r.Context(), ops.CancelRequest{Topic: q.Get("topic"), Keys: []string{q.Get("key")}, By: by(r)})
	switch {
	case err != nil:
	case results[0].Outcome == ops.CancelTooLate:
		err = inputError("it is too late to cancel: the message has been sent")
	case results[0].Detail != "":
		err = input.Conflictf("nothing was changed: %s", results[0].Detail)
	}
	return link("/key", q), err
}

type jobsPage struct {
	Jobs   []ops.Job
	Runs   []ops.JobRun
	States []jobstore.RunState
	// Older is the cursor for the next page of runs, or 0 on the last page.
	Older int64
}

func (c *console) jobs(r *http.Request) (p jobsPage, err error) {
	f := ops.JobRunFilter{
		Job: r.FormValue("job"), State: jobstore.RunState(r.FormValue("state")), Idle: r.FormValue("idle") != "", Limit: shownRuns + 1,
	}
	if f.Before, err = wholeNumber[int64]("page", r.FormValue("before")); err != nil {
		return p, err
	}
	if p.Jobs, err = c.Admin.Jobs(r.Context()); err != nil {
		return p, err
	}
	p.States = jobstore.RunStates()
	p.Runs, err = c.Admin.JobRuns(r.Context(), f)
	if len(p.Runs) > shownRuns {
		p.Runs, p.Older = p.Runs[:shownRuns], p.Runs[shownRuns-1].ID
	}
	return p, err
}

func (c *console) startRun(r *http.Request) (string, error) {
	req := ops.JobRequest{
		Job: r.PostFormValue("job"), Param: strings.TrimSpace(r.PostFormValue("param")), By: by(r), Once: once(r),
	}
	run, err := c.Launcher.Start(r.Context(), req)
	return fmt.Sprint("/runs/", run.ID), err
}

func (c *console) run(r *http.Request) (ops.RunLog, error) {
	id, err := wholeNumber[int64]("id", r.PathValue("id"))
	if err != nil {
		return ops.RunLog{}, err
	}
	return c.Admin.RunLog(r.Context(), id, 0)
}

type auditPage struct {
	Names   []string
	Actions []ops.Action
	// Older is the cursor for the next page, or 0 on the last page.
	Older int64
}

func (c *console) audit(r *http.Request) (p auditPage, err error) {
	p.Names = ops.ActionNames()
	before, badPage := wholeNumber[int64]("page", r.FormValue("before"))
	since, badSince := timeField("start of the period", r.FormValue("since"))
	until, badUntil := timeField("end of the period", r.FormValue("until"))
	if err := errors.Join(badPage, badSince, badUntil); err != nil {
		return p, err
	}
	f := ops.AuditFilter{Search: r.FormValue("search"), Action: r.FormValue("action"), Since: since, Until: until}
	p.Actions, err = c.Admin.Audit(r.Context(), f, before, shownActions+1)
	if len(p.Actions) > shownActions {
		p.Actions, p.Older = p.Actions[:shownActions], p.Actions[shownActions-1].ID
	}
	return p, err
}
