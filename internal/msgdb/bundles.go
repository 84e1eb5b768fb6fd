package msgdb

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/wire"
)

// A message that waits in its queue for longer than check_after has no receipt, although nothing is wrong. A case
// for each would make a backlog expensive. So once a group has BundleAfter gated cases, its further checks are
// stored as bundles, with many in one row. When the group has passed the time of a bundle, the bundle is opened:
// only the keys that still have no receipt get a case.

const (
	// BundleAfter is the number of gated cases from which a group's checks are bundled.
	BundleAfter = 1000
	// A bundle ends when it has bundleItems checks or bundleBytes bytes. One transaction opens about as much.
	bundleItems = applyBatch
	bundleBytes = 1 << 20
)

type bundle struct {
	bun.BaseModel `bun:"table:?schema.bundles,alias:b"`

	GroupID  int
	StoredAt time.Time `bun:",scanonly"`
	SentAt   time.Time `bun:",nullzero"`
	Size     int
	Kind     cases.Kind
	Hashes   []int32 `bun:",array"`
	Items    []byte
}

func hashOf(key string) int32 { return int32(crc32.ChecksumIEEE([]byte(key))) }

// CheckChange returns the change for a check of group g that found no receipt.
func CheckChange(g *Group, policy cases.Policy, item wire.Item) Change {
	e := cases.Event{Kind: cases.Check, SentAt: wire.Time(item.SentAt), Attempt: item.Attempt, Guard: item.Guard, Source: wire.FromLoader}
	if item.Copy != nil {
		e.Source, e.HasCopy = wire.FromCopy, true
	}
	id := Identity{GroupID: g.ID, Key: item.Key, Generation: item.Generation}
	return Change{Identity: id, Policy: policy, Event: e, Content: item.Content()}
}

// add is the reverse of [CheckChange].
func (b *bundle) add(c Change) {
	item := wire.Item{
		Key: c.Key, Generation: c.Generation, SentAt: wire.Millis(c.Event.SentAt), Guard: c.Event.Guard,
		Headers: c.Content.Headers, Order: c.Content.Order,
	}
	if c.Event.HasCopy {
		item.Copy = &wire.Copy{ContentType: c.Content.ContentType, Body: c.Content.Body}
	}
	if b.Size == 0 {
		b.Items = append(b.Items, '[')
	} else {
		b.Items[len(b.Items)-1] = ','
	}
	b.Items = append(append(b.Items, item.Encode()...), ']')
	b.Size, b.Hashes = b.Size+1, append(b.Hashes, hashOf(c.Key))
	if sentAt := c.Event.SentAt; !sentAt.IsZero() && (b.SentAt.IsZero() || sentAt.Before(b.SentAt)) {
		b.SentAt = sentAt
	}
}

// changes returns the changes that the bundle was made from, or none if its group has been removed since.
func (b *bundle) changes(g *Group, policy cases.Policy) ([]Change, error) {
	if g.Removed() || b.StoredAt.Before(g.ExpectedFrom) { // restoring a group sets ExpectedFrom
		return nil, nil
	}
	var items []wire.Item
	if err := json.Unmarshal(b.Items, &items); err != nil {
		return nil, fmt.Errorf("read a bundle: %w", err)
	}
	return column(items, func(item wire.Item) Change {
		c := CheckChange(g, policy, item)
		c.Event.Kind, c.Event.BundledAt, c.Event.Passed = b.Kind, b.StoredAt, !b.StoredAt.After(g.PassedAt)
		return c
	}), nil
}

// mayBundle reports whether c would open a gated case for a first send.
func (c Change) mayBundle() bool {
	return (c.Event.Kind == cases.Check || c.Event.Kind == cases.Reconcile) && c.Event.Attempt == 0 && c.Policy.Gate
}

// Bundle takes changes that have no receipt, and stores in bundles those that would open a case in a group with a
// large backlog. It returns the others in order, for [DB.Apply].
func (db *DB) Bundle(ctx context.Context, changes []Change) (rest []Change, err error) {
	room, err := db.roomForCases(ctx, changes)
	if err != nil {
		return nil, err
	}
	excess := map[Identity]bool{}
	for _, c := range changes {
		if c.mayBundle() {
			if room[c.GroupID]--; room[c.GroupID] < 0 {
				excess[c.Identity] = true
			}
		}
	}
	if len(excess) == 0 {
		return changes, nil
	}
	// A check can add a guard or a copy to an existing case, so it must not wait.
	existing, err := db.CaseIDs(ctx, slices.Collect(maps.Keys(excess)))
	if err != nil {
		return nil, err
	}
	var bundles []*bundle
	filling := map[int]*bundle{}
	for _, c := range changes {
		if !c.mayBundle() || !excess[c.Identity] || existing[c.Identity] != 0 {
			rest = append(rest, c)
			continue
		}
		b := filling[c.GroupID]
		if b == nil || b.Kind != c.Event.Kind || b.Size == bundleItems || len(b.Items) >= bundleBytes {
			b = &bundle{GroupID: c.GroupID, Kind: c.Event.Kind}
			filling[c.GroupID], bundles = b, append(bundles, b)
		}
		b.add(c)
	}
	if len(bundles) > 0 {
		if _, err := db.Bun().NewInsert().Model(&bundles).Returning("NULL").Exec(ctx); err != nil {
			return nil, fmt.Errorf("store bundles: %w", err)
		}
	}
	return rest, nil
}

