package bizdb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// A SQL send is an outbox row that a program wrote with backstop_send or with a plain INSERT. Nothing has validated
// it, and it lacks its topic's adopted exchange. So its due_at is in sqlSendYear or later, where no sweep of any
// release looks. Only [OutboxTable.TakeSQLSends] does. An invalid row fails, and keeps that due_at.
const sqlSendYear = 9000

// sqlBatchRows is larger than a sweep's batch, because each batch waits for the broker. From 1,000 values,
// MariaDB turns an IN list into a subquery.
const sqlBatchRows = 900

// maxSQLSend is the size above which a row is certainly invalid, and is not read.
const maxSQLSend = wire.MaxBody + 1<<20

// isSQLSend is the condition for a SQL send, in both dialects.
var isSQLSend = fmt.Sprintf(`due_at >= '%d-01-01 00:00:00'`, sqlSendYear)

// errNoTopic is stored as a cause, and later compared, so its text must not change.
var errNoTopic = errors.New("unknown topic: add it to backstop.yaml, and the row is then published")

// sqlSendDialect is the part of a [dialect] for SQL sends.
type sqlSendDialect interface {
	acceptsSQLSends(ctx context.Context, tx *Tx) (bool, error)
	enableSQLSends(ctx context.Context, db *sql.DB) error
	// lockSQLSends locks up to sqlBatchRows pending SQL sends, oldest first.
	lockSQLSends(ctx context.Context, tx *Tx) ([]sqlSend, error)
	deleteRows(ctx context.Context, tx *Tx, ids []int64) error
	leaveToSweep(ctx context.Context, tx *Tx, ids []int64, via wire.Via, wait time.Duration) error
	markInvalid(ctx context.Context, tx *Tx, ids []int64, cause string) error
	// topicsFailedWith returns the topics of the SQL sends that failed with this cause.
	topicsFailedWith(ctx context.Context, tx *Tx, cause string) ([]string, error)
}

// sqlSend has the values of a row that are checked before the whole row is read.
type sqlSend struct {
	id, size, headerBytes int64
	badDelay              bool
}

// maxHeadersText is more than valid headers need as JSON, even if every character is escaped.
const maxHeadersText = 8 * wire.MaxHeaders

func scanSQLSend(row Row, s *sqlSend) error {
	return row.Scan(&s.id, &s.size, &s.headerBytes, &s.badDelay)
}

// check refuses a row that is too large to read, or whose time may be unreadable.
func (s sqlSend) check() error {
	switch {
	case s.headerBytes > maxHeadersText:
		return fmt.Errorf("the headers have %d bytes and the limit is %d; move data into the body", s.headerBytes, wire.MaxHeaders)
	case s.size > maxSQLSend:
		return fmt.Errorf("the row has %d bytes and the limit of a body is %d; store it elsewhere and send a reference",
			s.size, wire.MaxBody)
	case s.badDelay:
		return errors.New("not_before is more than a year after the send, or before the year 2000; correct the delay")
	}
	return nil
}

// route gives a SQL send its topic's adopted exchange, or sets Err. It is stricter than a sweep, which also accepts an
// order, because the library may write one.
func (o *Outgoing) route(routes Routes) {
	via, known := routes[o.Topic]
	switch {
	case o.Order != nil:
		o.Err = fmt.Errorf("header %q is reserved for Backstop; choose another name", wire.HeaderOrder)
	case !known:
		o.Err = cmp.Or(o.Err, errNoTopic)
	}
	o.Via = via
}

// Routes maps each known topic to its adopted exchange, or to the zero Via.
type Routes map[string]wire.Via

// SQLBatch is a batch of SQL sends.
type SQLBatch struct {
	// Invalid rows have only RowID and Err.
	Valid, Invalid []Outgoing
	// More is set if the batch was full.
	More bool
}

