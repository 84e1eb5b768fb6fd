package msgdb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/schema"

	"github.com/backstopmq/backstop/internal/wire"
)

// The states in which a delayed message is stored. SQL later moves a waiting one to "sending", and then to "sent".
const (
	ScheduledWaiting   = "waiting"
	ScheduledCancelled = "cancelled"
)

// scheduledBytes is the size at which a claim stops adding bodies.
const scheduledBytes = 4 << 20

// Scheduled is a delayed message. The row stays, without content, after the message is sent or cancelled.
type Scheduled struct {
	bun.BaseModel `bun:"table:?schema.scheduled,alias:s"`

	Topic string `bun:",pk"`
	Key   string `bun:",pk"`
	State string
	// DueAt is when a waiting message must be sent, or when the message was sent or cancelled.
	DueAt       time.Time `bun:",nullzero,default:now()"`
	Headers     headers   `bun:",type:jsonb,nullzero"`
	ContentType string
	Body        []byte
	// Actor and Reason are set if a person cancelled the message.
	Actor, Reason string `bun:",scanonly"`
}

// NewScheduled returns the row for an item of a schedule or a cancel frame.
func NewScheduled(topic string, item wire.Item, cancel bool) Scheduled {
	if cancel {
		return Scheduled{Topic: topic, Key: item.Key, State: ScheduledCancelled}
	}
	c := item.Content()
	return Scheduled{
		Topic: topic, Key: item.Key, State: ScheduledWaiting, DueAt: wire.Time(item.DueAt),
		Headers: c.Headers, ContentType: c.ContentType, Body: c.Body,
	}
}

// Schedule stores delayed messages and cancellations. If two messages have the same key, the first is kept. A
// cancellation is a tombstone: it cancels a message that is still waiting, and one that arrives later.
func (db *DB) Schedule(ctx context.Context, rows []Scheduled) error {
	rows = slices.Clone(rows)
	slices.SortStableFunc(rows, func(a, b Scheduled) int { // "cancelled" sorts before "waiting"
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Key, b.Key), cmp.Compare(a.State, b.State))
	})
	rows = slices.CompactFunc(rows, func(a, b Scheduled) bool { return a.Topic == b.Topic && a.Key == b.Key })
	err := db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		_, err := tx.NewInsert().Model(&rows).On("CONFLICT (topic, key) DO UPDATE").
			Set(`state = 'cancelled', due_at = now(), headers = NULL, body = NULL`).
			Where(`EXCLUDED.state = 'cancelled' AND s.state = 'waiting'`).Returning("NULL").Exec(ctx)
		return err
	})
	if err != nil {
		return fmt.Errorf("store delayed messages: %w", err)
	}
	return nil
}

// CancelScheduled is [DB.Schedule] for a person's cancellations. It returns the keys that were neither sent nor
// cancelled before. If there are any, it records them with the action, in the same transaction.
func (db *DB) CancelScheduled(ctx context.Context, topic string, keys []string, action Action) (changed []string, err error) {
	err = db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		err := tx.NewRaw(`
			INSERT INTO ?schema.scheduled AS s (topic, key, state, actor, reason)
			SELECT ?0, key, 'cancelled', ?2, ?3 FROM unnest(?1::text[]) AS key
			ON CONFLICT (topic, key) DO UPDATE
			SET state = 'cancelled', due_at = now(), headers = NULL, body = NULL, actor = ?2, reason = ?3
			WHERE s.state = 'waiting' RETURNING key`,
			topic, pgdialect.Array(slices.Compact(slices.Sorted(slices.Values(keys)))), action.Actor, action.Reason).Scan(ctx, &changed)
		if err != nil || len(changed) == 0 {
			return err
		}
		for _, key := range changed {
			action.add(0, key)
		}
		return action.write(ctx, tx)
	})
	if err != nil {
		return nil, fmt.Errorf("cancel delayed messages: %w", err)
	}
	return changed, nil
}

// topicsOf returns SQL for a table t of a domain's topics that are not removed.
func topicsOf(d wire.Domain) schema.QueryWithArgs {
	return bun.SafeQuery(`(SELECT name FROM ?schema.topics WHERE split_part(name, '.', 1) = ? AND removed_at IS NULL) t`, d)
}

// NextScheduled returns the time until a domain's next delayed message is due, but at most limit.
func (db *DB) NextScheduled(ctx context.Context, d wire.Domain, limit time.Duration) (time.Duration, error) {
	var micros int64
	err := db.Query(ctx, "look for delayed messages", &micros, `
		SELECT least(?, ceil(extract(epoch FROM min(s.due_at) - now()) * 1e6))::bigint FROM ?, LATERAL (
			SELECT due_at FROM ?schema.scheduled WHERE topic = t.name AND state IN ('waiting', 'sending') ORDER BY due_at LIMIT 1) s`,
		limit.Microseconds(), topicsOf(d))
	return time.Duration(micros) * time.Microsecond, err
}

