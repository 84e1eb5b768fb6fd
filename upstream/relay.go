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

// relayPoll is the pause between two looks for SQL sends, unless the last batch was full.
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
	workers.Go(func() { lifecycle.NewLoop("mark outbox rows", cfg.Log).Run(ctx, r.markConfirmed) })
	workers.Go(func() {
		lifecycle.NewLoop("purge the outbox", cfg.Log).Every(ctx, min(purgeEvery, r.Retention), r.Purge)
	})
	workers.Go(func() {
		lifecycle.NewLoop("sweep the outbox", cfg.Log).Every(ctx, r.SweepEvery, func(ctx context.Context) error {
			_, err := r.sweep(ctx)
			return errors.Join(err, r.RequeueKnown(ctx, r.routes()))
		})
	})
	cfg.Loop.Run(ctx, r.admit)
	workers.Wait()
	stop(confirmWait)
	r.markLast(ctx)
	return nil
}

// admit publishes one batch of SQL sends, without waiting for the confirms. A row that the broker does not confirm is
// left to the sweep, which also counts its refusals.
func (r relay) admit(ctx context.Context) error {
	if err := r.u.publishers.Err(); err != nil && !errors.Is(err, lifecycle.ErrNotRunning) {
		return err
	}
	batch, err := r.Admit(ctx, r.routes(), 2*confirmWait)
	if err != nil {
		return err
	}
	for _, row := range batch.Rejected {
		r.u.failureLog.Do(func() {
			r.u.cfg.Log.Error(`outbox row failed; "backstop outbox list" shows all such rows`, "id", row.RowID, "error", row.Err)
		})
	}
	byTopic := map[string][]outgoing{}
	for _, row := range batch.Admitted {
		byTopic[row.Topic] = append(byTopic[row.Topic], row)
	}
	room, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	for topic, rows := range byTopic {
		sent := telemetry.NewSeries(r.u.meters.sent, "topic", topic, "way", "sql")
		sent.Add(len(rows))
		publish(room, r.u.publishers.For(topic), rows, true, func(i int, err error) {
			if err == nil {
				r.confirmed(rows[i].RowID)
			}
		})
	}
	if !batch.More {
		lifecycle.Sleep(ctx, relayPoll)
	}
	return nil
}
