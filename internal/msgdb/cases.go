package msgdb

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/uptrace/bun"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
)

// applyBatch limits the number of cases that one transaction locks.
const applyBatch = 1000

var errOpenedTwice = errors.New("another replica opened the same case")

// Case is a stored case.
type Case struct {
	bun.BaseModel `bun:"table:?schema.cases,alias:c"`

	ID int64 `bun:",pk,autoincrement"`
	Identity
	cases.Case
	// Pattern is the cause after [cases.Mask].
	Pattern   string
	UpdatedAt time.Time
}

// Change is an event for one case. The case does not have to exist yet.
type Change struct {
	Identity
	Event  cases.Event
	Policy cases.Policy
	// Claimed, if not zero, is the only version of the case to which the event applies.
	Claimed int64
	// OnlyNew applies the event only if the case does not exist yet.
	OnlyNew bool
	// Content is stored if the event changes the case. The body is stored only if Event.HasCopy is set.
	Content wire.Content
}

// Result is a case after a [Change].
type Result struct {
	cases.Case
	Changed bool
	// FailedBefore is set if the case already had a dead letter before the change.
	FailedBefore bool
}

// Apply is the only way to open a case or change its state. It applies the changes in order, writes the timeline
// and commits, with up to applyBatch changes in each transaction. A caller that may have opened a case must then
// call [DB.CloseHandled].
func (db *DB) Apply(ctx context.Context, changes []Change) ([]Result, error) {
	return db.ApplyAction(ctx, nil, changes)
}

// ApplyAction is [DB.Apply] for the changes of a person's action. It adds the changed cases to the action, and saves
// that in the same transaction. So the audit log is complete, however the caller is stopped.
func (db *DB) ApplyAction(ctx context.Context, action *Action, changes []Change) ([]Result, error) {
	var results []Result
	for chunk := range slices.Chunk(changes, applyBatch) {
		b, err := db.inBatch(ctx, func(ctx context.Context, tx bun.Tx, b *caseBatch) error {
			if err := b.run(ctx, tx, chunk); err != nil || action == nil {
				return err
			}
			return b.record(ctx, tx, chunk, action)
		})
		if err != nil {
			return results, fmt.Errorf("change cases: %w", err)
		}
		if len(b.toCheck) > 0 {
			lifecycle.Wake(db.OrderChanged)
		}
		results = append(results, b.results...)
	}
	return results, nil
}

// CloseHandled closes the given cases if they have a receipt. Each replica calls it after it commits receipts or
// cases. So if one replica stores a receipt while another opens the case, one of them sees both.
func (db *DB) CloseHandled(ctx context.Context, ids []Identity) error {
	if len(ids) == 0 {
		return nil
	}
	var handled []Identity
	err := db.Query(ctx, "find handled cases", &handled, `
		SELECT k.group_id, k.key, k.generation FROM ?, LATERAL (
			SELECT FROM ?schema.cases c
			WHERE (c.group_id, c.key, c.generation) = (k.group_id, k.key, k.generation)
				AND c.outcome IS DISTINCT FROM 'handled' AND ? LIMIT 1) c`,
		unnest(ids), hasReceipt)
	if err != nil {
		return err
	}
	return db.ApplyToAll(ctx, handled, cases.Event{Kind: cases.Receipt}, cases.Policy{})
}

// ApplyToAll calls [DB.Apply] with the same event and policy for each case.
func (db *DB) ApplyToAll(ctx context.Context, ids []Identity, e cases.Event, p cases.Policy) error {
	_, err := db.Apply(ctx, column(ids, func(id Identity) Change { return Change{Identity: id, Event: e, Policy: p} }))
	return err
}

// hasReceipt is an SQL condition on case c. A scalar subquery is always an index lookup, while EXISTS may be
// planned as a scan of all receipts.
var hasReceipt = bun.SafeQuery(`(SELECT true FROM ?schema.receipts r
	WHERE (r.group_id, r.key, r.generation) = (c.group_id, c.key, c.generation)) IS NOT NULL`)

// caseBatch is the work of one transaction of [DB.Apply].
type caseBatch struct {
	now       time.Time
	rows      map[Identity]*Case
	changed   []*Case
	opened    []*Case
	died      []*Case
	contents  map[Identity]*content
	events    []*CaseEvent
	overtaken []overtakenResend
	// toCheck has the entities whose blocked cases may be free now.
	toCheck map[Entity]bool
	results []Result
}

// inBatch calls work in a transaction with a new batch. It starts again if another replica has opened one of the same
// cases meanwhile. The next try finds that case, so the loop ends.
func (db *DB) inBatch(ctx context.Context, work func(context.Context, bun.Tx, *caseBatch) error) (*caseBatch, error) {
	for {
		b := &caseBatch{contents: map[Identity]*content{}, toCheck: map[Entity]bool{}}
		err := db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error { return work(ctx, tx, b) })
		if !errors.Is(err, errOpenedTwice) {
			return b, err
		}
	}
}

