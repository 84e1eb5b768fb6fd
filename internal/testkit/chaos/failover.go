package main

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"time"

	"github.com/backstopmq/backstop/internal/cli/devstack"
	"github.com/backstopmq/backstop/internal/lifecycle"
)

// primary is the PostgreSQL server that has a database now. A failover replaces it.
type primary struct{ *devstack.Database }

// failOver gives a database a synchronous standby, crashes its primary for good, promotes the standby, and points all
// links at it. An asynchronous standby could lose commits, which Backstop does not promise to recover.
func (s *system) failOver(ctx context.Context, f fault) error {
	current := s.databases[f.server].(*primary)
	old := current.Database
	standby, err := old.StartStandby(ctx)
	if err != nil {
		return err
	}
	defer s.closeNow(old)
	defer s.keepLog(f.server+" until "+time.Now().Format("150405"), old)
	current.Database = standby

	err = errors.Join(
		awaitTrue(ctx, old, `ALTER SYSTEM SET synchronous_standby_names = '*'`, `SELECT pg_reload_conf()`),
		awaitTrue(ctx, old, `SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')`),
	)
	if err != nil {
		return err
	}
	lifecycle.Sleep(ctx, f.hold) // all sessions read the new setting, and the load runs with it
	// This commit returns when the standby has it, and so has every earlier one.
	if err := awaitTrue(ctx, old, `SELECT pg_logical_emit_message(true, 'chaos', '') IS NOT NULL`); err != nil {
		return err
	}
	if err := old.Kill(); err != nil {
		return err
	}
	s.say("  the primary is gone")
	if err := awaitTrue(ctx, standby, `SELECT NOT pg_is_in_recovery() OR pg_promote()`); err != nil {
		return err
	}

	promoted, _ := url.Parse(standby.URL()) // devstack has made it from a url.URL
	err = s.ownLinks[f.server].moveTo(promoted.Host)
	for _, r := range s.replicas {
		if l := r.links[f.server]; l != nil {
			err = errors.Join(err, l.moveTo(promoted.Host))
		}
	}
	return err
}

// awaitTrue runs statements until the last one returns true.
func awaitTrue(ctx context.Context, server *devstack.Database, statements ...string) error {
	db, err := sql.Open("pgx", server.URL())
	if err != nil {
		return err
	}
	defer db.Close()
	last := len(statements) - 1
	return await(ctx, startPatience, func(ctx context.Context) error {
		for _, statement := range statements[:last] {
			if _, err := db.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		var done bool
		if err := db.QueryRowContext(ctx, statements[last]).Scan(&done); err != nil || done {
			return err
		}
		return errors.New(statements[last] + " is false")
	})
}
