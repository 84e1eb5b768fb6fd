package msgdb

import (
	"context"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/schema"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/wire"
)

// hiddenLimit is how many hidden messages are read for one topic. The others are found when these are settled.
const hiddenLimit = 10

// chain is a [cases.Chain] with the rows that it was read from.
type chain struct {
	cases.Chain
	key string
	// groups has the groups with one name in one domain, by topic.
	groups map[string]*Group
	// rows has the case of each blocked message.
	rows []blockedCase
	// unclosed describes the unclosed case of each predecessor that has one.
	unclosed map[wire.MessageID]unclosedCase
}

type unclosedCase struct {
	generation int
	ordered    bool
}

type blockedCase struct {
	Identity
	Version  int64
	Topic    string
	Ordering order `bun:",type:jsonb"`
	// Chain is an index into the chains of the query.
	Chain int
}

// chainsOf returns an empty chain for each of the entities. Entities whose groups have the same name and domain share one.
func (db *DB) chainsOf(ctx context.Context, entities []Entity) ([]*chain, error) {
	groups, err := db.groupsWhere(ctx, `(name, split_part(topic, '.', 1)) IN (
		SELECT name, split_part(topic, '.', 1) FROM ?schema.groups WHERE id = ANY(?::integer[]))`,
		array(entities, func(e Entity) int { return e.GroupID }))
	if err != nil {
		return nil, err
	}
	type family struct {
		domain wire.Domain
		name   string
	}
	families, familyOf := map[family]map[string]*Group{}, map[int]family{}
	for _, g := range groups {
		f := family{wire.DomainOf(g.TopicName), g.Name}
		if familyOf[g.ID] = f; families[f] == nil {
			families[f] = map[string]*Group{}
		}
		families[f][g.TopicName] = g
	}
	type chainID struct {
		family
		key string
	}
	var chains []*chain
	seen := map[chainID]bool{}
	for _, e := range entities {
		if id := (chainID{familyOf[e.GroupID], e.OrderingKey}); !seen[id] {
			seen[id], chains = true, append(chains, &chain{key: id.key, groups: families[id.family]})
		}
	}
	return chains, nil
}

// chainGroups returns SQL for a table k, with a row for each group of each chain.
func chainGroups(chains []*chain) schema.QueryWithArgs {
	var (
		indexes, groupIDs []int
		topics, keys      []string
	)
	for i, c := range chains {
		for topic, g := range c.groups {
			indexes, groupIDs = append(indexes, i), append(groupIDs, g.ID)
			topics, keys = append(topics, topic), append(keys, c.key)
		}
	}
	return bun.SafeQuery(`unnest(?::integer[], ?::integer[], ?::text[], ?::text[]) AS k (chain, group_id, topic, ordering_key)`,
		pgdialect.Array(indexes), pgdialect.Array(groupIDs), pgdialect.Array(topics), pgdialect.Array(keys))
}

// readChains reads the first blocked cases of each chain, and what is known about their predecessors. A message that
// was sent before oldest may have lost its receipt.
func (db *DB) readChains(ctx context.Context, chains []*chain, limit int, oldest time.Time) error {
	if len(chains) == 0 {
		return nil
	}
	var rows []blockedCase
	err := db.Query(ctx, "read blocked cases", &rows, `
		SELECT b.*, (SELECT ordering FROM ?schema.case_contents WHERE case_id = b.id) AS ordering FROM (
			SELECT k.chain, k.topic, c.*, row_number() OVER (PARTITION BY k.chain ORDER BY c.position, c.id) AS n
			FROM ?0, LATERAL (
				SELECT id, group_id, key, generation, version, position FROM ?schema.cases
				WHERE (group_id, ordering_key) = (k.group_id, k.ordering_key) AND last_event = 'blocked'
				ORDER BY position LIMIT ?1) c) b
		WHERE n <= ?1 ORDER BY chain, n`, chainGroups(chains), limit)
	if err != nil {
		return err
	}
	for _, c := range chains {
		c.Chain = cases.Chain{Records: map[wire.MessageID]cases.Record{}}
		c.rows, c.unclosed = nil, map[wire.MessageID]unclosedCase{}
	}
	for _, row := range rows {
		c, m := chains[row.Chain], wire.Message{Topic: row.Topic, Key: row.Key}
		m.Order = new(wire.Order(row.Ordering))
		c.rows, c.Blocked = append(c.rows, row), append(c.Blocked, m)
	}
	if err := db.readRecords(ctx, chains, (*chain).Missing, oldest); err != nil {
		return err
	}
	if err := db.readHidden(ctx, chains, oldest); err != nil {
		return err
	}
	return db.readRecords(ctx, chains, func(c *chain) []wire.Predecessor { return c.Hidden }, oldest)
}

