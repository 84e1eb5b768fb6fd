//go:build slow

package main

import (
	"context"
	"errors"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
)

// consume adds a row to the group's table for each order, until ctx ends.
func (s *shop) consume(ctx context.Context, group string) error {
	if err := consumer.Migrate(ctx, s.db); err != nil {
		return err
	}
	c, err := consumer.New(consumer.Config{BrokerURL: s.brokerURL, DB: s.db})
	if err != nil {
		return err
	}
	handle := func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[order]) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO `+group+` (key, cents, attempt, handled_by, loaded_by)
			VALUES ($1, $2, $3, $4, $5)`, d.Key, d.Body.Cents, d.Attempt, s.name, d.Headers["loaded-by"])
		if err != nil {
			return err
		}
		return trouble(d) // after the INSERT, which a failure must undo
	}
	for _, topic := range []string{".paid", ".stored", ".imported"} {
		sub := consumer.Subscription[order]{Topic: s.domain + topic, Group: group, Tries: 1, Concurrency: 2, Prefetch: 4}
		if err := consumer.HandleTx(c, sub, handle); err != nil {
			return err
		}
	}
	go announce(c.Ready)
	return c.Run(ctx)
}

func trouble(d consumer.Delivery[order]) error {
	switch later := d.SentAt.Add(time.Second); {
	case d.Body.Trouble == "fails" && d.Attempt == 0:
		return errors.New("the tax service is down")
	case d.Body.Trouble == "postponed" && time.Now().Before(later):
		return consumer.RetryAt(later, errors.New("the order is still being checked"))
	case d.Body.Trouble == "refused" && !d.Replayed:
		return consumer.Permanent(errors.New("the order has no address"))
	}
	return nil
}
