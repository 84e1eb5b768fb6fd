package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

// workload says what the senders do. Each commits one business row and emits one message.
type workload struct {
	Name      string
	Senders   int
	BodyBytes int
	// HotRow makes each transaction end with an update of the same row.
	HotRow bool
	// Pace, unless zero, is the number of transactions started each second.
	Pace int
	// MySQL makes the business database MySQL or MariaDB.
	MySQL bool
	// NoDB leaves out the business transaction.
	NoDB bool
	// Inbox makes the handler write one row, exactly once.
	Inbox bool
	// Sustained keeps the default check_after. The clock starts once checks are arriving, and does not wait for the
	// last ones.
	Sustained bool
	// Receipts is the number of receipts that the message DB has at the start.
	Receipts int
	// Duration and Rounds, unless zero, replace the flags of those names.
	Duration time.Duration
	Rounds   int
	// Only, unless empty, lists the contenders that can take part.
	Only []string
}

func (w workload) runs(contender string) bool {
	return len(w.Only) == 0 && !slices.Contains(orderingContenders, contender) || slices.Contains(w.Only, contender)
}

// onMySQL leaves out pgx and River, which have no driver for MySQL, and Watermill, which is set up only for PostgreSQL.
var onMySQL = []string{
	"limit", "after-commit", "guarded", "stored", "joined", "after-commit-packed", "guarded-packed",
	"sql", "sql-packed", "sql-http", "outbox",
}

var workloads = []workload{
	{Name: "small", Senders: 64, BodyBytes: 256},
	{Name: "large", Senders: 64, BodyBytes: 4096},
	{Name: "hot-row", Senders: 16, BodyBytes: 256, HotRow: true},
	{Name: "paced", Senders: 64, BodyBytes: 256, Pace: 250},
	{Name: "no-db", Senders: 64, BodyBytes: 256, NoDB: true, Only: []string{"limit", "after-commit", "after-commit-packed"}},
	{Name: "inbox", Senders: 64, BodyBytes: 256, Inbox: true, Only: []string{"limit", "guarded", "guarded-packed", "outbox"}},
	{Name: "mysql", Senders: 64, BodyBytes: 256, MySQL: true, Only: onMySQL},
	{Name: "mysql-paced", Senders: 64, BodyBytes: 256, Pace: 250, MySQL: true, Only: onMySQL},
	{Name: "entities", Senders: 64, BodyBytes: 256, Only: orderingContenders},
	{Name: "mysql-entities", Senders: 64, BodyBytes: 256, MySQL: true, Only: orderingContenders},
}

// sustained is the workload "small" as a service that has run for a long time would see it.
func sustained(duration time.Duration, receipts int) workload {
	return workload{
		Name: "sustained", Senders: 64, BodyBytes: 256, Sustained: true, Receipts: receipts,
		Duration: duration, Rounds: 1, Only: []string{"limit", "guarded"},
	}
}

const (
	businessTables = `
		CREATE TABLE orders (id bigint PRIMARY KEY, customer text NOT NULL, cents integer NOT NULL, paid_at timestamptz NOT NULL DEFAULT now());
		CREATE TABLE stock (sold bigint NOT NULL);
		INSERT INTO stock VALUES (0)`
	keyPrefix = "order-"
)

// order is a business row's id.
type order int

func (o order) key() string { return keyPrefix + strconv.Itoa(int(o)) }

func orderOf(key string) (order, error) {
	n, err := strconv.Atoi(strings.TrimPrefix(key, keyPrefix))
	return order(n), err
}

// noise is text that does not compress.
var noise = func() string {
	random := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it cannot fail
	return base64.StdEncoding.EncodeToString(random)
}()

func (w workload) body(o order) json.RawMessage {
	const end = `"}`
	body := fmt.Appendf(make([]byte, 0, w.BodyBytes), `{"id":%d,"note":"`, o)
	from := int(o) * 61 % (len(noise) - w.BodyBytes)
	return append(append(body, noise[from:from+w.BodyBytes-len(body)-len(end)]...), end...)
}

// execer is a transaction of database/sql, pgx or Backstop.
type execer[R any] func(ctx context.Context, query string, args ...any) (R, error)

// write is the body of every contender's transaction. It updates the hot row last, to hold that lock briefly.
func write[R any](ctx context.Context, w workload, o order, exec execer[R], emit func() error) error {
	values := `($1, $2, $3)`
	if w.MySQL {
		values = `(?, ?, ?)`
	}
	_, err := exec(ctx, `INSERT INTO orders (id, customer, cents) VALUES `+values,
		int64(o), "customer-"+strconv.Itoa(int(o)%1000), 1250)
	if err != nil {
		return err
	}
	if err := emit(); err != nil || !w.HotRow {
		return err
	}
	_, err = exec(ctx, `UPDATE stock SET sold = sold + 1`)
	return err
}
