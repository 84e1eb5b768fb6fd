package danmaku

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base32"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

var (
	content   = input.Field{English: "message", Chinese: "内容", Max: 100, Emoji: true}
	requestID = input.Field{English: "requestId", Chinese: "requestId ", Max: 100, Optional: true}

	errWhichActivity = input.Bad("activityId is missing. Set it to the event's id.", "缺少 activityId，请填写活动编号。")
	errNotYou        = input.Refuse(http.StatusForbidden,
		"This browser has not checked in as that participant. Check in again.", "此浏览器未以该身份签到，请重新签到。")
	errMuted     = input.Refuse(http.StatusForbidden, "The host has muted you.", "你已被主持人禁言。")
	errAnonymous = input.Refuse(http.StatusForbidden, "This event allows no anonymous messages. Check in first.", "本活动不接受匿名弹幕，请先签到。")
	errTooFast   = input.Refuse(http.StatusTooManyRequests, "You can send one message per second. Wait a moment.", "每秒只能发送一条，请稍候。")
)

// Request is what a guest sends.
type Request struct {
	ActivityID int64 `json:"activityId"`
	// ParticipantID is 0 for an anonymous send.
	ParticipantID int64  `json:"participantId"`
	Content       string `json:"content"`
	// RequestID is optional. A sender's requests with the same RequestID and content are one danmaku.
	RequestID string `json:"requestId"`
}

// danmaku validates the request. It derives the danmaku's id from the RequestID, so a repeated request is a duplicate
// like any other, which is stored and shown once.
func (req Request) danmaku(sender string) (Danmaku, error) {
	if refusal := cmp.Or(content.Clean(&req.Content), requestID.Clean(&req.RequestID)); refusal != nil {
		return Danmaku{}, refusal
	}
	id := rand.Text()
	if req.RequestID != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%d\n%s\n%s\n%s", req.ActivityID, sender, req.RequestID, req.Content))
		id = base32.StdEncoding.EncodeToString(sum[:])[:len(id)]
	}
	return Danmaku{ID: id, ActivityID: req.ActivityID, Content: req.Content, Status: Accepted, RequestID: req.RequestID}, nil
}

// Sender identifies the source of a request.
type Sender struct {
	// Browser is the id in the signed cookie.
	Browser string
	// Address is set if the request had no cookie. It is rate-limited too, so deleting the cookie does not help.
	Address string
}

// participant is the guest who sent a danmaku.
type participant struct {
	id   int64
	name string
	// choseName is false for a guest on a roster. barred is true for one who is muted or removed.
	choseName, barred bool
}

// shownName returns no name if the guest chose one that has since been blocked.
func (p participant) shownName(f filter) string {
	if p.choseName && f.matches(p.name) {
		return ""
	}
	return p.name
}

// Send validates and publishes a danmaku, and returns it once the broker has confirmed it.
func (s *Service) Send(ctx context.Context, from Sender, req Request) (Danmaku, error) {
	if req.ActivityID == 0 {
		return Danmaku{}, errWhichActivity
	}
	d, err := req.danmaku(cmp.Or(from.Address, from.Browser)) // without a cookie, each request has a new browser id
	if err != nil {
		return Danmaku{}, err
	}
	d.ParticipantID = req.ParticipantID
	a, err := s.admit(ctx, from, d)
	if err != nil {
		return Danmaku{}, err
	}
	if a.stored {
		return s.stored(ctx, d)
	}
	filter, err := s.words.filter(ctx, s.db, a.wordsVersion)
	if err != nil {
		return Danmaku{}, err
	}
	d.Name = a.sender.shownName(filter)
	if filter.matches(d.Content) {
		d.Status = Rejected
	}
	return s.publish(ctx, d)
}

type admission struct {
	sender       participant
	wordsVersion int
	stored       bool // the request is a repetition
}

