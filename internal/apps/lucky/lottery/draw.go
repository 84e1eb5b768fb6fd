package lottery

import (
	"context"
	"crypto/rand"
	"math/big"
	"net/http"
	"strconv"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

const (
	maxDraw = 100
	// eligible is the SQL condition for a participant p who can win. Voided (absent) winners cannot win again.
	eligible = `p.browser IS NOT NULL AND NOT p.removed AND NOT EXISTS (SELECT FROM winners WHERE participant_id = p.id)`
)

var (
	requestID = input.Field{English: "requestId", Chinese: "requestId ", Max: 100}

	errNoWinner = input.Refuse(http.StatusNotFound, "That guest is not a winner of this event. Reload the page.", "该嘉宾未在本活动中奖，请刷新页面。")
)

// DrawRequest asks for winners of a prize.
type DrawRequest struct {
	// RequestID is an idempotency key chosen by the caller, so that the request is safe to repeat.
	RequestID string `json:"requestId"`
	PrizeID   int64  `json:"prizeId"`
	Count     int    `json:"count"`
	// WaitForScreen makes the winners' phones wait for the big screen, even if it has never been opened.
	WaitForScreen bool `json:"waitForScreen"`
}

// Draw is the result of one draw.
type Draw struct {
	ID         int64     `json:"id"`
	ActivityID int64     `json:"activityId"`
	PrizeID    int64     `json:"prizeId"`
	Prize      string    `json:"prize"`
	DrawnAt    time.Time `json:"drawnAt"`
	Winners    []Winner  `json:"winners"`
	RequestID  string    `json:"requestId"`
}

// Winner is a participant who was picked in a draw.
type Winner struct {
	ParticipantID int64 `json:"participantId"`
	roster.Entry
	Voided bool `json:"voided"`
	// Awarded is set once the award group has recorded the win.
	Awarded bool `json:"awarded"`
	// Removed is set if the host has removed the guest from the activity.
	Removed bool `json:"removed,omitempty"`
}

func (d Draw) message() backstop.Message[Draw] {
	return backstop.Message[Draw]{Key: strconv.FormatInt(d.ID, 10), Body: d}
}

// Draw picks the requested number of winners from the checked-in guests, or none if it cannot pick them all. A
// repeated request returns the original draw.
func (s *Service) Draw(ctx context.Context, activity int64, req DrawRequest) (draw Draw, err error) {
	if refusal := requestID.Clean(&req.RequestID); refusal != nil {
		return draw, refusal
	}
	if req.Count < 1 || req.Count > maxDraw {
		return draw, input.Bad("Draw from 1 to %d winners at a time.", "每次可抽 1 到 %d 人。", maxDraw)
	}
	err = s.changeWithoutNotify(ctx, activity, func(tx *backstop.Tx) error {
		const requested = `d.activity_id = $1 AND d.request_id = $2`
		found, err := readDraws(ctx, tx, requested, activity, req.RequestID)
		if err != nil {
			return err
		}
		if len(found) > 0 {
			draw = found[0]
			if draw.PrizeID != req.PrizeID || len(draw.Winners) != req.Count {
				return conflict("That requestId was used for another draw. Use a new one.", "该 requestId 已用于另一次抽奖，请换一个。")
			}
			return nil
		}
		if err := insertDraw(ctx, tx, activity, req); err != nil {
			return err
		}
		if req.WaitForScreen {
			_, err := tx.ExecContext(ctx, `UPDATE activities SET screen_confirms = true WHERE id = $1 AND screen_confirms IS NULL`, activity)
			if err != nil {
				return err
			}
		}
		if found, err = readDraws(ctx, tx, requested, activity, req.RequestID); err != nil {
			return err
		}
		draw = found[0]
		return s.drawn.SendTx(ctx, tx, draw.message())
	})
	return draw, err
}

func insertDraw(ctx context.Context, tx *backstop.Tx, activity int64, req DrawRequest) error {
	prize, err := readPrize(ctx, tx, activity, req.PrizeID)
	if err != nil {
		return err
	}
	if left := prize.Quantity - prize.Won; req.Count > left {
		return conflict("This prize has %d left. Draw fewer winners, or raise its quantity.", "该奖项仅剩 %d 份，请减少人数或增加数量。", left)
	}
	pool, err := query.Column[int64](ctx, tx, `SELECT id FROM participants p WHERE activity_id = $1 AND `+eligible, activity)
	if err != nil {
		return err
	}
	if req.Count > len(pool) {
		return conflict("Guests who can still win: %d. Draw fewer winners, or wait for more guests to check in.",
			"已签到且未中奖的嘉宾仅 %d 人，请减少人数或等待签到。", len(pool))
	}
	picked, err := pick(pool, req.Count)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `
		WITH draw AS (INSERT INTO draws (activity_id, prize_id, request_id) VALUES ($1, $2, $3) RETURNING id)
		INSERT INTO winners (draw_id, participant_id) SELECT id, unnest($4::bigint[]) FROM draw`,
		activity, req.PrizeID, req.RequestID, picked)
	return err
}

