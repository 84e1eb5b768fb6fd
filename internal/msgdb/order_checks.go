package msgdb

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/wire"
)

// Every message that holds up a blocked case has an unclosed case of its own. So a blocked case can become free only
// when an ordered case closes. That change, and the one that blocks a case, each add a row to order_checks in their
// own transaction. The row is deleted after the chain has been checked, so no wake-up is lost.

const (
	// checkBatch is how many rows of order_checks are taken at once.
	checkBatch = 500
	// releaseWindow is how many cases of one chain are released together. They fill a consumer's prefetch until their
	// turn comes, so a whole long chain would delay the other entities.
	releaseWindow = 100
)

// Entity is an ordering key in one group.
type Entity struct {
	GroupID     int
	OrderingKey string
}

func addOrderChecks(ctx context.Context, tx bun.Tx, entities map[Entity]bool) error {
	if len(entities) == 0 {
		return nil
	}
	all := slices.Collect(maps.Keys(entities))
	_, err := tx.ExecContext(ctx, `INSERT INTO ?schema.order_checks (group_id, ordering_key)
		SELECT * FROM unnest(?::integer[], ?::text[])`,
		array(all, func(e Entity) int { return e.GroupID }), array(all, func(e Entity) string { return e.OrderingKey }))
	return err
}

// ReleaseBlocked checks some of the chains that have changed. It releases the blocked cases whose turn has come, and
// ensures that what holds up the others has a case. It reports in more that other chains may be left. Replicas may
// check the same chain at once, because a case is released only if it has not changed since it was read.
func (db *DB) ReleaseBlocked(ctx context.Context, grace, horizon time.Duration) (released int, more bool, err error) {
	var rows []struct {
		ID int64
		Entity
	}
	err = db.Query(ctx, "find changed ordering keys", &rows, `SELECT * FROM ?schema.order_checks ORDER BY id LIMIT ?`, checkBatch)
	if err != nil || len(rows) == 0 {
		return 0, false, err
	}
	ids, entities := make([]int64, len(rows)), make([]Entity, len(rows))
	for i, row := range rows {
		ids[i], entities[i] = row.ID, row.Entity
	}
	chains, err := db.chainsOf(ctx, entities)
	if err != nil {
		return 0, false, err
	}
	now, err := db.Now(ctx)
	if err != nil {
		return 0, false, err
	}
	// Most chains cannot move, and their first case shows that. Only the others are read again, with a whole window.
	if err := db.readChains(ctx, chains, 1, now.Add(-horizon)); err != nil {
		return 0, false, err
	}
	moving := slices.DeleteFunc(slices.Clone(chains), func(c *chain) bool { free, _ := c.Plan(); return len(free) == 0 })
	if err := db.readChains(ctx, moving, releaseWindow, now.Add(-horizon)); err != nil {
		return 0, false, err
	}

	var releases, awaited []Change
	for _, c := range chains {
		free, holders := c.Plan()
		releases = append(releases, c.releases(free, now)...)
		awaited = append(awaited, c.awaited(holders, grace, horizon)...)
	}
	if _, err := db.Apply(ctx, slices.Concat(awaited, releases)); err != nil {
		return 0, false, err
	}
	if err := db.CloseHandled(ctx, Identities(awaited)); err != nil {
		return 0, false, err
	}
	err = db.Exec(ctx, "finish checks of ordering keys", `DELETE FROM ?schema.order_checks WHERE id = ANY(ARRAY(
		SELECT id FROM ?schema.order_checks WHERE id = ANY(?::bigint[]) FOR UPDATE SKIP LOCKED))`, pgdialect.Array(ids))
	return len(releases), len(rows) == checkBatch, err
}

// awaited returns the changes that give an ordered case to each of the holders that has none.
func (c *chain) awaited(holders []wire.Predecessor, grace, horizon time.Duration) (changes []Change) {
	for _, p := range holders {
		if g, existing := c.groups[p.Topic], c.unclosed[p.MessageID]; !existing.ordered {
			changes = append(changes, Change{
				Identity: Identity{GroupID: g.ID, Key: p.Key, Generation: existing.generation},
				Policy:   g.Policy(grace, horizon),
				Event:    cases.Event{Kind: cases.Awaited, SentAt: wire.Time(p.SentAt), OrderingKey: c.key, Position: p.Position},
			})
		}
	}
	return changes
}

// releases returns the changes that release the first blocked cases. Their due times differ, so that they are claimed
// in order.
func (c *chain) releases(free []wire.Message, now time.Time) []Change {
	changes := make([]Change, len(free))
	for i, m := range free {
		m.Order.ReleasedAt = now.UnixMilli()
		changes[i] = Change{
			Identity: c.rows[i].Identity, Claimed: c.rows[i].Version, Content: m.Content,
			Event: cases.Event{Kind: cases.Released, RetryAt: now.Add(time.Duration(i) * time.Microsecond)},
		}
	}
	return changes
}
