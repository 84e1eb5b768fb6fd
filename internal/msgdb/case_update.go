package msgdb

import (
	"context"
	"strings"
	"time"

	"github.com/uptrace/bun"

	"github.com/backstopmq/backstop/internal/cases"
)

// updateCases writes all columns of each case except its identity. It sends one array for each column, because
// PostgreSQL takes longer to parse a list of rows than to update them.
func updateCases(ctx context.Context, tx bun.Tx, rows []*Case, now time.Time) error {
	if len(rows) == 0 {
		return nil
	}
	_, err := tx.ExecContext(ctx, `
		UPDATE ?schema.cases c SET
			state = v.state, outcome = nullif(v.outcome, ''), version = v.version, last_event = v.last_event,
			cause = v.cause, pattern = v.pattern, failure = v.failure,
			attempts = v.attempts, forgiven = v.forgiven, replayed = v.replayed, put_off = v.put_off,
			due_at = nullif(v.due_at, '0001-01-01Z'), gate_at = nullif(v.gate_at, '0001-01-01Z'),
			sent_at = v.sent_at, opened_at = v.opened_at, renewed_at = v.renewed_at, updated_at = ?,
			guards = string_to_array(nullif(v.guards, ''), ','), happened = v.happened, source = v.source, has_copy = v.has_copy,
			ordering_key = v.ordering_key, position = v.position
		FROM unnest(
			?::bigint[], ?::text[], ?::text[], ?::bigint[], ?::text[], ?::text[], ?::text[], ?::text[],
			?::integer[], ?::integer[], ?::boolean[], ?::boolean[],
			?::timestamptz[], ?::timestamptz[], ?::timestamptz[], ?::timestamptz[], ?::timestamptz[],
			?::text[], ?::boolean[], ?::text[], ?::boolean[], ?::text[], ?::bigint[]
		) AS v (
			id, state, outcome, version, last_event, cause, pattern, failure,
			attempts, forgiven, replayed, put_off,
			due_at, gate_at, sent_at, opened_at, renewed_at,
			guards, happened, source, has_copy, ordering_key, position)
		WHERE c.id = v.id`,
		now,
		array(rows, func(c *Case) int64 { return c.ID }),
		array(rows, func(c *Case) cases.State { return c.State }),
		array(rows, func(c *Case) cases.Outcome { return c.Outcome }),
		array(rows, func(c *Case) int64 { return c.Version }),
		array(rows, func(c *Case) cases.Kind { return c.Last }),
		array(rows, func(c *Case) string { return c.Cause }),
		array(rows, func(c *Case) string { return c.Pattern }),
		array(rows, func(c *Case) string { return c.Failure }),
		array(rows, func(c *Case) int { return c.Attempts }),
		array(rows, func(c *Case) int { return c.Forgiven }),
		array(rows, func(c *Case) bool { return c.Replayed }),
		array(rows, func(c *Case) bool { return c.Postponed }),
		array(rows, func(c *Case) time.Time { return c.DueAt }),
		array(rows, func(c *Case) time.Time { return c.GateAt }),
		array(rows, func(c *Case) time.Time { return c.SentAt }),
		array(rows, func(c *Case) time.Time { return c.OpenedAt }),
		array(rows, func(c *Case) time.Time { return c.RenewedAt }),
		array(rows, func(c *Case) string { return strings.Join(c.Guards, ",") }), // a guard has only digits
		array(rows, func(c *Case) bool { return c.Happened }),
		array(rows, func(c *Case) string { return string(c.Source) }),
		array(rows, func(c *Case) bool { return c.HasCopy }),
		array(rows, func(c *Case) string { return c.OrderingKey }),
		array(rows, func(c *Case) int64 { return c.Position }))
	return err
}
