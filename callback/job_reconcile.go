package callback

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/reconcile"
	"github.com/backstopmq/backstop/scheduler"
)

const (
	// watermarkLag keeps the watermark behind the current time. An event gets its timestamp before it commits, so
	// the next run lists the most recent period again.
	watermarkLag = time.Minute
	// reconcileWidth is how many topics are reconciled at once.
	reconcileWidth = 4
)

// reconcileJob reconciles each topic from its watermark. With a parameter such as "topic=orders.paid since=1h", it
// reconciles one topic over the given period.
func (s *Service) reconcileJob(ctx context.Context, run *scheduler.Run) error {
	names, since, err := parseReconcile(run.Param)
	if err != nil {
		return fmt.Errorf(`%w; leave the parameter empty, or write it as "topic=orders.paid since=1h"`, err)
	}
	topics, err := s.db.Topics(ctx, names...)
	if err != nil {
		return err
	}
	if len(topics) < len(names) {
		return fmt.Errorf("there is no topic %q; name one from backstop.yaml", names[0])
	}

	p, err := s.newReconcilePass(ctx, run.Log)
	if err != nil {
		return err
	}
	errs, results := make([]error, len(topics)), make([]reconcile.Result, len(topics))
	var g errgroup.Group
	g.SetLimit(reconcileWidth)
	for i, t := range topics {
		if t.Removed() || i%max(run.Shards, 1) != run.Shard {
			continue
		}
		g.Go(func() error {
			res, err := p.topic(ctx, t, since)
			if len(names) > 0 || !errors.Is(err, reconcile.ErrNotListed) {
				results[i], errs[i] = res, err
			}
			return nil
		})
	}
	_ = g.Wait() // the errors are in errs, so that one topic's error does not stop the others
	var total reconcile.Result
	for _, res := range results {
		total.Keys, total.Opened = total.Keys+res.Keys, total.Opened+res.Opened
	}
	run.Log.Info("done", "keys", total.Keys, "opened", total.Opened)
	run.Idle = total.Opened == 0 && run.Param == ""
	return errors.Join(append(errs, p.finish(ctx))...)
}

// reconcilePass reconciles several topics. The topics that have no keys share their statements.
type reconcilePass struct {
	*Service
	log *slog.Logger
	// dbStart is the message DB's time when the pass began, and start is this process's.
	dbStart, start time.Time

	mu sync.Mutex
	// unsaved has the watermarks that have passed only empty windows since they were stored.
	unsaved map[string]time.Time
}

func (s *Service) newReconcilePass(ctx context.Context, log *slog.Logger) (*reconcilePass, error) {
	now, err := s.db.Now(ctx)
	return &reconcilePass{Service: s, log: log, dbStart: now, start: time.Now(), unsaved: map[string]time.Time{}}, err
}

// now returns the message DB's time, or a slightly earlier one.
func (p *reconcilePass) now() time.Time { return p.dbStart.Add(time.Since(p.start)) }

// finish stores the remaining watermarks, even if ctx has ended.
func (p *reconcilePass) finish(ctx context.Context) error {
	ctx, cancel := lifecycle.Linger(ctx, drainTimeout)
	defer cancel()
	return p.db.MoveWatermarks(ctx, p.unsaved)
}

func (p *reconcilePass) topic(ctx context.Context, t *msgdb.Topic, lookBack time.Duration) (reconcile.Result, error) {
	now := p.now()
	if lookBack > 0 {
		return p.period(ctx, t, now.Add(-lookBack), now, func(reconcile.Result) error { return nil })
	}
	return p.since(ctx, t, t.ReconciledTo, now.Add(-t.CheckAfter), now) // newer messages may still be in transit
}

// since reconciles from a time that is not after the topic's watermark, and moves the watermark.
func (p *reconcilePass) since(ctx context.Context, t *msgdb.Topic, since, until, now time.Time) (reconcile.Result, error) {
	since = slices.MaxFunc([]time.Time{since, t.AddedAt, now.Add(-p.cfg.Horizon)}, time.Time.Compare)
	keys := 0
	return p.period(ctx, t, since, until, func(res reconcile.Result) error {
		watermark := slices.MinFunc([]time.Time{res.Until, now.Add(-watermarkLag)}, time.Time.Compare)
		if res.Keys > keys {
			keys = res.Keys
			return p.db.MoveWatermarks(ctx, map[string]time.Time{t.Name: watermark})
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.unsaved[t.Name] = watermark
		return nil
	})
}

func (p *reconcilePass) period(ctx context.Context, t *msgdb.Topic, since, until time.Time,
	progress func(reconcile.Result) error) (reconcile.Result, error) {
	r := reconcile.Reconciler{
		DB: p.db, Upstreams: p.upstreamSettings(), Transport: p.transport, Horizon: p.cfg.Horizon, Now: p.now(),
	}
	sometimes := rate.Sometimes{Interval: progressEvery}
	sometimes.Do(func() {}) // so that the first line is logged after one interval
	res, err := r.Run(ctx, t, since, until, func(res reconcile.Result) error {
		sometimes.Do(func() {
			p.log.Info("so far", "topic", t.Name, "keys", res.Keys, "opened", res.Opened, "until", res.Until)
		})
		return progress(res)
	})
	if !errors.Is(err, reconcile.ErrNotListed) {
		p.log.Info("reconciled", "topic", t.Name, "keys", res.Keys, "opened", res.Opened, "until", res.Until)
	}
	return res, err
}

func parseReconcile(text string) (topics []string, since time.Duration, err error) {
	p, err := parseParam(text, paramFields{"topic": oneValue, "since": oneValue})
	if err != nil {
		return nil, 0, err
	}
	if value := p.one("since"); value != "" {
		if since, err = time.ParseDuration(value); err != nil || since <= 0 {
			return nil, 0, fmt.Errorf("since is %.40q, which is not a duration such as 90m or 48h", value)
		}
	}
	return p["topic"], since, nil
}
