package msgdb

import (
	"context"
	"time"

	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/wire"
)

// RecordQueues records that a domain's queues exist now, and forgets its other queues, except its canary.
func (db *DB) RecordQueues(ctx context.Context, d wire.Domain, names []string) error {
	return db.Exec(ctx, "record the queues", `
		WITH forgotten AS (DELETE FROM ?schema.queues WHERE name IN (
			SELECT name FROM ?schema.queues WHERE domain = ?0 AND name <> ALL(?1::text[]) AND name <> ?2 FOR UPDATE SKIP LOCKED))
		INSERT INTO ?schema.queues (name, domain) SELECT name, ?0 FROM unnest(?1::text[]) AS name ORDER BY name
		ON CONFLICT (name) DO UPDATE SET seen_at = now()`, d, pgdialect.Array(names), d.Canary())
}

// RenewQueues records that queues existed age ago, and returns those that [DB.RecordQueues] has not recorded. It
// rewrites a row at most once a minute: an earlier time only adds to the period that is reconciled after a loss.
func (db *DB) RenewQueues(ctx context.Context, names []string, age time.Duration) (unrecorded []string, err error) {
	err = db.Query(ctx, "record the queues", &unrecorded, `
		WITH seen AS (SELECT name, now() - ?1 * interval '1 microsecond' AS at FROM unnest(?0::text[]) AS name),
		old AS (
			SELECT name, at FROM ?schema.queues q JOIN seen USING (name) WHERE seen_at < at - interval '1 minute'
			FOR UPDATE OF q SKIP LOCKED),
		renewed AS (UPDATE ?schema.queues q SET seen_at = old.at FROM old WHERE q.name = old.name)
		SELECT name FROM seen EXCEPT SELECT name FROM ?schema.queues`, pgdialect.Array(names), age.Microseconds())
	return unrecorded, err
}

// FreshCanaries returns the domains for which [DB.RecordCanary] would now return false.
func (db *DB) FreshCanaries(ctx context.Context, domains []wire.Domain, period time.Duration) (fresh []wire.Domain, err error) {
	err = db.Query(ctx, "read the canaries", &fresh, `
		SELECT domain FROM ?schema.queues WHERE name = ANY(?::text[]) AND seen_at >= now() - ? * interval '1 microsecond'`,
		array(domains, wire.Domain.Canary), period.Microseconds())
	return fresh, err
}

// RecordCanary records that a domain's canary exists. It returns true the first time, and then once in each period.
func (db *DB) RecordCanary(ctx context.Context, d wire.Domain, period time.Duration) (bool, error) {
	n, err := db.Count(ctx, "record the canary", `
		INSERT INTO ?schema.queues AS q (name, domain) VALUES (?, ?)
		ON CONFLICT (name) DO UPDATE SET seen_at = now() WHERE q.seen_at < now() - ? * interval '1 microsecond'`,
		d.Canary(), d, period.Microseconds())
	return n > 0, err
}

// ForgetCanary undoes [DB.RecordCanary], and reports whether the canary was recorded.
func (db *DB) ForgetCanary(ctx context.Context, d wire.Domain) (bool, error) {
	n, err := db.Count(ctx, "forget the canary", `DELETE FROM ?schema.queues WHERE name = ?`, d.Canary())
	return n > 0, err
}

// UseQuorumSink makes a domain's topics use its quorum sink from now on.
func (db *DB) UseQuorumSink(ctx context.Context, d wire.Domain) error {
	return db.Exec(ctx, "choose the quorum sink",
		`UPDATE ?schema.topics SET quorum_sink = true WHERE split_part(name, '.', 1) = ? AND NOT quorum_sink`, d)
}
