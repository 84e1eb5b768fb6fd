package backstoppgx_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoppgx"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/exampletest"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// A service with one pgxpool sends in its transactions, and handles each message exactly once.
func Example() {
	t := new(exampletest.T)
	defer t.End()
	ctx := t.Context()
	sys := backstoptest.New(t, backstoptest.Config{
		Topics: []topology.Topic{{Name: "orders.paid", Groups: []topology.Group{{Name: "billing"}}}},
	})
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	pool, err := pgxpool.New(ctx, sys.DatabaseURL)
	check(err)
	t.Cleanup(pool.Close)
	db := stdlib.OpenDBFromPool(pool) // not a second pool
	_, err = pool.Exec(ctx, `CREATE TABLE orders (id text); CREATE TABLE invoices (order_id text)`)
	check(err)

	paid, err := upstream.NewTopic(sys.Upstream(upstream.Config{DB: db}), upstream.TopicConfig[int]{Name: sys.Topic("orders.paid")})
	check(err)
	pay := func(tx pgx.Tx, id string) error {
		// With sqlc, this would be queries.WithTx(tx).InsertOrder(ctx, id).
		if _, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1)`, id); err != nil {
			return err
		}
		return paid.SendTx(ctx, backstoppgx.Join(tx), backstop.Message[int]{Key: id, Body: 250})
	}
	// The same function works whoever commits.
	check(backstoppgx.InTx(ctx, pool, func(tx pgx.Tx) error { return pay(tx, "1041") }))
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return pay(tx, "1042") }))

	c, err := consumer.New(consumer.Config{BrokerURL: sys.BrokerURL, DB: db, Log: sys.Log})
	check(err)
	billing := consumer.Subscription[int]{Topic: sys.Topic("orders.paid"), Group: "billing"}
	check(backstoppgx.HandleTx(c, pool, billing, func(ctx context.Context, tx pgx.Tx, d consumer.Delivery[int]) error {
		_, err := tx.Exec(ctx, `INSERT INTO invoices VALUES ($1)`, d.Key)
		return err
	}))
	sys.Go(c.Run)

	sys.Group("orders.paid", "billing").WaitForReceipt("1041", "1042")
	var invoices []string
	check(pool.QueryRow(ctx, `SELECT array_agg(order_id ORDER BY order_id) FROM invoices`).Scan(&invoices))
	fmt.Println("invoices:", invoices)
	// Output: invoices: [1041 1042]
}