// roomForCases returns, by group id, how many of the changes may open a gated case. A group that has bundles has no
// room, so that its cases stay few while it works through its backlog.
func (db *DB) roomForCases(ctx context.Context, changes []Change) (map[int]int, error) {
	room := map[int]int{}
	for _, c := range changes {
		if c.mayBundle() {
			room[c.GroupID] = 0
		}
	}
	if len(room) == 0 {
		return room, nil
	}
	var rows []struct{ GroupID, Gated int }
	err := db.Query(ctx, "count gated cases", &rows, `
		SELECT group_id, (SELECT count(*) FROM (
			SELECT FROM ?schema.cases WHERE group_id = g.group_id AND gate_at IS NOT NULL ORDER BY gate_at LIMIT ?) c) AS gated
		FROM unnest(?::integer[]) AS g (group_id)
		WHERE (SELECT max(stored_at) FROM ?schema.bundles WHERE group_id = g.group_id) IS NULL`,
		BundleAfter, pgdialect.Array(slices.Collect(maps.Keys(room))))
	for _, row := range rows {
		room[row.GroupID] = BundleAfter - row.Gated
	}
	return room, err
}

// OpenBundles opens the oldest few of the group's bundles that were stored from since up to and including until. It
// deletes them, and opens a case for each of their keys that has no receipt, in one transaction. It returns the new
// cases. Call it until found is false. Replicas that do so concurrently open different bundles.
func (db *DB) OpenBundles(ctx context.Context, g *Group, policy cases.Policy,
	since, until time.Time) (opened []Identity, found bool, err error) {
	b, err := db.inBatch(ctx, func(ctx context.Context, tx bun.Tx, b *caseBatch) error {
		bundles, err := takeBundles(ctx, tx, g, since, until)
		found = len(bundles) > 0
		if err != nil || !found {
			return err
		}
		changes, err := unhandled(ctx, tx, g, policy, bundles)
		if err != nil || len(changes) == 0 {
			return err
		}
		return b.run(ctx, tx, changes)
	})
	if err != nil {
		return nil, false, fmt.Errorf("open bundles: %w", err)
	}
	return Identities(b.opened), found, db.CloseHandled(ctx, Identities(b.changed))
}

func takeBundles(ctx context.Context, tx bun.Tx, g *Group, since, until time.Time) (bundles []bundle, err error) {
	const mostRows = 100
	err = tx.NewRaw(`
		WITH taken AS (
			DELETE FROM ?schema.bundles WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM (
					SELECT ctid, sum(size) OVER older - size AS items, sum(bytes) OVER older - bytes AS bytes FROM (
						SELECT ctid, id, stored_at, size, octet_length(items) AS bytes FROM ?schema.bundles
						WHERE group_id = ? AND stored_at BETWEEN ? AND ? ORDER BY stored_at, id LIMIT ? FOR UPDATE SKIP LOCKED) oldest
					WINDOW older AS (ORDER BY stored_at, id)) before
				WHERE items < ? AND bytes < ?))
			RETURNING id, stored_at, kind, items)
		SELECT stored_at, kind, items FROM taken ORDER BY stored_at, id`,
		g.ID, since, until, mostRows, bundleItems, bundleBytes).Scan(ctx, &bundles)
	return bundles, err
}

// unhandled returns the changes of the bundles that still have no receipt.
func unhandled(ctx context.Context, tx bun.Tx, g *Group, policy cases.Policy, bundles []bundle) ([]Change, error) {
	var changes []Change
	for i := range bundles {
		more, err := bundles[i].changes(g, policy)
		if err != nil {
			return nil, err
		}
		changes = append(changes, more...)
	}
	handled, err := lookUpReceipts(ctx, tx, Identities(changes))
	return slices.DeleteFunc(changes, func(c Change) bool { _, ok := handled[c.Identity]; return ok }), err
}
