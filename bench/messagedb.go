package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"

	"github.com/backstopmq/backstop/callback"
	imsgdb "github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/scheduler"
	"github.com/backstopmq/backstop/topology"
)

// messageDB is a trial's message DB, on a separate PostgreSQL server.
type messageDB struct {
	*rig
	store *msgdb.DB
	// sql is for the benchmark's own queries.
	sql       *sql.DB
	sentinels int
}

func (r *rig) openMessageDB() (b *messageDB, err error) {
	b = &messageDB{rig: r}
	if b.sql, err = sql.Open("pgx", r.MessageDBURL+"&search_path="+r.ID); err != nil {
		return nil, err
	}
	r.onClose(func() error { return errors.Join(dropSchema(b.sql, r.ID), b.sql.Close()) })
	if b.store, err = msgdb.Open(msgdb.Config{URL: r.MessageDBURL, Schema: r.ID}); err != nil {
		return nil, err
	}
	r.onClose(b.store.Close)
	return b, b.store.Migrate(r.ctx)
}

// fillWithOldReceipts stores n receipts from the last six days, which is within the default horizon. Their keys sort
// between those of the orders, so new receipts go all over the index. It is faster to build the indexes afterwards.
func (b *messageDB) fillWithOldReceipts(spec topology.Spec, n int) error {
	if err := imsgdb.From(b.store).AddTopics(b.ctx, spec); err != nil {
		return err
	}
	var drop, create string
	err := b.sql.QueryRowContext(b.ctx, `
		SELECT
			string_agg(coalesce('ALTER TABLE receipts DROP CONSTRAINT ' || conname, 'DROP INDEX ' || indexrelid::regclass), ';'),
			string_agg(coalesce('ALTER TABLE receipts ADD ' || pg_get_constraintdef(c.oid), pg_get_indexdef(indexrelid)), ';')
		FROM pg_index LEFT JOIN pg_constraint c ON conindid = indexrelid
		WHERE indrelid = 'receipts'::regclass`).Scan(&drop, &create)
	insert := fmt.Sprintf(`
		INSERT INTO receipts (group_id, key, generation, sent_at, handled_at)
		SELECT (SELECT id FROM groups), '%s' || n || '-old', 0, at, at
		FROM (SELECT n, now() - interval '1 minute' - (%[2]d - n) * (interval '6 days' / %[2]d) AS at
			FROM (SELECT generate_series(1, %[2]d) AS n) numbers) old`, keyPrefix, n)
	for _, statement := range []string{
		drop, insert, `SET LOCAL maintenance_work_mem = '1GB';` + create, `VACUUM ANALYZE receipts`, `CHECKPOINT`,
	} {
		if err == nil {
			_, err = b.sql.ExecContext(b.ctx, statement)
		}
	}
	return err
}

// serve runs the callback service and its jobs, and returns once it is ready.
func (b *messageDB) serve(spec topology.Spec) error {
	service, err := b.newService(spec)
	if err != nil {
		return err
	}
	jobs, err := scheduler.New(scheduler.Config{DB: b.store, Jobs: service.Jobs(), Log: b.log})
	if err != nil {
		return err
	}
	b.start(service.Run)
	if err := until(b.ctx, func() (bool, error) { return service.Ready() == nil, nil }); err != nil {
		return err
	}
	b.start(jobs.Run)
	return nil
}

func (b *messageDB) newService(spec topology.Spec) (*callback.Service, error) {
	return callback.New(callback.Config{BrokerURL: b.BrokerURL, DB: b.store, Spec: spec, Log: b.log})
}

// awaitChecks waits until every check that has been published is processed.
func (b *messageDB) awaitChecks(ctx context.Context) error {
	key := b.sentinel()
	head, publisher := wire.Head{Kind: wire.Check, Topic: b.topic}, b.publishers.For(b.topic)
	confirmed := publisher.Expect(1)
	publisher.Frame(ctx, head, []wire.Item{{Key: key}}, confirmed.Done)
	return errors.Join(confirmed.Wait(ctx)[0], b.awaitSentinel(ctx, key))
}

// settle waits until every check has been processed, all receipts are stored and no case is open.
func (b *messageDB) settle(ctx context.Context, receipts int) error {
	if err := b.awaitChecks(ctx); err != nil {
		return err
	}
	return untilTrue(ctx, b.sql, `
		SELECT (SELECT count(*) FROM receipts) = $1 AND NOT EXISTS (SELECT FROM cases WHERE state <> 'closed')`, receipts)
}

// settleOutbox is settle for a contender that may write to Backstop's outbox.
func (b *messageDB) settleOutbox(ctx context.Context) error {
	// A row stays pending until its check is confirmed, so no more checks are published after this wait.
	if err := untilTrue(ctx, b.db, `SELECT NOT EXISTS (SELECT 1 FROM backstop_outbox WHERE state = 'pending')`); err != nil {
		return err
	}
	return b.settle(ctx, b.Workload.Receipts+b.load.sent())
}

// awaitLastReceipt waits for the receipt of the newest order. The callback queue is processed in order, so the service
// has then also caught up with the checks that are due.
func (b *messageDB) awaitLastReceipt(ctx context.Context) error {
	return untilTrue(ctx, b.sql, `SELECT EXISTS (SELECT FROM receipts WHERE group_id = (SELECT id FROM groups) AND key = $1)`,
		order(b.load.sent()).key())
}

// sentinel returns a new key for a check that has no message. Checks are processed in order, so when the
// sentinel's case appears, all earlier checks have been processed.
func (b *messageDB) sentinel() string {
	b.sentinels++
	return "sentinel-" + strconv.Itoa(b.sentinels) + "-end"
}

func (b *messageDB) awaitSentinel(ctx context.Context, key string) error {
	return untilTrue(ctx, b.sql, `
		WITH gone AS (DELETE FROM cases WHERE group_id = (SELECT id FROM groups) AND key = $1 RETURNING true) SELECT EXISTS (SELECT FROM gone)`, key)
}
