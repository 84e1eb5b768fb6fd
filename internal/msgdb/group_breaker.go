package msgdb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/cases"
)

// Switch reports that a group's breaker has tripped or reset.
type Switch struct {
	Topic, Group string
	Tripped      bool
	Reason       string
}

// breakerRow holds the columns of a group that its breaker needs.
type breakerRow struct {
	ID            int
	Topic, Name   string
	Counts        cases.BreakerCounts `bun:"embed:recent_"`
	Age           time.Duration
	Tripped       bool
	ProbeHandled  bool
	HasOpenCase   bool
	PausedAlready bool
}

// update adds the fresh counts. It returns the reason to trip or reset the breaker, or "" for no change.
func (r *breakerRow) update(fresh cases.BreakerCounts) string {
	r.Counts = r.Counts.Add(fresh, r.Age)
	switch {
	case !r.Tripped && fresh.Failed > 0 && r.Counts.Broken() && r.HasOpenCase && !r.PausedAlready:
		return r.Counts.String()
	case !r.Tripped:
		return ""
	case r.ProbeHandled:
		return "a probe was handled"
	case !r.HasOpenCase:
		return "no case is open any more"
	case r.Counts.Healthy():
		return "it handles most of its messages again"
	}
	return ""
}

// UpdateBreakers adds the fresh counts to the groups, by id, and trips or resets their breakers as needed. It skips
// the groups that another replica has locked, and returns the ids of the others.
func (db *DB) UpdateBreakers(ctx context.Context, fresh map[int]cases.BreakerCounts) (updated []int, switches []Switch, err error) {
	err = db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		var rows []breakerRow
		err := tx.NewRaw(`
			SELECT id, topic, name, recent_handled, recent_failed, (extract(epoch FROM now() - recent_at) * 1e9)::bigint AS age,
				tripped_at IS NOT NULL AS tripped, paused_at IS NOT NULL AS paused_already,
				(SELECT outcome = 'handled' FROM ?schema.cases WHERE id = g.probe_case) IS TRUE AS probe_handled,
				CASE WHEN tripped_at IS NOT NULL OR id = ANY(?::integer[]) THEN (
					(SELECT true FROM ?schema.cases WHERE group_id = g.id AND due_at IS NOT NULL AND gate_at IS NULL
						ORDER BY state, due_at LIMIT 1) UNION ALL
					(SELECT true FROM ?schema.cases WHERE group_id = g.id AND gate_at IS NOT NULL ORDER BY gate_at LIMIT 1) LIMIT 1)
				END IS TRUE AS has_open_case
			FROM ?schema.groups g WHERE tripped_at IS NOT NULL OR id = ANY(?::integer[]) FOR NO KEY UPDATE SKIP LOCKED`,
			pgdialect.Array(failing(fresh)), pgdialect.Array(slices.Collect(maps.Keys(fresh)))).Scan(ctx, &rows)
		if err != nil || len(rows) == 0 {
			return err
		}
		reasons := make([]string, len(rows))
		for i := range rows {
			reasons[i] = rows[i].update(fresh[rows[i].ID])
		}
		updated = column(rows, func(r breakerRow) int { return r.ID })
		_, err = tx.ExecContext(ctx, `
			UPDATE ?schema.groups g SET recent_handled = t.handled, recent_failed = t.failed, recent_at = now()
			FROM unnest(?::integer[], ?::float8[], ?::float8[]) AS t (id, handled, failed) WHERE g.id = t.id`,
			pgdialect.Array(updated),
			array(rows, func(r breakerRow) float64 { return r.Counts.Handled }),
			array(rows, func(r breakerRow) float64 { return r.Counts.Failed }))
		for i, row := range rows {
			if err == nil && reasons[i] != "" {
				s := Switch{Topic: row.Topic, Group: row.Name, Tripped: !row.Tripped, Reason: reasons[i]}
				switches, err = append(switches, s), switchBreaker(ctx, tx, row.ID, s)
			}
		}
		return err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("update the breakers: %w", err)
	}
	return updated, switches, nil
}

func failing(fresh map[int]cases.BreakerCounts) []int {
	return slices.DeleteFunc(slices.Collect(maps.Keys(fresh)), func(id int) bool { return fresh[id].Failed == 0 })
}

// CaseVersion identifies one event in a case's timeline.
type CaseVersion struct {
	Identity
	Version int64
}

// FirstFailuresSinceReset returns the group id of each dead letter that is the first of its case
// since the group's breaker was last reset.
func (db *DB) FirstFailuresSinceReset(ctx context.Context, letters []CaseVersion) ([]int, error) {
	if len(letters) == 0 {
		return nil, nil
	}
	var groupIDs []int
	err := db.Query(ctx, "look for earlier failures", &groupIDs, `
		SELECT k.group_id FROM ?
		WHERE coalesce((
			SELECT e.at FROM ?schema.case_events e
			WHERE e.case_id = (SELECT id FROM ?schema.cases WHERE (group_id, key, generation) = (k.group_id, k.key, k.generation))
				AND e.version < (?::bigint[])[k.n] AND e.kind = 'dead_letter'
			ORDER BY e.version DESC LIMIT 1), '-infinity') < (SELECT reset_at FROM ?schema.groups WHERE id = k.group_id)`,
		unnest(Identities(letters)), array(letters, func(l CaseVersion) int64 { return l.Version }))
	return groupIDs, err
}

