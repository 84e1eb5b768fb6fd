package lottery

import (
	"context"
	"net/http"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
)

var errNotAnnounced = input.Refuse(http.StatusNotFound,
	"This event has no such draw, or the draw has not been announced yet.", "本活动没有该次抽奖，或结果尚未发布。")

// announce schedules the reveal of a draw. It stores the time in a row, so that a viewer who connects later sees
// the same as the others. Each reveal stays on screen for at least Suspense before the next draw starts to roll.
func (s *Service) announce(ctx context.Context, d consumer.Delivery[Draw]) error {
	var due bool
	err := s.db.QueryRowContext(ctx, `
		SELECT EXISTS (SELECT FROM draws WHERE id = $1) AND NOT EXISTS (SELECT FROM announcements WHERE draw_id = $1)`,
		d.Body.ID).Scan(&due)
	if err != nil || !due {
		return err
	}
	return s.change(ctx, d.Body.ActivityID, func(tx *backstop.Tx) error {
		_, err := tx.ExecContext(ctx, `
			INSERT INTO announcements (draw_id, reveal_at, awaits_screen)
			SELECT id, $2::interval + greatest(clock_timestamp(), $2::interval + (
				SELECT max(reveal_at) FROM announcements JOIN draws o ON o.id = draw_id WHERE o.activity_id = d.activity_id)),
				(SELECT screen_confirms IS TRUE FROM activities WHERE id = d.activity_id)
			FROM draws d WHERE id = $1 ON CONFLICT DO NOTHING`, d.Body.ID, s.cfg.Suspense)
		return err
	})
}

// ScreenConnected records whether an activity's screen calls [Service.Shown] after each reveal. The big screen does.
// If a program that does not is the screen, the phones show a win at the time of its reveal.
func (s *Service) ScreenConnected(ctx context.Context, activity int64, confirms bool) error {
	_, err := s.db.ExecContext(ctx, `
		UPDATE activities SET screen_confirms = $2 WHERE id = $1 AND screen_confirms IS DISTINCT FROM $2`, activity, confirms)
	return err
}

// Shown lets the phones of a draw's winners show their prize, but not before the time of the reveal.
func (s *Service) Shown(ctx context.Context, activity, draw int64) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		return execOne(ctx, tx, errNotAnnounced, `
			UPDATE announcements SET awaits_screen = false
			WHERE draw_id = (SELECT id FROM draws WHERE activity_id = $1 AND id = $2)`, activity, draw)
	})
}

// Unshown is a draw that no screen has confirmed.
type Unshown struct {
	DrawID int64 `json:"drawId"`
	// Announced is false while the result is on its way through the broker.
	Announced bool `json:"announced"`
	// LateMS is the milliseconds since the draw or, once it is announced, since the time of its reveal.
	LateMS int64 `json:"lateMs"`
}

func readUnshown(ctx context.Context, q query.Querier, activity int64) ([]Unshown, error) {
	return query.All(ctx, q, func(u *Unshown) []any { return []any{&u.DrawID, &u.Announced, &u.LateMS} }, `
		SELECT id, draw_id IS NOT NULL, (1000 * extract(epoch FROM now() - coalesce(reveal_at, drawn_at)))::bigint
		FROM draws LEFT JOIN announcements ON draw_id = id
		WHERE activity_id = $1 AND awaits_screen IS NOT FALSE ORDER BY id`, activity)
}
