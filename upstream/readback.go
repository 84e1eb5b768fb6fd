package upstream

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

const (
	// A row is looked for again after an eighth of its age, within these bounds. So a quick commit is seen quickly,
	// and a row that was rolled back costs few queries.
	minReadBackWait = 3 * time.Millisecond
	maxReadBackWait = 40 * time.Millisecond
	// One query asks for at most readBackRows rows, and adds no more once their bodies have readBackBytes.
	readBackRows  = 1000
	readBackBytes = 8 << 20
	// These limit the rows that are remembered. A sweep publishes the others.
	maxAwaitedRows = 50_000
	maxAwaitedAge  = 30 * time.Second
)

// readBack publishes the outbox rows of transactions whose COMMIT Backstop does not see. It looks for those rows until
// they appear, and publishes what it has read. It forgets a row when a sweep may take it.
type readBack struct {
	*outbox
	wake chan struct{}

	mu      sync.Mutex
	awaited []*awaitedRow
}

type awaitedRow struct {
	id            int64
	bytes         int
	sender        sender
	written, next time.Time
	found         bool
}

func (r *readBack) await(s sender, rows []outgoing) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range rows[:min(len(rows), maxAwaitedRows-len(r.awaited))] {
		r.awaited = append(r.awaited, &awaitedRow{id: o.RowID, bytes: o.Size(), sender: s, written: now, next: now})
	}
	lifecycle.Wake(r.wake)
}

// step waits a moment, and then looks for the rows that are due.
func (r *readBack) step(ctx context.Context) error {
	lifecycle.Sleep(ctx, minReadBackWait)
	due, waiting := r.due()
	switch {
	case !waiting:
		lifecycle.SleepOrWake(ctx, time.Hour, r.wake)
	case len(due) > 0:
		return r.publish(ctx, due)
	}
	return nil
}

// last looks for the rows once more, so that a shutdown leaves few of them to a sweep. It stops after one second.
func (r *readBack) last(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	r.mu.Lock()
	for _, row := range r.awaited {
		row.next = time.Time{}
	}
	r.mu.Unlock()
	if due, _ := r.due(); len(due) > 0 {
		_ = r.publish(ctx, due) // the rows stay in the outbox
	}
}

// due returns the rows to look for now, those that have waited longest first, and whether any row is awaited.
func (r *readBack) due() (due map[int64]*awaitedRow, waiting bool) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited = slices.DeleteFunc(r.awaited, func(row *awaitedRow) bool {
		return row.found || now.Sub(row.written) >= min(r.SweepEvery, maxAwaitedAge)
	})
	slices.SortStableFunc(r.awaited, func(a, b *awaitedRow) int { return a.next.Compare(b.next) })
	due = map[int64]*awaitedRow{}
	bytes := 0
	for _, row := range r.awaited {
		if row.next.After(now) || len(due) == readBackRows || bytes >= readBackBytes {
			break
		}
		due[row.id], bytes = row, bytes+row.bytes
		row.next = now.Add(min(now.Sub(row.written)/8, maxReadBackWait))
	}
	return due, len(r.awaited) > 0
}

func (r *readBack) publish(ctx context.Context, due map[int64]*awaitedRow) error {
	rows, err := r.ReadPending(ctx, slices.Collect(maps.Keys(due)))
	if err != nil {
		return fmt.Errorf("read back outbox rows: %w", err)
	}
	bySender := map[sender][]outgoing{}
	for _, o := range rows {
		row := due[o.RowID]
		row.found = true
		// Anything else is left to a sweep: an invalid row, or another row that has the ID of one that rolled back.
		if o.Err == nil && o.Topic == row.sender.topic {
			bySender[row.sender] = append(bySender[row.sender], o)
		}
	}
	for s, rows := range bySender {
		s.signals.stored.Add(len(rows))
		s.publishWithChecks(rows)
	}
	return nil
}
