package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

var logLine = regexp.MustCompile(`^time=(\S+) (.{0,300})`)

// printTimeline prints everything known about a key, merged with the run's faults in order of time.
func (s *system) printTimeline(ctx context.Context, key string) error {
	var moments []moment
	ask := func(db *sql.DB, query string) error {
		return each(ctx, db, query, []any{key}, func(rows *sql.Rows) error {
			var m moment
			err := rows.Scan(&m.at, &m.what)
			moments = append(moments, m)
			return err
		})
	}
	err := ask(s.messageDB, `
			SELECT due_at, 'delayed message is ' || state FROM backstop.scheduled WHERE key = $1 UNION ALL
			SELECT handled_at, 'receipt from ' || name FROM backstop.receipts JOIN backstop.groups g ON g.id = group_id WHERE key = $1 UNION ALL
			SELECT e.at, format('case in %s: %s, now %s after %s attempts: %s', g.name, e.kind, coalesce(e.outcome, e.state), e.attempts, e.cause)
			FROM backstop.case_events e JOIN backstop.cases c ON c.id = e.case_id JOIN backstop.groups g ON g.id = c.group_id WHERE key = $1`)
	queries := []string{
		`SELECT at, concat_ws(', ', 'committed', way, nullif(trouble, '')) FROM orders WHERE id = ?`,
		`SELECT not_before, 'due' FROM orders WHERE id = ? AND not_before IS NOT NULL`,
		`SELECT at, 'rolled back' FROM rollbacks WHERE id = ?`,
		`SELECT due_at, concat_ws(', ', concat('outbox row is ', state), nullif(cause, '')) FROM backstop_outbox o WHERE o.key = ?`,
		`SELECT handled_at, concat('inbox row in ', group_name) FROM backstop_inbox i WHERE i.key = ?`,
	}
	for _, group := range everyGroup() {
		queries = append(queries, `SELECT at, concat('effect by ', replica, ', from attempt ', attempt) FROM `+group+` WHERE order_id = ?`)
	}
	for _, query := range queries {
		err = errors.Join(err, ask(s.business.DB, s.business.sql(query)))
	}
	for _, r := range s.replicas {
		logged, readErr := r.mentions(key)
		moments, err = append(moments, logged...), errors.Join(err, readErr)
	}

	for i := range moments {
		moments[i].what = "* " + moments[i].what
	}
	moments = append(moments, s.history()...)
	slices.SortStableFunc(moments, func(a, b moment) int { return a.at.Compare(b.at) })
	fmt.Fprintf(s.narrator, "\nThe timeline of %s (marked *), seed %d:\n", key, s.seed)
	for _, m := range moments {
		s.print(m)
	}
	return err
}

// mentions returns the lines of the replica's log that contain key.
func (r *replica) mentions(key string) ([]moment, error) {
	logged, err := os.ReadFile(r.log.Name())
	var moments []moment
	for line := range strings.Lines(string(logged)) {
		if !strings.Contains(line, key) {
			continue
		}
		if match := logLine.FindStringSubmatch(line); match != nil {
			if at, err := time.Parse(time.RFC3339, match[1]); err == nil {
				moments = append(moments, moment{at, r.name + " logs " + match[2]})
			}
		}
	}
	return moments, err
}
