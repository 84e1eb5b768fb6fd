package main

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

// late is the longest that an order takes when no fault affects it.
const late = 2 * time.Second

// backlog counts the unfinished work, by description.
type backlog map[string]int

func (b backlog) add(what string, n int) {
	if n > 0 {
		b[what] += n
	}
}

func (b backlog) String() string {
	var parts []string
	for _, what := range slices.Sorted(maps.Keys(b)) {
		parts = append(parts, fmt.Sprint(b[what], " ", what))
	}
	return strings.Join(parts, ", ")
}

// backlog counts the stages in the order that messages pass them, so a message that moves meanwhile is not
// missed.
func (s *system) backlog(ctx context.Context) (backlog, error) {
	b := backlog{}
	count := func(db *sql.DB, what, from string) error {
		var n int
		err := db.QueryRowContext(ctx, `SELECT count(*) FROM `+from).Scan(&n)
		b.add(what, n)
		return err
	}
	if err := count(s.business.DB, "unpublished outbox rows", `backstop_outbox WHERE state <> 'published'`); err != nil {
		return b, err
	}
	for _, group := range s.judged() {
		if err := count(s.business.DB, "orders without an effect in "+group, `orders o WHERE `+lacksEffect(group)); err != nil {
			return b, err
		}
	}
	if s.noCallback { // without the callback service, the other counts never fall
		return b, nil
	}
	for _, queue := range slices.Concat(groupQueues(everyGroup()...), ownQueues(), []string{domain.Parked()}) {
		depth, err := s.broker.Depth(ctx, queue)
		if err != nil {
			return b, err
		}
		b.add("in "+queue, depth.Ready)
	}
	if err := count(s.messageDB, "delayed messages", `backstop.scheduled WHERE state IN ('waiting', 'sending')`); err != nil {
		return b, err
	}
	if err := count(s.messageDB, "bundles", `backstop.bundles`); err != nil {
		return b, err
	}
	return b, count(s.messageDB, "open cases", `backstop.cases WHERE due_at IS NOT NULL`)
}

func lacksEffect(group string) string {
	return `NOT EXISTS (SELECT 1 FROM ` + group + ` WHERE order_id = o.id)`
}

// timeRecovery waits until every process is ready, the shop takes orders and no order is late. It returns the
// time from lifted until the last late order took effect or the shop ended its last pause, whichever is later.
// It ignores orders that fail on purpose.
func (s *system) timeRecovery(ctx context.Context, lifted time.Time) (time.Duration, error) {
	const due = `greatest(o.at, coalesce(o.not_before, o.at))`
	lateness := fmt.Sprintf(`interval '%.0f' second`, late.Seconds())
	lifecycle.Sleep(ctx, time.Until(lifted.Add(quietFor)))

	var recovered time.Time
	err := await(ctx, s.patience, func(ctx context.Context) error {
		lifecycle.Sleep(ctx, time.Second) // poll slowly, because these queries read whole tables
		if err := ready(ctx, s.replicas); err != nil {
			return err
		}
		recovered = lifted
		for _, group := range s.judged() {
			var (
				waiting int
				last    sql.NullTime
			)
			err := s.business.QueryRowContext(ctx, s.business.sql(`
				SELECT count(*) - count(e.at), max(e.at) FROM orders o LEFT JOIN `+group+` e ON e.order_id = o.id
				WHERE o.trouble = '' AND coalesce(e.at, now()) > `+due+` + `+lateness)).Scan(&waiting, &last)
			if err != nil {
				return err
			}
			if waiting > 0 {
				return fmt.Errorf("%d orders are late in %s", waiting, group)
			}
			if last.Time.After(recovered) {
				recovered = last.Time
			}
		}
		var paused bool
		var resumed sql.NullTime
		err := s.business.QueryRowContext(ctx, s.business.sql(`
			SELECT max(at) < now() - `+lateness+`, max(CASE WHEN at > previous + `+lateness+` THEN at END)
			FROM (SELECT at, lag(at) OVER (ORDER BY at) AS previous FROM orders WHERE at <= now()) o`)).Scan(&paused, &resumed)
		if err == nil && paused {
			err = fmt.Errorf("the shop has taken no order for %v", late)
		}
		if resumed.Time.After(recovered) {
			recovered = resumed.Time
		}
		return err
	})
	return recovered.Sub(lifted), err
}
