package msgdb

import (
	"context"
	"time"

	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/schema"

	"github.com/backstopmq/backstop/internal/cases"
)

// CaseFilter selects cases. A field with the zero value matches all cases.
type CaseFilter struct {
	GroupIDs []int
	Keys     []string
	IDs      []int64
	// States lists states and outcomes. A case must have one of them.
	States   []string
	Unclosed bool
	// Causes lists patterns and causes. A case must have one of them.
	Causes []string
	// Text is a substring of the pattern, or of the cause in upper or lower case.
	Text string
	// Since and Until limit the time at which a case was opened.
	Since, Until time.Time
	// UntouchedSince excludes the cases that were replayed or discarded at that time or later.
	UntouchedSince time.Time
}

// condition returns f as an SQL condition on case c.
func (f CaseFilter) condition() schema.QueryWithArgs {
	var where conditions
	where.add(f.GroupIDs != nil, `c.group_id = ANY(?::integer[])`, pgdialect.Array(f.GroupIDs))
	where.add(f.Keys != nil, `c.key = ANY(?::text[])`, pgdialect.Array(f.Keys))
	where.add(f.IDs != nil, `c.id = ANY(?::bigint[])`, pgdialect.Array(f.IDs))
	where.add(f.States != nil, `(c.state = ANY(?::text[]) OR c.outcome = ANY(?::text[]))`, pgdialect.Array(f.States))
	where.add(f.Unclosed, `c.state <> 'closed'`, nil)
	where.add(f.Causes != nil, `(c.pattern = ANY(?::text[]) OR c.cause = ANY(?::text[]))`, pgdialect.Array(f.Causes))
	where.add(f.Text != "", `(strpos(c.pattern, ?) > 0 OR strpos(lower(c.cause), lower(?)) > 0)`, f.Text)
	where.add(!f.Since.IsZero(), `c.opened_at >= ?`, f.Since)
	where.add(!f.Until.IsZero(), `c.opened_at < ?`, f.Until)
	where.add(!f.UntouchedSince.IsZero(),
		`NOT (c.replayed AND c.renewed_at >= ? OR c.last_event = 'discard' AND c.updated_at >= ?)`, f.UntouchedSince)
	return where.sql()
}

// underWay is an SQL condition on case c: it was replayed, and the first resend after that has no result yet.
const underWay = `(c.replayed AND c.due_at IS NOT NULL AND NOT c.put_off AND
	(c.attempts = c.forgiven OR c.attempts = c.forgiven + 1 AND c.last_event IN ('resent', 'hold')))`

// FoundCase is a case with the extra columns that the admin operations need.
type FoundCase struct {
	Case `bun:",extend"`
	// UnderWay is set from a replay until its first resend has a result.
	UnderWay bool
	// Only [DB.CasesOfKeys] and [DB.MatchCases] set Matches, and only the first sets ContentSize.
	Matches     bool
	ContentSize int
}

// FindCases returns up to limit of the cases with ids above after, in order of id.
func (db *DB) FindCases(ctx context.Context, f CaseFilter, after int64, limit int) ([]FoundCase, error) {
	var rows []FoundCase
	err := db.Query(ctx, "find cases", &rows,
		`SELECT c.*, `+underWay+` AS under_way FROM ?schema.cases c WHERE ? AND id > ? ORDER BY id LIMIT ?`, f.condition(), after, limit)
	return rows, err
}

// CountCases returns the number of cases that match f, and the highest of their ids.
func (db *DB) CountCases(ctx context.Context, f CaseFilter) (n int, last int64, err error) {
	var row struct {
		N    int
		Last int64
	}
	err = db.Query(ctx, "count cases", &row,
		`SELECT count(*) AS n, coalesce(max(id), 0) AS last FROM ?schema.cases c WHERE ?`, f.condition())
	return row.N, row.Last, err
}

