package bizdb

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// GroupInbox is one group's rows of backstop_inbox.
type GroupInbox struct {
	DB           *sql.DB
	Topic, Group string
	Retention    time.Duration
	// IdleTimeout is how long a handler's transaction may run no statement. The server then ends the transaction,
	// which unlocks the row of a consumer that is frozen or has silently lost its connection.
	IdleTimeout time.Duration
	// BeginNative, if set, runs a handler's transaction in place of DB.
	BeginNative func(context.Context, func(*Tx) error) error

	// recent is a Duration. No row of a younger message has been purged, so MySQL skips the read of the marker row.
	recent atomic.Int64
}

// InboxOf returns the inbox that consumer.HandleTx has added to a *consumer.Consumer. Package consumer sets it, so that
// an adapter can set [GroupInbox.BeginNative] without any public API for that.
var InboxOf func(consumer any, topic, group string) *GroupInbox

// Begin runs fn in a handler's transaction.
func (in *GroupInbox) Begin(ctx context.Context, fn func(*Tx) error) error {
	if in.BeginNative != nil {
		return in.BeginNative(ctx, fn)
	}
	return Begin(ctx, in.DB, nil, fn)
}

// Record adds a row for m, and reports in fresh whether m had none. If another transaction is adding the same row,
// Record waits for it. The result tooOld means that an earlier row of m may have been purged.
//
// A row's time is never earlier than its message's SentAt, even if the sender's clock is wrong. So a message whose row
// was purged always counts as too old.
func (in *GroupInbox) Record(ctx context.Context, tx *Tx, m wire.Message) (fresh, tooOld bool, err error) {
	return tx.session.record(ctx, in, m)
}

// InboxRow identifies one of a group's rows: a message and its generation.
type InboxRow struct {
	wire.MessageID
	Generation int
}

// Rows returns the group's rows for the given messages, which may be of any topic. It runs one statement outside any
// transaction, so behind a proxy that reads from replicas it can miss a new row.
func (in *GroupInbox) Rows(ctx context.Context, ids []wire.MessageID) ([]InboxRow, error) {
	d := knownDialect(in.DB)
	if d == nil {
		return in.CurrentRows(ctx, ids)
	}
	ctx, cancel := context.WithTimeout(ctx, housekeepTimeout)
	defer cancel()
	return d.inboxRows(ctx, sqlQuerier{in.DB}, in.Group, ids)
}

// CurrentRows is slower than [GroupInbox.Rows], and misses no committed row.
func (in *GroupInbox) CurrentRows(ctx context.Context, ids []wire.MessageID) ([]InboxRow, error) {
	return result(ctx, in.DB, inspect, func(ctx context.Context, tx *Tx) ([]InboxRow, error) {
		return tx.dialect.inboxRows(ctx, tx.driver, in.Group, ids)
	})
}

// queryInboxRows joins one query for each of ids. Each query returns its index and a generation.
func queryInboxRows(ctx context.Context, q Querier, ids []wire.MessageID, queries []string, args ...any) ([]InboxRow, error) {
	return queryAll(ctx, q, func(row Row, r *InboxRow) error {
		var i int
		err := row.Scan(&i, &r.Generation)
		r.MessageID = ids[i]
		return err
	}, strings.Join(queries, " UNION ALL "), args...)
}

// CommittedInPart reports whether the transaction that failed with err has still committed m's row. That happens on
// MySQL if a statement commits implicitly.
func (in *GroupInbox) CommittedInPart(ctx context.Context, m wire.Message, err error) bool {
	if !errors.Is(err, errEndedEarly) {
		return false
	}
	found, _ := result(context.WithoutCancel(ctx), in.DB, inspect, func(ctx context.Context, tx *Tx) (bool, error) {
		return mysql{}.inInbox(ctx, tx, in, m)
	})
	return found
}

// Purge deletes old rows in small batches. Each batch also advances the time of the marker row, which has the empty
// key, to the time of the newest deleted row.
func (in *GroupInbox) Purge(ctx context.Context) error {
	return inBatches(ctx, in.DB, func(ctx context.Context, tx *Tx) (bool, error) { return tx.dialect.purgeInbox(ctx, tx, in) })
}

// CheckInbox checks that the inbox can be written, and reports whether its transaction began. The statement writes
// no row, but needs the same table, privileges and writable server as [GroupInbox.Record].
func CheckInbox(ctx context.Context, db *sql.DB) (began bool, err error) {
	err = Housekeep(ctx, db, func(ctx context.Context, tx *Tx) error {
		began = true
		return tx.dialect.checkInbox(ctx, tx)
	})
	return began, err
}
