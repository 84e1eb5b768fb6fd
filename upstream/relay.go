package upstream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/telemetry"
)

// relayPoll is the time between two queries for SQL sends, unless the last batch was full.
const relayPoll = 50 * time.Millisecond

func init() { bizdb.Relay = runRelay }

// relay is the outbox of an upstream that sends nothing itself, and publishes the rows that other programs write.
type relay struct {
	*outbox
	routes func() bizdb.Routes
}

func runRelay(ctx context.Context, cfg bizdb.RelayConfig) error {
	u, err := New(Config{
		BrokerURL: cfg.BrokerURL, DB: cfg.DB, Outbox: OutboxConfig{Retention: cfg.Retention},
		Log: cfg.Log, MeterProvider: cfg.MeterProvider,
	})
	if err != nil {
		return err
	}
	r := relay{u.outbox, cfg.Routes}
	// The table may be created later, so a missing one does not end the relay.
	_ = cfg.Loop.Retry(ctx, func(ctx context.Context) error { return bizdb.Outbox.Check(ctx, cfg.DB, cfg.Log) })

	stop := u.publishers.Start()
	var workers sync.WaitGroup
	workers.Go(func() { r.keepPurging(ctx) })
	workers.Go(func() {
		lifecycle.NewLoop("sweep the outbox", cfg.Log).Every(ctx, r.SweepEvery, func(ctx context.Context) error {
			_, err := r.sweep(ctx)
			return errors.Join(err, r.RequeueKnown(ctx, r.routes()))
		})
	})
	work, abort := lifecycle.Linger(ctx, confirmWait) // a batch that is cut off would be published again
	defer abort()
	cfg.Loop.Run(ctx, func(ctx context.Context) error { return r.poll(ctx, work, cfg.Loop) })
	workers.Wait()
	stop(time.Second)
	return nil
}

// poll publishes SQL sends until ctx ends or the database fails, and reports outages of the broker to loop. It backs
// off only while no domain works, so that it leaves most rows to a replica that can publish them. Even then it does
// not stop, because the next row may be the first of another domain.
func (r relay) poll(ctx, work context.Context, loop *lifecycle.Loop) error {
	for ctx.Err() == nil {
		next := time.Now().Add(relayPoll)
		more, err := r.publishBatch(work)
		if err != nil {
			return err
		}
		if outage := r.u.publishers.Outage(); outage.Err == nil {
			loop.Up()
		} else if backOff := loop.Down(outage.Err); outage.Total {
			next = time.Now().Add(backOff)
		}
		if !more {
			lifecycle.Sleep(ctx, time.Until(next))
		}
	}
	return ctx.Err()
}

// publishBatch publishes one batch of SQL sends, and reports whether it was full. A row that the broker does not
// confirm is left to the sweep, which also counts its refusals. So is a row of an unavailable domain: if it stayed a
// SQL send, every poll would have to read past it.
func (r relay) publishBatch(ctx context.Context) (more bool, err error) {
	batch, err := r.TakeSQLSends(ctx, r.routes(), func(rows []outgoing) []int64 {
		confirmed, _, _ := r.publishRows(ctx, rows)
		return confirmed
	})
	for _, row := range batch.Invalid {
		r.u.failureLog.Do(func() {
			r.u.cfg.Log.Error(`outbox row failed; "backstop outbox list" shows all such rows`, "id", row.RowID, "error", row.Err)
		})
	}
	byTopic := map[string]int{}
	for _, row := range batch.Valid {
		byTopic[row.Topic]++
	}
	for topic, n := range byTopic {
		telemetry.NewSeries(r.u.meters.sent, "topic", topic, "way", "sql").Add(n)
	}
	return batch.More, err
}