// MatchCases returns the cases with these ids, in the same order, and sets Matches from f.
func (db *DB) MatchCases(ctx context.Context, ids []int64, f CaseFilter) ([]FoundCase, error) {
	var rows []FoundCase
	err := db.Query(ctx, "read cases", &rows, `
		SELECT c.*, `+underWay+` AS under_way, (?) IS TRUE AS matches
		FROM unnest(?::bigint[]) WITH ORDINALITY AS k (id, n), LATERAL (SELECT * FROM ?schema.cases WHERE id = k.id LIMIT 1) c
		ORDER BY k.n`, f.condition(), pgdialect.Array(ids))
	return rows, err
}

// UntriedFirst returns the ids of the cases that match f, oldest first. The cases whose replay has failed come last,
// in the order of their replays.
func (db *DB) UntriedFirst(ctx context.Context, f CaseFilter) (ids []int64, err error) {
	err = db.Query(ctx, "find cases", &ids, `
		SELECT id FROM ?schema.cases c WHERE ?
		ORDER BY CASE WHEN c.replayed AND NOT `+underWay+` THEN c.renewed_at END NULLS FIRST, id`, f.condition())
	return ids, err
}

// CaseClass is a set of cases that a replay or a discard treats in the same way.
type CaseClass struct {
	// FoundCase has only the fields that the cases share: GroupID, State, Outcome, HasCopy and UnderWay.
	FoundCase `bun:",extend"`
	IDs       []int64 `bun:"ids,array"`
}

// ClassifyCases returns the classes of the oldest limit cases that match f.
func (db *DB) ClassifyCases(ctx context.Context, f CaseFilter, limit int) ([]CaseClass, error) {
	var rows []CaseClass
	err := db.Query(ctx, "count cases", &rows, `
		SELECT group_id, state, outcome, has_copy, `+underWay+` AS under_way, array_agg(id) AS ids
		FROM (SELECT * FROM ?schema.cases c WHERE ? ORDER BY id LIMIT ?) c GROUP BY 1, 2, 3, 4, 5`, f.condition(), limit)
	return rows, err
}

// CasesOfKeys returns the cases of all generations for the ids' groups and keys, and sets Matches from f.
func (db *DB) CasesOfKeys(ctx context.Context, ids []Identity, f CaseFilter) ([]FoundCase, error) {
	var rows []FoundCase
	// The OFFSET forces an index lookup, whatever the planner's statistics say.
	err := db.Query(ctx, "look up cases", &rows, `
		SELECT c.*, `+underWay+` AS under_way, (?) IS TRUE AS matches,
			(SELECT coalesce(octet_length(body), 0) + coalesce(octet_length(headers::text), 0) +
				coalesce(octet_length(original), 0)
				FROM ?schema.case_contents WHERE case_id = c.id) AS content_size
		FROM ?, LATERAL (SELECT * FROM ?schema.cases WHERE (group_id, key) = (k.group_id, k.key) OFFSET 0) c ORDER BY c.id`,
		f.condition(), unnest(ids))
	return rows, err
}

// CaseIDs returns the row id of each of the cases. A case that does not exist is not in the map.
func (db *DB) CaseIDs(ctx context.Context, ids []Identity) (map[Identity]int64, error) {
	var rows []struct{ N, ID int64 }
	err := db.Query(ctx, "look up cases", &rows, `
		SELECT k.n, c.id FROM ?, LATERAL (
			SELECT id FROM ?schema.cases WHERE (group_id, key, generation) = (k.group_id, k.key, k.generation) LIMIT 1) c`, unnest(ids))
	found := make(map[Identity]int64, len(rows))
	for _, row := range rows {
		found[ids[row.N-1]] = row.ID
	}
	return found, err
}

// CasesByID returns the cases with these ids. With onlyAnswered, it skips those with a replay in progress.
func (db *DB) CasesByID(ctx context.Context, ids []int64, onlyAnswered bool) ([]FoundCase, error) {
	var rows []FoundCase
	err := db.Query(ctx, "read cases", &rows, `
		SELECT c.*, `+underWay+` AS under_way FROM unnest(?::bigint[]) AS k (id), LATERAL (
			SELECT * FROM ?schema.cases WHERE id = k.id LIMIT 1) c
		WHERE NOT (? AND `+underWay+`)`, pgdialect.Array(ids), onlyAnswered)
	return rows, err
}

