//go:build slow && java

package spring_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const (
	fromJava = "orders.paid"
	fromGo   = "orders.imported"
	// leftByGo is sent and consumed by Go, but only Java publishes it.
	leftByGo = "orders.booked"
)

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

// A JVM is slow to start, so all stories share one. Each does a part before the JVM starts, and returns the rest.
func TestJavaAndGoWorkTogether(t *testing.T) {
	jar := build(t)
	s := newSystem(t)
	s.handleInGo(handledInGo)
	stories := []func(){
		s.javaSweepsRowsThatGoLeft(),
		s.goLoaderRecoversWhatJavaLost(),
		s.javaFailureHasItsCause(),
		s.javaLosesNothingOfAPack(),
		s.goInboxRowIsADuplicateForJava(),
	}
	shop := start(t, s.System, jar, "--shop.topic="+s.Topic(fromJava), "--billing.topic="+s.Topic(fromGo))
	for _, rest := range stories {
		rest()
	}
	s.javaLoaderRecoversWhatGoLost(shop)
}

func (s *system) goLoaderRecoversWhatJavaLost() func() {
	s.send(message("丢失-1", 1999))
	s.loseOne(s.billing)
	return func() {
		if c := s.billing.WaitForCase("丢失-1", "closed"); c.Outcome != "handled" || c.Attempts == 0 {
			s.t.Errorf("the lost order's case is %+v", c)
		}
		s.wantInvoices("丢失-1", "1999 门店")
	}
}

const handledInGo = "重复-1"

func (s *system) goInboxRowIsADuplicateForJava() func() {
	s.send(message(handledInGo, 1999))
	return func() {
		s.WaitUntilSettled()
		s.wantInvoices(handledInGo, "1999 Go")
	}
}

func (s *system) javaFailureHasItsCause() func() {
	s.send(message("负数-1", -1))
	return func() {
		c := s.billing.WaitForCase("负数-1", "dead")
		if c.Attempts != 0 || !strings.Contains(c.Cause, "order 负数-1 has a negative total") {
			s.t.Errorf("the failed order's case is %+v", c)
		}
		s.wantInvoices("负数-1", "")
	}
}

func (s *system) javaLosesNothingOfAPack() func() {
	// This queue has the same binding as billing's, so it gets the same deliveries.
	conn, err := amqp.Dial(s.BrokerURL)
	must(s.t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(s.t, err)
	tap, err := ch.QueueDeclare("", false, true, true, false, nil)
	must(s.t, err)
	must(s.t, ch.QueueBind(tap.Name, s.Topic(fromGo), wire.DomainOf(s.Topic(fromGo)).Messages(), false, nil))

	var sent []backstop.Message[order]
	s.WaitFor("Go to send a pack", func() error {
		for range 5 {
			sent = append(sent, message(fmt.Sprint("打包-", len(sent)), 1999))
		}
		s.send(sent[len(sent)-5:]...)
		for {
			d, ok, err := ch.Get(tap.Name, true)
			if !ok {
				return errors.Join(err, errors.New("each message came alone"))
			}
			if wire.IsPack(&d) {
				return nil
			}
		}
	})
	return func() {
		for _, m := range sent {
			s.billing.WaitForReceipt(m.Key)
			s.wantInvoices(m.Key, "1999 门店")
		}
	}
}

func (s *system) javaSweepsRowsThatGoLeft() func() {
	// This upstream never runs, like one that died right after its COMMIT.
	up, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Log: s.Log})
	must(s.t, err)
	booked, err := upstream.NewTopic(up, upstream.TopicConfig[order]{Name: s.Topic(leftByGo)})
	must(s.t, err)
	left := []backstop.Message[order]{message("遗留-1", 1), message("遗留-2", 2)}
	left[1].OrderingKey = "顾客-7"
	tx, err := s.DB.BeginTx(s.t.Context(), nil)
	must(s.t, err)
	must(s.t, errors.Join(booked.SendTx(s.t.Context(), backstop.Join(tx), left...), tx.Commit()))
	if n := s.Group(leftByGo, "shipping").PurgeQueue(); n != 0 {
		s.t.Fatalf("Go has published %d of the rows itself", n)
	}
	return func() {
		got := s.ship(leftByGo, left[0].Key, left[1].Key)
		for _, m := range left {
			d := got[m.Key]
			if d.Body != m.Body || d.Headers["channel"] != "门店" || d.OrderingKey != m.OrderingKey || d.Attempt != 0 {
				s.t.Errorf("shipping got %+v, want %+v", d, m)
			}
		}
		s.WaitFor("Java to mark the rows", func() error {
			return s.DB.QueryRowContext(s.t.Context(),
				`SELECT FROM backstop_outbox HAVING count(*) FILTER (WHERE state = 'published') = 2`).Scan()
		})
	}
}

