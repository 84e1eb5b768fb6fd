package lottery

import (
	"context"
	"net/http"
	"slices"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

const pageSize = 200

var (
	errNoParticipant = input.Refuse(http.StatusNotFound, "This event has no such guest. Reload the page.", "本活动没有该嘉宾，请刷新页面。")
	errFull          = conflict("The event is full: the limit is %d guests.", "活动人数已达上限 %d 人。", roster.MaxGuests)
)

// Participant is a roster entry, or a guest of an activity that has no roster.
type Participant struct {
	ID int64 `json:"id"`
	roster.Entry
	CheckedIn bool `json:"checkedIn"`
	Muted     bool `json:"muted"`
	Removed   bool `json:"removed"`

	browser, formerBrowser string
	onRoster               bool
	drawn                  bool // also if the win was voided
}

func readParticipants(ctx context.Context, q query.Querier, where string, args ...any) ([]Participant, error) {
	return query.All(ctx, q, func(p *Participant) []any {
		return []any{
			&p.ID, &p.Name, &p.StaffNumber, &p.Department, &p.CheckedIn, &p.Muted, &p.Removed,
			&p.browser, &p.formerBrowser, &p.onRoster, &p.drawn,
		}
	}, `SELECT id, name, staff_number, department, browser IS NOT NULL, muted, removed,
			coalesce(browser, ''), coalesce(former_browser, ''), claim IS NOT NULL,
			EXISTS (SELECT FROM winners WHERE participant_id = id)
		FROM participants WHERE `+where+` ORDER BY id`, args...)
}

// Filter selects participants.
type Filter struct {
	// Search is part of a name, a staff number or a department.
	Search    string
	CheckedIn *bool
	Offset    int
}

// Participants returns up to 200 participants from the filter's offset, and how many match in total.
func (s *Service) Participants(ctx context.Context, activity int64, f Filter) (page []Participant, total int, err error) {
	all, err := readParticipants(ctx, s.db, `
		activity_id = $1 AND coalesce((browser IS NOT NULL AND NOT removed) = $2, true)`, activity, f.CheckedIn)
	matches := roster.Search(f.Search)
	all = slices.DeleteFunc(all, func(p Participant) bool { return !matches(p.Entry) })
	page = all[min(f.Offset, len(all)):]
	return page[:min(len(page), pageSize)], len(all), err
}

// AddParticipant adds a guest who can then check in. It does not give a roster to an activity that has none.
func (s *Service) AddParticipant(ctx context.Context, activity int64, who roster.Entry) (p Participant, err error) {
	if refusal := who.Clean(); refusal != nil {
		return p, refusal
	}
	p.Entry = who
	err = s.change(ctx, activity, func(tx *backstop.Tx) error {
		others, err := readParticipants(ctx, tx, `activity_id = $1`, activity)
		if err != nil {
			return err
		}
		if len(others) >= roster.MaxGuests {
			return errFull
		}
		if err := checkDistinct(who, others); err != nil {
			return err
		}
		hasRoster := slices.ContainsFunc(others, func(p Participant) bool { return p.onRoster })
		return tx.QueryRowContext(ctx, `
			INSERT INTO participants (activity_id, name, staff_number, department, claim)
			VALUES ($1, $2, $3, $4, CASE WHEN $5 THEN $6 END) RETURNING id`,
			activity, who.Name, who.StaffNumber, who.Department, hasRoster, who.Claim()).Scan(&p.ID)
	})
	return p, err
}

// checkDistinct rejects an entry that a roster file could not contain together with the others.
func checkDistinct(who roster.Entry, others []Participant) error {
	claim, number := who.Claim(), who.NumberKey()
	for _, other := range others {
		if other.Claim() == claim {
			return conflict("%q is already on the guest list. If this is another person, enter a different staff number.",
				"%q 已在名单中。如果是另一个人，请填写不同的工号。", other.Name)
		}
		if number != "" && other.NumberKey() == number {
			return conflict("%q already has the staff number %q. Correct one of the two numbers.",
				"%q 的工号已是 %q，请更正其中一个。", other.Name, other.StaffNumber)
		}
	}
	return nil
}

// Amendment holds the host's changes to a participant. A nil field is left unchanged.
type Amendment struct {
	Name        *string `json:"name"`
	StaffNumber *string `json:"staffNumber"`
	Department  *string `json:"department"`
	Muted       *bool   `json:"muted"`
	Removed     *bool   `json:"removed"`
	// CheckOut unlinks the participant from its browser, so that another phone can claim it.
	CheckOut bool `json:"checkOut"`
}

// checkOut is the SQL that checks a participant out.
const checkOut = `former_browser = coalesce(browser, former_browser), browser = NULL`

// Amend changes a participant. A correction keeps the check-in and the win.
func (s *Service) Amend(ctx context.Context, activity, participant int64, a Amendment) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		err := execOne(ctx, tx, errNoParticipant, `
			UPDATE participants SET muted = coalesce($3, muted), removed = coalesce($4, removed)
			WHERE activity_id = $1 AND id = $2`, activity, participant, a.Muted, a.Removed)
		if err == nil && a.CheckOut {
			_, err = tx.ExecContext(ctx, `UPDATE participants SET `+checkOut+` WHERE id = $1`, participant)
		}
		if err != nil || a.Name == nil && a.StaffNumber == nil && a.Department == nil {
			return err
		}
		return correct(ctx, tx, activity, participant, a)
	})
}

func correct(ctx context.Context, tx *backstop.Tx, activity, participant int64, a Amendment) error {
	all, err := readParticipants(ctx, tx, `activity_id = $1`, activity)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(p Participant) bool { return p.ID == participant })
	old, who := all[i], all[i].Entry
	for field, value := range map[*string]*string{&who.Name: a.Name, &who.StaffNumber: a.StaffNumber, &who.Department: a.Department} {
		if value != nil {
			*field = *value
		}
	}
	if refusal := who.Clean(); refusal != nil {
		return refusal
	}
	if old.onRoster && who.Claim() != old.Claim() {
		if err := checkDistinct(who, slices.Delete(all, i, i+1)); err != nil {
			return err
		}
	}
	_, err = tx.ExecContext(ctx, `
		UPDATE participants SET name = $2, staff_number = $3, department = $4, claim = CASE WHEN claim IS NOT NULL THEN $5 END
		WHERE id = $1`, participant, who.Name, who.StaffNumber, who.Department, who.Claim())
	return err
}