// readRecords looks up the predecessors that list returns for each chain. In a group that is unknown or removed, they
// keep the zero record, which means that they are not expected.
func (db *DB) readRecords(ctx context.Context, chains []*chain, list func(*chain) []wire.Predecessor, oldest time.Time) error {
	type wanted struct {
		Identity
		wire.Predecessor
		of *chain
	}
	var all []wanted
	for _, c := range chains {
		for _, p := range list(c) {
			if g := c.groups[p.Topic]; g != nil && !g.Removed() {
				all = append(all, wanted{Identity{GroupID: g.ID, Key: p.Key}, p, c})
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	var rows []struct {
		cases.Record
		Generation int
		Ordered    bool
	}
	err := db.Query(ctx, "look up predecessors", &rows, `
		SELECT c.handled IS TRUE OR `+handledKey("k.group_id", "k.key")+` AS handled,
			c.generation IS NOT NULL AS unclosed, c.closed IS TRUE AS closed,
			coalesce(c.generation, 0) AS generation, c.ordered IS TRUE AS ordered
		FROM ?, LATERAL (
			SELECT bool_or(outcome = 'handled') AS handled, bool_or(state = 'closed') AS closed,
				max(generation) FILTER (WHERE state <> 'closed') AS generation,
				bool_and(position > 0) FILTER (WHERE state <> 'closed') AS ordered
			FROM ?schema.cases WHERE (group_id, key) = (k.group_id, k.key)) c
		ORDER BY k.n`, unnest(Identities(all)))
	for i, row := range rows {
		w := all[i]
		row.Expected = w.SentAt >= w.of.groups[w.Topic].expectedSince(oldest)
		w.of.Records[w.MessageID], w.of.unclosed[w.MessageID] = row.Record, unclosedCase{row.Generation, row.Ordered}
	}
	return err
}

// expectedSince returns the Unix milliseconds from which a message without a receipt or a case is still to come.
func (g *Group) expectedSince(oldest time.Time) int64 {
	return max(wire.Millis(g.ExpectedFrom), oldest.UnixMilli())
}

// handledKey returns an SQL condition that a key has a receipt in any generation.
func handledKey(groupID, key string) string {
	return `(SELECT true FROM ?schema.receipts WHERE (group_id, key) = (` + groupID + `, ` + key + `) LIMIT 1) IS NOT NULL`
}

// readHidden sets [cases.Chain.Hidden]. A message lists only the latest one of each topic, so a dropped predecessor can
// hide earlier ones of its own topic, but of no other.
func (db *DB) readHidden(ctx context.Context, chains []*chain, oldest time.Time) error {
	type search struct {
		of    *chain
		group *Group
	}
	var all []search
	for _, c := range chains {
		first := len(all)
		for _, p := range c.Dropped() {
			if s := (search{c, c.groups[p.Topic]}); s.group != nil && !s.group.Removed() && !slices.Contains(all[first:], s) {
				all = append(all, s)
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	var rows []struct {
		N int
		wire.Predecessor
	}
	err := db.Query(ctx, "look for hidden predecessors", &rows, `
		SELECT k.n, k.topic, h.* FROM unnest(?::integer[], ?::text[], ?::text[], ?::bigint[])
			WITH ORDINALITY AS k (group_id, topic, ordering_key, since, n), LATERAL (
			SELECT p.* FROM ?schema.cases c, LATERAL (
				SELECT c.key, c.position, (extract(epoch FROM c.sent_at) * 1000)::bigint AS sent_at WHERE c.state <> 'closed'
				UNION ALL
				SELECT a.key, a.position, a.sent_at FROM ?schema.case_contents m,
					jsonb_to_recordset(m.ordering -> 'after') AS a (topic text, key text, position bigint, sent_at bigint)
				WHERE c.state = 'closed' AND m.case_id = c.id AND a.topic = k.topic AND a.sent_at >= k.since
					AND (SELECT true FROM ?schema.cases WHERE (group_id, key) = (k.group_id, a.key COLLATE "C") LIMIT 1) IS NULL) p
			WHERE (c.group_id, c.ordering_key) = (k.group_id, k.ordering_key) AND c.position > 0
				AND c.outcome IS DISTINCT FROM 'handled' AND NOT `+handledKey("k.group_id", `p.key COLLATE "C"`)+`
			ORDER BY p.position LIMIT ?) h`,
		array(all, func(s search) int { return s.group.ID }), array(all, func(s search) string { return s.group.TopicName }),
		array(all, func(s search) string { return s.of.key }),
		array(all, func(s search) int64 { return s.group.expectedSince(oldest) }), hiddenLimit)
	for _, row := range rows {
		c := all[row.N-1].of
		c.Hidden = append(c.Hidden, row.Predecessor)
	}
	return err
}
