//go:build slow

package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/upstream"
)

// The lengths of these lists have no common factor, so every way of sending meets every trouble.
var (
	ways     = []string{"guarded", "stored", "after commit", "delayed", "guarded", "rolled back", "batch"}
	troubles = []string{"fails", "", "", "postponed", "", "fails", "", "", "refused", ""}
)

const (
	orderEvery = 30 * time.Millisecond
	batchSize  = 4
)

var (
	errRollback = errors.New("the payment was declined")
	errClosed   = errors.New("the shop is closed")
)

type sender struct {
	*shop
	paid, stored, imported *upstream.Topic[order]
}

// send takes orders until ctx ends. It finishes the last one before it stops its upstream.
func (s *shop) send(ctx context.Context) error {
	if err := upstream.Migrate(ctx, s.db); err != nil {
		return err
	}
	up, err := upstream.New(upstream.Config{
		BrokerURL: s.brokerURL, DB: s.db, Token: os.Getenv("RESEND_TOKEN"), GuardTimeout: 10 * time.Second,
		Outbox: upstream.OutboxConfig{SweepEvery: 500 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	paid, paidErr := upstream.NewTopic(up, upstream.TopicConfig[order]{Name: s.domain + ".paid", Load: s.load})
	stored, storedErr := upstream.NewTopic(up, upstream.TopicConfig[order]{Name: s.domain + ".stored"})
	imported, importedErr := upstream.NewTopic(up, upstream.TopicConfig[order]{Name: s.domain + ".imported"})
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(paidErr, storedErr, importedErr, listenErr); err != nil {
		return err
	}
	fmt.Printf("msg=listening address=%s\n", listener.Addr())
	_, resends := up.ResendHandler()
	go func() { _ = http.Serve(listener, resends) }() // until the process exits

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	failed := make(chan error, 1)
	go func() {
		defer stop()
		announce(up.Ready)
		failed <- sender{s, paid, stored, imported}.takeOrders(running, ctx.Done())
	}()
	if err := up.Run(running); err != nil {
		return err
	}
	return <-failed
}

// takeOrders takes an order at each tick on which the shop is open.
func (s sender) takeOrders(ctx context.Context, done <-chan struct{}) error {
	for n, tick := 0, time.Tick(orderEvery); ; n++ {
		select {
		case <-done:
			return nil
		case <-tick:
		}
		if err := s.takeOrder(ctx, n); err != nil && !errors.Is(err, errClosed) {
			return fmt.Errorf("order %d: %w", n, err)
		}
	}
}

func (s sender) takeOrder(ctx context.Context, n int) error {
	way, topic := ways[n%len(ways)], s.paid
	first := backstop.Message[order]{Key: fmt.Sprint(s.name, ":", n), Body: order{Cents: 100 + n, Trouble: troubles[n%len(troubles)]}}
	msgs := []backstop.Message[order]{first}
	switch way {
	case "stored":
		topic = s.stored
	case "delayed":
		msgs[0].NotBefore = time.Now().Add(500 * time.Millisecond)
	case "batch":
		topic = s.imported
		for i := 1; i < batchSize; i++ {
			msgs = append(msgs, backstop.Message[order]{Key: fmt.Sprint(first.Key, ":", i), Body: order{Cents: i}})
		}
	}
	afterCommit := way == "after commit" || way == "batch"

	err := backstop.InTx(ctx, s.db, func(tx *backstop.Tx) error {
		var open bool
		if err := tx.QueryRowContext(ctx, `SELECT open FROM shop`).Scan(&open); err != nil || !open {
			return cmp.Or(err, errClosed)
		}
		for _, m := range msgs {
			_, err := tx.ExecContext(ctx, `INSERT INTO orders (key, cents, trouble, way, sent_by) VALUES ($1, $2, $3, $4, $5)`,
				m.Key, m.Body.Cents, m.Body.Trouble, way, s.name)
			if err != nil {
				return err
			}
		}
		if afterCommit {
			return nil
		}
		if err := topic.SendTx(ctx, tx, msgs...); err != nil || way != "rolled back" {
			return err
		}
		return errRollback
	})
	switch {
	case errors.Is(err, errRollback):
		_, err = s.db.ExecContext(ctx, `INSERT INTO rollbacks (key, sent_by) VALUES ($1, $2)`, first.Key, s.name)
	case err == nil && afterCommit:
		err = topic.Send(ctx, msgs...)
	}
	return err
}

func (s *shop) load(ctx context.Context, keys []string) (found []backstop.Message[order], _ error) {
	for _, key := range keys {
		m := backstop.Message[order]{Key: key, Headers: map[string]string{"loaded-by": s.name}}
		err := s.db.QueryRowContext(ctx, `SELECT cents, trouble FROM orders WHERE key = $1`, key).Scan(&m.Body.Cents, &m.Body.Trouble)
		if err == nil {
			found = append(found, m)
		} else if !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
	}
	return found, nil
}
