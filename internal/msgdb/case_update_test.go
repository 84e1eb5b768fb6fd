package msgdb_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/wire"
)

// updateCases lists its columns explicitly, so this test must fail when a new field of a case is missing there.
func TestEveryFieldOfAMovedCaseIsStored(t *testing.T) {
	t.Parallel()
	const awkward = `NULL, {"it's" \ ? $1 好}`
	db, group := dbtest.New(t), &msgdb.Group{ID: 1}
	policy := cases.Policy{MaxResends: 5, Gate: true, Grace: time.Second, Horizon: time.Hour}
	var last cases.Case
	moved := map[string]bool{"OpenedAt": true} // which no step below changes
	for i, e := range []cases.Event{
		{Kind: cases.Check, Guard: "7", SentAt: time.Unix(1000, 0)},
		{Kind: cases.RolledBack},
		{Kind: cases.Check, Guard: "8", SentAt: time.Unix(2000, 0)},
		{Kind: cases.Resent},
		{Kind: cases.DeadLetter, Failure: wire.Postponed, Cause: awkward, Source: wire.FromCopy},
		{Kind: cases.Awaited, OrderingKey: awkward, Position: 1 << 40},
		{Kind: cases.Replay},
		{Kind: cases.Receipt},
	} {
		results, err := db.Apply(t.Context(), []msgdb.Change{{Identity: msgdb.Identity{GroupID: group.ID, Key: "k"}, Event: e, Policy: policy}})
		if err != nil {
			t.Fatal(err)
		}
		rows, err := db.GroupCases(t.Context(), group, "k", false)
		if err != nil {
			t.Fatal(err)
		}
		if want := cases.Mask(rows[0].Cause, "k"); rows[0].Pattern != want {
			t.Errorf("after %s the pattern is %q, want %q", e.Kind, rows[0].Pattern, want)
		}
		for _, f := range reflect.VisibleFields(reflect.TypeFor[cases.Case]()) {
			of := func(c cases.Case) any {
				v := reflect.ValueOf(c).FieldByIndex(f.Index).Interface()
				if at, ok := v.(time.Time); ok {
					return at.UnixMicro()
				}
				return v
			}
			if got, want := of(rows[0].Case), of(results[0].Case); !reflect.DeepEqual(got, want) {
				t.Errorf("after %s, %s is stored as %v, want %v", e.Kind, f.Name, got, want)
			}
			moved[f.Name] = moved[f.Name] || i > 0 && !reflect.DeepEqual(of(last), of(rows[0].Case))
		}
		last = rows[0].Case
	}
	for name, ok := range moved {
		if !ok {
			t.Errorf("no step changed %s; add it to updateCases, and a step here", name)
		}
	}
}
