package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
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
}

var workloads = []workload{
	{Name: "small", Senders: 64, BodyBytes: 256},
	{Name: "large", Senders: 64, BodyBytes: 4096},
	{Name: "hot-row", Senders: 16, BodyBytes: 256, HotRow: true},
	{Name: "paced", Senders: 64, BodyBytes: 256, Pace: 250},
	{Name: "mysql", Senders: 64, BodyBytes: 256, MySQL: true},
	{Name: "mysql-paced", Senders: 64, BodyBytes: 256, Pace: 250, MySQL: true},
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
