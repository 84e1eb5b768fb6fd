package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoppgx"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// way is one of Backstop's ways to send.
type way int

const (
	afterCommit way = iota
	guarded
	guardedPgx
	stored
	joined
)

type paidMessage = backstop.Message[json.RawMessage]

// start runs an upstream with a loader, a consumer, the callback service and its jobs. All use their
// default settings, except for check_after.
func (way way) start(r *rig) (contender, error) {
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
	spec := r.spec(topology.Upstream{Name: "shop", URL: endpoint.URL})
	if r.Workload.Receipts > 0 {
		if err := b.fillWithOldReceipts(spec, r.Workload.Receipts); err != nil {
			return contender{}, err
		}
	}
	if err := b.serve(spec); err != nil {
		return contender{}, err
	}
	r.start(up.Run)
	if err := r.startConsumer(); err != nil {
		return contender{}, err
	}

	send, err := r.sender(way, paid)
	if err != nil {
		return contender{}, err
	}
	if r.Workload.Sustained {
		return contender{send: send, settle: b.awaitLastReceipt, verify: b.settleOutbox}, nil
	}
	return contender{send: send, settle: b.settleOutbox}, nil
}

// sender returns the function that commits and sends one order.
func (r *rig) sender(way way, paid *upstream.Topic[json.RawMessage]) (func(context.Context, order) error, error) {
	switch way {
	case afterCommit:
		return func(ctx context.Context, o order) error {
			if err := r.commitAlone(ctx, o); err != nil {
				return err
			}
			return paid.Send(ctx, r.message(o))
		}, nil
	case joined:
		return func(ctx context.Context, o order) error {
			return r.commit(ctx, o, func(tx *sql.Tx) error { return paid.SendTx(ctx, backstop.Join(tx), r.message(o)) })
		}, nil
	case guardedPgx:
		pool, err := r.openPgx()
		return func(ctx context.Context, o order) error {
			return backstoppgx.InTx(ctx, pool, func(tx pgx.Tx) error {
				return write(ctx, r.Workload, o, tx.Exec, func() error {
					return paid.SendTx(ctx, backstoppgx.Join(tx), r.message(o))
				})
			})
		}, err
	default:
		return func(ctx context.Context, o order) error {
			return backstop.InTx(ctx, r.db, func(tx *backstop.Tx) error {
				return write(ctx, r.Workload, o, tx.ExecContext, func() error { return paid.SendTx(ctx, tx, r.message(o)) })
			})
		}, nil
	}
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
	c, err := consumer.New(consumer.Config{BrokerURL: r.BrokerURL, DB: r.consumerDB, Log: r.log})
	if err != nil {
		return err
	}
	type delivery = consumer.Delivery[json.RawMessage]
	sub := consumer.Subscription[json.RawMessage]{Topic: r.topic, Group: group}
	if r.Workload.Inbox {
		sub.Concurrency = inboxHandlers
		err = errors.Join(consumer.Migrate(r.ctx, r.consumerDB),
			consumer.HandleTx(c, sub, func(ctx context.Context, tx *backstop.Tx, d delivery) error {
				return r.invoice(ctx, tx.ExecContext, d.Key)
			}))
	} else {
		err = consumer.Handle(c, sub, func(_ context.Context, d delivery) error { return r.load.handle(d.Key) })
	}
	if err == nil {
		r.start(c.Run)
	}
	return err
}
