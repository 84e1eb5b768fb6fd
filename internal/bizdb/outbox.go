package bizdb

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// The states of an outbox row that the broker has not confirmed.
const (
	Pending = "pending"
	Failed  = "failed"
)

// pageRows is how many rows one statement lists or requeues.
const pageRows = 2000

// OutboxFilter selects unpublished outbox rows. An empty field matches every row.
type OutboxFilter struct {
	State, Topic string
	Keys         []string
}

// Check rejects an invalid topic or key, because a driver could alter such a value so that it matches other rows.
func (f OutboxFilter) Check() (err error) {
	if f.Topic != "" {
		err = wire.CheckTopic(f.Topic)
	}
	for _, key := range f.Keys {
		err = cmp.Or(err, wire.CheckKey(key))
	}
	return err
}

// OutboxRow describes an outbox row, without its headers and body.
type OutboxRow struct {
	ID       int64     `json:"id"`
	Topic    string    `json:"topic"`
	Key      string    `json:"key"`
	State    string    `json:"state"`
	Refusals int       `json:"refusals"`
	SentAt   time.Time `json:"sent_at"`
	// DueAt is when a sweep may next try the row.
	DueAt time.Time `json:"due_at"`
	Cause string    `json:"cause,omitempty"`
}

// ListOutbox returns a page of the matching rows whose id is greater than after, oldest first. The page after the
// last one is empty.
func ListOutbox(ctx context.Context, db *sql.DB, f OutboxFilter, after int64) ([]OutboxRow, error) {
	if err := f.Check(); err != nil {
		return nil, err
	}
	return result(ctx, db, inspect, func(ctx context.Context, tx *Tx) ([]OutboxRow, error) {
		return tx.dialect.list(ctx, tx, f, after)
	})
}

// RequeueOutbox makes a topic's failed rows pending and due now, and resets their tries. If keys are given, it
// changes only those rows. It returns the number of changed rows, even after an error.
func RequeueOutbox(ctx context.Context, db *sql.DB, topic string, keys []string) (total int, err error) {
	f := OutboxFilter{State: Failed, Topic: topic, Keys: keys}
	if err := cmp.Or(wire.CheckTopic(topic), f.Check()); err != nil {
		return 0, err
	}
	// Paging by ID ensures that the loop ends, even if rows fail again in the meantime.
	for last := int64(0); ; {
		ids, err := result(ctx, db, Housekeep, func(ctx context.Context, tx *Tx) ([]int64, error) {
			return tx.dialect.requeue(ctx, tx, f, last)
		})
		total += len(ids)
		if err != nil || len(ids) < pageRows {
			return total, err
		}
		last = slices.Max(ids)
	}
}
