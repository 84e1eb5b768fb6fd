package msgdb

import (
	"context"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/schema"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/topology"
)

// Group is one subscriber of a topic.
type Group struct {
	bun.BaseModel `bun:"table:?schema.groups,alias:g"`

	ID         int    `bun:",pk"`
	TopicName  string `bun:"topic"`
	Name       string
	TTL        time.Duration `bun:"ttl"`
	NoReceipts bool
	// AdoptedQueue is empty if the group uses Backstop's own queue; see [Group.Queue].
	AdoptedQueue string               `bun:"queue"`
	DeadLetters  topology.DeadLetters `bun:"embed:dead_"`
	KnownNames   []Names              `bun:",type:jsonb,nullzero"`
	ExpectedFrom time.Time            `bun:",nullzero"`
	// MeasuredAt is the time of the group's newest recorded backlog, if it has any. The group has worked through
	// the messages that were queued at PassedAt.
	MeasuredAt   time.Time `bun:",nullzero"`
	PassedAt     time.Time `bun:",nullzero"`
	PausedAt     time.Time `bun:",nullzero"`
	PausedBy     string
	PausedReason string
	RemovedAt    time.Time `bun:",nullzero"`

	// TrippedAt is set while the breaker pauses the group's resends. This is separate from a person's pause.
	// ResetAt is when the breaker was last reset.
	TrippedAt     time.Time `bun:",nullzero"`
	TrippedReason string
	ResetAt       time.Time `bun:",nullzero"`

	Topic *Topic `bun:"-"`
}

// Removed reports whether the group was pruned.
func (g *Group) Removed() bool { return !g.RemovedAt.IsZero() }

// Tripped reports whether the breaker has paused the group's resends.
func (g *Group) Tripped() bool { return !g.TrippedAt.IsZero() }

// Expects reports whether a receipt is expected for a message first sent at sentAt. The zero time means now.
func (g *Group) Expects(sentAt time.Time) bool {
	return !g.Removed() && !g.NoReceipts && (sentAt.IsZero() || !sentAt.Before(g.ExpectedFrom.Truncate(time.Millisecond)))
}

// Policy returns the rules for the group's cases.
func (g *Group) Policy(grace, horizon time.Duration) cases.Policy {
	t := g.Topic
	return cases.Policy{
		MaxResends: t.MaxResends, Backoff: t.Backoff, TTL: g.TTL, CheckAfter: t.CheckAfter, Gate: t.Gate,
		HasUpstream: t.Upstream != "", Manual: t.Manual, NoReceipts: g.NoReceipts, Grace: grace, Horizon: horizon,
	}
}

// groupsWhere returns the groups that match an SQL condition on group g.
func (db *DB) groupsWhere(ctx context.Context, condition string, args ...any) ([]*Group, error) {
	var found []Group
	err := db.Query(ctx, "find groups", &found, `SELECT topic, name FROM ?schema.groups g WHERE `+condition+` ORDER BY id`, args...)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	topics, err := db.Topics(ctx, column(found, func(g Group) string { return g.TopicName })...)
	if err != nil {
		return nil, err
	}
	var groups []*Group
	for _, t := range topics {
		for i := range found {
			if found[i].TopicName == t.Name {
				groups = append(groups, t.Group(found[i].Name))
			}
		}
	}
	return groups, nil
}

// PauseGroups pauses the groups that no person has paused yet, and resets their breakers. It records an action for
// each group that it changes, and returns the ids of those groups.
func (db *DB) PauseGroups(ctx context.Context, groupIDs []int, actor, reason string) ([]int, error) {
	return db.setPaused(ctx, groupIDs, "pause", actor, reason, `now(), ?2, ?3`, bun.SafeQuery(`paused_at IS NULL`))
}

// PauseFilter selects pauses by their start and their actor. A field with the zero value matches all pauses.
type PauseFilter struct {
	At    time.Time
	Actor string
}

// ResumeGroups is the reverse of [DB.PauseGroups]. It ends the pauses that f selects, including those of the breaker.
func (db *DB) ResumeGroups(ctx context.Context, groupIDs []int, f PauseFilter, actor, reason string) ([]int, error) {
	var where conditions
	where.add(true, `coalesce(paused_at, tripped_at) IS NOT NULL`, nil)
	where.add(!f.At.IsZero(), `coalesce(paused_at, tripped_at) = ?`, f.At)
	where.add(f.Actor != "", `CASE WHEN paused_at IS NULL THEN '`+cases.BreakerActor+`' ELSE paused_by END = ?`, f.Actor)
	return db.setPaused(ctx, groupIDs, "resume", actor, reason, `NULL, '', ''`, where.sql())
}

func (db *DB) setPaused(ctx context.Context, groupIDs []int, kind, actor, reason, values string,
	where schema.QueryWithArgs) (changed []int, err error) {
	err = db.Query(ctx, kind+" groups", &changed, `
		WITH changed AS (
			UPDATE ?schema.groups SET (paused_at, paused_by, paused_reason) = (`+values+`), `+resetBreaker+`
			WHERE id = ANY(?0::integer[]) AND ?4 RETURNING id, topic, name
		), `+recordPauses+` SELECT id FROM changed`, pgdialect.Array(groupIDs), kind, actor, reason, where)
	return changed, err
}

// RemoveGroup marks a group as removed. The caller must close its cases. The callback service deletes its bundles,
// because there can be too many for one statement. Only replicas of the first release read the column mark_at.
func (db *DB) RemoveGroup(ctx context.Context, g *Group) error {
	return db.Exec(ctx, "remove a group", `
		WITH removed AS (
			UPDATE ?schema.groups SET removed_at = now(), mark_at = NULL, measured_at = NULL,
				paused_at = NULL, paused_by = '', paused_reason = ''
			WHERE id = ? AND removed_at IS NULL RETURNING id)
		DELETE FROM ?schema.backlogs WHERE group_id = (TABLE removed)`, g.ID)
}
