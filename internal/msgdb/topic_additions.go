package msgdb

import (
	"context"
	"fmt"

	"github.com/uptrace/bun"
)

// Addition describes how a wanted topic differs from the stored one.
type Addition struct {
	// Adds is set if the topic is new, or if new groups are the only difference.
	Adds bool
	// NeedsApply names a difference that is more than an addition, so that a person should see its plan first.
	NeedsApply string
}

// CompareForAddition compares a wanted topic with the stored one, which may be nil.
func CompareForAddition(stored, want *Topic) Addition {
	needsApply := func(format string, args ...any) Addition { return Addition{NeedsApply: fmt.Sprintf(format, args...)} }
	adds := stored == nil
	switch {
	case stored == nil && want.Exchange != "":
		return needsApply("it adopts an exchange")
	case stored == nil:
		stored = &Topic{}
	case stored.Removed():
		return needsApply("it was pruned")
	case len(stored.Changes(want)) > 0:
		return needsApply("the setting %s is different", stored.Changes(want)[0].Setting)
	}
	for _, g := range want.Groups {
		switch old := stored.Group(g.Name); {
		case old == nil && g.AdoptedQueue != "":
			return needsApply("group %s adopts a queue", g.Name)
		case old == nil:
			adds = true
		case old.Removed():
			return needsApply("group %s was pruned", g.Name)
		case len(old.Changes(g)) > 0:
			return needsApply("the setting %s of group %s is different", old.Changes(g)[0].Setting, g.Name)
		}
	}
	for _, g := range stored.Groups {
		if !g.Removed() && want.Group(g.Name) == nil {
			return needsApply("it does not have group %s", g.Name)
		}
	}
	return Addition{Adds: adds}
}

// StoreAdditions stores those of the topics that are still an [Addition], all in one transaction. It never changes
// a stored setting.
func (db *DB) StoreAdditions(ctx context.Context, topics []*Topic) error {
	return db.changeTopics(ctx, topics, func(ctx context.Context, tx bun.Tx, t *Topic) error {
		found, err := readTopics(ctx, tx, []string{t.Name})
		if err != nil {
			return err
		}
		var stored *Topic
		if len(found) > 0 {
			stored = found[0]
		}
		if !CompareForAddition(stored, t).Adds {
			return nil
		}
		return writeTopic(ctx, tx, t)
	})
}
