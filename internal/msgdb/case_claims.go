package msgdb

import (
	"context"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/schema"

	"github.com/backstopmq/backstop/internal/cases"
)

// claimBytes is the size at which a claim stops adding cases with copies, so they are resent within the lease.
const claimBytes = 32 << 20

// Share is the part of the due cases that one caller works on.
type Share struct {
	State cases.State
	// Shard is from 0 to Shards-1. With fewer than two shards, the share has all cases in that state.
	Shard, Shards int
}

// due returns the SQL condition for a case of the share that may be claimed now.
func (s Share) due() schema.QueryWithArgs {
	shards := max(s.Shards, 1)
	return bun.SafeQuery(`state = ? AND gate_at IS NULL AND due_at <= now() AND id % ? = ?`, s.State, shards, s.Shard%shards)
}

// Claim is a leased case, with the data that its resend needs.
type Claim struct {
	Case `bun:",extend"`
	// Now is the time of the claim.
	Now time.Time
	// Handled is set if the case turns out to have a receipt.
	Handled  bool
	Headers  map[string]string `bun:",type:jsonb"`
	CopySize int
}

// askedFor is an SQL condition for a case that is resent even if the breaker has tripped: a person has replayed it,
// or its handler has postponed it.
const askedFor = `(put_off OR replayed AND attempts = forgiven)`

// DueGroups returns the groups that have a case to claim and are not paused.
func (db *DB) DueGroups(ctx context.Context, share Share) ([]*Group, error) {
	return db.groupsWhere(ctx, `paused_at IS NULL AND CASE WHEN tripped_at IS NULL OR `+mayProbe+`
		THEN (SELECT true FROM ?schema.cases WHERE group_id = g.id AND ? ORDER BY due_at LIMIT 1)
		ELSE (SELECT true FROM ?schema.cases WHERE group_id = g.id AND ? AND `+askedFor+` ORDER BY due_at LIMIT 1) END`,
		share.due(), share.due())
}

// Claim leases up to limit of a group's due cases, earliest due time first. It takes fewer if their copies are
// large. The end of the lease is their new due time, so if the caller dies they become due again. If the group's
// breaker has tripped, Claim takes only replayed and postponed cases.
func (db *DB) Claim(ctx context.Context, g *Group, share Share, limit int, lease time.Duration) ([]Claim, error) {
	condition := bun.SafeQuery(`(SELECT paused_at IS NULL AND tripped_at IS NULL FROM ?schema.groups WHERE id = ?)`, g.ID)
	if g.Tripped() {
		condition = bun.SafeQuery(askedFor+` AND (SELECT paused_at IS NULL FROM ?schema.groups WHERE id = ?)`, g.ID)
	}
	var claims []Claim
	err := db.Query(ctx, "claim cases", &claims, `?`, claim(g, share, condition, limit, lease, 0))
	return claims, err
}

// claim returns the statement that claims cases. It gives each case forgive attempts that do not count.
func claim(g *Group, share Share, condition schema.QueryWithArgs, limit int, lease time.Duration, forgive int) schema.QueryWithArgs {
	return bun.SafeQuery(`
		UPDATE ?schema.cases c SET due_at = now() + ? * interval '1 microsecond', version = version + 1, forgiven = forgiven + ?
		WHERE id = ANY(ARRAY(
			SELECT id FROM (
				SELECT id, sum(size) OVER (ORDER BY due_at, id) - size AS before FROM (
					SELECT id, due_at, has_copy FROM ?schema.cases WHERE group_id = ? AND ? AND ?
					ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED) due,
				LATERAL (SELECT coalesce(max(octet_length(body) + coalesce(octet_length(original), 0)), 0) AS size
					FROM ?schema.case_contents WHERE due.has_copy AND case_id = due.id) copy) sized
			WHERE before < ?))
		RETURNING c.*, now() AS now, ? AS handled,
			(SELECT headers FROM ?schema.case_contents WHERE case_id = c.id) AS headers,
			(SELECT octet_length(body) + coalesce(octet_length(original), 0)
				FROM ?schema.case_contents WHERE case_id = c.id) AS copy_size`,
		lease.Microseconds(), forgive, g.ID, share.due(), condition, limit, claimBytes, hasReceipt)
}

// Overdue returns up to limit cases that have been open for a whole horizon, including gated and paused ones,
// but not blocked ones.
func (db *DB) Overdue(ctx context.Context, horizon time.Duration, limit int) ([]Identity, error) {
	var ids []Identity
	err := db.Query(ctx, "find cases past the horizon", &ids, `
		SELECT group_id, key, generation FROM ?schema.cases
		WHERE due_at IS NOT NULL AND renewed_at <= now() - ? * interval '1 microsecond' AND last_event <> 'blocked'
		ORDER BY renewed_at LIMIT ?`,
		horizon.Microseconds(), limit)
	return ids, err
}
