package console

import (
	"net/http"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// chartHeight is the height of the tallest bar, in the units of the chart's viewBox.
const chartHeight = 100

type overviewPage struct {
	ops.Overview
	Spans  []ops.Span
	Charts []chart
}

type chart struct {
	Name        string
	Total, Peak int
	Step        time.Duration
	Bars        []bar
}

type bar struct {
	At            time.Time
	Count, Height int
}

func newChart(name string, o ops.Overview, count func(ops.Activity) int) chart {
	c := chart{Name: name, Step: time.Duration(o.StepSeconds) * time.Second}
	for _, step := range o.Steps {
		c.Total, c.Peak = c.Total+count(step), max(c.Peak, count(step))
	}
	for _, step := range o.Steps {
		b := bar{At: step.At, Count: count(step)}
		if b.Count > 0 {
			b.Height = max(b.Count*chartHeight/c.Peak, 2) // a tiny count stays visible next to a huge one
		}
		c.Bars = append(c.Bars, b)
	}
	return c
}

func (c *console) overview(r *http.Request) (overviewPage, error) {
	req := ops.OverviewRequest{Topic: r.FormValue("topic"), Group: r.FormValue("group"), Span: r.FormValue("span")}
	o, err := c.Admin.Overview(r.Context(), req)
	slices.SortStableFunc(o.Groups, func(a, b ops.GroupState) int { return trouble(b) - trouble(a) })
	return overviewPage{Overview: o, Spans: ops.Spans(), Charts: []chart{
		newChart("handled", o, func(a ops.Activity) int { return a.Handled }),
		newChart("resent", o, func(a ops.Activity) int { return a.Resent }),
		newChart("dead", o, func(a ops.Activity) int { return a.Dead }),
	}}, err
}

// trouble is a sort key: 1 for a group that needs an operator's attention, otherwise 0.
func trouble(g ops.GroupState) int {
	if g.Pause != nil || g.Dead > 0 || g.Queue != nil && g.Queue.Consumers == 0 {
		return 1
	}
	return 0
}

func pauseRequest(r *http.Request) ops.PauseRequest {
	return ops.PauseRequest{Topic: r.PostFormValue("topic"), Group: r.PostFormValue("group"), By: by(r)}
}

func (c *console) pause(r *http.Request) (string, error) {
	pauses, err := c.Admin.Pause(r.Context(), pauseRequest(r))
	for _, p := range pauses {
		if p.Detail != "" {
			return "", input.Conflictf("group %s of %s: %s", p.Group, p.Topic, p.Detail)
		}
	}
	return link("/", r.URL.Query()), err
}

// resume ends only the pause that the dialog showed.
func (c *console) resume(r *http.Request) (next string, err error) {
	req := pauseRequest(r)
	if req.PausedAt, err = timeField("pause's time", r.PostFormValue("paused_at")); err != nil {
		return "", err
	}
	_, err = c.Admin.Resume(r.Context(), req)
	return link("/", r.URL.Query()), err
}