// TakeSQLSends locks a batch of SQL sends, and passes the valid ones to publish, with their exchanges filled in.
// publish returns the IDs that the broker has confirmed, well within housekeepIdle. Those rows are deleted. The other
// valid rows become ordinary rows, for any sweep to publish, and the invalid ones are marked as failed.
//
// All this is one transaction, so a row is usually written only once more, and needs no lease.
func (t OutboxTable) TakeSQLSends(ctx context.Context, routes Routes, publish func([]Outgoing) []int64) (SQLBatch, error) {
	return result(ctx, t.DB, Housekeep, func(ctx context.Context, tx *Tx) (SQLBatch, error) {
		b, err := readSQLSends(ctx, tx, routes)
		if err != nil {
			return b, err
		}
		confirmed := publish(b.Valid)
		slices.Sort(confirmed)
		byVia, byCause := map[wire.Via][]int64{}, map[string][]int64{}
		for _, o := range b.Valid {
			if _, ok := slices.BinarySearch(confirmed, o.RowID); !ok {
				byVia[o.Via] = append(byVia[o.Via], o.RowID)
			}
		}
		for _, o := range b.Invalid {
			cause := wire.CleanCause(o.Err.Error())
			byCause[cause] = append(byCause[cause], o.RowID)
		}
		for via, ids := range byVia {
			if err := tx.dialect.leaveToSweep(ctx, tx, ids, via, t.SweepEvery); err != nil {
				return b, err
			}
		}
		for cause, ids := range byCause {
			if err := tx.dialect.markInvalid(ctx, tx, ids, cause); err != nil {
				return b, err
			}
		}
		if len(confirmed) == 0 {
			return b, nil
		}
		return b, tx.dialect.deleteRows(ctx, tx, confirmed)
	})
}

func readSQLSends(ctx context.Context, tx *Tx, routes Routes) (b SQLBatch, err error) {
	locked, err := tx.dialect.lockSQLSends(ctx, tx)
	if err != nil {
		return b, err
	}
	var (
		ids   []int64
		bytes int64
	)
	for _, s := range locked {
		if err := s.check(); err != nil {
			b.Invalid = append(b.Invalid, Outgoing{RowID: s.id, Err: err})
		} else if bytes < batchBytes {
			ids, bytes = append(ids, s.id), bytes+s.size
		}
	}
	b.More = len(locked) == sqlBatchRows || bytes >= batchBytes
	if len(ids) == 0 {
		return b, nil
	}
	rows, err := tx.dialect.readPending(ctx, tx, ids)
	for _, o := range rows {
		o.route(routes)
		if o.Err != nil {
			b.Invalid = append(b.Invalid, Outgoing{RowID: o.RowID, Err: o.Err})
			continue
		}
		b.Valid = append(b.Valid, o)
	}
	return b, err
}

// RequeueKnown requeues the SQL sends that failed because their topic was unknown, if routes has it now.
func (t OutboxTable) RequeueKnown(ctx context.Context, routes Routes) error {
	topics, err := result(ctx, t.DB, inspect, func(ctx context.Context, tx *Tx) ([]string, error) {
		return tx.dialect.topicsFailedWith(ctx, tx, errNoTopic.Error())
	})
	for _, topic := range topics {
		if _, known := routes[topic]; known && err == nil {
			_, err = RequeueOutbox(ctx, t.DB, topic, nil)
		}
	}
	return err
}

// WithSQLSends returns the outbox with the SQL of [EnableSQLSends] added, for printing.
func WithSQLSends(outbox Table) Table {
	outbox.PostgreSQL += postgresSendSQL
	outbox.MySQL += mysqlSendSQL
	return outbox
}

// AcceptsSQLSends reports whether db has what a SQL send needs. An outbox of the first release does not.
func AcceptsSQLSends(ctx context.Context, db *sql.DB) (bool, error) {
	return result(ctx, db, inspect, func(ctx context.Context, tx *Tx) (bool, error) {
		return tx.dialect.acceptsSQLSends(ctx, tx)
	})
}

// EnableSQLSends adds what a SQL send needs to an existing outbox. Many processes may call it at the same time.
func EnableSQLSends(ctx context.Context, db *sql.DB) error {
	if accepts, err := AcceptsSQLSends(ctx, db); err != nil || accepts {
		return err
	}
	return knownDialect(db).enableSQLSends(ctx, db)
}

// IsSQLSend reports whether the row is a SQL send. Its DueAt then has no meaning.
func (r OutboxRow) IsSQLSend() bool { return r.DueAt.Year() >= sqlSendYear }
