package console

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	// answersWait is how long a replay waits for the groups' results before the report is shown.
	answersWait = 10 * time.Second
	// confirmedCases is the maximum number of cases that a confirmation lists.
	confirmedCases = 100
)

// verb is a bulk operation on selected cases.
type verb struct {
	Name, Path string
	goal       bulk.Verdict
}

var (
	replay  = verb{"Replay", "/replay", bulk.Replayed}
	discard = verb{"Discard", "/discard", bulk.Discarded}
)

type confirmPage struct {
	Verb   verb
	Filter input.Filter
	bulk.Preview
	// Oldest has the first of the cases that will be changed.
	Oldest []ops.Case
	// Cancel is the page to go back to.
	Cancel string
}

// confirm shows the cases that an operation would change, and its form limits the operation to them. It also sets
// the filter's times. So the operation skips a case that another person has acted on meanwhile, and "the rest" after
// a trial has neither the cases of the trial nor newer ones.
func (c *console) confirm(v verb) func(*http.Request) (confirmPage, error) {
	return func(r *http.Request) (p confirmPage, err error) {
		p.Verb, p.Cancel = v, referrer(r)
		if strings.HasPrefix(p.Cancel, v.Path) { // the report of a trial cannot be opened again
			p.Cancel = "/cases"
		}
		if p.Filter, err = filterOf(r); err != nil {
			return p, err
		}
		now, err := c.Admin.Now(r.Context())
		if err != nil {
			return p, err
		}
		if p.Filter.IDs == nil && (p.Filter.Until.IsZero() || p.Filter.Until.After(now)) {
			p.Filter.Until = now
		}
		if p.Filter.UntouchedSince.IsZero() {
			p.Filter.UntouchedSince = now
		}
		if p.Preview, err = c.Admin.Preview(r.Context(), v.goal, p.Filter); err != nil || len(p.IDs) == 0 {
			return p, err
		}
		oldest, err := c.Admin.Cases(r.Context(), input.Filter{IDs: p.IDs[:min(len(p.IDs), confirmedCases)]}, 0, confirmedCases)
		p.Oldest = oldest.Cases
		return p, err
	}
}

type reportPage struct {
	Verb verb
	bulk.Report
	// Rest is the address of the confirmation for the remaining cases, if the operation reached its limit.
	Rest string
}

func (c *console) runBulk(v verb) func(*http.Request) (reportPage, error) {
	return func(r *http.Request) (p reportPage, err error) {
		s := bulk.Sweep{By: by(r), Once: once(r), CaseSet: r.PostFormValue("case_set")}
		var errs [3]error
		s.Filter, errs[0] = filterOf(r)
		s.Limit, errs[1] = wholeNumber[int]("limit", r.PostFormValue("limit"))
		s.Rate, errs[2] = wholeNumber[int]("rate", r.PostFormValue("rate"))
		if err := errors.Join(errs[:]...); err != nil {
			return p, err
		}
		p.Verb = v
		if v == discard {
			p.Report, err = c.Admin.Discard(r.Context(), s, nil)
		} else {
			p.Report, err = c.replay(r.Context(), s)
		}
		moved := p.Replayed + p.Discarded
		if s.Limit > 0 && moved == s.Limit {
			p.Rest = link(v.Path, s.Query(), "reason", s.Reason, "rate", r.PostFormValue("rate"))
		}
		if err != nil && moved > 0 {
			_, why := api.Explain(c.Admin, err)
			err = input.Unavailablef("stopped after %d cases: %s; go back to confirm the rest", moved, why)
		}
		return p, err
	}
}

// replay waits at most answersWait for results. Cases with no result by then are reported as pending.
func (c *console) replay(ctx context.Context, s bulk.Sweep) (bulk.Report, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var waitingSince time.Time
	report, err := c.Admin.Replay(ctx, bulk.ReplayRequest{Sweep: s, Wait: true}, func(step bulk.Step) {
		switch {
		case !step.Waiting:
		case waitingSince.IsZero():
			waitingSince = time.Now()
		case time.Since(waitingSince) >= answersWait, step.Report.Pending <= step.Report.Paused:
			stop()
		}
	})
	if !waitingSince.IsZero() && errors.Is(err, context.Canceled) {
		err = nil
	}
	return report, err
}

// noWriteDeadline removes the server's deadline for writing the response.
func noWriteDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // a later write reports a lost connection
		next.ServeHTTP(w, r)
	})
}
