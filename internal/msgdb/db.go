// Package msgdb has the models and all SQL of the message DB. Each file is named after its table or job. The
// connections and migrations are in package pool, and the scheduler's tables in package jobstore.
package msgdb

import (
	"context"
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
	"github.com/backstopmq/backstop/internal/msgdb/pool"
	public "github.com/backstopmq/backstop/msgdb"
)

// Config says where the message DB is.
type Config = public.Config

// DB is the message DB. It is safe for concurrent use.
type DB struct {
	*pool.Pool
	jobstore.Store
	// OrderChanged is signalled when a change through this value has given [DB.ReleaseBlocked] work to do.
	OrderChanged chan struct{}
}

// Open checks cfg and returns a DB, which connects when it is first used.
func Open(cfg Config) (*DB, error) {
	db, err := public.Open(cfg)
	if err != nil {
		return nil, err
	}
	return From(db), nil
}

// From returns the statements that the public type hides, because every exported method is promised forever.
func From(db *public.DB) *DB {
	return &DB{Pool: (*pool.Pool)(db), Store: jobstore.From(db), OrderChanged: make(chan struct{}, 1)}
}

// Public is the reverse of [From].
func (db *DB) Public() *public.DB { return (*public.DB)(db.Pool) }

// Now returns the time on the message DB's clock. Cases, gates and leases use only this clock.
func (db *DB) Now(ctx context.Context) (now time.Time, err error) {
	if err := db.Bun().QueryRowContext(ctx, `SELECT now()`).Scan(&now); err != nil {
		return now, fmt.Errorf("read the message DB's clock: %w", err)
	}
	return now, nil
}

// ID identifies this message DB. All of its replicas get the same value, also after a failover. A database that was
// restored from a dump has a different one, because its tables are new.
func (db *DB) ID(ctx context.Context) (id string, err error) {
	err = db.Query(ctx, "identify the message DB", &id, `
		SELECT (extract(epoch FROM min(applied_at)) * 1000)::bigint || '-' || min(tableoid::bigint) FROM ?schema.migrations`)
	return id, err
}
