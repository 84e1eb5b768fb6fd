package bizdb

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// One statement writes or claims at most batchRows rows, and adds no more rows once it has batchBytes.
	batchRows  = 500
	batchBytes = 8 << 20
	purgeBatch = 2000
	// maxRetryWait is the longest back-off of a failed row.
	maxRetryWait = 30 * time.Second
	// maxCountedRows limits how many rows of each state a count reads.
	maxCountedRows = 100_000
)

// OutboxTable runs a sender's statements on backstop_outbox. The settings are those of upstream.OutboxConfig.
type OutboxTable struct {
	DB                    *sql.DB
	SweepEvery, Retention time.Duration
	Tries                 int
	Locks                 *LockProbe
}

// Outgoing is an encoded message with the other values that the outbox stores for it.
type Outgoing struct {
	wire.Message
	NotBefore time.Time
	RowID     int64 // 0 if the message is not in the outbox
	// Err is why a claimed row is not published: the broker refused it, or someone edited it and made it invalid.
	Err error
}

// Delayed reports whether the message has a NotBefore time.
func (o Outgoing) Delayed() bool { return !o.NotBefore.IsZero() }

// validate completes a row that was read from the outbox, and sets Err if it is not a valid message.
func (o *Outgoing) validate(headers []byte) {
	o.Err = cmp.Or(o.Err, o.readHeaders(headers), o.takeOrder(),
		wire.CheckTopic(o.Topic), wire.CheckAdopted(o.Via.Exchange), o.Via.CheckRoute(), o.Validate())
}

// readHeaders sets Headers from a row's JSON. It refuses a null and invalid UTF-8, which the decoder would replace.
func (o *Outgoing) readHeaders(text []byte) error {
	var values map[string]*string
	if !utf8.Valid(text) || json.Unmarshal(text, &values) != nil {
		return errors.New(`the headers are not a JSON object of strings in UTF-8; write them like {"tenant": "7"}, or pass NULL`)
	}
	if values != nil {
		o.Headers = make(map[string]string, len(values))
	}
	for name, value := range values {
		if value == nil {
			return fmt.Errorf("header %.60q is null; write a string, or leave it out", name)
		}
		o.Headers[name] = *value
	}
	return nil
}

// Claim leases a batch of the rows that are in the given state and were due at dueBy. The database receives only
// the age of dueBy, so the two clocks do not have to agree. It skips the rows of the domains in except.
func (t OutboxTable) Claim(ctx context.Context, state string, dueBy time.Time, lease time.Duration, except ...string) ([]Outgoing, error) {
	overdue := time.Since(dueBy)
	claimed, err := result(ctx, t.DB, Housekeep, func(ctx context.Context, tx *Tx) ([]Outgoing, error) {
		return tx.dialect.claim(ctx, tx, state, overdue, lease, except)
	})
	if err != nil {
		return nil, fmt.Errorf("claim outbox rows: %w", err)
	}
	return claimed, nil
}

// ReadPending returns those of the given rows that are committed and pending. It takes no lease.
func (t OutboxTable) ReadPending(ctx context.Context, ids []int64) ([]Outgoing, error) {
	return result(ctx, t.DB, inspect, func(ctx context.Context, tx *Tx) ([]Outgoing, error) {
		return tx.dialect.readPending(ctx, tx, ids)
	})
}

// MarkPublished skips rows that another replica has locked. That replica is also publishing or updating them, and
// waiting for it could deadlock.
func (t OutboxTable) MarkPublished(ctx context.Context, ids []int64) error {
	if len(ids) == 0 {
		return nil
	}
	return Housekeep(ctx, t.DB, func(ctx context.Context, tx *Tx) error { return tx.dialect.markPublished(ctx, tx, ids) })
}

// Refusal says that the broker has refused rows.
type Refusal struct {
	IDs []int64
	// State is the state in which the rows were claimed.
	State, Cause string
	// Count is how many tries this uses.
	Count int
}

// MarkRefused adds a refusal to the rows that are still in the state in which they were claimed. It returns the IDs
// of the pending rows that have now failed.
//
// A pending row is due again after SweepEvery. The wait for a failed row starts at SweepEvery, and doubles with
// each refusal up to maxRetryWait.
func (t OutboxTable) MarkRefused(ctx context.Context, r Refusal) ([]int64, error) {
	return result(ctx, t.DB, Housekeep, func(ctx context.Context, tx *Tx) ([]int64, error) {
		return tx.dialect.markRefused(ctx, tx, t, r)
	})
}

// Purge deletes the published rows that are older than the retention, in small batches.
func (t OutboxTable) Purge(ctx context.Context) error {
	return inBatches(ctx, t.DB, func(ctx context.Context, tx *Tx) (bool, error) {
		return tx.dialect.purgeOutbox(ctx, tx, t.Retention)
	})
}

// OutboxCount is the number of rows in one state, up to maxCountedRows, and the seconds since the oldest was sent.
type OutboxCount struct {
	State            string
	Rows, AgeSeconds float64
}

// Count counts the pending rows and the failed rows.
func (t OutboxTable) Count(ctx context.Context) ([]OutboxCount, error) {
	counts := []OutboxCount{{State: Pending}, {State: Failed}}
	err := inspect(ctx, t.DB, func(ctx context.Context, tx *Tx) error {
		for i, c := range counts {
			if err := tx.dialect.count(ctx, tx, &counts[i]); err != nil {
				return fmt.Errorf("count %s rows: %w", c.State, err)
			}
		}
		return nil
	})
	return counts, err
}
