package api

import (
	"context"
	"fmt"
	"maps"
	"strconv"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
)

func number[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// Status is [ops.Admin.Status].
func (c *Client) Status(ctx context.Context, topic, key string) ([]ops.KeyStatus, error) {
	return call[[]ops.KeyStatus](ctx, c, request{path: "/status", query: query("topic", topic, "key", key)})
}

func search[Result any](ctx context.Context, c *Client, path string, f input.Filter, more ...string) (result Result, err error) {
	if err := f.Check(input.MaxPage); err != nil { // in a URL, an empty list looks the same as no list
		return result, err
	}
	q := f.Query()
	maps.Copy(q, query(more...))
	return call[Result](ctx, c, request{path: path, query: q})
}

// Cases is [ops.Admin.Cases].
func (c *Client) Cases(ctx context.Context, f input.Filter, after int64, limit int) (ops.CasePage, error) {
	return search[ops.CasePage](ctx, c, "/cases", f, "after", number(after), "limit", number(limit))
}

// Causes is [ops.Admin.Causes].
func (c *Client) Causes(ctx context.Context, f input.Filter, limit int) ([]ops.Cause, error) {
	return search[[]ops.Cause](ctx, c, "/causes", f, "limit", number(limit))
}

// Case is [ops.Admin.Case].
func (c *Client) Case(ctx context.Context, id int64) (ops.CaseDetail, error) {
	return call[ops.CaseDetail](ctx, c, request{path: "/cases/" + number(id)})
}

// Audit is [ops.Admin.Audit].
func (c *Client) Audit(ctx context.Context, f ops.AuditFilter, before int64, limit int) ([]ops.Action, error) {
	q := input.Filter{Since: f.Since, Until: f.Until}.Query()
	maps.Copy(q, query("search", f.Search, "action", f.Action, "before", number(before), "limit", number(limit)))
	return call[[]ops.Action](ctx, c, request{path: "/audit", query: q})
}

// Replay is [ops.Admin.Replay]. If the stream is interrupted, it returns the last report that it received,
// and the replica may have processed one more batch.
func (c *Client) Replay(ctx context.Context, req bulk.ReplayRequest, watch bulk.Watch) (bulk.Report, error) {
	return c.bulk(ctx, posting("/replay", req.By, req), req.Filter, watch)
}

// Discard is [ops.Admin.Discard], with a report as in [Client.Replay].
func (c *Client) Discard(ctx context.Context, req bulk.Sweep, watch bulk.Watch) (bulk.Report, error) {
	return c.bulk(ctx, posting("/discard", req.By, req), req.Filter, watch)
}

func (c *Client) bulk(ctx context.Context, r request, f input.Filter, watch bulk.Watch) (report bulk.Report, err error) {
	if err := f.Check(input.MaxKeys); err != nil { // JSON encoding would change a key that is not UTF-8
		return report, err
	}
	final, err := follow[bulk.Step, bulk.Report](ctx, c, r, func(step bulk.Step) error {
		report = step.Report
		watch.Notify(step)
		return nil
	})
	if final != nil {
		report = *final
	}
	return report, err
}

// Pauses is [ops.Admin.Pauses].
func (c *Client) Pauses(ctx context.Context, topic, group string) ([]ops.Pause, error) {
	return call[[]ops.Pause](ctx, c, request{path: "/pauses", query: query("topic", topic, "group", group)})
}

// Pause is [ops.Admin.Pause].
func (c *Client) Pause(ctx context.Context, req ops.PauseRequest) ([]ops.Pause, error) {
	return call[[]ops.Pause](ctx, c, posting("/pause", req.By, req))
}

// Resume is [ops.Admin.Resume].
func (c *Client) Resume(ctx context.Context, req ops.PauseRequest) ([]ops.Pause, error) {
	return call[[]ops.Pause](ctx, c, posting("/resume", req.By, req))
}

// Cancel is [ops.Admin.Cancel].
func (c *Client) Cancel(ctx context.Context, req ops.CancelRequest) ([]ops.Cancellation, error) {
	if err := (input.Filter{Keys: req.Keys}).Check(input.MaxKeys); err != nil { // see bulk
		return nil, err
	}
	return call[[]ops.Cancellation](ctx, c, posting("/cancel", req.By, req))
}

// Parked is [ops.Admin.Parked].
func (c *Client) Parked(ctx context.Context, req ops.ParkedRequest, each func(ops.ParkedFrame) error) error {
	_, err := follow[ops.ParkedFrame, frameCount](ctx, c, posting("/parked/show", req.By, req), each)
	return err
}

// DiscardParked is [ops.Admin.DiscardParked], but a frame is deleted once it is written to the connection.
func (c *Client) DiscardParked(ctx context.Context, req ops.ParkedRequest, each func(ops.ParkedFrame) error) error {
	_, err := follow[ops.ParkedFrame, frameCount](ctx, c, posting("/parked/discard", req.By, req), each)
	return err
}

// FeedParked is [ops.Admin.FeedParked].
func (c *Client) FeedParked(ctx context.Context, req ops.ParkedRequest, report ops.Progress) (fed int, err error) {
	final, err := follow[progress, frameCount](ctx, c, posting("/parked/feed", req.By, req), func(p progress) error {
		fed = p.Done
		if report != nil {
			report(p.Done, p.Total)
		}
		return nil
	})
	if final != nil {
		fed = final.Frames
	}
	return fed, err
}

// Jobs is [ops.Admin.Jobs].
func (c *Client) Jobs(ctx context.Context) ([]ops.Job, error) {
	return call[[]ops.Job](ctx, c, request{path: "/jobs"})
}

// JobRuns is [ops.Admin.JobRuns].
func (c *Client) JobRuns(ctx context.Context, f ops.JobRunFilter) ([]ops.JobRun, error) {
	q := query("job", f.Job, "state", string(f.State), "idle", fmt.Sprint(f.Idle),
		"before", number(f.Before), "limit", number(f.Limit))
	return call[[]ops.JobRun](ctx, c, request{path: "/runs", query: q})
}

// LastJobRun is [ops.Admin.LastJobRun].
func (c *Client) LastJobRun(ctx context.Context, name string) (ops.JobRun, error) {
	return call[ops.JobRun](ctx, c, request{path: "/last-run", query: query("job", name)})
}

// RunLog is [ops.Admin.RunLog].
func (c *Client) RunLog(ctx context.Context, id int64, after int) (ops.RunLog, error) {
	return call[ops.RunLog](ctx, c, request{path: "/runs/" + number(id), query: query("after", number(after))})
}

// StartJob is [ops.Launcher.Start].
func (c *Client) StartJob(ctx context.Context, req ops.JobRequest) (ops.JobRun, error) {
	return call[ops.JobRun](ctx, c, posting("/runs", req.By, req))
}
