package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/upstream"
)

const (
	// openEntities is how many entities get events at a time. With few, the events of one are close together.
	openEntities = 3
	// followsTrouble marks an event that is late only because an earlier one fails on purpose.
	followsTrouble trouble = "follows trouble"
)

// lifeOfEntity has the topic of each of an entity's events.
var lifeOfEntity = []string{storedTopic, loadedTopic, loadedTopic, shippedTopic, storedTopic}

// An event is an order that is also in the table events. Its step is counted in the entity's own row, so the judge
// knows the commit order without asking Backstop.
var orderingTables = []string{
	`CREATE TABLE entities (id varchar(50) PRIMARY KEY, steps integer NOT NULL, troubled boolean NOT NULL)`,
	`CREATE INDEX entities_steps ON entities (steps)`,
	`CREATE TABLE events (id varchar(50) PRIMARY KEY, entity varchar(50) NOT NULL, step integer NOT NULL)`,
}

// runEvents sends each order of a sale in a transaction of its own, as the next event of some entity. Both replicas of
// the shop add to the same entities.
func (s *shop) runEvents(ctx context.Context, sale sale) (err error) {
	for i, o := range sale.orders {
		inTx := []runner{sale.driver.inTx, sale.driver.inOwnTx}[i%2]
		entity, failure := s.chooseEntity(ctx, o.ID)
		if failure == nil {
			failure = inTx(ctx, func(tx transaction) error {
				err := s.addEvent(ctx, tx, sale.driver.name, entity, o)
				if err == nil && sale.rollBack {
					return errRollBack
				}
				return err
			})
		}
		if errors.Is(failure, errRollBack) {
			_, failure = s.db.ExecContext(ctx, s.db.sql(`INSERT INTO rollbacks (id) VALUES (?)`), o.ID)
		}
		err = cmp.Or(err, failure)
	}
	return err
}

// chooseEntity returns an entity that lacks events. If there are few, it adds one with the id fresh.
func (s *shop) chooseEntity(ctx context.Context, fresh string) (string, error) {
	var ids []string
	err := s.db.each(ctx, `SELECT id FROM entities WHERE steps < ?`, []any{len(lifeOfEntity)}, func(rows *sql.Rows) error {
		ids = append(ids, "")
		return rows.Scan(&ids[len(ids)-1])
	})
	if err == nil && len(ids) >= openEntities {
		return ids[rand.IntN(len(ids))], nil
	}
	_, err = s.db.ExecContext(ctx, s.db.sql(`INSERT INTO entities (id, steps, troubled) VALUES (?, 0, false)`), fresh)
	return fresh, err
}

func (s *shop) addEvent(ctx context.Context, tx transaction, driver, entity string, o order) error {
	var (
		step     int
		troubled bool
	)
	err := tx.queryRow(`SELECT steps, troubled FROM entities WHERE id = ? FOR UPDATE`, entity).Scan(&step, &troubled)
	if err != nil || step == len(lifeOfEntity) { // another transaction has sent the last event
		return err
	}
	noted := o.Trouble
	if troubled {
		noted = cmp.Or(noted, followsTrouble)
	}
	exec := func(statement string, args ...any) {
		if err == nil {
			err = tx.exec(statement, args...)
		}
	}
	exec(`UPDATE entities SET steps = ?, troubled = ? WHERE id = ?`, step+1, noted != troubleFree, entity)
	exec(`INSERT INTO events (id, entity, step) VALUES (?, ?, ?)`, o.ID, entity, step)
	exec(`INSERT INTO orders (id, trouble, at, way, driver) VALUES (?, ?, clock_timestamp(), ?, ?)`, o.ID, string(noted), ordered, driver)
	if err != nil {
		return err
	}
	topic := map[string]*upstream.Topic[order]{loadedTopic: s.loaded, storedTopic: s.stored, shippedTopic: s.shipped}[lifeOfEntity[step]]
	return topic.SendTx(ctx, tx.Tx, backstop.Message[order]{Key: o.ID, OrderingKey: entity, Body: o})
}

// readEntities returns the keys of each entity's events, in commit order.
func (db businessDB) readEntities(ctx context.Context) (map[string][]string, error) {
	entities := map[string][]string{}
	return entities, db.each(ctx, `SELECT entity, id FROM events ORDER BY step`, nil, func(rows *sql.Rows) error {
		var entity, key string
		err := rows.Scan(&entity, &key)
		entities[entity] = append(entities[entity], key)
		return err
	})
}

// judgeOrder finds the events that took effect in a group before an earlier event of their entity did.
func judgeOrder(e evidence) (findings []finding) {
	for _, keys := range e.entities {
		for _, group := range groups {
			for i, key := range keys {
				s := slot{key, group}
				passes := func(earlier string) bool {
					before := e.effects[slot{earlier, group}]
					return len(before) == 0 || before[0].at.After(e.effects[s][0].at)
				}
				if len(e.effects[s]) > 0 && slices.ContainsFunc(keys[:i], passes) {
					findings = append(findings, finding{s, outOfOrder, e.effects[s][0].at})
				}
			}
		}
	}
	return findings
}
