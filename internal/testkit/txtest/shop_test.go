package txtest

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// never is longer than any test.
const never = time.Hour

var errUndo = errors.New("undo")

// shop has the topic orders.paid, whose group billing writes an invoice for each message. Its other topic,
// orders.unchecked, has no check during a test, so its messages arrive only if the sender publishes them.
type shop struct {
	*backstoptest.System
	client
	t       *testing.T
	mysql   bool
	billing *backstoptest.Group
}

// mysqlPair is for the tests that are only about MySQL.
func mysqlPair(settings string) pair {
	return pair{mysql: true, settings: settings, open: func(s *shop) client { return sqlClient(s, s.DB) }}
}

func startShop(t *testing.T, p pair) *shop { return startShopOn(t, p, os.Getenv("BACKSTOP_MYSQL_DSN")) }

func startShopOn(t *testing.T, p pair, dsn string) *shop {
	t.Helper()
	if dsn != "" && p.settings != "" {
		dsn += "?" + p.settings
	}
	billing := []topology.Group{{Name: "billing"}}
	sys := backstoptest.New(t, backstoptest.Config{
		Grace: time.Second, MySQL: p.mysql, MySQLDSN: dsn,
		Topics: []topology.Topic{
			{Name: "orders.paid", Upstream: "shop", Groups: billing, CheckAfter: 300 * time.Millisecond, MaxResends: new(100)},
			{Name: "orders.unchecked", Upstream: "shop", Groups: billing, CheckAfter: never},
		},
	})
	s := &shop{System: sys, t: t, mysql: p.mysql, billing: sys.Group("orders.paid", "billing")}
	for _, table := range []string{"orders", "invoices", "copies"} {
		s.exec(`CREATE TABLE ` + table + ` (id serial PRIMARY KEY, item varchar(510) NOT NULL)`)
	}
	s.client = p.open(s)
	return s
}

func (s *shop) open(driver, address string) *sql.DB {
	s.t.Helper()
	db, err := sql.Open(driver, address)
	must(s.t, err)
	s.t.Cleanup(func() { _ = db.Close() })
	return db
}

// sender is a replica of the shop's upstream.
type sender struct {
	*upstream.Upstream
	s               *shop
	paid, unchecked *upstream.Topic[string]
}

// startSender starts a replica that waits for the broker however busy the machine is, and by default never sweeps.
func (s *shop) startSender(cfg upstream.Config) *sender {
	s.t.Helper()
	cfg.DB, cfg.GuardTimeout = cmp.Or(cfg.DB, s.db), cmp.Or(cfg.GuardTimeout, time.Minute)
	cfg.Outbox.SweepEvery = cmp.Or(cfg.Outbox.SweepEvery, never)
	p := &sender{Upstream: s.Upstream(cfg), s: s}
	p.paid = p.topic(upstream.TopicConfig[string]{Name: "orders.paid", Load: s.load})
	p.unchecked = p.topic(upstream.TopicConfig[string]{Name: "orders.unchecked", Load: s.load})
	s.WaitFor("the upstream to be ready", p.Ready)
	return p
}

func (p *sender) topic(cfg upstream.TopicConfig[string]) *upstream.Topic[string] {
	p.s.t.Helper()
	cfg.Name = p.s.Topic(cfg.Name)
	topic, err := upstream.NewTopic(p.Upstream, cfg)
	must(p.s.t, err)
	return topic
}

func message(key string) backstop.Message[string] {
	return backstop.Message[string]{Key: key, Body: key}
}

// pay writes an order, and sends it to orders.paid.
func (p *sender) pay(t tx, key string) error {
	return cmp.Or(t.insert("orders", key), p.paid.SendTx(p.s.t.Context(), t.handle, message(key)))
}

func (s *shop) load(ctx context.Context, keys []string) (found []backstop.Message[string], _ error) {
	paid, err := s.column(ctx, `SELECT item FROM orders`)
	for _, key := range keys {
		if slices.Contains(paid, hexKey(key)) {
			found = append(found, message(key))
		}
	}
	return found, err
}

// consume runs a group's handler.
func (s *shop) consume(topic string, fn handler) {
	s.t.Helper()
	s.consumeWith(consumer.Config{}, consumer.Subscription[string]{Topic: topic}, fn)
}

func (s *shop) consumeWith(cfg consumer.Config, sub consumer.Subscription[string], fn handler) *consumer.Consumer {
	s.t.Helper()
	cfg.BrokerURL, cfg.DB, cfg.Log = s.BrokerURL, s.db, s.Log
	sub.Topic, sub.Group = s.Topic(sub.Topic), "billing"
	c, err := consumer.New(cfg)
	must(s.t, err)
	must(s.t, s.handle(c, sub, fn))
	s.Go(c.Run)
	return c
}

func insertInto(table string) handler {
	return func(t tx, d consumer.Delivery[string]) error { return t.insert(table, d.Body) }
}

// lose waits for n messages in billing's queue, and deletes them.
func (s *shop) lose(n int) {
	s.t.Helper()
	dialer, err := broker.NewDialer(s.BrokerURL, nil)
	must(s.t, err)
	link := dialer.Link("test")
	defer link.Close()
	s.WaitFor("billing's queue", func() error {
		depth, err := link.Depth(s.t.Context(), topology.Queue(s.Topic("orders.paid"), "billing"))
		if err == nil && depth.Ready < n {
			err = fmt.Errorf("it holds %d messages, want %d", depth.Ready, n)
		}
		return err
	})
	s.billing.PurgeQueue()
}

func hexKey(key string) string { return hex.EncodeToString([]byte(key)) }

// exec and column use a transaction, so that they also work with autocommit off.
func (s *shop) exec(statement string) {
	s.t.Helper()
	begun, err := s.DB.BeginTx(s.t.Context(), nil)
	must(s.t, err)
	defer begun.Rollback()
	_, err = begun.Exec(statement)
	must(s.t, cmp.Or(err, begun.Commit()))
}

func (s *shop) column(ctx context.Context, query string) (values []string, _ error) {
	begun, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer begun.Rollback()
	rows, err := begun.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var v string
		if err := rows.Scan(&v); err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, rows.Err()
}

// gives reports how a query's single column differs from want, ignoring order.
func (s *shop) gives(query string, want ...string) error {
	got, err := s.column(s.t.Context(), query)
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("%s gives %q, want %q", query, got, want)
	}
	return err
}

func (s *shop) await(query string, want ...string) {
	s.t.Helper()
	s.WaitFor("the database", func() error { return s.gives(query, want...) })
}

// expectRows checks that a table has exactly one row for each key, and no other.
func (s *shop) expectRows(table string, keys ...string) {
	s.t.Helper()
	items, err := s.column(s.t.Context(), `SELECT item FROM `+table)
	must(s.t, err)
	for i, item := range items {
		key, err := hex.DecodeString(item)
		must(s.t, err)
		items[i] = string(key)
	}
	if slices.Sort(items); !slices.Equal(items, slices.Sorted(slices.Values(keys))) {
		s.t.Errorf("%s has\n%q, want\n%q", table, items, slices.Sorted(slices.Values(keys)))
	}
}

// awaitClosedCases waits until billing has no case that is open or dead.
func (s *shop) awaitClosedCases() {
	s.t.Helper()
	s.WaitFor("the cases to close", func() error {
		for _, c := range s.billing.Cases() {
			if c.State != "closed" {
				return fmt.Errorf("a case is %+v", c)
			}
		}
		return nil
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}
