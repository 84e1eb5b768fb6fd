package msgdb

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/uptrace/bun/dialect/pgdialect"
)

// MoveWatermarks moves the reconcile watermarks of the named topics forward, and never back. To avoid deadlocks it
// skips locked topics, whose period is then reconciled again.
func (db *DB) MoveWatermarks(ctx context.Context, to map[string]time.Time) error {
	if len(to) == 0 {
		return nil
	}
	names := slices.Collect(maps.Keys(to))
	return db.Exec(ctx, "store the watermarks", `
		WITH free AS (SELECT name FROM ?schema.topics WHERE name = ANY(?0::text[]) FOR NO KEY UPDATE SKIP LOCKED)
		UPDATE ?schema.topics t SET reconciled_to = greatest(reconciled_to, w.at)
		FROM unnest(?0::text[], ?1::timestamptz[]) AS w (name, at) JOIN free USING (name) WHERE t.name = w.name`,
		pgdialect.Array(names), array(names, func(name string) time.Time { return to[name] }))
}
