package msgdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/msgdb/jobstore"
)

// actionKeys is the maximum number of keys that an action lists.
const actionKeys = 100

// ErrRepeated says that another action has the same request id. The transaction has changed nothing.
var ErrRepeated = errors.New("an earlier action has the same request id")

// Action is one entry of the audit log.
type Action struct {
	bun.BaseModel `bun:"table:?schema.actions,alias:a"`

	ID            int64 `bun:",pk"`
	At            time.Time
	Kind, Subject string
	Count         int
	Actor, Reason string
	// GroupIDs has every group whose cases the action changed, and Keys the first keys.
	GroupIDs []int    `bun:"group_ids,array"`
	Keys     []string `bun:",array"`
	// Routes has the same groups as GroupIDs, written as topic:group. It is set when an action is read.
	Routes []string `bun:",array,scanonly"`
	// RunID is the job run that the action started, or 0.
	RunID int64 `bun:"run_id"`
	// RequestID is empty, or unique among all actions.
	RequestID string `bun:"request_id"`
}

// add counts one changed case or, if groupID is 0, one changed message.
func (a *Action) add(groupID int, key string) {
	a.Count++
	if groupID != 0 && !slices.Contains(a.GroupIDs, groupID) {
		a.GroupIDs = append(a.GroupIDs, groupID)
	}
	if len(a.Keys) < actionKeys && !slices.Contains(a.Keys, key) {
		a.Keys = append(a.Keys, key)
	}
}

// write inserts the action and sets its ID or, if it has an ID, updates what it has changed so far.
func (a *Action) write(ctx context.Context, db bun.IDB) error {
	groups, keys := pgdialect.Array(a.GroupIDs), pgdialect.Array(a.Keys)
	if a.ID != 0 {
		_, err := db.ExecContext(ctx, `UPDATE ?schema.actions SET count = ?, group_ids = ?, keys = ? WHERE id = ?`,
			a.Count, groups, keys, a.ID)
		return err
	}
	err := db.NewRaw(`
		INSERT INTO ?schema.actions (kind, subject, count, actor, reason, group_ids, keys, run_id, request_id)
		VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, 0), nullif(?, '')) ON CONFLICT (request_id) DO NOTHING RETURNING id`,
		a.Kind, a.Subject, a.Count, a.Actor, a.Reason, groups, keys, a.RunID, a.RequestID).Scan(ctx, &a.ID)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrRepeated
	}
	return err
}

// WithRun returns a function that records the action in the transaction that adds its job run.
func (a Action) WithRun() jobstore.RunRecorder {
	return func(ctx context.Context, tx bun.Tx, runID int64) error {
		a.RunID = runID
		return a.write(ctx, tx)
	}
}

// SaveAction records an action with the current time. Later calls with the same action update its count.
func (db *DB) SaveAction(ctx context.Context, a *Action) error {
	if err := a.write(ctx, db.Bun()); err != nil {
		return fmt.Errorf("record an action: %w", err)
	}
	return nil
}

// ActionFilter selects actions. A field with the zero value matches all actions.
type ActionFilter struct {
	Kind, RequestID string
	// Words must each be a part of the actor, the subject, the reason, a route or a key, in upper or lower case.
	Words        []string
	Since, Until time.Time
	// Before selects the actions with a lower id.
	Before int64
}

// Actions returns up to limit of the actions that f selects, newest first.
func (db *DB) Actions(ctx context.Context, f ActionFilter, limit int) ([]Action, error) {
	var where conditions
	where.add(f.Kind != "", `kind = ?`, f.Kind)
	where.add(f.RequestID != "", `request_id = ?`, f.RequestID)
	where.add(!f.Since.IsZero(), `at >= ?`, f.Since)
	where.add(!f.Until.IsZero(), `at < ?`, f.Until)
	where.add(f.Before != 0, `id < ?`, f.Before)
	for _, word := range f.Words {
		where.add(true, `strpos(lower(array_to_string(ARRAY[actor, subject, reason] || routes || keys, ' ')), lower(?)) > 0`, word)
	}
	var rows []Action
	err := db.Query(ctx, "read actions", &rows, `
		SELECT * FROM ?schema.actions a, LATERAL (
			SELECT array_agg(topic || ':' || name ORDER BY topic, name) AS routes FROM ?schema.groups WHERE id = ANY(a.group_ids)) r
		WHERE ? ORDER BY id DESC LIMIT ?`, where.sql(), limit)
	return rows, err
}
