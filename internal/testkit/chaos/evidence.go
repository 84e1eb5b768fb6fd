package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

const watchEvery = 10 * time.Second

// evidence is the input of judge. Orders and effects come only from the business tables, so a run cannot pass
// because of what Backstop reports about itself.
type evidence struct {
	// groups must each have one effect for each order.
	groups  []string
	orders  map[string]committed
	effects map[slot][]effect
	cases   map[slot]caseRow
	// entities has the keys of each entity's events, in commit order.
	entities map[string][]string
	// rolledBack and fellBack are reported but not judged. fellBack holds guarded orders that used the outbox.
	rolledBack int
	fellBack   map[string]bool
	// packs counts the packs that the groups' proxies have passed on. It is not judged either.
	packs int
}

// slot is one order in one group.
type slot struct{ key, group string }

type committed struct {
	at        time.Time
	way       string
	driver    string // empty with the Java client
	notBefore time.Time
}

type effect struct {
	at      time.Time
	attempt int
}

type caseRow struct {
	opened                    time.Time
	state, outcome, lastEvent string
	attempts                  int
}

// watch runs during a soak. It samples resource usage, and records rows before they are purged.
type watch struct {
	*system
	cases    map[slot]caseRow
	fellBack map[string]bool
	samples  []sample
}

func newWatch(s *system) *watch {
	return &watch{system: s, cases: map[slot]caseRow{}, fellBack: map[string]bool{}}
}

func (w *watch) run(ctx context.Context) {
	for w.soak && lifecycle.Sleep(ctx, watchEvery) {
		_ = w.note(ctx) // if a database is down, a later round still finds its rows
		w.samples = append(w.samples, w.sample(ctx))
	}
}

func (w *watch) note(ctx context.Context) error {
	return errors.Join(
		each(ctx, w.messageDB, `
			SELECT key, g.name, opened_at, state, coalesce(outcome, ''), last_event, attempts
			FROM backstop.cases JOIN backstop.groups g ON g.id = group_id`, nil, func(rows *sql.Rows) error {
			var (
				s slot
				c caseRow
			)
			if err := rows.Scan(&s.key, &s.group, &c.opened, &c.state, &c.outcome, &c.lastEvent, &c.attempts); err != nil {
				return err
			}
			w.cases[s] = c
			return nil
		}),
		w.business.each(ctx, `
			SELECT o.key FROM backstop_outbox o
			WHERE EXISTS (SELECT 1 FROM orders s WHERE s.id = o.key AND s.way = ?)`, []any{guarded}, func(rows *sql.Rows) error {
			var key string
			if err := rows.Scan(&key); err != nil {
				return err
			}
			w.fellBack[key] = true
			return nil
		}),
	)
}

// evidence reads the tables. Call it after the shop has stopped taking orders.
func (w *watch) evidence(ctx context.Context) (evidence, error) {
	e := evidence{orders: map[string]committed{}, effects: map[slot][]effect{}, cases: w.cases, fellBack: w.fellBack}
	err := errors.Join(
		w.note(ctx),
		w.business.QueryRowContext(ctx, `SELECT count(*) FROM rollbacks`).Scan(&e.rolledBack),
		w.business.each(ctx, `SELECT id, at, way, driver, not_before FROM orders`, nil, func(rows *sql.Rows) error {
			var (
				key       string
				o         committed
				notBefore sql.NullTime
			)
			err := rows.Scan(&key, &o.at, &o.way, &o.driver, &notBefore)
			o.notBefore = notBefore.Time
			e.orders[key] = o
			return err
		}),
	)
	if err == nil {
		e.entities, err = w.business.readEntities(ctx)
	}
	for _, r := range w.of(groups...) {
		e.packs += int(r.links[toBroker].packs.Load())
	}
	e.groups = w.judged()
	for _, group := range e.groups {
		query := `SELECT order_id, at, attempt FROM ` + group + ` ORDER BY at`
		err = errors.Join(err, w.business.each(ctx, query, nil, func(rows *sql.Rows) error {
			s, found := slot{group: group}, effect{}
			err := rows.Scan(&s.key, &found.at, &found.attempt)
			e.effects[s] = append(e.effects[s], found)
			return err
		}))
	}
	return e, err
}

// each calls read for every row of a query.
func each(ctx context.Context, db *sql.DB, query string, args []any, read func(*sql.Rows) error) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := read(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
