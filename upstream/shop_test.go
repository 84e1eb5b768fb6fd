package upstream_test

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestMain(m *testing.M) {
	testproc.Serve(testproc.Roles{"pay": runPay, "flood": runFlood, "send": runSender})
	m.Run()
}

const (
	checkAfter = 300 * time.Millisecond
	// never is longer than any test.
	never = time.Hour

	shopTables = `
		CREATE TABLE orders (key text PRIMARY KEY, cents integer NOT NULL, paid_at timestamptz NOT NULL DEFAULT now());
		CREATE TABLE invoices (key text NOT NULL, cents integer NOT NULL)`
)

// Order is the body of a message.
type Order struct {
	ID    string
	Cents int
}

func order(key string) backstop.Message[Order] {
	return backstop.Message[Order]{Key: key, Body: Order{ID: key, Cents: 250}}
}

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s-%04d", prefix, i)
	}
	return keys
}

// way is a way to send. A replica uses one of the first two.
type way string

const (
	guarded     way = "guarded"
	stored      way = "stored"
	joined      way = "joined"
	delayedInTx way = "delayed-in-tx"
	afterCommit way = "after-commit"
	delayedSend way = "delayed"
	async       way = "async"
	rapidSend   way = "rapid"
)

// replica is one replica of the shop's upstream.
type replica struct {
	*upstream.Upstream
	db   *sql.DB
	paid *upstream.Topic[Order]
}

func newReplica(up *upstream.Upstream, db *sql.DB, topic string, w way) (*replica, error) {
	paid, err := upstream.NewTopic(up, upstream.TopicConfig[Order]{Name: topic, Load: loader(db), ListKeys: lister(db), Stored: w == stored})
	return &replica{Upstream: up, db: db, paid: paid}, err
}

// pay commits orders in one transaction.
func (p *replica) pay(ctx context.Context, keys ...string) error {
	return backstop.InTx(ctx, p.db, func(tx *backstop.Tx) error { return p.payIn(ctx, tx, keys...) })
}

func (p *replica) payIn(ctx context.Context, tx *backstop.Tx, keys ...string) error {
	if _, err := tx.ExecContext(ctx, `INSERT INTO orders (key, cents) SELECT json_array_elements_text($1::text::json), 250`, asJSON(keys)); err != nil {
		return err
	}
	msgs := make([]backstop.Message[Order], len(keys))
	for i, key := range keys {
		msgs[i] = order(key)
	}
	return p.paid.SendTx(ctx, tx, msgs...)
}

func loader(db *sql.DB) func(context.Context, []string) ([]backstop.Message[Order], error) {
	return func(ctx context.Context, keys []string) ([]backstop.Message[Order], error) {
		found, err := column(ctx, db, `SELECT key FROM orders WHERE key IN (SELECT json_array_elements_text($1::text::json))`, asJSON(keys))
		msgs := make([]backstop.Message[Order], len(found))
		for i, key := range found {
			msgs[i] = order(key)
		}
		return msgs, err
	}
}

func lister(db *sql.DB) func(context.Context, time.Time, time.Time) ([]string, error) {
	return func(ctx context.Context, since, until time.Time) ([]string, error) {
		return column(ctx, db, `SELECT key FROM orders WHERE paid_at >= $1 AND paid_at < $2`, since, until)
	}
}

func asJSON[T any](v T) string {
	text, _ := json.Marshal(v) // the tests' own values cannot fail
	return string(text)
}

func column(ctx context.Context, db *sql.DB, query string, args ...any) ([]string, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var v string
		if err := rows.Scan(&v); err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, rows.Err()
}

// shop is a system with the topic orders.paid and its group billing, which
// writes an invoice for each message.
type shop struct {
	*backstoptest.System
	t       testing.TB
	topic   string
	billing *backstoptest.Group
	// pgx connects to the same schema as DB, which uses pgdriver.
	pgx  *sql.DB
	link *broker.Link
}

// withoutReceipts keeps a message that one queue refuses from being left to a case.
var withoutReceipts = []topology.Group{{Name: "robot", NoReceipts: true}}

type shopConfig struct {
	moreGroups             []topology.Group
	checkAfter             time.Duration
	brokerURL, databaseURL string
	more                   []topology.Topic
}

func startShop(t testing.TB, cfg shopConfig) *shop {
	t.Helper()
	sys := backstoptest.New(t, backstoptest.Config{
		Grace: time.Second, BrokerURL: cfg.brokerURL, DatabaseURL: cfg.databaseURL,
		Topics: append(cfg.more, topology.Topic{
			Name: "orders.paid", Upstream: "shop", Groups: append(cfg.moreGroups, topology.Group{Name: "billing"}),
			CheckAfter: cmp.Or(cfg.checkAfter, checkAfter), MaxResends: new(100),
		}),
	})
	s := &shop{System: sys, t: t, topic: sys.Topic("orders.paid"), billing: sys.Group("orders.paid", "billing"), pgx: openPgx(t, sys.DatabaseURL)}
	dialer, err := broker.NewDialer(sys.BrokerURL, nil)
	must(t, err)
	s.link = dialer.Link("test")
	t.Cleanup(s.link.Close)
	s.exec(shopTables)
	return s
}

