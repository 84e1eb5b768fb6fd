package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/backstopmq/backstop/consumer"
)

const (
	handlerTimeout = 5 * time.Second
	postponeFor    = 3 * time.Second
)

var errTrouble = errors.New("failed on purpose")

// runGroup consumes every topic, and writes one row for each order. Its subscriptions use the drivers in turn.
func runGroup(ctx context.Context, r role, db businessDB, drivers []driver) error {
	c, err := consumer.New(consumer.Config{BrokerURL: r.BrokerURL, DB: db.DB, InboxRetention: r.InboxRetention})
	if err != nil {
		return err
	}
	// The handler fails only after its write, so that the write must be rolled back.
	handle := func(_ context.Context, tx transaction, d consumer.Delivery[order]) error {
		err := tx.exec(`INSERT INTO `+r.Role+` (order_id, attempt, replica) VALUES (?, ?, ?)`, d.Body.ID, d.Attempt, r.Life)
		if err != nil {
			return err
		}
		return failOnPurpose(d)
	}
	for i, topic := range topics {
		driver := drivers[(i+1+slices.Index(groups, r.Role))%len(drivers)]
		sub := consumer.Subscription[order]{Topic: topic, Group: r.Role, Concurrency: 8, Timeout: handlerTimeout}
		sub.Ordered = !r.NoInbox && !r.NoOrdering
		if r.NoInbox {
			err = consumer.Handle(c, sub, func(ctx context.Context, d consumer.Delivery[order]) error {
				return driver.inTx(ctx, func(tx transaction) error { return handle(ctx, tx, d) })
			})
		} else {
			err = driver.handleTx(c, sub, handle)
		}
		if err != nil {
			return err
		}
	}
	if err := listen(http.NewServeMux(), c.Ready); err != nil {
		return err
	}
	return c.Run(ctx)
}

// failOnPurpose fails in the way that the order's Trouble field asks for.
func failOnPurpose(d consumer.Delivery[order]) error {
	switch t, until := d.Body.Trouble, d.SentAt.Add(postponeFor); {
	case t == flaky && rand.IntN(2) == 0, t == failsOnce && d.Attempt < 1, t == failsTwice && d.Attempt < 2:
		return errTrouble
	case t == postpones && time.Now().Before(until):
		return consumer.RetryAt(until, errTrouble)
	case t == panics && d.Attempt < 1:
		panic(errTrouble)
	}
	return nil
}
