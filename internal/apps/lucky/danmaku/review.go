package danmaku

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
)

const (
	// reviewEvery is how soon viewers lose a danmaku after the host has muted its sender or blocked its word.
	reviewEvery   = 250 * time.Millisecond
	reviewTimeout = 10 * time.Second

	// The most danmaku and notices that a viewer gets when it connects.
	recentDanmaku = 30
	recentNotices = 5
	// noticeLife keeps a notice to all activities from appearing at a later party.
	noticeLife = 12 * time.Hour
)

// version changes whenever an activity, its participants or the blocked words change.
type version struct{ activity, words int }

// rules is the state of an activity that decides whether a danmaku may still be shown.
type rules struct {
	activity  int64
	version   version
	clearedAt time.Time
}

func (s *Service) readRules(ctx context.Context, activity int64) (rules, error) {
	r := rules{activity: activity}
	err := s.db.QueryRowContext(ctx, `
		SELECT version, words_version, greatest(danmaku_cleared_at, 'epoch') FROM activities, settings WHERE id = $1`, activity).
		Scan(&r.version.activity, &r.version.words, &r.clearedAt)
	if errors.Is(err, sql.ErrNoRows) {
		err = input.ErrNoActivity
	}
	return r, err
}

// apply updates danmaku that were accepted earlier. It rejects those that may no longer be shown, and gives the others
// their senders' present names.
func (s *Service) apply(ctx context.Context, r rules, list []Danmaku) error {
	filter, err := s.words.filter(ctx, s.db, r.version.words)
	if err != nil {
		return err
	}
	var ids []int64
	for _, d := range list {
		if d.ParticipantID != 0 {
			ids = append(ids, d.ParticipantID)
		}
	}
	var found []participant
	if len(ids) > 0 {
		found, err = query.All(ctx, s.db, func(p *participant) []any { return []any{&p.id, &p.name, &p.choseName, &p.barred} },
			`SELECT id, name, claim IS NULL, muted OR removed FROM participants WHERE id = ANY($1)`, ids)
		if err != nil {
			return err
		}
	}
	senders := map[int64]participant{}
	for _, p := range found {
		senders[p.id] = p
	}
	for i, d := range list {
		sender := senders[d.ParticipantID]
		list[i].Name = sender.shownName(filter)
		if sender.barred || !d.SentAt.After(r.clearedAt) || !d.Notice && filter.matches(d.Content) {
			list[i].Status = Rejected
		}
	}
	return nil
}

// review revises the danmaku that an activity's viewers already have.
func (s *Service) review(ctx context.Context, activity int64) error {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	r, err := s.readRules(ctx, activity)
	if err != nil {
		return err
	}
	due := s.stage.unreviewed(activity, r.version)
	if len(due) == 0 {
		return nil
	}
	if err := s.apply(ctx, r, due); err != nil {
		return err
	}
	s.stage.revise(activity, r.version, due)
	return nil
}

// Recent is what a viewer may have missed before it connected.
type Recent struct {
	// Danmaku has the latest danmaku and notices since ClearedAt, oldest first.
	Danmaku   []Danmaku `json:"danmaku"`
	ClearedAt time.Time `json:"clearedAt"`
	// Now is the server's time, so viewers need no correct clock.
	Now time.Time `json:"now"`
}

// Recent combines the stored danmaku with those that this replica has shown, which may not be stored yet.
func (s *Service) Recent(ctx context.Context, activity int64) (Recent, error) {
	now := time.Now().UTC()
	r, err := s.readRules(ctx, activity)
	if err != nil {
		return Recent{}, err
	}
	stored, err := query.All(ctx, s.db, columns, `
		(`+selectDanmaku+` activity_id = $1 AND sent_at > $2 AND status = 1 ORDER BY sent_at DESC LIMIT $3) UNION ALL
		(`+selectDanmaku+` notice AND coalesce(activity_id, $1) = $1 AND sent_at > greatest($2, $4) ORDER BY sent_at DESC LIMIT $5)`,
		activity, r.clearedAt, recentDanmaku, now.Add(-noticeLife), recentNotices)
	if err != nil {
		return Recent{}, err
	}
	list := latest(slices.Concat(s.stage.shown(activity), stored))
	if err := s.apply(ctx, r, list); err != nil {
		return Recent{}, err
	}
	return Recent{slices.DeleteFunc(list, func(d Danmaku) bool { return d.Status != Accepted }), r.clearedAt, now}, nil
}

// latest returns the latest danmaku and notices, each once, oldest first.
func latest(all []Danmaku) []Danmaku {
	slices.SortStableFunc(all, func(a, b Danmaku) int { return b.SentAt.Compare(a.SentAt) })
	list, seen := []Danmaku{}, map[string]bool{}
	room := map[bool]int{false: recentDanmaku, true: recentNotices}
	for _, d := range all {
		if room[d.Notice] > 0 && !seen[d.ID] {
			room[d.Notice]--
			list, seen[d.ID] = append(list, d), true
		}
	}
	slices.Reverse(list)
	return list
}
