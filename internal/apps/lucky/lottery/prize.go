package lottery

import (
	"context"
	"net/http"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

const maxPrizes = 100

var (
	prizeName = input.Field{English: "prize name", Chinese: "奖项名称", Max: 60}

	errNoPrize = input.Refuse(http.StatusNotFound, "This event has no such prize. Reload the page.", "本活动没有该奖项，请刷新页面。")
)

// Prize is something to win.
type Prize struct {
	ID       int64  `json:"id"`
	Name     string `json:"name"`
	Quantity int    `json:"quantity"`
	// Won is the number of winners, not counting voided winners.
	Won int `json:"won"`
}

func readPrizes(ctx context.Context, q query.Querier, activity int64) ([]Prize, error) {
	return query.All(ctx, q, func(p *Prize) []any { return []any{&p.ID, &p.Name, &p.Quantity, &p.Won} }, `
		SELECT p.id, p.name, p.quantity, count(w.participant_id)
		FROM prizes p LEFT JOIN draws d ON d.prize_id = p.id LEFT JOIN winners w ON w.draw_id = d.id AND NOT w.voided
		WHERE p.activity_id = $1 GROUP BY p.id ORDER BY p.id`, activity)
}

func readPrize(ctx context.Context, q query.Querier, activity, id int64) (Prize, error) {
	prizes, err := readPrizes(ctx, q, activity)
	if err != nil {
		return Prize{}, err
	}
	for _, p := range prizes {
		if p.ID == id {
			return p, nil
		}
	}
	return Prize{}, errNoPrize
}

// SavePrize changes a prize, or adds it if its ID is 0.
func (s *Service) SavePrize(ctx context.Context, activity int64, p Prize) (Prize, error) {
	if refusal := prizeName.Clean(&p.Name); refusal != nil {
		return p, refusal
	}
	if p.Quantity < 1 || p.Quantity > roster.MaxGuests {
		return p, input.Bad("Enter a quantity from 1 to %d.", "数量须在 1 到 %d 之间。", roster.MaxGuests)
	}
	p.Won = 0
	err := s.change(ctx, activity, func(tx *backstop.Tx) error {
		if p.ID == 0 {
			return orMissing(tx.QueryRowContext(ctx, `
				INSERT INTO prizes (activity_id, name, quantity) SELECT $1, $2, $3
				WHERE (SELECT count(*) FROM prizes WHERE activity_id = $1) < $4 RETURNING id`,
				activity, p.Name, p.Quantity, maxPrizes).Scan(&p.ID),
				conflict("An event can have at most %d prizes. Delete one first.", "每个活动最多 %d 个奖项，请先删除一个。", maxPrizes))
		}
		old, err := readPrize(ctx, tx, activity, p.ID)
		if err != nil {
			return err
		}
		if p.Won = old.Won; p.Quantity < p.Won {
			return conflict("Already won: %d. The quantity cannot be lower than that.", "已抽出 %d 份，数量不能更少。", p.Won)
		}
		_, err = tx.ExecContext(ctx, `UPDATE prizes SET name = $2, quantity = $3 WHERE id = $1`, p.ID, p.Name, p.Quantity)
		return err
	})
	return p, err
}

// DeletePrize deletes a prize that has not been drawn.
func (s *Service) DeletePrize(ctx context.Context, activity, id int64) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		if _, err := readPrize(ctx, tx, activity, id); err != nil {
			return err
		}
		drawn := conflict("This prize has been drawn, so it stays in the list of winners. You can rename it.",
			"该奖项已抽过奖，须保留在中奖名单中，可以改名。")
		return execOne(ctx, tx, drawn, `DELETE FROM prizes WHERE id = $1 AND NOT EXISTS (SELECT FROM draws WHERE prize_id = $1)`, id)
	})
}
