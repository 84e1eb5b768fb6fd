package msgdb

import (
	"context"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
)

// ChainedCase is one of the cases of an ordering key.
type ChainedCase struct {
	ID         int64
	Topic, Key string
	State      cases.State
}

// HeldUpBy returns the case that holds up an entity's blocked cases. It returns nil if there is none, which means that
// the callback service has not checked the entity yet.
func (db *DB) HeldUpBy(ctx context.Context, e Entity) (*ChainedCase, error) {
	chains, err := db.chainsOf(ctx, []Entity{e})
	if err == nil {
		err = db.readChains(ctx, chains, 1, time.Time{})
	}
	if err != nil {
		return nil, err
	}
	c := chains[0]
	_, holders := c.Plan()
	var (
		first    *ChainedCase
		position int64
	)
	for _, p := range holders {
		rows, err := db.GroupCases(ctx, c.groups[p.Topic], p.Key, false)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if row.State != cases.Closed && (first == nil || p.Position < position) {
				first, position = &ChainedCase{ID: row.ID, Topic: p.Topic, Key: p.Key, State: row.State}, p.Position
			}
		}
	}
	return first, nil
}

// Behind returns the first of the blocked cases that wait for a case of group g, and the number of all of them.
func (db *DB) Behind(ctx context.Context, g *Group, c cases.Case, limit int) (first []ChainedCase, total int, err error) {
	chains, err := db.chainsOf(ctx, []Entity{{g.ID, c.OrderingKey}})
	if err != nil {
		return nil, 0, err
	}
	var rows []struct {
		ChainedCase
		Total int
	}
	// If none of them misses a message of this topic, the group does not read the topic in order.
	err = db.Query(ctx, "find the cases behind a case", &rows, `
		WITH later AS (
			SELECT k.topic, c.* FROM ?0, LATERAL (
				SELECT id, key, state, position FROM ?schema.cases
				WHERE (group_id, ordering_key) = (k.group_id, k.ordering_key) AND last_event = 'blocked' AND position > ?1
				OFFSET 0) c)
		SELECT id, topic, key, state, count(*) OVER () AS total FROM later
		WHERE (SELECT true FROM later l WHERE (SELECT ordering FROM ?schema.case_contents WHERE case_id = l.id) -> 'after'
			@> jsonb_build_array(jsonb_build_object('topic', ?2::text, 'missing', true)) LIMIT 1)
		ORDER BY position LIMIT ?3`, chainGroups(chains), c.Position, g.TopicName, limit)
	for _, row := range rows {
		first, total = append(first, row.ChainedCase), row.Total
	}
	return first, total, err
}
