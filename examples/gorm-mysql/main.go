// This program is an order service on GORM and MySQL. It sends a message when an order is paid, and its billing
// consumer writes one invoice for each message. README.md says how to run it.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	brokerURL, dsn := os.Getenv("BACKSTOP_AMQP_URL"), os.Getenv("BACKSTOP_MYSQL_DSN")
	if brokerURL == "" || dsn == "" {
		return errors.New(`BACKSTOP_AMQP_URL or BACKSTOP_MYSQL_DSN is not set; "backstop dev --mysql" prints both`)
	}
	s, err := newService(ctx, brokerURL, dsn, "orders.paid")
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:8081")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: s.routes, ReadHeaderTimeout: 10 * time.Second}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.up.Run(ctx) })
	g.Go(func() error { return s.billing.Run(ctx) })
	g.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	<-ctx.Done()
	return errors.Join(server.Close(), g.Wait())
}

// service has both the sender and the consumer. In production they would be separate services.
type service struct {
	orm     *gorm.DB
	up      *upstream.Upstream
	paid    *upstream.Topic[Order]
	billing *consumer.Consumer
	routes  *http.ServeMux
}

func newService(ctx context.Context, brokerURL, dsn, topic string) (*service, error) {
	orm, err := gorm.Open(mysql.Open(dsn))
	if err != nil {
		return nil, err
	}
	db, err := orm.DB()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(orm.AutoMigrate(&Order{}, &Invoice{}), upstream.Migrate(ctx, db), consumer.Migrate(ctx, db)); err != nil {
		return nil, err
	}

	s := &service{orm: orm, routes: http.NewServeMux()}
	if s.up, err = upstream.New(upstream.Config{BrokerURL: brokerURL, DB: db}); err != nil {
		return nil, err
	}
	s.paid, err = upstream.NewTopic(s.up, upstream.TopicConfig[Order]{Name: topic, Load: s.paidOrders, ListKeys: s.paidBetween})
	if err != nil {
		return nil, err
	}
	if s.billing, err = consumer.New(consumer.Config{BrokerURL: brokerURL, DB: db}); err != nil {
		return nil, err
	}
	s.routes.Handle(s.up.ResendHandler())
	s.routes.HandleFunc("POST /orders", s.postOrder)
	s.routes.HandleFunc("GET /invoices", s.getInvoices)
	return s, s.subscribe(topic)
}