func (s *system) javaLoaderRecoversWhatGoLost(shop *url.URL) {
	const key = "订单-1"
	s.ServeResend(httputil.NewSingleHostReverseProxy(shop))
	res, err := http.Post(shop.String()+"/pay/"+key+"?cents=1999", "", nil)
	must(s.t, err)
	must(s.t, res.Body.Close())
	if res.StatusCode != http.StatusOK {
		s.t.Fatalf("the shop answered %s", res.Status)
	}
	s.loseOne(s.Group(fromJava, "shipping"))
	// Only the loader can know the new total.
	_, err = s.DB.ExecContext(s.t.Context(), `UPDATE orders SET cents = 2500`)
	must(s.t, err)

	d := s.ship(fromJava, key)[key]
	if d.Body != (order{key, 2500}) || d.Headers["channel"] != "web" || d.Attempt != 1 || time.Since(d.SentAt) > time.Hour {
		s.t.Errorf("shipping got %+v", d)
	}
	if n := s.Group(fromJava, "audit").PurgeQueue(); n != 1 {
		s.t.Errorf("audit, which lost nothing, has %d messages", n)
	}
}

// system is Go's side of the test.
type system struct {
	*backstoptest.System
	t        *testing.T
	imported *upstream.Topic[order]
	// billing is the group of Java's listener.
	billing *backstoptest.Group
}

func newSystem(t *testing.T) *system {
	shipping := topology.Group{Name: "shipping"}
	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{
		{Name: fromJava, Upstream: "shop", Groups: []topology.Group{shipping, {Name: "audit"}}},
		{Name: fromGo, Upstream: "shop", Groups: []topology.Group{{Name: "billing"}}, Pack: true},
		{Name: leftByGo, Groups: []topology.Group{shipping}},
	}})
	tables, err := os.ReadFile("src/main/resources/schema.sql")
	must(t, err)
	_, err = sys.DB.ExecContext(t.Context(), string(tables))
	must(t, err)

	// This upstream has no database, so it does not sweep the outbox.
	up, err := upstream.New(upstream.Config{BrokerURL: sys.BrokerURL, Token: sys.Token, Log: sys.Log})
	must(t, err)
	load := func(_ context.Context, keys []string) (found []backstop.Message[order], _ error) {
		for _, key := range keys {
			found = append(found, message(key, 1999))
		}
		return found, nil
	}
	imported, err := upstream.NewTopic(up, upstream.TopicConfig[order]{Name: sys.Topic(fromGo), Load: load})
	must(t, err)
	_, resend := up.ResendHandler()
	sys.ServeResend(resend)
	sys.Go(up.Run)
	return &system{System: sys, t: t, imported: imported, billing: sys.Group(fromGo, "billing")}
}

func message(key string, cents int) backstop.Message[order] {
	return backstop.Message[order]{Key: key, Body: order{key, cents}, Headers: map[string]string{"channel": "门店"}}
}

func (s *system) send(msgs ...backstop.Message[order]) {
	s.t.Helper()
	must(s.t, s.imported.Send(s.t.Context(), msgs...))
}

// loseOne purges a group's queue once it has a message.
func (s *system) loseOne(group *backstoptest.Group) {
	s.t.Helper()
	s.WaitFor("a message to lose", func() error {
		if n := group.PurgeQueue(); n != 1 {
			return fmt.Errorf("purged %d messages", n)
		}
		return nil
	})
}

// handleInGo sends an order, and bills it through Go's inbox.
func (s *system) handleInGo(key string) {
	stop := s.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[order]{Topic: s.Topic(fromGo), Group: "billing"}
		return consumer.HandleTx(c, sub, func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[order]) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES ($1, $2, 'Go')`, d.Key, d.Body.Cents)
			return err
		})
	})
	defer stop()
	s.send(message(key, 1999))
	s.billing.WaitForReceipt(key)
}

// ship consumes a topic in Go until it has handled the keys, and returns the deliveries by key.
func (s *system) ship(topic string, keys ...string) map[string]consumer.Delivery[order] {
	got := map[string]consumer.Delivery[order]{}
	stop := s.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[order]{Topic: s.Topic(topic), Group: "shipping", Concurrency: 1, Ordered: true}
		return consumer.HandleTx(c, sub, func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[order]) error {
			got[d.Key] = d
			return nil
		})
	})
	defer stop()
	s.Group(topic, "shipping").WaitForReceipt(keys...)
	return got
}

// wantInvoices compares the cents and the channel of all the invoices of an order.
func (s *system) wantInvoices(key, want string) {
	s.t.Helper()
	var got string
	must(s.t, s.DB.QueryRowContext(s.t.Context(),
		`SELECT coalesce(string_agg(cents || ' ' || channel, ', '), '') FROM invoices WHERE order_id = $1`, key).Scan(&got))
	if got != want {
		s.t.Errorf("the invoices of %s are %q, want %q", key, got, want)
	}
}