// ScheduledDomains returns the domains that have a delayed message that is due within the given time.
func (db *DB) ScheduledDomains(ctx context.Context, within time.Duration) (domains []wire.Domain, err error) {
	err = db.Query(ctx, "look for delayed messages", &domains, `
		SELECT DISTINCT split_part(name, '.', 1) FROM ?schema.topics t WHERE removed_at IS NULL AND (
			SELECT due_at FROM ?schema.scheduled WHERE topic = t.name AND state IN ('waiting', 'sending') ORDER BY due_at LIMIT 1
		) < now() + ? * interval '1 microsecond'`, within.Microseconds())
	return domains, err
}

// ClaimScheduled leases up to limit due messages of each topic in a domain. They can no longer be cancelled.
func (db *DB) ClaimScheduled(ctx context.Context, d wire.Domain, limit int, lease time.Duration) ([]Scheduled, error) {
	var rows []Scheduled
	// The update selects rows by ctid, because with a join the planner may read all waiting messages.
	err := db.Query(ctx, "claim delayed messages", &rows, `
		WITH due AS (
			SELECT s.* FROM ?, LATERAL (
				SELECT ctid AS place, due_at, coalesce(octet_length(body), 0) AS size FROM ?schema.scheduled
				WHERE topic = t.name AND state IN ('waiting', 'sending') AND due_at <= now()
				ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED) s
		), sized AS (SELECT place, sum(size) OVER (ORDER BY due_at, place) - size AS before FROM due)
		UPDATE ?schema.scheduled s SET state = 'sending', due_at = now() + ? * interval '1 microsecond'
		WHERE ctid = ANY(ARRAY(SELECT place FROM sized WHERE before < ?)) RETURNING s.*`,
		topicsOf(d), limit, lease.Microseconds(), scheduledBytes)
	return rows, err
}

// scheduledRows returns SQL for a table s of the keys' rows, in the order in which [DB.Schedule] locks them. The
// LIMIT forces an index lookup. Without it, the planner reads all rows of a topic that has no statistics yet.
func scheduledRows(topic string, keys []string, lock bun.Safe) schema.QueryWithArgs {
	return bun.SafeQuery(`unnest(?::text[]) AS k (key), LATERAL (
		SELECT ctid AS place, key FROM ?schema.scheduled WHERE topic = ? AND key = k.key LIMIT 1 ?) s`,
		pgdialect.Array(slices.Sorted(slices.Values(keys))), topic, lock)
}

// MarkSent records that the broker has confirmed claimed messages, and deletes their content.
func (db *DB) MarkSent(ctx context.Context, topic string, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return db.Exec(ctx, "mark delayed messages as sent", `
		UPDATE ?schema.scheduled SET state = 'sent', due_at = now(), headers = NULL, body = NULL
		WHERE ctid = ANY(ARRAY(SELECT place FROM ?))`, scheduledRows(topic, keys, "FOR UPDATE"))
}

// ScheduledKeys returns the keys that belong to delayed messages, including sent and cancelled ones.
func (db *DB) ScheduledKeys(ctx context.Context, topic string, keys []string) ([]string, error) {
	var found []string
	err := db.Query(ctx, "look up delayed messages", &found, `SELECT s.key FROM ?`, scheduledRows(topic, keys, ""))
	return found, err
}

// UnsentMessage is a delayed message with the start of its body.
type UnsentMessage struct {
	Scheduled `bun:",extend"`
	// Size is the size of the whole body.
	Size int
}

// UnsentAfter returns the topics' next limit delayed messages, sorted by due time, topic and key. Bodies are
// truncated to excerpt bytes.
func (db *DB) UnsentAfter(ctx context.Context, topics []string, after Scheduled, limit, excerpt int) ([]UnsentMessage, error) {
	var rows []UnsentMessage
	err := db.Query(ctx, "list delayed messages", &rows, `
		SELECT topic, key, state, due_at, content_type, substring(body FOR ?5) AS body, octet_length(body) AS size
		FROM unnest(?0::text[]) AS t (name), LATERAL (
			SELECT * FROM ?schema.scheduled
			WHERE topic = t.name AND state IN ('waiting', 'sending') AND due_at >= ?1 AND (due_at, topic, key) > (?1, ?2, ?3)
			ORDER BY due_at, key LIMIT ?4) s
		ORDER BY due_at, topic, key LIMIT ?4`, pgdialect.Array(topics), after.DueAt, after.Topic, after.Key, limit, excerpt)
	return rows, err
}

// UnsentOfKeys returns the waiting and cancelled messages with these topics and keys, without their content.
func (db *DB) UnsentOfKeys(ctx context.Context, topics, keys []string) ([]Scheduled, error) {
	var rows []Scheduled
	err := db.Query(ctx, "look up delayed messages", &rows, `
		SELECT topic, key, state, due_at, actor, reason FROM ?schema.scheduled
		WHERE topic = ANY(?::text[]) AND key = ANY(?::text[]) AND state <> 'sent'`, pgdialect.Array(topics), pgdialect.Array(keys))
	return rows, err
}

// CountUnsent counts a topic's delayed messages that are still to be sent.
func (db *DB) CountUnsent(ctx context.Context, t *Topic) (n int, err error) {
	err = db.Query(ctx, "count delayed messages", &n,
		`SELECT count(*) FROM ?schema.scheduled WHERE topic = ? AND state IN ('waiting', 'sending')`, t.Name)
	return n, err
}