func (b *caseBatch) run(ctx context.Context, tx bun.Tx, changes []Change) error {
	if err := b.lock(ctx, tx, changes); err != nil {
		return err
	}
	for _, change := range changes {
		b.apply(change)
	}
	if err := b.write(ctx, tx); err != nil {
		return err
	}
	for id, c := range b.contents {
		c.CaseID = b.rows[id].ID
	}
	if err := writeContents(ctx, tx, b.contents); err != nil {
		return err
	}
	if err := addDeadNotices(ctx, tx, b.died); err != nil {
		return err
	}
	if err := addOrderChecks(ctx, tx, b.toCheck); err != nil {
		return err
	}
	if err := writeOvertaken(ctx, tx, b.overtaken, b.now); err != nil {
		return err
	}
	return writeEvents(ctx, tx, b.events)
}

// record adds the changed cases to the action and saves it. A superseded case is not counted, because its successor is.
func (b *caseBatch) record(ctx context.Context, tx bun.Tx, changes []Change, action *Action) error {
	before := action.Count
	for i, change := range changes {
		if b.results[i].Changed && change.Event.Kind != cases.Supersede {
			action.add(change.GroupID, change.Key)
		}
	}
	if action.Count == before {
		return nil
	}
	return action.write(ctx, tx)
}

func (b *caseBatch) lock(ctx context.Context, tx bun.Tx, changes []Change) error {
	ids := Identities(changes)
	slices.SortFunc(ids, Identity.compare)
	var rows []*Case
	err := tx.NewRaw(`
		SELECT c.* FROM ?, LATERAL (
			SELECT * FROM ?schema.cases WHERE (group_id, key, generation) = (k.group_id, k.key, k.generation) FOR UPDATE) c`,
		unnest(slices.Compact(ids))).Scan(ctx, &rows)
	if err != nil {
		return err
	}
	b.rows = make(map[Identity]*Case, len(ids))
	for _, row := range rows {
		b.rows[row.Identity] = row
	}
	return tx.QueryRowContext(ctx, `SELECT clock_timestamp()`).Scan(&b.now)
}

func (b *caseBatch) apply(change Change) {
	row := b.rows[change.Identity]
	if row == nil {
		row = &Case{Identity: change.Identity}
		b.rows[change.Identity] = row
	}
	if o := change.Content.Order; o != nil {
		change.Event.OrderingKey, change.Event.Position = o.Key, o.Position
	}
	before, changed := row.Case, false
	if (change.Claimed == 0 || change.Claimed == row.Version) && (!change.OnlyNew || row.State == "") {
		change.Event.Jitter = rand.Float64()
		row.Case, changed = cases.Apply(before, change.Event, change.Policy, b.now)
	}
	b.results = append(b.results, Result{Case: row.Case, Changed: changed, FailedBefore: before.Failure != ""})
	switch closed := row.State == cases.Closed; {
	case changed && row.Ordered() && (closed || row.Blocked()):
		b.toCheck[Entity{row.GroupID, row.OrderingKey}] = true
	case closed && change.Event.Kind == cases.Awaited: // it has closed since its chain was read
		b.toCheck[Entity{row.GroupID, change.Event.OrderingKey}] = true
	}
	if !changed {
		if change.Event.Kind == cases.Resent && row.ID != 0 && change.Claimed != 0 {
			b.overtaken = append(b.overtaken, overtakenResend{row.ID, change})
		}
		return
	}
	if row.Cause != before.Cause {
		row.Pattern = cases.Mask(row.Cause, row.Key)
	}
	if !row.UpdatedAt.Equal(b.now) {
		row.UpdatedAt = b.now
		b.changed = append(b.changed, row)
	}
	if row.State == cases.Dead && before.State != cases.Dead {
		b.died = append(b.died, row)
	}
	if c := newContent(change, before, row.Case); c != nil {
		b.contents[change.Identity] = c.over(b.contents[change.Identity])
	}
	if e := newCaseEvent(row, before, change.Event); e != nil {
		b.events = append(b.events, e)
	}
}

func (b *caseBatch) write(ctx context.Context, tx bun.Tx) error {
	slices.SortFunc(b.changed, func(x, y *Case) int { return x.compare(y.Identity) })
	var moved []*Case
	for _, row := range b.changed {
		if row.ID == 0 {
			b.opened = append(b.opened, row)
		} else {
			moved = append(moved, row)
		}
	}
	if err := updateCases(ctx, tx, moved, b.now); err != nil {
		return err
	}
	if len(b.opened) == 0 {
		return nil
	}
	var inserted []Case
	// PostgreSQL 13 refuses DEFAULT for an identity column in an INSERT of several rows, so the column is left out.
	err := tx.NewInsert().Model(&b.opened).ExcludeColumn("id").
		On("CONFLICT DO NOTHING").Returning("id, group_id, key, generation").Scan(ctx, &inserted)
	if err != nil {
		return err
	}
	if len(inserted) < len(b.opened) {
		return errOpenedTwice
	}
	for i := range inserted {
		b.rows[inserted[i].Identity].ID = inserted[i].ID
	}
	return nil
}
