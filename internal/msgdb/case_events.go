package msgdb

import (
	"context"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/wire"
)

// CaseEvent is one line of a case's timeline: an event, and the state of the case after it.
type CaseEvent struct {
	bun.BaseModel `bun:"table:?schema.case_events,alias:e"`

	CaseID   int64 `bun:",pk"`
	Version  int64 `bun:",pk"`
	At       time.Time
	Kind     cases.Kind
	State    cases.State
	Outcome  cases.Outcome `bun:",nullzero"`
	Attempts int
	// Cause is the case's cause, or the reason that Actor gave.
	Cause, Actor string

	of *Case // has no id until it is inserted
}

// newCaseEvent returns nil if the event only repeats the last line. So a long hold or outage is one line.
func newCaseEvent(row *Case, before cases.Case, e cases.Event) *CaseEvent {
	line := &CaseEvent{
		of: row, Version: row.Version, At: row.UpdatedAt, Kind: e.Kind,
		State: row.State, Outcome: row.Outcome, Attempts: row.Attempts, Actor: wire.CleanCause(e.Actor),
	}
	if e.Kind == cases.DeadLetter && row.Blocked() {
		line.Kind = cases.Blocked
	}
	switch e.Kind {
	case cases.Hold, cases.Later, cases.Down:
		if before.Last == e.Kind {
			return nil
		}
		line.Cause = wire.CleanCause(e.Cause)
	case cases.Replay, cases.Discard, cases.Remove, cases.Supersede, cases.Receipt, cases.Resent, cases.Released:
		line.Cause = wire.CleanCause(e.Cause)
	default:
		line.Cause = row.Cause
	}
	return line
}

func writeEvents(ctx context.Context, tx bun.Tx, events []*CaseEvent) error {
	if len(events) == 0 {
		return nil
	}
	for _, e := range events {
		e.CaseID = e.of.ID
	}
	_, err := tx.NewInsert().Model(&events).Returning("NULL").Exec(ctx)
	return err
}

// overtakenResend is a resend whose case changed before the resend was recorded. This happens, for example, when
// the group's success event is stored first.
type overtakenResend struct {
	caseID int64
	Change
}

// writeOvertaken adds each resend to the timeline at the version of its claim, which has no other line. It skips a
// resend that is already recorded, by a commit that seemed to fail.
func writeOvertaken(ctx context.Context, tx bun.Tx, resends []overtakenResend, now time.Time) error {
	if len(resends) == 0 {
		return nil
	}
	_, err := tx.ExecContext(ctx, `
		INSERT INTO ?schema.case_events (case_id, version, at, kind, state, attempts, cause, actor)
		SELECT id, version, ?, 'resent', 'stuck', attempt, cause, ''
		FROM unnest(?::bigint[], ?::bigint[], ?::integer[], ?::text[]) AS r (id, version, attempt, cause)
		WHERE (SELECT kind FROM ?schema.case_events WHERE (case_id, version) = (r.id, r.version + 1)) IS DISTINCT FROM 'resent'
		ON CONFLICT DO NOTHING`, now,
		array(resends, func(r overtakenResend) int64 { return r.caseID }),
		array(resends, func(r overtakenResend) int64 { return r.Claimed }),
		array(resends, func(r overtakenResend) int { return r.Event.Attempt }),
		array(resends, func(r overtakenResend) string { return wire.CleanCause(r.Event.Cause) }))
	return err
}

// Timeline returns a case's events, oldest first.
func (db *DB) Timeline(ctx context.Context, caseID int64) ([]CaseEvent, error) {
	var events []CaseEvent
	err := db.Query(ctx, "read a timeline", &events, `SELECT * FROM ?schema.case_events WHERE case_id = ? ORDER BY version`, caseID)
	return events, err
}

// NewestEvents returns up to limit lines of the cases' timelines, newest first.
func (db *DB) NewestEvents(ctx context.Context, caseIDs []int64, limit int) ([]CaseEvent, error) {
	var rows []CaseEvent
	err := db.Query(ctx, "read timelines", &rows, `
		SELECT e.* FROM unnest(?::bigint[]) AS k (id), LATERAL (SELECT * FROM ?schema.case_events WHERE case_id = k.id OFFSET 0) e
		ORDER BY at DESC, case_id DESC, version DESC LIMIT ?`, pgdialect.Array(caseIDs), limit)
	return rows, err
}
