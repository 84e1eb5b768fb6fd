package msgdb

import "context"

// HasRecords reports whether any receipt or case of the group is still kept.
func (db *DB) HasRecords(ctx context.Context, g *Group) (has bool, err error) {
	// The ORDER BY forces an index lookup, whatever the planner's statistics say.
	err = db.Query(ctx, "look for a receipt or a case", &has, `
		SELECT coalesce((SELECT true FROM ?schema.receipts WHERE group_id = ?0 ORDER BY key LIMIT 1),
			(SELECT true FROM ?schema.cases WHERE group_id = ?0 ORDER BY key LIMIT 1), false)`, g.ID)
	return has, err
}

// CountOpen counts a group's waiting and stuck cases.
func (db *DB) CountOpen(ctx context.Context, g *Group) (n int, err error) {
	// Each condition matches one partial index.
	err = db.Query(ctx, "count open cases", &n, `
		SELECT (SELECT count(*) FROM ?schema.cases WHERE group_id = ?0 AND due_at IS NOT NULL AND gate_at IS NULL) +
			(SELECT count(*) FROM ?schema.cases WHERE group_id = ?0 AND gate_at IS NOT NULL)`, g.ID)
	return n, err
}