// CauseCount counts the cases that have the same pattern.
type CauseCount struct {
	Pattern                      string
	Cases                        int
	Waiting, Stuck, Dead, Closed int
	FirstAt, LastAt              time.Time
	GroupIDs                     []int `bun:"group_ids,array"`
	// Key and Cause come from the oldest case.
	Key, Cause string
}

// CountCauses returns the limit most frequent patterns.
func (db *DB) CountCauses(ctx context.Context, f CaseFilter, limit int) ([]CauseCount, error) {
	var rows []CauseCount
	// The inner grouping needs no DISTINCT, so PostgreSQL can hash it instead of sorting.
	err := db.Query(ctx, "count causes", &rows, `
		SELECT p.*, c.key, c.cause FROM (
			SELECT pattern, sum(n) AS cases, min(oldest) AS oldest, min(first_at) AS first_at, max(last_at) AS last_at,
				sum(n) FILTER (WHERE state = 'waiting') AS waiting, sum(n) FILTER (WHERE state = 'stuck') AS stuck,
				sum(n) FILTER (WHERE state = 'dead') AS dead, sum(n) FILTER (WHERE state = 'closed') AS closed,
				array_agg(DISTINCT group_id) AS group_ids
			FROM (
				SELECT pattern, group_id, state, count(*) AS n, min(id) AS oldest, min(opened_at) AS first_at, max(opened_at) AS last_at
				FROM ?schema.cases c WHERE ? GROUP BY pattern, group_id, state) parts
			GROUP BY pattern ORDER BY cases DESC, pattern LIMIT ?) p
		JOIN ?schema.cases c ON c.id = p.oldest ORDER BY p.cases DESC, p.pattern`, f.condition(), limit)
	return rows, err
}

// StateCount counts a group's cases in one state other than closed.
type StateCount struct {
	GroupID int
	State   cases.State
	Cases   int
	// Oldest is the longest time since a case was opened or last replayed. Overdue is the longest time that a case
	// has been due and not gated. Both are in seconds.
	Oldest, Overdue float64
}

// CountByState counts the open and dead cases. It does not read receipts.
func (db *DB) CountByState(ctx context.Context) ([]StateCount, error) {
	var rows []StateCount
	err := db.Query(ctx, "count cases by state", &rows, `
		SELECT group_id, state, count(*) AS cases, greatest(extract(epoch FROM now() - min(renewed_at)), 0)::float8 AS oldest,
			greatest(extract(epoch FROM now() - min(due_at) FILTER (WHERE gate_at IS NULL)), 0)::float8 AS overdue
		FROM ?schema.cases WHERE state <> 'closed' GROUP BY group_id, state`)
	return rows, err
}

// CountUnclosed counts a group's open and dead cases.
func (db *DB) CountUnclosed(ctx context.Context, g *Group) (n int, err error) {
	err = db.Query(ctx, "count cases", &n, `SELECT count(*) FROM ?schema.cases WHERE group_id = ? AND state <> 'closed'`, g.ID)
	return n, err
}

// Unclosed returns the next batch of a group's open and dead cases, in key order. Start with the zero Identity.
func (db *DB) Unclosed(ctx context.Context, g *Group, after Identity) (ids []Identity, err error) {
	err = db.Query(ctx, "find a group's cases", &ids, `
		SELECT group_id, key, generation FROM ?schema.cases
		WHERE group_id = ? AND (key, generation) > (?, ?) AND state <> 'closed' ORDER BY key, generation LIMIT ?`,
		g.ID, after.Key, after.Generation, applyBatch)
	return ids, err
}

// GroupCases returns a group's cases with one key, or all if key is "", oldest first. It has no limit, so use it
// only in tests and for single keys.
func (db *DB) GroupCases(ctx context.Context, g *Group, key string, onlyOpen bool) ([]Case, error) {
	var rows []Case
	err := db.Query(ctx, "read cases", &rows, `
		SELECT * FROM ?schema.cases WHERE group_id = ?0 AND (?1 = '' OR key = ?1) AND (NOT ?2 OR due_at IS NOT NULL)
		ORDER BY id`, g.ID, key, onlyOpen)
	return rows, err
}
