package input

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
)

// Selection is a filter that has been checked against the stored topics.
type Selection struct {
	Filter
	// Now is the time of the selection, on the message DB's clock.
	Now    time.Time
	Topics []*msgdb.Topic
	// Groups has the selected groups by id, including removed ones.
	Groups map[int]*msgdb.Group
	Where  msgdb.CaseFilter
}

// Select validates f against the stored topics.
func Select(ctx context.Context, db *msgdb.DB, f Filter, maxKeys int) (*Selection, error) {
	if err := f.Check(maxKeys); err != nil {
		return nil, err
	}
	s := &Selection{Filter: f, Groups: map[int]*msgdb.Group{}}
	var err error
	if s.Topics, err = TopicsNamed(ctx, db, f.Topic); err != nil {
		return nil, err
	}
	s.Where = msgdb.CaseFilter{
		GroupIDs: []int{}, Text: f.CauseContains, Since: f.Since, Until: f.Until, UntouchedSince: f.UntouchedSince,
	}
	var names []string
	for _, t := range s.Topics {
		for _, g := range t.Groups {
			names = append(names, g.Name)
			if f.Group == "" || g.Name == f.Group {
				s.Groups[g.ID], s.Where.GroupIDs = g, append(s.Where.GroupIDs, g.ID)
			}
		}
	}
	if f.Group != "" && len(s.Groups) == 0 {
		return nil, NotFoundf("there is no group %.120q; %s", f.Group, OneOf(names))
	}

	if len(f.States) == 0 {
		s.Where.Unclosed = f.Keys == nil && f.IDs == nil
	} else if !slices.Contains(f.States, anyState) {
		s.Where.States = f.States
		// The states already imply this, but it lets the query use an index that excludes closed cases.
		s.Where.Unclosed = !slices.ContainsFunc(f.States, func(name string) bool {
			return !slices.Contains([]cases.State{cases.Waiting, cases.Stuck, cases.Dead}, cases.State(name))
		})
	}
	if f.Cause == BlankCause {
		s.Where.Causes = []string{f.Cause, ""}
	} else if f.Cause != "" {
		s.Where.Causes = []string{f.Cause}
	}
	s.Where.Keys, s.Where.IDs = f.Keys, f.IDs
	s.Now, err = db.Now(ctx)
	return s, err
}

// LiveGroupIDs returns the ids of the selected groups that are not removed.
func (sel *Selection) LiveGroupIDs() []int {
	return slices.DeleteFunc(slices.Clone(sel.Where.GroupIDs), func(id int) bool { return sel.Groups[id].Removed() })
}

// TopicsNamed returns the named topic, or all topics if name is empty.
func TopicsNamed(ctx context.Context, db *msgdb.DB, name string) ([]*msgdb.Topic, error) {
	topics, err := db.Topics(ctx)
	if err != nil || name == "" {
		return topics, err
	}
	var names []string
	for _, t := range topics {
		if t.Name == name {
			return []*msgdb.Topic{t}, nil
		}
		names = append(names, t.Name)
	}
	return nil, NotFoundf("there is no topic %.120q; %s", name, OneOf(names))
}

// OneOf lists the valid names for an error message.
func OneOf(names []string) string {
	if len(names) == 0 {
		return `add it to backstop.yaml and run "backstop topology apply"`
	}
	const shown = 20
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > shown {
		names = append(names[:shown], "…")
	}
	return "name one of " + strings.Join(names, ", ")
}

// PageSize validates a limit, and returns the default for 0.
func PageSize(limit int) (int, error) {
	if limit < 0 || limit > MaxPage {
		return 0, Invalidf("the limit is %d; set it from 1 to %d", limit, MaxPage)
	}
	return cmp.Or(limit, defaultPage), nil
}
