package danmaku

import (
	"context"
	"encoding/json"
	"time"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
)

const (
	batchSize = 100
	batchWait = 100 * time.Millisecond
	// storeRate is in rows per second. At full speed, a backlog would use all of a laptop's cores and slow draws.
	storeRate = 2000
)

// store writes a batch in one idempotent statement. It sorts the rows, so that replicas that insert the same
// duplicates cannot deadlock.
func (s *Service) store(ctx context.Context, batch []consumer.Delivery[Danmaku]) error {
	if err := s.storing.WaitN(ctx, len(batch)); err != nil {
		return err
	}
	all := make([]Danmaku, len(batch))
	for i, d := range batch {
		all[i] = d.Body
	}
	rows, err := json.Marshal(all)
	if err != nil {
		return err
	}
	_, err = s.db.ExecContext(ctx, `
		INSERT INTO danmaku (id, activity_id, participant_id, name, content, status, notice, sent_at)
		SELECT id, "activityId", "participantId", coalesce(name, ''), content, status, coalesce(notice, false), "sentAt"
		FROM json_to_recordset($1::json) AS d (
			id text, "activityId" bigint, "participantId" bigint, name text, content text, status smallint, notice boolean, "sentAt" timestamptz)
		ORDER BY id ON CONFLICT DO NOTHING`, rows)
	return err
}

// selectDanmaku selects the [columns] of a danmaku. A condition must follow it.
const selectDanmaku = `
	SELECT id, coalesce(activity_id, 0), coalesce(participant_id, 0), name, content, status, notice, sent_at FROM danmaku WHERE`

func columns(d *Danmaku) []any {
	return []any{&d.ID, &d.ActivityID, &d.ParticipantID, &d.Name, &d.Content, &d.Status, &d.Notice, &d.SentAt}
}

// Summary describes the stored danmaku of an activity.
type Summary struct {
	Accepted int `json:"accepted"`
	Rejected int `json:"rejected"`
	// Latest has the last 30 accepted danmaku, newest first.
	Latest []Danmaku `json:"latest"`
}

// Summary counts an activity's stored danmaku and reads the latest.
func (s *Service) Summary(ctx context.Context, activity int64) (sum Summary, err error) {
	err = s.db.QueryRowContext(ctx, `
		SELECT count(*) FILTER (WHERE status = $2), count(*) FILTER (WHERE status = $3) FROM danmaku WHERE activity_id = $1`,
		activity, Accepted, Rejected).Scan(&sum.Accepted, &sum.Rejected)
	if err != nil {
		return sum, err
	}
	sum.Latest, err = query.All(ctx, s.db, columns,
		selectDanmaku+` activity_id = $1 AND status = $2 ORDER BY sent_at DESC LIMIT 30`, activity, Accepted)
	return sum, err
}

// Reset deletes an activity's stored danmaku.
func (s *Service) Reset(ctx context.Context, activity int64) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM danmaku WHERE activity_id = $1`, activity)
	return err
}
