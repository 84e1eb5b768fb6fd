package bulk

import (
	"context"
	"slices"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// takeAll reads what the request selects, and takes it one page at a time.
func (op *operation) takeAll(ctx context.Context) (err error) {
	switch {
	case op.Keys != nil:
		return op.byKeys(ctx)
	case op.force:
		return op.byReceipts(ctx)
	case op.goal == Replayed && op.Limit > 0:
		err = op.untriedFirst(ctx)
	case op.only != nil:
		err = op.byIDs(ctx, op.only)
	default:
		err = op.byCases(ctx)
	}
	if err != nil || op.full() {
		return err
	}
	return op.byBundles(ctx)
}

func (op *operation) byKeys(ctx context.Context) error {
	if len(op.sel.Topics[0].LiveGroups()) == 0 {
		return input.NotFoundf("topic %q has no group, so it has no cases", op.Topic)
	}
	named := make(map[string]bool, len(op.Keys))
	keys := slices.DeleteFunc(slices.Clone(op.Keys), func(key string) bool {
		again := named[key]
		named[key] = true
		return again
	})
	op.total = len(keys)
	for some := range slices.Chunk(keys, op.page) {
		if err := op.takeKeys(ctx, some); err != nil || op.full() {
			return err
		}
	}
	return nil
}

// byReceipts ignores receipts written after the operation started, so it never replays its own replays.
func (op *operation) byReceipts(ctx context.Context) (err error) {
	if op.Until.IsZero() || op.Until.After(op.sel.Now) {
		op.Until = op.sel.Now
	}
	g := op.sel.Topics[0].Group(op.Group)
	if op.total, err = op.db.CountReceipts(ctx, g, op.Since, op.Until); err != nil {
		return err
	}
	for after := (msgdb.Receipt{Identity: msgdb.Identity{GroupID: g.ID}, HandledAt: op.Since}); !op.full(); {
		receipts, err := op.db.ReceiptsAfter(ctx, after, op.Until, op.page)
		if err != nil || len(receipts) == 0 {
			return err
		}
		keys := make([]string, len(receipts))
		for i, r := range receipts {
			keys[i], after = r.Key, r
		}
		if err := op.takeKeys(ctx, keys); err != nil {
			return err
		}
	}
	return nil
}

// byCases ignores cases opened after the operation started, so it ends even if new cases keep opening.
func (op *operation) byCases(ctx context.Context) error {
	total, last, err := op.db.CountCases(ctx, op.sel.Where)
	if err != nil {
		return err
	}
	op.total = total
	for after := int64(0); after < last && !op.full(); {
		rows, err := op.db.FindCases(ctx, op.sel.Where, after, op.page)
		if err != nil || len(rows) == 0 {
			return err
		}
		page := make([]input.KeyState, 0, len(rows))
		for i := range rows {
			after = rows[i].ID
			if after <= last {
				page = append(page, stateOf(op.sel, &rows[i]))
			}
		}
		if err := op.take(ctx, page, len(page)); err != nil {
			return err
		}
	}
	return nil
}

// untriedFirst takes the cases whose replay has already failed last. So when a person tests a fix with a limit,
// each replay gets new cases.
func (op *operation) untriedFirst(ctx context.Context) error {
	ids, err := op.db.UntriedFirst(ctx, op.sel.Where)
	if err != nil {
		return err
	}
	return op.byIDs(ctx, slices.DeleteFunc(ids, func(id int64) bool {
		_, inSet := slices.BinarySearch(op.only, id)
		return op.only != nil && !inSet
	}))
}

// byIDs takes the cases with these ids, if they still match the filter.
func (op *operation) byIDs(ctx context.Context, ids []int64) error {
	op.total = len(ids)
	for some := range slices.Chunk(ids, op.page) {
		rows, err := op.db.MatchCases(ctx, some, op.sel.Where)
		if err != nil {
			return err
		}
		page := make([]input.KeyState, 0, len(rows))
		for i, row := range rows {
			switch g := op.sel.Groups[row.GroupID]; {
			case row.Matches:
				page = append(page, stateOf(op.sel, &rows[i]))
			case g != nil:
				op.report.Add(LeftOut, g, row.Key, "it has changed, and no longer matches the filter")
			}
		}
		if err := op.take(ctx, page, len(some)); err != nil || op.full() {
			return err
		}
	}
	return nil
}

func stateOf(sel *input.Selection, row *msgdb.FoundCase) input.KeyState {
	return input.KeyState{Identity: row.Identity, Group: sel.Groups[row.GroupID], Case: row}
}

func (op *operation) takeKeys(ctx context.Context, keys []string) error {
	all, err := op.sel.KeyStates(ctx, op.db, keys)
	if err != nil {
		return err
	}
	page := all[:0]
	for _, one := range all {
		if op.matches(one) {
			page = append(page, one)
		} else {
			op.report.Add(LeftOut, one.Group, one.Key, "it does not match the filter")
		}
	}
	return op.take(ctx, page, len(keys))
}

// matches applies the filter to a named key. For a handled key, it uses the time of the receipt.
func (op *operation) matches(one input.KeyState) bool {
	switch {
	case one.Receipt != nil && !op.NeedsCase():
		at := one.Receipt.HandledAt
		return !at.Before(op.Since) && (op.Until.IsZero() || at.Before(op.Until))
	case one.Case != nil:
		return one.Case.Matches
	}
	return !op.NeedsCase() && op.Since.IsZero()
}
