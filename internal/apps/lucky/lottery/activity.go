package lottery

import (
	"context"
	"net/http"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
)

var activityName = input.Field{English: "event name", Chinese: "活动名称", Max: 60}

// Activity is one event.
type Activity struct {
	ID             int64  `json:"id"`
	Name           string `json:"name"`
	AllowAnonymous bool   `json:"allowAnonymous"`
}

func activityColumns(a *Activity) []any { return []any{&a.ID, &a.Name, &a.AllowAnonymous} }

// Listed is an activity in the host's list.
type Listed struct {
	Activity
	// Current is true for the activity that the host has chosen or, until then, for the newest.
	Current bool `json:"current"`
}

// Activities lists the activities, oldest first.
func (s *Service) Activities(ctx context.Context) ([]Listed, error) {
	return query.All(ctx, s.db, func(a *Listed) []any { return append(activityColumns(&a.Activity), &a.Current) }, `
		SELECT id, name, allow_anonymous, id = (`+current+`) FROM activities ORDER BY id`)
}

const current = `SELECT coalesce(current_activity, (SELECT max(id) FROM activities), 0) FROM settings`

// Current returns the id of the current activity, or 0 if there is no activity.
func (s *Service) Current(ctx context.Context) (id int64, err error) {
	err = s.db.QueryRowContext(ctx, current).Scan(&id)
	return id, err
}

// MakeCurrent chooses the current activity.
func (s *Service) MakeCurrent(ctx context.Context, activity int64) error {
	return s.changeWithoutNotify(ctx, activity, func(tx *backstop.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE settings SET current_activity = $1`, activity)
		return err
	})
}

// Activity returns one activity.
func (s *Service) Activity(ctx context.Context, id int64) (a Activity, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT id, name, allow_anonymous FROM activities WHERE id = $1`, id).Scan(activityColumns(&a)...)
	return a, orMissing(err, input.ErrNoActivity)
}

// SaveActivity changes an activity, or adds it if its ID is 0.
func (s *Service) SaveActivity(ctx context.Context, a Activity) (Activity, error) {
	if refusal := activityName.Clean(&a.Name); refusal != nil {
		return a, refusal
	}
	if a.ID == 0 {
		err := s.db.QueryRowContext(ctx, `INSERT INTO activities (name, allow_anonymous) VALUES ($1, $2) RETURNING id`,
			a.Name, a.AllowAnonymous).Scan(&a.ID)
		return a, err
	}
	return a, s.change(ctx, a.ID, func(tx *backstop.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE activities SET name = $2, allow_anonymous = $3 WHERE id = $1`, a.ID, a.Name, a.AllowAnonymous)
		return err
	})
}

// DeleteActivity deletes an activity with its prizes, participants and draws.
func (s *Service) DeleteActivity(ctx context.Context, activity int64) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		for _, table := range []string{"draws", "prizes", "participants"} {
			if _, err := tx.ExecContext(ctx, `DELETE FROM `+table+` WHERE activity_id = $1`, activity); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `DELETE FROM activities WHERE id = $1`, activity)
		return err
	})
}

// Dismiss removes the revealed result from the middle of the screen.
func (s *Service) Dismiss(ctx context.Context, activity int64) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE activities SET cleared_at = now() WHERE id = $1`, activity)
		return err
	})
}

// Reset ends a rehearsal: it deletes the draws with their winners and awards. If guests is true, it also checks
// everyone out. Guests stay muted or removed. Without a roster, the other guests are deleted.
func (s *Service) Reset(ctx context.Context, activity int64, guests bool) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		if _, err := tx.ExecContext(ctx, `DELETE FROM draws WHERE activity_id = $1`, activity); err != nil || !guests {
			return err
		}
		_, err := tx.ExecContext(ctx, `
			DELETE FROM participants WHERE activity_id = $1 AND claim IS NULL AND NOT muted AND NOT removed`, activity)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `UPDATE participants SET `+checkOut+` WHERE activity_id = $1`, activity)
		return err
	})
}

// Overview is an activity as its host sees it.
type Overview struct {
	Activity
	Roster    int `json:"roster"`
	CheckedIn int `json:"checkedIn"`
	// Eligible is the number of guests who can win the next draw.
	Eligible int     `json:"eligible"`
	Prizes   []Prize `json:"prizes"`
	// Draws are in the order in which they were made.
	Draws []Draw `json:"draws"`
	// Unshown are the draws whose winners' phones are still waiting.
	Unshown []Unshown `json:"unshown,omitempty"`
	// Muted lists the ids of the muted participants.
	Muted []int64 `json:"muted,omitempty"`
}

// Overview reads an activity for its host.
func (s *Service) Overview(ctx context.Context, activity int64) (o Overview, err error) {
	if o.Activity, err = s.Activity(ctx, activity); err != nil {
		return o, err
	}
	err = s.db.QueryRowContext(ctx, `
		SELECT count(claim), count(browser) FILTER (WHERE NOT removed), count(*) FILTER (WHERE `+eligible+`)
		FROM participants p WHERE activity_id = $1`, activity).Scan(&o.Roster, &o.CheckedIn, &o.Eligible)
	if err != nil {
		return o, err
	}
	if o.Prizes, err = readPrizes(ctx, s.db, activity); err != nil {
		return o, err
	}
	if o.Draws, err = readDraws(ctx, s.db, `d.activity_id = $1`, activity); err != nil {
		return o, err
	}
	if o.Unshown, err = readUnshown(ctx, s.db, activity); err != nil {
		return o, err
	}
	o.Muted, err = query.Column[int64](ctx, s.db, `SELECT id FROM participants WHERE activity_id = $1 AND muted`, activity)
	return o, err
}

func conflict(english, chinese string, args ...any) error {
	return input.Refuse(http.StatusConflict, english, chinese, args...)
}