// resetBreaker is the SET clause that resets a group's breaker. The counts restart from zero. Otherwise the
// failures from before a fix would trip the breaker again immediately.
const resetBreaker = `tripped_at = NULL, tripped_reason = '', probe_at = NULL, probe_case = NULL,
	reset_at = now(), recent_handled = 0, recent_failed = 0`

func switchBreaker(ctx context.Context, tx bun.Tx, id int, s Switch) error {
	set, kind := resetBreaker, "resume"
	if s.Tripped {
		set, kind = `tripped_at = now(), tripped_reason = ?3, probe_at = now()`, "pause"
	}
	_, err := tx.ExecContext(ctx, `
		WITH changed AS (UPDATE ?schema.groups SET `+set+` WHERE id = ?0 RETURNING id, topic, name),
		`+recordPauses+` SELECT`, id, kind, cases.BreakerActor, s.Reason)
	return err
}

// recordPauses ends a WITH clause that defines "changed", a table of groups. For each group it adds an audit entry
// and a webhook notice, with kind ?1, actor ?2 and reason ?3.
const recordPauses = `recorded AS (
		INSERT INTO ?schema.actions (kind, subject, count, actor, reason)
		SELECT ?1, 'topic=' || topic || ' group=' || name, 1, ?2, ?3 FROM changed
	), noticed AS (INSERT INTO ?schema.notices (group_id, kind, actor, cause) SELECT id, ?1, ?2, ?3 FROM changed)`

// mayProbe is an SQL condition on group g: its breaker has tripped, the wait is over, and the last probe has failed
// or is considered lost.
const mayProbe = `(g.probe_at <= now() AND (
	SELECT outcome = 'handled' OR last_event IN ('resent', 'hold') AND (gate_at IS NOT NULL OR due_at > now())
	FROM ?schema.cases WHERE id = g.probe_case) IS NOT TRUE)`

// ClaimProbe is like [DB.Claim], but claims one case as the probe of a tripped group, if a probe is due. Only one
// caller gets it. It takes the waiting or stuck case that has been due for the longest time, so that a case that
// always fails is not used for every probe.
//
// A probe does not count against the case's attempts. That is recorded now, in the column forgiven, because the
// probe's dead letter may be stored before its outcome.
func (db *DB) ClaimProbe(ctx context.Context, g *Group, lease time.Duration) ([]Claim, error) {
	var claims []Claim
	err := db.InTx(ctx, func(ctx context.Context, tx bun.Tx) error {
		var ids []int
		err := tx.NewRaw(`SELECT id FROM ?schema.groups g WHERE id = ? AND paused_at IS NULL AND `+mayProbe+`
			FOR NO KEY UPDATE SKIP LOCKED`, g.ID).Scan(ctx, &ids)
		if err != nil || len(ids) == 0 {
			return err
		}
		var states []cases.State
		err = tx.NewRaw(`
			SELECT s.state FROM (VALUES ('waiting'), ('stuck')) AS s (state), LATERAL (
				SELECT due_at FROM ?schema.cases
				WHERE group_id = ? AND state = s.state AND gate_at IS NULL AND due_at <= now() AND NOT `+askedFor+`
				ORDER BY due_at LIMIT 1) c
			ORDER BY c.due_at LIMIT 1`, g.ID).Scan(ctx, &states)
		if err != nil || len(states) == 0 {
			return err
		}
		statement := claim(g, Share{State: states[0]}, bun.SafeQuery(`NOT `+askedFor), 1, lease, 1)
		if err := tx.NewRaw(`?`, statement).Scan(ctx, &claims); err != nil || len(claims) == 0 {
			return err
		}
		_, err = tx.ExecContext(ctx, `UPDATE ?schema.groups SET probe_case = ?, probe_at = now() + ? * interval '1 microsecond' WHERE id = ?`,
			claims[0].ID, lease.Microseconds(), g.ID)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("claim a probe: %w", err)
	}
	return claims, nil
}

// TakeAsProbe makes a claimed case the probe of its group, if the group's breaker has tripped.
func (db *DB) TakeAsProbe(ctx context.Context, c *Claim) error {
	return db.Exec(ctx, "use a case as the probe",
		`UPDATE ?schema.groups SET probe_case = ? WHERE id = ? AND tripped_at IS NOT NULL`, c.ID, c.GroupID)
}

// EndProbe ends a probe's lease, and allows the next probe after wait. If the probe made no attempt, EndProbe takes
// back the free attempt that [DB.ClaimProbe] added.
func (db *DB) EndProbe(ctx context.Context, probe *Claim, attempted bool, wait time.Duration) error {
	return db.Exec(ctx, "record a probe", `
		WITH unused AS (UPDATE ?schema.cases SET forgiven = forgiven - 1
			WHERE NOT ?0 AND id = ?1 AND forgiven = ?2 AND forgiven > 0 AND last_event <> 'replay')
		UPDATE ?schema.groups SET probe_at = now() + ?3 * interval '1 microsecond' WHERE id = ?4 AND probe_case = ?1`,
		attempted, probe.ID, probe.Forgiven, wait.Microseconds(), probe.GroupID)
}
