package msgdb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// topicsLock is the key of the advisory lock on all topics and groups.
const topicsLock = `hashtext('?schema.topics')`

// Topic is a stored topic. All replicas use it, whatever their own files say.
type Topic struct {
	bun.BaseModel `bun:"table:?schema.topics,alias:t"`

	Name          string `bun:",pk"`
	Upstream      string
	CheckAfter    time.Duration
	RetiredDelays []time.Duration `bun:",array,nullzero"`
	MaxResends    int
	Backoff       topology.Backoff `bun:"embed:backoff_"`
	Gate          bool
	Manual        bool
	Pack          bool
	Exchange      string
	RoutingKey    string
	KeyRule       wire.KeyRule
	AddedAt       time.Time `bun:",nullzero"`
	ReconciledTo  time.Time `bun:",nullzero"`
	RemovedAt     time.Time `bun:",nullzero"`
	// UnsafeGuardAt is when a guarded send was last seen although [Topic.WhyNotGuarded] has a reason.
	UnsafeGuardAt time.Time `bun:",nullzero"`
	// QuorumSink is set once the domain's classic sink has failed.
	QuorumSink bool

	// Groups is sorted by name, and includes removed groups.
	Groups []*Group `bun:"-"`
}

// Removed reports whether the topic was pruned.
func (t *Topic) Removed() bool { return !t.RemovedAt.IsZero() }

// Group returns the group of that name, or nil.
func (t *Topic) Group(name string) *Group {
	for _, g := range t.Groups {
		if g.Name == name {
			return g
		}
	}
	return nil
}

// LiveGroups returns the topic's groups that are not removed.
func (t *Topic) LiveGroups() []*Group {
	return slices.DeleteFunc(slices.Clone(t.Groups), (*Group).Removed)
}

// DomainsOf returns the domains that the topics are in, sorted by name.
func DomainsOf(topics []*Topic) []wire.Domain {
	domains := column(topics, func(t *Topic) wire.Domain { return wire.DomainOf(t.Name) })
	slices.Sort(domains)
	return slices.Compact(domains)
}

// Topics returns the named topics, or all topics if no name is given, with their groups and sorted by name. Removed
// topics are included.
func (db *DB) Topics(ctx context.Context, names ...string) ([]*Topic, error) {
	return readTopics(ctx, db.Bun(), names)
}

