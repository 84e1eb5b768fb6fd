package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// way is one of Backstop's ways to send.
type way int

const (
	afterCommit way = iota
	guarded
	stored
	joined
)

type paidMessage = backstop.Message[json.RawMessage]

// startBackstop runs an upstream with a loader, a consumer, the callback service and its jobs. All use their
// default settings, except for the prefetch and check_after.
func startBackstop(r *rig, way way) (contender, error) {
	if err := upstream.Migrate(r.ctx, r.db); err != nil {
		return contender{}, err
	}
	up, err := upstream.New(upstream.Config{BrokerURL: r.BrokerURL, DB: r.db, Log: r.log})
	if err != nil {
		return contender{}, err
	}
	cfg := upstream.TopicConfig[json.RawMessage]{Name: r.topic, Load: r.loadOrders, Stored: way == stored}
	paid, err := upstream.NewTopic(up, cfg)
	if err != nil {
		return contender{}, err
	}
	_, handler := up.ResendHandler()
	endpoint := httptest.NewServer(handler)
	r.onClose(func() error {
		endpoint.Close()
		return nil
	})
	b, err := r.openMessageDB()
	if err != nil {
		return contender{}, err
	}
	if err := b.serve(r.spec(topology.Upstream{Name: "shop", URL: endpoint.URL})); err != nil {
		return contender{}, err
	}
	r.start(up.Run)
	if err := r.startConsumer(); err != nil {
		return contender{}, err
	}

	return contender{
		send: func(ctx context.Context, o order) error {
			switch way {
			case joined:
				return r.commit(ctx, o, func(tx *sql.Tx) error { return paid.SendTx(ctx, backstop.Join(tx), r.message(o)) })
			case afterCommit:
				if err := r.commit(ctx, o, func(*sql.Tx) error { return nil }); err != nil {
					return err
				}
				return paid.Send(ctx, r.message(o))
			}
			return backstop.InTx(ctx, r.db, func(tx *backstop.Tx) error {
				return write(ctx, r.Workload, o, tx.ExecContext, func() error { return paid.SendTx(ctx, tx, r.message(o)) })
			})
		},
		settle: func(ctx context.Context) error {
			// A row stays pending until its check is confirmed, so no more checks are published after this
			// wait.
			if err := untilTrue(ctx, r.db, `SELECT NOT EXISTS (SELECT 1 FROM backstop_outbox WHERE state = 'pending')`); err != nil {
				return err
			}
			return b.settle(ctx, r.load.sent())
		},
	}, nil
}

func (r *rig) message(o order) paidMessage {
	return paidMessage{Key: o.key(), Body: r.Workload.body(o)}
}

func (r *rig) loadOrders(ctx context.Context, keys []string) (found []paidMessage, err error) {
	ids := make([]string, len(keys))
	for i, key := range keys {
		o, err := orderOf(key)
		if err != nil {
			return nil, err
		}
		ids[i] = strconv.Itoa(int(o))
	}
	rows, err := r.db.QueryContext(ctx, `SELECT id FROM orders WHERE id IN (`+strings.Join(ids, ",")+`)`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var o order
		err = errors.Join(err, rows.Scan(&o))
		found = append(found, r.message(o))
	}
	return found, errors.Join(err, rows.Err())
}

func (r *rig) startConsumer() error {
	c, err := consumer.New(consumer.Config{BrokerURL: r.BrokerURL, Log: r.log})
	if err != nil {
		return err
	}
	sub := consumer.Subscription[json.RawMessage]{Topic: r.topic, Group: group, Prefetch: prefetch}
	err = consumer.Handle(c, sub, func(_ context.Context, d consumer.Delivery[json.RawMessage]) error { return r.load.handle(d.Key) })
	if err == nil {
		r.start(c.Run)
	}
	return err
}