// pick chooses n ids from pool with equal probability, using a partial Fisher-Yates shuffle.
func pick(pool []int64, n int) ([]int64, error) {
	for i := range n {
		offset, err := rand.Int(rand.Reader, big.NewInt(int64(len(pool)-i)))
		if err != nil {
			return nil, err
		}
		j := i + int(offset.Int64())
		pool[i], pool[j] = pool[j], pool[i]
	}
	return pool[:n], nil
}

// readDraws returns the draws, with their winners, that match the SQL condition where. The draws table is d.
func readDraws(ctx context.Context, q query.Querier, where string, args ...any) ([]Draw, error) {
	type row struct {
		d Draw
		w Winner
	}
	rows, err := query.All(ctx, q, func(r *row) []any {
		return []any{
			&r.d.ID, &r.d.ActivityID, &r.d.PrizeID, &r.d.Prize, &r.d.DrawnAt, &r.d.RequestID,
			&r.w.ParticipantID, &r.w.Name, &r.w.StaffNumber, &r.w.Department, &r.w.Voided, &r.w.Awarded, &r.w.Removed,
		}
	}, `SELECT d.id, d.activity_id, d.prize_id, z.name, d.drawn_at, d.request_id,
			p.id, p.name, p.staff_number, p.department, w.voided, a.participant_id IS NOT NULL, p.removed
		FROM winners w JOIN draws d ON d.id = w.draw_id JOIN prizes z ON z.id = d.prize_id
		JOIN participants p ON p.id = w.participant_id LEFT JOIN awards a ON a.participant_id = p.id
		WHERE `+where+` ORDER BY d.id, p.id`, args...)
	draws := []Draw{}
	for _, r := range rows {
		if len(draws) == 0 || draws[len(draws)-1].ID != r.d.ID {
			draws = append(draws, r.d)
		}
		last := &draws[len(draws)-1]
		last.Winners = append(last.Winners, r.w)
	}
	return draws, err
}

// Void cancels the win of an absent guest, so that one unit of the prize can be drawn again.
func (s *Service) Void(ctx context.Context, activity, participant int64) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		return execOne(ctx, tx, errNoWinner, `
			UPDATE winners SET voided = true WHERE participant_id = $2 AND draw_id IN (SELECT id FROM draws WHERE activity_id = $1)`,
			activity, participant)
	})
}

// load is the loader: it rebuilds the results that a group has not received.
func (s *Service) load(ctx context.Context, keys []string) ([]backstop.Message[Draw], error) {
	draws, err := readDraws(ctx, s.db, `d.id::text = ANY($1)`, keys)
	msgs := make([]backstop.Message[Draw], len(draws))
	for i, d := range draws {
		msgs[i] = d.message()
	}
	return msgs, err
}

// listKeys lets the reconcile job find a result whose message and check were both lost.
func (s *Service) listKeys(ctx context.Context, since, until time.Time) ([]string, error) {
	return query.Column[string](ctx, s.db, `SELECT id::text FROM draws WHERE drawn_at >= $1 AND drawn_at < $2`, since, until)
}

// award records the awards of a draw. It does nothing if a reset has deleted the draw.
func (s *Service) award(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[Draw]) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO awards (participant_id) SELECT participant_id FROM winners WHERE draw_id = $1 ON CONFLICT DO NOTHING`, d.Body.ID)
	return err
}
