package relay

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/telemetry"
	"github.com/backstopmq/backstop/internal/wire"
	_ "github.com/backstopmq/backstop/upstream" // sets bizdb.Relay
)

const (
	inspectEvery = 5 * time.Second
	// shownFailures is how many failed rows a state lists.
	shownFailures = 5
	// maxConns leaves one connection for each loop of an outbox.
	maxConns = 5
)

// Outbox is a business database whose outbox the service publishes.
type Outbox struct {
	Name string
	// URL is a PostgreSQL URL, or a MySQL URL or DSN. It is a secret.
	URL string
	// Retention is how long a published row is kept. Zero means the library's default.
	Retention time.Duration
}

func (o Outbox) run(ctx context.Context, s *Service) error {
	db, err := s.cfg.Open(o.URL)
	if err != nil {
		s.states.Store(o, ops.OutboxState{Name: o.Name, Error: err.Error()})
		return fmt.Errorf("outbox %s: %w", o.Name, err)
	}
	defer db.Close()
	db.SetMaxOpenConns(maxConns)
	db.SetMaxIdleConns(maxConns)

	log := s.cfg.Log.With("outbox", o.Name)
	publishing := lifecycle.NewLoop("publish the outbox", log)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		defer s.states.Delete(o)
		for running := true; running; running = lifecycle.Sleep(ctx, inspectEvery) {
			state := Inspect(ctx, o.Name, db)
			if err := publishing.Err(); state.Error == "" && err != nil && !errors.Is(err, lifecycle.ErrNotRunning) {
				state.Error = wire.CleanCause(err.Error())
			}
			s.states.Store(o, state)
		}
	})
	return bizdb.Relay(ctx, bizdb.RelayConfig{
		BrokerURL: s.cfg.BrokerURL, DB: db, Retention: o.Retention, Routes: func() bizdb.Routes { return *s.routes.Load() },
		Loop: publishing, Log: log, MeterProvider: s.cfg.MeterProvider,
	})
}

// Inspect reads the state of an outbox, and changes nothing.
func Inspect(ctx context.Context, name string, db *sql.DB) ops.OutboxState {
	state := ops.OutboxState{Name: name}
	if err := inspect(ctx, db, &state); err != nil {
		return ops.OutboxState{Name: name, Error: wire.CleanCause(err.Error())}
	}
	return state
}

func inspect(ctx context.Context, db *sql.DB, state *ops.OutboxState) error {
	if err := bizdb.Outbox.Check(ctx, db, slog.New(slog.DiscardHandler)); err != nil {
		return err
	}
	accepts, err := bizdb.AcceptsSQLSends(ctx, db)
	if err != nil {
		return err
	}
	counts, err := bizdb.OutboxTable{DB: db}.Count(ctx)
	if err != nil {
		return err
	}
	pending, failed := counts[0], counts[1]
	state.Pending = &ops.OutboxRows{Rows: int(pending.Rows), AgeSeconds: pending.AgeSeconds}
	state.Failed = &ops.OutboxRows{Rows: int(failed.Rows), AgeSeconds: failed.AgeSeconds}
	state.NeedsUpgrade = !accepts
	if failed.Rows == 0 {
		return nil
	}
	rows, err := bizdb.ListOutbox(ctx, db, bizdb.OutboxFilter{State: bizdb.Failed}, 0)
	for _, r := range rows[:min(len(rows), shownFailures)] {
		state.Failures = append(state.Failures, ops.OutboxFailure{ID: r.ID, Topic: r.Topic, Key: r.Key, Cause: r.Cause})
	}
	return err
}

// Outboxes returns the latest state of each outbox in the settings. It never waits for a database.
func (s *Service) Outboxes() (states []ops.OutboxState) {
	for _, o := range s.settings.Load().Outboxes {
		state := ops.OutboxState{Name: o.Name, Error: "the database has not answered yet"}
		if latest, ok := s.states.Load(o); ok {
			state = latest.(ops.OutboxState)
		}
		states = append(states, state)
	}
	return states
}

// exportOutboxes exports the library's gauges of an outbox, with its name as one more label, until ctx ends.
func (s *Service) exportOutboxes(ctx context.Context) {
	m := telemetry.NewMeter(s.cfg.MeterProvider, "relay")
	rows, age := m.OutboxGauges()
	up := m.Gauge("outbox_up", "", "1 while this replica can read and publish an outbox.")
	read := func(context.Context) (r telemetry.Readings, _ error) {
		for _, o := range s.Outboxes() {
			works := 1.0
			if o.Error != "" {
				works = 0
			}
			r.Add(up, works, "outbox", o.Name)
			for state, count := range map[string]*ops.OutboxRows{bizdb.Pending: o.Pending, bizdb.Failed: o.Failed} {
				if count != nil {
					r.Add(rows, float64(count.Rows), "outbox", o.Name, "state", state)
					r.Add(age, count.AgeSeconds, "outbox", o.Name, "state", state)
				}
			}
		}
		return r, nil
	}
	sampler := telemetry.Sampler{Meter: m, Gauges: []metric.Observable{rows, age, up}, Witness: requestCounter(m), Read: read}
	sampler.Run(ctx, lifecycle.NewLoop("export the state of the outboxes", s.cfg.Log))
}
