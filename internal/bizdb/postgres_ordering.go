package bizdb

import (
	"context"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

func (postgres) lockLatest(ctx context.Context, tx *Tx, domain wire.Domain, key string) (latest string, err error) {
	err = queryRow(ctx, tx.driver, []any{&latest}, `
		INSERT INTO backstop_ordering AS o (domain, ordering_key, latest) VALUES ($1, $2, '[]')
		ON CONFLICT (domain, ordering_key) DO UPDATE SET latest = o.latest RETURNING latest`, string(domain), key)
	return latest, err
}

// advance changes both rows with ON CONFLICT, which always uses the primary key. A driver could keep the plan of an
// UPDATE that scans a table which was small at first.
func (postgres) advance(ctx context.Context, tx *Tx, m wire.Message, latest wire.Latest) (first string, err error) {
	// The key is new if its row has the order that was just made, because no earlier send has that position.
	err = queryRow(ctx, tx.driver, []any{&first}, `
		WITH remembered AS (
			INSERT INTO backstop_ordered_keys AS k (topic, key, place) VALUES ($1, $2, $3)
			ON CONFLICT (topic, key) DO UPDATE SET place = k.place RETURNING place
		), advanced AS (
			INSERT INTO backstop_ordering (domain, ordering_key, latest) SELECT $4, $5, $6 FROM remembered WHERE place = $3
			ON CONFLICT (domain, ordering_key) DO UPDATE SET latest = EXCLUDED.latest)
		SELECT place FROM remembered WHERE place <> $3`,
		m.Topic, m.Key, m.Order.Encode(), string(wire.DomainOf(m.Topic)), m.Order.Key, latest.Encode())
	return first, err
}

func (postgres) orderedKeys(ctx context.Context, tx *Tx, topic string, keys []string) ([]string, error) {
	return queryAll(ctx, tx.driver, scanText, `SELECT key FROM backstop_ordered_keys
		WHERE topic = $1 AND key = ANY(ARRAY(SELECT json_array_elements_text($2::text::json)))`, topic, jsonText(keys))
}

func (postgres) purgeOrderedKeys(ctx context.Context, tx *Tx, retention time.Duration) (more bool, err error) {
	deleted, err := queryAll(ctx, tx.driver, scanID, `
		DELETE FROM backstop_ordered_keys WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM backstop_ordered_keys WHERE sent_at < now() - $1::bigint * interval '1 microsecond'
			ORDER BY sent_at LIMIT $2 FOR UPDATE SKIP LOCKED))
		RETURNING 0`, retention.Microseconds(), purgeBatch)
	return len(deleted) == purgeBatch, err
}
