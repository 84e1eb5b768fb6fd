package bizdb

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

// MySQL cannot report the state of a transaction. So a guard is a named lock, which writes nothing. The sender takes
// it in the transaction and releases it after the COMMIT or ROLLBACK. If the connection dies, the server releases it.

func newGuard() string { return strconv.FormatInt(rand.Int64(), 10) }

func lockName(guard string) string { return "'backstop:" + guard + "'" }

// lock takes a new guard's lock until the connection is released.
func (s *mysqlSession) lock(ctx context.Context) (guard string, err error) {
	guard = newGuard()
	s.tx.undo = append(s.tx.undo, `DO RELEASE_LOCK(`+lockName(guard)+`)`)
	var taken sql.NullBool
	if err := s.selectWithSettings(ctx, `GET_LOCK(`+lockName(guard)+`, 0)`, &taken); err != nil {
		return "", err
	}
	if !taken.Bool {
		return "", fmt.Errorf("the server did not grant the lock %s", lockName(guard))
	}
	return guard, nil
}

// guardStatus asks inside a transaction, so that a proxy which sends reads to replicas asks the primary.
func (mysql) guardStatus(ctx context.Context, db *sql.DB, guards []string) (map[string]string, error) {
	status := map[string]string{}
	err := inspect(ctx, db, func(ctx context.Context, tx *Tx) error {
		if err := (&mysqlSession{tx: tx}).requirePrimary(ctx); err != nil {
			return err
		}
		for chunk := range slices.Chunk(guards, batchRows) {
			free, dest := make([]bool, len(chunk)), make([]any, len(chunk))
			for i := range free {
				dest[i] = &free[i]
			}
			columns := commaList(chunk, func(guard string) string { return `IS_FREE_LOCK(` + lockName(guard) + `)` })
			if err := queryRow(ctx, tx.driver, dest, `SELECT `+columns); err != nil {
				return err
			}
			for i, guard := range chunk {
				status[guard] = InProgress
				if free[i] {
					status[guard] = Aborted
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the status of the guarded sends' transactions: %w", err)
	}
	return status, nil
}

// LockProbe finds out whether guarded sends are safe on a MySQL pool. Until it has shown that, they are stored.
type LockProbe struct {
	patience time.Duration
	done     chan struct{}
	safe     bool
}

// NewLockProbe returns a probe that has not run yet. A send waits at most patience for its result.
func NewLockProbe(patience time.Duration) *LockProbe {
	return &LockProbe{patience: patience, done: make(chan struct{})}
}

// Run probes db, whose dialect must be known, until it has a result or ctx ends.
func (p *LockProbe) Run(ctx context.Context, db *sql.DB, log *slog.Logger) {
	defer close(p.done)
	d, ok := knownDialect(db).(mysql)
	if !ok {
		return
	}
	_ = lifecycle.NewLoop("test the database's named locks", log).Retry(ctx, func(ctx context.Context) error {
		reason, err := d.whyNotGuarded(ctx, db)
		if reason != "" {
			log.Warn("sends in a transaction use the outbox, because a guarded send is not safe on this database; "+
				"fix the cause, or set Stored in each TopicConfig", "reason", reason)
		}
		p.safe = err == nil && reason == ""
		return err
	})
}

func (p *LockProbe) wait(ctx context.Context) (safe bool) {
	select {
	case <-p.done:
		return p.safe
	default:
	}
	select {
	case <-p.done:
		return p.safe
	case <-time.After(p.patience):
	case <-ctx.Done():
	}
	return false
}

func (d mysql) whyNotGuarded(ctx context.Context, db *sql.DB) (string, error) {
	if db.Stats().MaxOpenConnections == 1 {
		return "the pool has one connection, and testing the locks takes two", nil
	}
	// The outer transaction has the session's own isolation level, which is the one that loaders get.
	var reason string
	ctx, cancel := context.WithTimeout(ctx, housekeepTimeout)
	defer cancel()
	err := withTx(ctx, db, nil, func(tx *Tx) error {
		defer tx.rollback(ctx)
		v, err := d.variables(ctx, tx.driver,
			"autocommit", "tx_isolation", "transaction_isolation", "wsrep_on", "group_replication_single_primary_mode")
		switch {
		case err != nil:
			return err
		case v["wsrep_on"] == "ON", v["group_replication_single_primary_mode"] == "OFF":
			reason = "the cluster has several primaries, and a named lock is visible on only one"
		case v["autocommit"] == "OFF":
			reason = "autocommit is off, so a loader could read an old snapshot"
		case strings.Contains(v["tx_isolation"]+v["transaction_isolation"], "UNCOMMITTED"):
			reason = "the isolation level is READ UNCOMMITTED, so a loader could read an event that is then rolled back"
		}
		if reason != "" {
			return nil
		}
		guard, err := (&mysqlSession{tx: tx}).lock(ctx)
		if err != nil {
			return err
		}
		status, err := d.guardStatus(ctx, db, []string{guard})
		if err == nil && status[guard] != InProgress {
			reason = "a second connection does not see a named lock, so the connections reach different servers"
		}
		return err
	})
	return reason, err
}
