package backstop_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/mysqldialect"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/exampletest"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// A message is sent only if its transaction commits. Here the second order is rolled back to a savepoint, so its
// message is not sent.
func ExampleInTx() {
	t := new(exampletest.T)
	defer t.End()
	ctx := t.Context()
	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{{Name: "orders.paid"}}})
	paid, err := upstream.NewTopic(sys.Upstream(upstream.Config{}), upstream.TopicConfig[int]{Name: sys.Topic("orders.paid")})
	if err != nil {
		t.Fatal(err)
	}

	errDeclined := errors.New("the card was declined")
	err = backstop.InTx(ctx, sys.DB, func(tx *backstop.Tx) error {
		if err := paid.SendTx(ctx, tx, backstop.Message[int]{Key: "order-1", Body: 250}); err != nil {
			return err
		}
		fmt.Println("order-2:", tx.Nested(ctx, func(tx *backstop.Tx) error {
			if err := paid.SendTx(ctx, tx, backstop.Message[int]{Key: "order-2", Body: 990}); err != nil {
				return err
			}
			return errDeclined
		}))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}

	// A topic with no loader sends through the outbox.
	var sent string
	if err := sys.DB.QueryRowContext(ctx, `SELECT string_agg(key, ', ') FROM backstop_outbox`).Scan(&sent); err != nil {
		t.Fatal(err)
	}
	fmt.Println("sent:", sent)
	// Output:
	// order-2: the card was declined
	// sent: order-1
}

// On MySQL, only the placeholders differ. The handler's write commits together with its inbox row.
func ExampleInTx_mySQL() {
	t := new(exampletest.T)
	defer t.End()
	ctx := t.Context()
	sys, paid := startMySQLShop(t)

	err := backstop.InTx(ctx, sys.DB, func(tx *backstop.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id) VALUES (?)`, "1042"); err != nil {
			return err
		}
		return paid.SendTx(ctx, tx, backstop.Message[int]{Key: "1042", Body: 250})
	})
	if err != nil {
		t.Fatal(err)
	}
	sys.Group("orders.paid", "billing").WaitForReceipt("1042")
	// Output: invoice for 1042
}

// Here bun commits the transaction. The same works with a plain [database/sql.Tx], and on PostgreSQL.
func ExampleJoin() {
	t := new(exampletest.T)
	defer t.End()
	sys, paid := startMySQLShop(t)
	db := bun.NewDB(sys.DB, mysqldialect.New())

	type order struct{ ID string }
	err := db.RunInTx(t.Context(), nil, func(ctx context.Context, tx bun.Tx) error {
		if _, err := tx.NewInsert().Model(&order{ID: "1042"}).Exec(ctx); err != nil {
			return err
		}
		return paid.SendTx(ctx, backstop.Join(tx.Tx), backstop.Message[int]{Key: "1042", Body: 250})
	})
	if err != nil {
		t.Fatal(err)
	}
	sys.Group("orders.paid", "billing").WaitForReceipt("1042")
	// Output: invoice for 1042
}

// startMySQLShop returns the topic orders.paid, whose group billing writes an invoice for each message.
func startMySQLShop(t *exampletest.T) (*backstoptest.System, *upstream.Topic[int]) {
	sys := backstoptest.New(t, backstoptest.Config{
		MySQL: true, Topics: []topology.Topic{{Name: "orders.paid", Groups: []topology.Group{{Name: "billing"}}}},
	})
	_, orders := sys.DB.Exec(`CREATE TABLE orders (id varbinary(255) PRIMARY KEY)`)
	_, invoices := sys.DB.Exec(`CREATE TABLE invoices (order_id varbinary(255))`)
	paid, err := upstream.NewTopic(sys.Upstream(upstream.Config{}), upstream.TopicConfig[int]{Name: sys.Topic("orders.paid")})
	if err := errors.Join(orders, invoices, err); err != nil {
		t.Fatal(err)
	}
	billing := consumer.Subscription[int]{Topic: sys.Topic("orders.paid"), Group: "billing"}
	sys.Consume(func(c *consumer.Consumer) error {
		return consumer.HandleTx(c, billing, func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[int]) error {
			fmt.Println("invoice for", d.Key)
			_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES (?)`, d.Key)
			return err
		})
	})
	return sys, paid
}
