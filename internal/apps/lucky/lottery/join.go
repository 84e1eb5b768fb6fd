package lottery

import (
	"context"
	"net/http"
	"slices"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

var (
	errNotOnRoster = input.Refuse(http.StatusForbidden,
		"This name and staff number are not on the guest list. Check both, or ask the host.", "名单中没有该姓名和工号，请核对或联系主持人。")
	errClaimed = conflict("This guest has checked in on another phone. Ask the host to check them out.",
		"该身份已在其他手机上签到，请联系主持人取消签到。")
	errBadName = input.Bad("That name cannot be shown. Choose another.", "该名字无法显示，请换一个。")
)

// Join checks a browser in. If the activity has a roster, the guest must match an entry. A browser that has
// already checked in keeps its participant.
func (s *Service) Join(ctx context.Context, activity int64, browser string, who roster.Entry) (p Participant, err error) {
	if refusal := who.Clean(); refusal != nil {
		return p, refusal
	}
	blocked, err := s.cfg.Blocked(ctx)
	if err != nil {
		return p, err
	}
	// Many guests join at once, so send no notification. Replicas see the change when they next poll.
	err = s.changeWithoutNotify(ctx, activity, func(tx *backstop.Tx) error {
		const joined = `activity_id = $1 AND browser = $2`
		found, err := readParticipants(ctx, tx, joined, activity, browser)
		if err == nil && len(found) == 0 {
			if err = checkIn(ctx, tx, activity, browser, who, blocked(who.Name)); err == nil {
				found, err = readParticipants(ctx, tx, joined, activity, browser)
			}
		}
		if err != nil {
			return err
		}
		p = found[0]
		if p.Removed {
			return input.ErrRemoved
		}
		return nil
	})
	return p, err
}

func checkIn(ctx context.Context, tx *backstop.Tx, activity int64, browser string, who roster.Entry, blocked bool) error {
	var listed, guests int
	err := tx.QueryRowContext(ctx, `SELECT count(claim), count(*) FROM participants WHERE activity_id = $1`, activity).
		Scan(&listed, &guests)
	if err != nil {
		return err
	}
	var found []Participant
	if listed > 0 {
		found, err = readParticipants(ctx, tx, `activity_id = $1 AND claim = $2`, activity, who.Claim())
	} else {
		found, err = returning(ctx, tx, activity, browser, who)
	}
	switch {
	case err != nil:
		return err
	case len(found) > 0:
		return claim(ctx, tx, found[0], browser)
	case listed > 0:
		return errNotOnRoster
	case blocked:
		return errBadName
	case guests >= roster.MaxGuests:
		return errFull
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO participants (activity_id, name, browser) VALUES ($1, $2, $3)`,
		activity, who.Name, browser)
	return err
}

// returning lists the participants who a guest may be in an activity without a roster, the most likely first. A guest
// who was checked out returns under the same name. A guest who has won, or is muted or removed, is also recognized by
// the browser, so that a new name does not make a new person.
func returning(ctx context.Context, tx *backstop.Tx, activity int64, browser string, who roster.Entry) ([]Participant, error) {
	candidates, err := readParticipants(ctx, tx, `activity_id = $1 AND (browser IS NULL OR former_browser = $2)`, activity, browser)
	var byBrowser, byName []Participant
	name := who.NameKey()
	for _, p := range candidates {
		sameBrowser, sameName := p.formerBrowser == browser, p.NameKey() == name
		if sameBrowser && (sameName || p.drawn || p.Muted || p.Removed) {
			byBrowser = append(byBrowser, p)
		} else if sameName {
			byName = append(byName, p)
		}
	}
	return slices.Concat(byBrowser, byName), err
}

func claim(ctx context.Context, tx *backstop.Tx, p Participant, browser string) error {
	switch {
	case p.Removed:
		return input.ErrRemoved
	case p.CheckedIn:
		return errClaimed
	}
	_, err := tx.ExecContext(ctx, `UPDATE participants SET browser = $2 WHERE id = $1`, p.ID, browser)
	return err
}