func openPgx(t testing.TB, url string) *sql.DB {
	t.Helper()
	db, err := sql.Open("pgx", url)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// drivers returns the shop's database through each driver.
func (s *shop) drivers() map[string]*sql.DB {
	return map[string]*sql.DB{"pgdriver": s.DB, "pgx": s.pgx}
}

// replica starts a replica, which takes over the resend endpoint. Unless cfg sets a timeout, the replica waits for
// the broker however busy the machine is.
func (s *shop) replica(w way, cfg upstream.Config) *replica {
	s.t.Helper()
	cfg.DB, cfg.GuardTimeout = cmp.Or(cfg.DB, s.pgx), cmp.Or(cfg.GuardTimeout, time.Minute)
	p, err := newReplica(s.Upstream(cfg), cfg.DB, s.topic, w)
	must(s.t, err)
	s.WaitFor("the upstream to be ready", p.Ready)
	return p
}

// leaveRows commits stored orders that nobody publishes, and that are due for a sweep.
func (s *shop) leaveRows(topic string, keys ...string) {
	s.t.Helper()
	up, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Outbox: upstream.OutboxConfig{SweepEvery: never}})
	must(s.t, err)
	idle, err := newReplica(up, s.DB, topic, stored)
	must(s.t, err)
	must(s.t, idle.pay(s.t.Context(), keys...))
	s.makeRowsDue()
}

// makeRowsDue simulates that SweepEvery has passed.
func (s *shop) makeRowsDue() {
	s.t.Helper()
	s.exec(`UPDATE backstop_outbox SET due_at = now() WHERE state = 'pending' AND due_at > now() + interval '30 minutes'`)
}

func (s *shop) startBilling() (stop func()) {
	s.t.Helper()
	return s.Consume(func(c *consumer.Consumer) error {
		return consumer.HandleTx(c, consumer.Subscription[Order]{Topic: s.topic, Group: "billing"},
			func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[Order]) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES ($1, $2)`, d.Body.ID, d.Body.Cents)
				return err
			})
	})
}

func (s *shop) exec(statement string, args ...any) {
	s.t.Helper()
	_, err := s.pgx.ExecContext(s.t.Context(), statement, args...)
	must(s.t, err)
}

// messageDB fills in the schema of the message DB where a statement says ?schema.
func (s *shop) messageDB(statement string) string {
	return strings.ReplaceAll(statement, "?schema", s.MessageDB.Schema)
}

// gives reports how a query's single column differs from want, ignoring order.
func (s *shop) gives(query string, want ...string) error {
	got, err := column(s.t.Context(), s.pgx, s.messageDB(query))
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("%s gives %q, want %q", query, got, want)
	}
	return err
}

func (s *shop) expect(query string, want ...string) {
	s.t.Helper()
	if err := s.gives(query, want...); err != nil {
		s.t.Error(err)
	}
}

func (s *shop) await(query string, want ...string) {
	s.t.Helper()
	s.WaitFor("the database", func() error { return s.gives(query, want...) })
}

// expectBilled waits for the keys' receipts. Exactly these orders must then be
// committed, each with one invoice.
func (s *shop) expectBilled(keys ...string) {
	s.t.Helper()
	s.billing.WaitForReceipt(keys...)
	s.expect(`SELECT key FROM orders`, keys...)
	s.expect(`SELECT key FROM invoices`, keys...)
}

func (s *shop) expectVoid(key string) {
	s.t.Helper()
	if c := s.billing.WaitForCase(key, "closed"); c.Outcome != "void" || c.Attempts != 0 {
		s.t.Errorf("the case is %+v, want it void with no attempt spent", c)
	}
}

func (s *shop) depth() (int, error) {
	depth, err := s.link.Depth(s.t.Context(), topology.Queue(s.topic, "billing"))
	return depth.Ready, err
}

// awaitDepth waits until at least n messages are in billing's queue, and returns how many.
func (s *shop) awaitDepth(n int) (got int) {
	s.t.Helper()
	s.WaitFor("billing's queue", func() (err error) {
		if got, err = s.depth(); err == nil && got < n {
			err = fmt.Errorf("it holds %d messages, want %d", got, n)
		}
		return err
	})
	return got
}

// lose waits for n messages in billing's queue, and deletes them.
func (s *shop) lose(n int) {
	s.t.Helper()
	s.awaitDepth(n)
	s.billing.PurgeQueue()
}

// refuse makes the broker nack a topic's messages until restore is called. It binds a full queue next to the
// groups' queues, which still receive each message.
func (s *shop) refuse(topic string) (restore func()) {
	s.t.Helper()
	queue := topic + ".full"
	must(s.t, s.link.Do(s.t.Context(), func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, false, false, true, false, amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
		domain, _, _ := strings.Cut(topic, ".")
		return errors.Join(err, ch.QueueBind(queue, topic, "backstop."+domain+".messages", false, nil))
	}))
	return func() {
		must(s.t, s.link.Do(s.t.Context(), func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(queue, false, false, false)
			return err
		}))
	}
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

// background starts fn, and returns a function that waits for its result.
func background(fn func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return func() error { return <-result }
}

// collector collects values from several goroutines.
type collector[T any] struct {
	mu     sync.Mutex
	values []T
}

func (l *collector[T]) add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values = append(l.values, v)
}

func (l *collector[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.values)
}

// await waits for at least n values.
func (l *collector[T]) await(s *shop, n int) []T {
	s.t.Helper()
	s.WaitFor(fmt.Sprintf("%d of %T", n, *new(T)), func() error {
		if got := len(l.all()); got < n {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
	return l.all()
}

// logLines is a log destination that a test can search.
type logLines struct{ collector[string] }

func (l *logLines) Write(line []byte) (int, error) {
	l.add(string(line))
	return len(line), nil
}

func (l *logLines) String() string { return strings.Join(l.all(), "") }
