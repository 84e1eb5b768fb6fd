package upstream

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/settings"
)

const (
	// Confirmed rows are collected for up to markWait, and one statement marks up to markBatch of them as published.
	markWait  = 100 * time.Millisecond
	markBatch = 1000
	// markBuffer limits the rows that wait to be marked. A sweep republishes any row that does not fit.
	markBuffer = 50_000
	// confirmWait is how long a sweep waits for the broker. The lease on its rows is twice as long.
	confirmWait = 5 * time.Second
	purgeEvery  = time.Minute
)

var errNoOutbox = errors.New("this upstream has no outbox; set DB in the upstream's Config")

// OutboxConfig configures the outbox: the table in which [Topic.SendTx] stores messages until they are published.
type OutboxConfig struct {
	// SweepEvery is the pause between sweeps, and how long a row may stay unconfirmed before a sweep publishes it
	// again. The default is 5 s.
	SweepEvery time.Duration
	// Tries is how many times the broker may refuse a row during sweeps before the row is marked as failed and
	// reported. An outage does not count. A failed row is still retried, with a back-off of up to 30 s. The default
	// is 10.
	Tries int
	// Retention is how long a published row is kept. The default is 24 h. Unpublished rows are never deleted.
	Retention time.Duration
	// OrderingRetention is how long the key of a message with an ordering key is remembered. If the key is sent again
	// in that time, the repeat keeps the place of the first send. The default is 14 days.
	OrderingRetention time.Duration
}

func (c *OutboxConfig) setDefaults(errs *settings.Errors) {
	settings.Default(errs, "Outbox.SweepEvery", &c.SweepEvery, 5*time.Second, 10*time.Millisecond, 24*time.Hour)
	settings.Default(errs, "Outbox.Tries", &c.Tries, 10, 1, 1_000_000)
	settings.Default(errs, "Outbox.Retention", &c.Retention, 24*time.Hour, time.Millisecond, maxDelay)
	settings.Default(errs, "Outbox.OrderingRetention", &c.OrderingRetention, 14*24*time.Hour, time.Second, 10*maxDelay)
}

// Migrate creates the table backstop_outbox if it does not exist, and on MySQL also backstop_outbox_parts. Replicas
// may call it at the same time.
//
// It also adds two optional parts: the tables backstop_ordering and backstop_ordered_keys, which only ordering keys
// need, and what other languages need to send with one SQL statement. If the database user may not add a part, Migrate
// logs a warning to [slog.Default] and succeeds. It does the same after any other failure of the second part, which
// this library never uses.
func Migrate(ctx context.Context, db *sql.DB) error {
	if err := bizdb.Outbox.Create(ctx, db); err != nil {
		return err
	}
	if err := bizdb.EnableSQLSends(ctx, db); err != nil {
		slog.WarnContext(ctx, `the outbox does not accept SQL sends; if you need them, apply the SQL that "backstop schema" prints`,
			"error", err)
	}
	err := bizdb.Ordering.Create(ctx, db)
	if bizdb.IsNotAllowed(err) {
		slog.WarnContext(ctx, `ordering keys cannot be used; if you need them, apply the SQL that "backstop schema ordering" prints`,
			"error", err)
		return nil
	}
	return err
}

// Sweep publishes the outbox rows that have been unconfirmed for [OutboxConfig.SweepEvery], then retries the failed
// rows that are due. It returns the number of rows that the broker confirmed.
//
// [Upstream.Run] must be running, and already sweeps periodically. Call Sweep only if you also want to sweep from a
// scheduler job. Any number of replicas may sweep at the same time.
func (u *Upstream) Sweep(ctx context.Context) (int, error) {
	if u.outbox == nil {
		return 0, errNoOutbox
	}
	n, err := u.outbox.sweep(ctx)
	if err != nil {
		err = fmt.Errorf("sweep the outbox: %w", err)
	}
	return n, err
}

// Requeue makes a topic's failed outbox rows pending again, resets their tries, and returns their number. If keys
// are given, it requeues only those rows. Without Requeue, failed rows are retried after their back-off.
func (u *Upstream) Requeue(ctx context.Context, topic string, keys ...string) (int, error) {
	if u.outbox == nil {
		return 0, errNoOutbox
	}
	n, err := bizdb.RequeueOutbox(ctx, u.cfg.DB, topic, keys)
	if err != nil {
		return 0, fmt.Errorf("requeue the outbox rows of %q: %w", topic, err)
	}
	return n, nil
}

// outbox publishes rows, marks them as published and purges them.
type outbox struct {
	bizdb.OutboxTable
	u        *Upstream
	confirms chan int64
	readBack *readBack
	// ordering is set once this process has sent a message with an ordering key.
	ordering atomic.Bool
}

func newOutbox(u *Upstream) *outbox {
	c := u.cfg.Outbox
	table := bizdb.OutboxTable{DB: u.cfg.DB, SweepEvery: c.SweepEvery, Retention: c.Retention, Tries: c.Tries}
	table.Locks = bizdb.NewLockProbe(u.cfg.GuardTimeout)
	o := &outbox{OutboxTable: table, u: u, confirms: make(chan int64, markBuffer)}
	o.readBack = &readBack{outbox: o, wake: make(chan struct{}, 1)}
	return o
}

func (o *outbox) run(ctx context.Context) error {
	log := o.u.cfg.Log
	if err := bizdb.Outbox.Require(ctx, o.DB, log); err != nil {
		return err
	}
	var workers sync.WaitGroup
	workers.Go(func() { o.Locks.Run(ctx, o.DB, log) })
	workers.Go(func() {
		lifecycle.NewLoop("publish the sends of joined transactions", log).Run(ctx, o.readBack.step)
		o.readBack.last(ctx)
	})
	workers.Go(func() { lifecycle.NewLoop("mark outbox rows", log).Run(ctx, o.markConfirmed) })
	workers.Go(func() { o.keepPurging(ctx) })
	workers.Go(func() { o.purgeOrderedKeys(ctx) })
	workers.Go(func() { o.sample(ctx) })
	lifecycle.NewLoop("sweep the outbox", log).Every(ctx, o.SweepEvery, func(ctx context.Context) error {
		_, err := o.sweep(ctx)
		return err
	})
	workers.Wait()
	return nil
}

// keepPurging deletes old published rows until ctx ends.
func (o *outbox) keepPurging(ctx context.Context) {
	lifecycle.NewLoop("purge the outbox", o.u.cfg.Log).Every(ctx, min(purgeEvery, o.Retention), o.Purge)
}

// confirmed queues a row to be marked as published.
func (o *outbox) confirmed(id int64) {
	select {
	case o.confirms <- id:
	default:
	}
}

func (o *outbox) markConfirmed(ctx context.Context) error {
	ids := broker.Gather(ctx, o.confirms, markBatch, markWait, func(int64) int { return 0 })
	err := o.MarkPublished(ctx, ids)
	if err != nil {
		for _, id := range ids {
			o.confirmed(id)
		}
	}
	return err
}

// markLast marks the rows that were confirmed during shutdown. It stops after one second.
func (o *outbox) markLast(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	for len(o.confirms) > 0 && o.markConfirmed(ctx) == nil && ctx.Err() == nil {
	}
}
