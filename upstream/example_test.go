package upstream_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/driver/pgdriver"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstopgorm"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// A guarded send with database/sql and pgx. The message is sent only if the transaction commits.
func ExampleTopic_SendTx_pgx() {
	ctx, demo := context.Background(), startDemo()
	defer demo.stop()
	db, err := sql.Open("pgx", demo.DatabaseURL)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	up := demo.Upstream(upstream.Config{DB: db})
	paid, err := upstream.NewTopic(up, upstream.TopicConfig[Order]{Name: demo.topic, Load: loader(db)})
	if err != nil {
		log.Fatal(err)
	}

	for _, o := range []Order{{ID: "1041", Cents: 0}, {ID: "1042", Cents: 250}} {
		err := backstop.InTx(ctx, db, func(tx *backstop.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders (key, cents) VALUES ($1, $2)`, o.ID, o.Cents); err != nil {
				return err
			}
			if err := paid.SendTx(ctx, tx, backstop.Message[Order]{Key: o.ID, Body: o}); err != nil {
				return err
			}
			if o.Cents == 0 {
				return errors.New("nothing to pay")
			}
			return nil
		})
		fmt.Printf("pay %s: %v\n", o.ID, err)
	}
	demo.printInvoices("1042")
	// Output:
	// pay 1041: nothing to pay
	// pay 1042: <nil>
	// invoice 1042: 250 cents
}

// A guarded send with database/sql on pgdriver, in a serializable transaction.
func ExampleTopic_SendTx_pgdriver() {
	ctx, demo := context.Background(), startDemo()
	defer demo.stop()
	db := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(demo.DatabaseURL)))
	defer db.Close()
	up := demo.Upstream(upstream.Config{DB: db})
	paid, err := upstream.NewTopic(up, upstream.TopicConfig[Order]{Name: demo.topic, Load: loader(db)})
	if err != nil {
		log.Fatal(err)
	}

	o := Order{ID: "1042", Cents: 250}
	begun, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
	if err != nil {
		log.Fatal(err)
	}
	err = backstop.RunTx(ctx, begun, func(tx *backstop.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders (key, cents) VALUES ($1, $2)`, o.ID, o.Cents); err != nil {
			return err
		}
		return paid.SendTx(ctx, tx, backstop.Message[Order]{Key: o.ID, Body: o})
	})
	if err != nil {
		log.Fatal(err)
	}
	demo.printInvoices("1042")
	// Output: invoice 1042: 250 cents
}

// With bun, begin the transaction in bun and let [backstop.RunTx] commit it.
func ExampleTopic_SendTx_bun() {
	ctx, demo := context.Background(), startDemo()
	defer demo.stop()
	db := bun.NewDB(demo.DB, pgdialect.New())
	up := demo.Upstream(upstream.Config{DB: db.DB})
	paid, err := upstream.NewTopic(up, upstream.TopicConfig[Order]{Name: demo.topic, Load: loader(db.DB)})
	if err != nil {
		log.Fatal(err)
	}

	type row struct {
		bun.BaseModel `bun:"table:orders"`
		Key           string
		Cents         int
	}
	o := Order{ID: "1042", Cents: 250}
	bunTx, err := db.BeginTx(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	err = backstop.RunTx(ctx, bunTx.Tx, func(tx *backstop.Tx) error {
		if _, err := bunTx.NewInsert().Model(&row{Key: o.ID, Cents: o.Cents}).Exec(ctx); err != nil {
			return err
		}
		return paid.SendTx(ctx, tx, backstop.Message[Order]{Key: o.ID, Body: o})
	})
	if err != nil {
		log.Fatal(err)
	}
	demo.printInvoices("1042")
	// Output: invoice 1042: 250 cents
}

// With GORM, use package backstopgorm.
func ExampleTopic_SendTx_gorm() {
	ctx, demo := context.Background(), startDemo()
	defer demo.stop()
	orm, err := gorm.Open(postgres.Open(demo.DatabaseURL))
	if err != nil {
		log.Fatal(err)
	}
	db, err := orm.DB()
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	up := demo.Upstream(upstream.Config{DB: db})
	paid, err := upstream.NewTopic(up, upstream.TopicConfig[Order]{Name: demo.topic, Load: loader(db)})
	if err != nil {
		log.Fatal(err)
	}

	type row struct {
		Key   string
		Cents int
	}
	for _, o := range []Order{{ID: "1041", Cents: 0}, {ID: "1042", Cents: 250}} {
		err := backstopgorm.InTx(ctx, orm, func(tx *gorm.DB) error {
			if err := tx.Table("orders").Create(&row{Key: o.ID, Cents: o.Cents}).Error; err != nil {
				return err
			}
			if o.Cents == 0 {
				return errors.New("nothing to pay")
			}
			return paid.SendTx(ctx, backstopgorm.Join(tx), backstop.Message[Order]{Key: o.ID, Body: o})
		})
		fmt.Printf("pay %s: %v\n", o.ID, err)
	}
	var keys []string
	if err := orm.Table("orders").Pluck("key", &keys).Error; err != nil {
		log.Fatal(err)
	}
	fmt.Println("orders:", keys)
	demo.printInvoices("1042")
	// Output:
	// pay 1041: nothing to pay
	// pay 1042: <nil>
	// orders: [1042]
	// invoice 1042: 250 cents
}

// A handler sends a message in its inbox transaction. A payment that arrives twice creates one order and one message.
func ExampleTopic_SendTx_handler() {
	ctx, demo := context.Background(), startDemo(topology.Topic{Name: "payments.received", Groups: []topology.Group{{Name: "orders"}}})
	defer demo.stop()
	up := demo.Upstream(upstream.Config{DB: demo.DB})
	paid, err := upstream.NewTopic(up, upstream.TopicConfig[Order]{Name: demo.topic, Load: loader(demo.DB)})
	if err != nil {
		log.Fatal(err)
	}
	payments := consumer.Subscription[int]{Topic: demo.Topic("payments.received"), Group: "orders"}
	demo.Consume(func(c *consumer.Consumer) error {
		return consumer.HandleTx(c, payments, func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[int]) error {
			fmt.Println("payment for", d.Key)
			o := Order{ID: d.Key, Cents: d.Body}
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders (key, cents) VALUES ($1, $2)`, o.ID, o.Cents); err != nil {
				return err
			}
			return paid.SendTx(ctx, tx, backstop.Message[Order]{Key: o.ID, Body: o})
		})
	})

	received, err := upstream.NewTopic(up, upstream.TopicConfig[int]{Name: payments.Topic})
	if err != nil {
		log.Fatal(err)
	}
	payment := backstop.Message[int]{Key: "1042", Body: 250}
	if err := received.Send(ctx, payment, payment); err != nil {
		log.Fatal(err)
	}
	demo.printInvoices("1042")
	// Output:
	// payment for 1042
	// invoice 1042: 250 cents
}