// HoldTopics calls use with the result of [DB.Topics], under a shared lock. Changing a topic's settings or
// restoring a removed topic or group waits for that lock. The server releases it after 10 s, so that a frozen
// caller blocks nobody. That is not an error.
func (db *DB) HoldTopics(ctx context.Context, names []string, use func([]*Topic) error) (err error) {
	used := false
	held := db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock_shared(`+topicsLock+`)`); err != nil {
			return fmt.Errorf("lock topics: %w", err)
		}
		topics, readErr := readTopics(ctx, tx, names)
		if readErr == nil {
			used, err = true, use(topics)
		}
		return readErr
	})
	if !used {
		return held
	}
	return err
}

func readTopics(ctx context.Context, from bun.IDB, names []string) ([]*Topic, error) {
	var (
		topics []*Topic
		groups []*Group
	)
	selectTopics := from.NewSelect().Model(&topics).Order("name")
	selectGroups := from.NewSelect().Model(&groups).Order("name")
	if len(names) > 0 {
		selectTopics.Where("name = ANY(?::text[])", pgdialect.Array(names))
		selectGroups.Where("topic = ANY(?::text[])", pgdialect.Array(names))
	}
	// Read topics first. A topic is added together with its groups, so no topic is seen without them.
	if err := selectTopics.Scan(ctx); err != nil {
		return nil, fmt.Errorf("read topics: %w", err)
	}
	if err := selectGroups.Scan(ctx); err != nil {
		return nil, fmt.Errorf("read groups: %w", err)
	}
	byName := make(map[string]*Topic, len(topics))
	for _, t := range topics {
		byName[t.Name] = t
	}
	for _, g := range groups {
		g.Topic = byName[g.TopicName]
		if g.Topic != nil {
			g.Topic.Groups = append(g.Topic.Groups, g)
		}
	}
	return topics, nil
}

// NewTopics returns the spec's topics as they would be stored in an empty message DB.
func NewTopics(spec topology.Spec) []*Topic {
	var topics []*Topic
	for _, t := range spec.WithDefaults().Topics {
		row := &Topic{
			Name: t.Name, Upstream: t.Upstream, CheckAfter: t.CheckAfter, MaxResends: *t.MaxResends, Backoff: t.Backoff,
			Gate: !t.NoGate, Manual: t.Manual, Pack: t.Pack,
			Exchange: t.Exchange, RoutingKey: t.RoutingKey, KeyRule: wire.KeyRule(t.KeyFrom),
		}
		for _, g := range t.Groups {
			row.Groups = append(row.Groups, &Group{
				TopicName: t.Name, Name: g.Name, TTL: g.TTL, NoReceipts: g.NoReceipts,
				AdoptedQueue: g.Queue, DeadLetters: g.DeadLetters, Topic: row,
			})
		}
		topics = append(topics, row)
	}
	return topics
}

// AddTopics adds the spec's topics and groups, and stores their settings. It removes nothing, and does not restore
// removed topics or groups. If the spec would undo an adoption or return a protected setting to an earlier value,
// that topic keeps all its protected settings. [Topic.ProtectedChanges] then lists them.
func (db *DB) AddTopics(ctx context.Context, spec topology.Spec) error {
	return db.changeTopics(ctx, NewTopics(spec), func(ctx context.Context, tx bun.Tx, t *Topic) error {
		return storeTopic(ctx, tx, t, false)
	})
}

// ApplyTopics is like [DB.AddTopics], but stores every setting and also restores the spec's removed topics and
// groups. As for a new group, receipts from a restored group are expected from now on.
func (db *DB) ApplyTopics(ctx context.Context, spec topology.Spec) error {
	return db.changeTopics(ctx, NewTopics(spec), func(ctx context.Context, tx bun.Tx, t *Topic) error {
		if err := storeTopic(ctx, tx, t, true); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `
			WITH topic AS (UPDATE ?schema.topics SET removed_at = NULL WHERE name = ?0)
			UPDATE ?schema.groups SET removed_at = NULL, expected_from = now()
			WHERE topic = ?0 AND name = ANY(?1::text[]) AND removed_at IS NOT NULL`,
			t.Name, array(t.Groups, func(g *Group) string { return g.Name }))
		return err
	})
}

// RemoveTopic marks a topic and its remaining groups as removed, and cancels its delayed messages.
func (db *DB) RemoveTopic(ctx context.Context, t *Topic) error {
	err := db.changeTopics(ctx, []*Topic{t}, func(ctx context.Context, tx bun.Tx, t *Topic) error {
		_, err := tx.ExecContext(ctx, `
			WITH topic AS (UPDATE ?schema.topics SET removed_at = now() WHERE name = ?0 AND removed_at IS NULL)
			UPDATE ?schema.groups SET removed_at = now() WHERE topic = ?0 AND removed_at IS NULL`, t.Name)
		return err
	})
	for cancelled := int64(applyBatch); err == nil && cancelled == applyBatch; {
		cancelled, err = db.Count(ctx, "cancel a topic's delayed messages", `
			UPDATE ?schema.scheduled SET state = 'cancelled', due_at = now(), headers = NULL, body = NULL
			WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM ?schema.scheduled WHERE topic = ? AND state IN ('waiting', 'sending') LIMIT ? FOR UPDATE))`,
			t.Name, applyBatch)
	}
	return err
}

// changeTopics calls change for each topic in one transaction. Only one caller runs at a time.
func (db *DB) changeTopics(ctx context.Context, topics []*Topic, change func(context.Context, bun.Tx, *Topic) error) error {
	err := db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		// Wait up to the statement timeout, because [DB.HoldTopics] can hold the lock for that long.
		if _, err := tx.ExecContext(ctx, `SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(`+topicsLock+`)`); err != nil {
			return err
		}
		for _, t := range topics {
			if err := change(ctx, tx, t); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("store topics: %w", err)
	}
	return nil
}

// storeTopic adds a topic or changes its settings, and remembers the values that it replaces.
func storeTopic(ctx context.Context, tx bun.Tx, t *Topic, mayGoBack bool) error {
	stored, err := readTopics(ctx, tx, []string{t.Name})
	if err != nil {
		return err
	}
	if len(stored) == 0 {
		return writeTopic(ctx, tx, t)
	}
	if !mayGoBack {
		if err := keepProtected(ctx, tx, stored[0], t); err != nil {
			return err
		}
	}
	for _, g := range t.Groups {
		old := stored[0].Group(g.Name)
		startMoves := old != nil && (old.Removed() && mayGoBack || old.NoReceipts && !g.NoReceipts)
		if !startMoves {
			continue
		}
		if err := coverEarlierLife(ctx, tx, old); err != nil {
			return err
		}
	}
	if err := writeTopic(ctx, tx, t); err != nil {
		return err
	}
	return rememberValues(ctx, tx, stored[0], t)
}

func writeTopic(ctx context.Context, tx bun.Tx, t *Topic) error {
	_, err := tx.NewInsert().Model(t).On("CONFLICT (name) DO UPDATE").
		Set(`retired_delays = array_remove(t.retired_delays || t.check_after, EXCLUDED.check_after)`).
		Set(`(upstream, check_after, max_resends, backoff_first, backoff_factor, backoff_max, gate) =
			(EXCLUDED.upstream, EXCLUDED.check_after, EXCLUDED.max_resends,
			 EXCLUDED.backoff_first, EXCLUDED.backoff_factor, EXCLUDED.backoff_max, EXCLUDED.gate)`).
		Set(`(manual, exchange, routing_key, key_rule) = (EXCLUDED.manual, EXCLUDED.exchange, EXCLUDED.routing_key, EXCLUDED.key_rule)`).
		Set(`pack = EXCLUDED.pack`).
		Returning("NULL").Exec(ctx)
	if err != nil {
		return err
	}
	// A new group of a removed topic is removed too. If a group turns receipts on, they are expected from now on.
	for _, g := range t.Groups {
		_, err := tx.ExecContext(ctx, `
			INSERT INTO ?schema.groups AS g
				(topic, name, ttl, no_receipts, queue, dead_exchange, dead_queue, dead_routing_key, expected_from, removed_at)
			SELECT name, ?, ?, ?, ?, ?, ?, ?, nullif(now(), added_at), removed_at FROM ?schema.topics WHERE name = ?
			ON CONFLICT (topic, name) DO UPDATE SET (ttl, no_receipts, queue, dead_exchange, dead_queue, dead_routing_key) =
				(EXCLUDED.ttl, EXCLUDED.no_receipts, EXCLUDED.queue, EXCLUDED.dead_exchange, EXCLUDED.dead_queue, EXCLUDED.dead_routing_key),
				expected_from = CASE WHEN g.no_receipts AND NOT EXCLUDED.no_receipts THEN now() ELSE g.expected_from END`,
			g.Name, g.TTL, g.NoReceipts, g.AdoptedQueue, g.DeadLetters.Exchange, g.DeadLetters.Queue, g.DeadLetters.RoutingKey, t.Name)
		if err != nil {
			return err
		}
	}
	return rememberNames(ctx, tx, t)
}

// WhyNoReceipts says why one of the topic's queues may give no receipts. It returns "" if all give them.
func (t *Topic) WhyNoReceipts() string {
	for _, g := range t.Groups {
		if g.NoReceipts && !g.Removed() {
			return fmt.Sprintf("group %s has receipts: false", g.Name)
		}
	}
	if t.Exchange != "" {
		return "its exchange is adopted, and may lead to queues that Backstop does not know"
	}
	return ""
}

// WhyNotGuarded says why a check is not enough to deliver a lost message to all of the topic's queues, so that a
// send in a transaction needs an outbox row. It returns "" if a check is enough.
func (t *Topic) WhyNotGuarded() string {
	switch why := t.WhyNoReceipts(); {
	case why != "":
		return why
	case t.Manual:
		return "it has resend: manual"
	case t.MaxResends == 0:
		return "it has max_resends: 0"
	case t.Upstream == "":
		return "it has no upstream"
	}
	return ""
}

// Packs reports whether senders may pack the topic's messages. A valid spec has no setting that conflicts with Pack,
// but a stored topic can: it keeps the groups and the protected settings that a file leaves out.
func (t *Topic) Packs() bool {
	adoptsQueue := slices.ContainsFunc(t.Groups, func(g *Group) bool { return g.AdoptedQueue != "" && !g.Removed() })
	return t.Pack && t.WhyNoReceipts() == "" && !adoptsQueue && !t.hasKeyRule()
}

func (t *Topic) hasKeyRule() bool { return t.KeyRule != "" && t.KeyRule != "message_id" }

// RecordUnsafeGuard sets the topic's UnsafeGuardAt to now.
func (db *DB) RecordUnsafeGuard(ctx context.Context, t *Topic) error {
	return db.Exec(ctx, "record an unsafe guarded send", `UPDATE ?schema.topics SET unsafe_guard_at = now() WHERE name = ?`, t.Name)
}
