package main

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/backstopmq/backstop/internal/broker"
)

const relayBatch = 1000

// startOutbox starts a minimal outbox: one narrow table, and a relay that is woken by each commit. The relay
// deletes and publishes up to 1,000 rows per transaction.
func startOutbox(r *rig) (contender, error) {
	relay, insert := r.relay, `INSERT INTO outbox (key, body) VALUES ($1, $2)`
	create := `CREATE TABLE outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key text NOT NULL, body bytea NOT NULL)`
	if r.Workload.MySQL {
		relay, insert = r.relayMySQL, `INSERT INTO outbox (message_key, body) VALUES (?, ?)`
		create = `CREATE TABLE outbox (id bigint AUTO_INCREMENT PRIMARY KEY, message_key varbinary(255) NOT NULL, body blob NOT NULL)`
	}
	if _, err := r.db.ExecContext(r.ctx, create); err != nil {
		return contender{}, err
	}
	committed := make(chan struct{}, 1)
	wake := func() {
		select {
		case committed <- struct{}{}:
		default:
		}
	}
	r.start(r.consumeBare)
	r.start(func(ctx context.Context) error {
		for {
			select {
			case <-committed:
			case <-ctx.Done():
				return nil
			}
			if n, err := relay(ctx); err != nil {
				return err
			} else if n == relayBatch {
				wake()
			}
		}
	})
	return contender{
		send: func(ctx context.Context, o order) error {
			defer wake()
			return r.commit(ctx, o, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, insert, o.key(), []byte(r.Workload.body(o)))
				return err
			})
		},
		settle: func(ctx context.Context) error {
			return untilTrue(ctx, r.db, `SELECT NOT EXISTS (SELECT 1 FROM outbox)`)
		},
	}, nil
}

// relay commits the deletion of a batch only once the broker has confirmed it.
func (r *rig) relay(ctx context.Context) (int, error) {
	tx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer tx.Rollback()
	rows, err := tx.QueryContext(ctx, `
		DELETE FROM outbox WHERE id = ANY(ARRAY(SELECT id FROM outbox ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
		RETURNING key, body`, relayBatch)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	var outs []broker.Outgoing
	for rows.Next() {
		var (
			key  string
			body []byte
		)
		if err := rows.Scan(&key, &body); err != nil {
			return 0, err
		}
		outs = append(outs, r.bare(key, body))
	}
	if err := cmp.Or(rows.Err(), cmp.Or(r.publishBare(ctx, outs...)...)); err != nil {
		return 0, err
	}
	return len(outs), tx.Commit()
}
