package bizdb

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/wire"
)

// ordering is a dialect's SQL for the tables of [Ordering]. The first two methods run in the user's transaction.
type ordering interface {
	// lockLatest locks the row of an ordering key, which it creates if necessary, and returns the row's JSON.
	lockLatest(ctx context.Context, tx *Tx, domain wire.Domain, key string) (string, error)
	// advance remembers the order of m, and stores latest in the locked row. If m's key is already remembered, it
	// changes nothing and returns the first order.
	advance(ctx context.Context, tx *Tx, m wire.Message, latest wire.Latest) (first string, err error)
	orderedKeys(ctx context.Context, tx *Tx, topic string, keys []string) ([]string, error)
	purgeOrderedKeys(ctx context.Context, tx *Tx, retention time.Duration) (more bool, err error)
}

// OrderLimitError means that a send was refused before it had changed any order.
type OrderLimitError struct{ error }

// IsNotAllowed reports whether err means that this user cannot create a table here, for example for lack of a
// privilege, or because the server is read-only.
func IsNotAllowed(err error) bool { return isMissingOrDenied(err) || outage.ReadOnly(err) }

func isMissingOrDenied(err error) bool {
	return slices.Contains([]string{undefinedTable, insufficientPrivilege}, outage.SQLState(err)) ||
		isMySQL(err, errNoSuchTable) || isMySQL(err, errTableAccessDenied)
}

// order completes the Order of each message that has one. The messages must be of one topic. The lock on each ordering
// key lasts until the transaction ends, so the positions are in commit order.
func (tx *Tx) order(ctx context.Context, batch []Outgoing) error {
	var ordered []*wire.Message
	for i := range batch {
		if batch[i].Order != nil {
			ordered = append(ordered, &batch[i].Message)
		}
	}
	if len(ordered) == 0 {
		return nil
	}
	// All calls lock in the same order, so two of them cannot deadlock.
	slices.SortStableFunc(ordered, func(a, b *wire.Message) int { return strings.Compare(a.Order.Key, b.Order.Key) })
	latest, err := tx.lockAll(ctx, ordered)
	for i := 0; err == nil && i < len(ordered); i++ {
		err = tx.place(ctx, ordered[i], latest)
	}
	if isMissingOrDenied(err) {
		return fmt.Errorf(`an ordering key needs the tables backstop_ordering and backstop_ordered_keys; call upstream.Migrate `+
			`or apply the SQL that "backstop schema ordering" prints, and grant SELECT, INSERT, UPDATE and DELETE on them: %w`, err)
	}
	return err
}

// lockAll locks the messages' ordering keys, and checks the limits before anything is changed.
func (tx *Tx) lockAll(ctx context.Context, ordered []*wire.Message) (map[string]wire.Latest, error) {
	all := map[string]wire.Latest{}
	for _, m := range ordered {
		latest, locked := all[m.Order.Key]
		if !locked {
			text, err := tx.dialect.lockLatest(ctx, tx, wire.DomainOf(m.Topic), m.Order.Key)
			if err == nil {
				err = json.Unmarshal([]byte(text), &latest)
			}
			if err != nil {
				return nil, fmt.Errorf("lock ordering key %q: %w", m.Order.Key, err)
			}
			all[m.Order.Key] = latest
		}
		_, next := latest.Append(*m)
		if err := next.Check(); err != nil {
			return nil, OrderLimitError{fmt.Errorf("ordering key %q: %w", m.Order.Key, err)}
		}
	}
	return all, nil
}

// place makes m the latest message of its ordering key. A repeated key keeps its first place instead. Otherwise the
// sends A, B, A would make A and B wait for each other.
func (tx *Tx) place(ctx context.Context, m *wire.Message, all map[string]wire.Latest) error {
	order, next := all[m.Order.Key].Append(*m)
	m.Order = &order
	switch first, err := tx.dialect.advance(ctx, tx, *m, next); {
	case err != nil:
		return fmt.Errorf("record the order of key %q: %w", m.Key, err)
	case first != "":
		m.Order, err = wire.ReadOrder(first)
		return err
	}
	all[order.Key] = next
	return nil
}

// rowHeaders returns the headers to store in the outbox. They include the order, so the table needs no column for it.
// A release that does not know ordering refuses such a row, and so cannot publish it without its order.
func (o Outgoing) rowHeaders() map[string]string {
	if o.Order == nil {
		return o.Headers
	}
	headers := map[string]string{wire.HeaderOrder: o.Order.Encode()}
	maps.Copy(headers, o.Headers)
	return headers
}

// takeOrder is the reverse of [Outgoing.rowHeaders].
func (o *Outgoing) takeOrder() (err error) {
	if text, ordered := o.Headers[wire.HeaderOrder]; ordered {
		delete(o.Headers, wire.HeaderOrder)
		o.Order, err = wire.ReadOrder(text)
	}
	return err
}

// OrderedKeys returns those of a topic's keys that were recently sent with an ordering key. A service that cannot read
// the table has sent none.
func OrderedKeys(ctx context.Context, db *sql.DB, topic string, keys []string) ([]string, error) {
	found, err := result(ctx, db, inspect, func(ctx context.Context, tx *Tx) ([]string, error) {
		return tx.dialect.orderedKeys(ctx, tx, topic, keys)
	})
	if isMissingOrDenied(err) {
		return nil, nil
	}
	return found, err
}

// PurgeOrderedKeys forgets the keys that are older than the retention, in small batches.
func PurgeOrderedKeys(ctx context.Context, db *sql.DB, retention time.Duration) error {
	return inBatches(ctx, db, func(ctx context.Context, tx *Tx) (bool, error) {
		return tx.dialect.purgeOrderedKeys(ctx, tx, retention)
	})
}
