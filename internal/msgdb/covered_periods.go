package msgdb

import (
	"context"
	"time"

	"github.com/uptrace/bun"
)

// CoveredPeriod says that a group has been sent the messages from Since to Reached: by a backfill, or in an earlier
// part of its life, before it was pruned or began to give receipts.
type CoveredPeriod struct {
	Since, Reached time.Time
	// Until is where a backfill ends. Request is the backfill's start as the operator wrote it. It is empty for a
	// period that is not from a backfill.
	Until   time.Time
	Request string
}

// Start returns the time from which the group is expected to handle its topic's messages.
func (g *Group) Start() time.Time {
	if g.ExpectedFrom.IsZero() {
		return g.Topic.AddedAt.Truncate(time.Millisecond)
	}
	return g.ExpectedFrom.Truncate(time.Millisecond)
}

// CoveredPeriods returns a group's covered periods, sorted by their start. They may overlap.
func (db *DB) CoveredPeriods(ctx context.Context, g *Group) (periods []CoveredPeriod, err error) {
	err = db.Query(ctx, "read the group's earlier backfills", &periods,
		`SELECT since, reached, until, request FROM ?schema.covered_periods WHERE group_id = ? ORDER BY since`, g.ID)
	return periods, err
}

// Cover stores a period, or extends the one with the same start and request.
func (db *DB) Cover(ctx context.Context, g *Group, p CoveredPeriod) error {
	return db.Exec(ctx, "store the progress of the backfill", `
		INSERT INTO ?schema.covered_periods AS p (group_id, since, reached, until, request) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT (group_id, since, request) DO UPDATE
		SET reached = greatest(p.reached, EXCLUDED.reached), until = EXCLUDED.until`,
		g.ID, p.Since, p.Reached, p.Until, p.Request)
}

// coverEarlierLife stores the period from a group's start to its removal, or to now. Call it before the start moves.
func coverEarlierLife(ctx context.Context, tx bun.Tx, g *Group) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO ?schema.covered_periods (group_id, since, reached, until, request)
		SELECT id, ?, ended, ended, '' FROM ?schema.groups, date_trunc('milliseconds', coalesce(removed_at, now())) AS ended
		WHERE id = ? AND ended > ?
		ON CONFLICT DO NOTHING`, g.Start(), g.ID, g.Start())
	return err
}