// admit checks the sender's permission and rate limit in one statement, using the database's clock. It identifies
// the sender by browser, so neither omitting participantId nor being checked out bypasses anything.
func (s *Service) admit(ctx context.Context, from Sender, d Danmaku) (a admission, err error) {
	var verdict string
	var inTurn bool
	err = s.db.QueryRowContext(ctx, `
		WITH sender AS (
			SELECT CASE WHEN p.id = $3 THEN p.name ELSE '' END AS name, p.claim IS NULL AS chose_name, CASE
				WHEN $6 <> '' AND EXISTS (SELECT FROM danmaku WHERE id = $5) THEN 'stored'
				WHEN $3 <> 0 AND p.id IS DISTINCT FROM $3 THEN 'not you'
				WHEN coalesce(p.removed, former.removed) THEN 'removed'
				WHEN coalesce(p.muted, former.muted) THEN 'muted'
				WHEN $3 = 0 AND NOT a.allow_anonymous THEN 'anonymous'
				ELSE '' END AS verdict
			FROM activities a LEFT JOIN participants p ON p.activity_id = a.id AND p.browser = $2, (
				SELECT bool_or(removed) AS removed, bool_or(muted) AS muted
				FROM participants WHERE activity_id = $1 AND former_browser = $2) AS former
			WHERE a.id = $1
		), taken AS (
			INSERT INTO turns AS t
			SELECT key, now() FROM sender, (VALUES ('browser ' || $2), ('address ' || nullif($4, ''))) AS keys (key)
			WHERE verdict = '' AND key IS NOT NULL
			ON CONFLICT (sender) DO UPDATE SET taken_at = now() WHERE t.taken_at <= now() - interval '1 second'
			RETURNING true)
		SELECT name, chose_name, verdict, (SELECT count(*) FROM taken) = 1 + ($4 <> '')::int, (SELECT words_version FROM settings)
		FROM sender`,
		d.ActivityID, from.Browser, d.ParticipantID, from.Address, d.ID, d.RequestID).
		Scan(&a.sender.name, &a.sender.choseName, &verdict, &inTurn, &a.wordsVersion)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		err = input.ErrNoActivity
	case err != nil:
		err = fmt.Errorf("admit a danmaku: %w", err)
	case verdict == "stored":
		a.stored = true
	case verdict == "not you":
		err = errNotYou
	case verdict == "removed":
		err = input.ErrRemoved
	case verdict == "muted":
		err = errMuted
	case verdict == "anonymous":
		err = errAnonymous
	case !inTurn:
		err = errTooFast
	}
	return a, err
}

// stored returns d as an earlier request stored it.
func (s *Service) stored(ctx context.Context, d Danmaku) (Danmaku, error) {
	err := s.db.QueryRowContext(ctx, selectDanmaku+` id = $1`, d.ID).Scan(columns(&d)...)
	d.SentAt = d.SentAt.UTC()
	return d, err
}

// Notice sends a host's notice, bypassing the word filter and the display caps. Activity 0 means all activities.
func (s *Service) Notice(ctx context.Context, req Request) (Danmaku, error) {
	d, err := req.danmaku("host")
	if err != nil {
		return Danmaku{}, err
	}
	d.Notice = true
	var known, stored bool
	err = s.db.QueryRowContext(ctx, `
		SELECT $1::bigint = 0 OR EXISTS (SELECT FROM activities WHERE id = $1), EXISTS (SELECT FROM danmaku WHERE id = $2)`,
		d.ActivityID, d.ID).Scan(&known, &stored)
	switch {
	case err != nil:
		return Danmaku{}, err
	case !known:
		return Danmaku{}, input.ErrNoActivity
	case stored:
		return s.stored(ctx, d)
	}
	return s.publish(ctx, d)
}

func (s *Service) publish(ctx context.Context, d Danmaku) (Danmaku, error) {
	d.SentAt = time.Now().UTC()
	return d, s.sent.Send(ctx, backstop.Message[Danmaku]{Key: d.ID, Body: d})
}

// Clear removes an activity's danmaku from its screens and phones, but not from the database.
func (s *Service) Clear(ctx context.Context, activity int64) error {
	_, err := s.db.ExecContext(ctx, `
		UPDATE activities SET danmaku_cleared_at = $2, version = version + 1 WHERE id = $1`, activity, time.Now())
	if err != nil {
		return err
	}
	return s.cleared.Send(ctx, backstop.Message[int64]{Key: rand.Text(), Body: activity})
}

// ForgetTurns deletes old rows of the rate limit, which record each sender's last send.
func (s *Service) ForgetTurns(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, `
		DELETE FROM turns WHERE sender IN (
			SELECT sender FROM turns WHERE taken_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED)`)
	return err
}
