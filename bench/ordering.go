package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

// The contenders of the ordering workloads make stored sends and use the inbox. They differ only in ordering.
const (
	unordered    = "unordered"
	ordered      = "ordered"
	orderedStuck = "ordered-stuck"
)

var orderingContenders = []string{unordered, ordered, orderedStuck}

const (
	// Each entity has eventsEach events, which are openEntities orders apart.
	eventsEach   = 5
	openEntities = 200
	// One transaction in hotEvery also sends an event of one more entity, which is not counted. In orderedStuck, its
	// first event is dead.
	hotEvery  = 100
	hotEntity = "hot"
	// orderingCheckAfter is longer than the longest backlog. Otherwise the contender with the faster senders would also
	// pay for cases.
	orderingCheckAfter = 4 * time.Second
)

type orderingRun struct {
	*rig
	messages  *messageDB
	paid      *upstream.Topic[json.RawMessage]
	hotEvents atomic.Int64
}

func startOrdering(r *rig) (contender, error) {
	run := &orderingRun{rig: r}
	up, err := upstream.New(upstream.Config{BrokerURL: r.BrokerURL, DB: r.db, Log: r.log})
	if err != nil {
		return contender{}, err
	}
	if run.paid, err = upstream.NewTopic(up, upstream.TopicConfig[json.RawMessage]{Name: r.topic}); err != nil {
		return contender{}, err
	}
	if run.messages, err = r.openMessageDB(); err != nil {
		return contender{}, err
	}
	_, err = r.db.ExecContext(r.ctx, `CREATE TABLE invoices (order_key text NOT NULL, cents integer NOT NULL)`)
	err = errors.Join(err, upstream.Migrate(r.ctx, r.db), consumer.Migrate(r.ctx, r.db), run.messages.serve(r.spec()))
	if err != nil {
		return contender{}, err
	}
	// The pool has room for every sender and every handler.
	r.db.SetMaxOpenConns(r.Workload.Senders + inboxHandlers + spareConns)
	r.db.SetMaxIdleConns(r.Workload.Senders + inboxHandlers + spareConns)
	r.start(up.Run)

	c, err := consumer.New(consumer.Config{BrokerURL: r.BrokerURL, DB: r.db, Log: r.log})
	if err != nil {
		return contender{}, err
	}
	sub := consumer.Subscription[json.RawMessage]{
		Topic: r.topic, Group: group, Concurrency: inboxHandlers, Ordered: r.Contender != unordered,
	}
	if err := consumer.HandleTx(c, sub, run.handle); err != nil {
		return contender{}, err
	}
	r.start(c.Run)
	return contender{send: run.send, settle: run.settle, verify: run.verify}, nil
}

func (r *orderingRun) send(ctx context.Context, o order) error {
	msgs := []paidMessage{r.message(o)}
	entities := []string{strconv.Itoa(int(o)/(eventsEach*openEntities)*openEntities + int(o)%openEntities)}
	if o%hotEvery == 0 {
		r.hotEvents.Add(1)
		msgs, entities = append(msgs, paidMessage{Key: hotEntity + o.key(), Body: msgs[0].Body}), append(entities, hotEntity)
	}
	for i := range msgs {
		if r.Contender != unordered {
			msgs[i].OrderingKey = entities[i]
		}
	}
	return backstop.InTx(ctx, r.db, func(tx *backstop.Tx) error {
		return write(ctx, r.Workload, o, tx.ExecContext, func() error { return r.paid.SendTx(ctx, tx, msgs...) })
	})
}

func (r *orderingRun) handle(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[json.RawMessage]) error {
	hot := strings.HasPrefix(d.Key, hotEntity)
	if hot && r.Contender == orderedStuck {
		return consumer.Permanent(errors.New("stuck on purpose"))
	}
	values := `($1, $2)`
	if r.Workload.MySQL {
		values = `(?, ?)`
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO invoices (order_key, cents) VALUES `+values, d.Key, 1250)
	if err != nil || hot {
		return err
	}
	return r.load.handle(d.Key)
}

// expected returns how many messages must be handled, and how many must be dead or blocked.
func (r *orderingRun) expected() (handled, held int) {
	if r.Contender == orderedStuck {
		return r.load.sent(), int(r.hotEvents.Load())
	}
	return r.load.sent() + int(r.hotEvents.Load()), 0
}

func untilCount(ctx context.Context, db *sql.DB, from string, want int) error {
	return untilTrue(ctx, db, fmt.Sprintf(`SELECT count(*) = %d FROM %s`, want, from))
}

func (r *orderingRun) settle(ctx context.Context) error {
	handled, _ := r.expected()
	return untilCount(ctx, r.db, `invoices`, handled)
}

func (r *orderingRun) verify(ctx context.Context) error {
	handled, held := r.expected()
	return errors.Join(
		untilCount(ctx, r.db, `backstop_outbox WHERE state = 'pending'`, 0),
		r.messages.awaitChecks(ctx),
		untilCount(ctx, r.messages.sql, `receipts`, handled),
		untilCount(ctx, r.messages.sql, `cases WHERE state = 'dead' OR last_event = 'blocked'`, held),
	)
}
