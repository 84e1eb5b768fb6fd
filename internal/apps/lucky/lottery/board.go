package lottery

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/apps/lucky/query"
)

const (
	// maxRolled is the most names that the screen receives for its rolling animation.
	maxRolled = 60
	// hiddenName stands for a winner's name that contains a blocked word, until the host corrects it.
	hiddenName = "***"
)

// View is the complete lottery state for one viewer, so a viewer that reconnects needs only the newest View.
type View struct {
	Activity
	// Roster is true if guests must match a roster entry. Numbered is true if the roster has staff numbers.
	Roster   bool `json:"roster"`
	Numbered bool `json:"numbered"`

	// For a phone: the guest, if checked in, and the guest's prize once the screen has shown it. If the host voids
	// the win, the prize moves from Won to Voided.
	Me     *Participant `json:"me,omitempty"`
	Won    string       `json:"won,omitempty"`
	Voided string       `json:"voided,omitempty"`

	// For a screen.
	CheckedIn  int      `json:"checkedIn,omitempty"`
	Rolled     []string `json:"rolled,omitempty"`
	SuspenseMS int64    `json:"suspenseMs,omitempty"`
	Reveals    []Reveal `json:"reveals,omitempty"`
}

// Reveal is an announced draw, without its voided winners.
type Reveal struct {
	DrawID  int64   `json:"drawId"`
	Prize   string  `json:"prize"`
	Winners []Shown `json:"winners"`
	// InMS is the milliseconds until the reveal (negative after it), so viewers need no correct clock.
	InMS int64 `json:"inMs"`
	// Dismissed is true once the host has cleared this reveal from the screen.
	Dismissed bool `json:"dismissed"`
	// Awaited is true while the winners' phones wait for a screen to confirm that it has shown them.
	Awaited bool `json:"awaited,omitempty"`
}

// Shown holds the details of a winner that appear on the screen.
type Shown struct {
	Name       string `json:"name"`
	Department string `json:"department"`
}

// board is a snapshot of one version of an activity. Each viewer's View is built from it.
type board struct {
	common  View
	version version
	blocked func(name string) bool
	guests  map[string]*Participant // by browser
	draws   []announced             // in the order of their reveals
	wins    map[int64]win           // by participant
}

// version changes whenever an activity or the blocked words change.
type version struct{ activity, words int64 }

type win struct {
	draw   *announced
	voided bool
}

type announced struct {
	Reveal
	at time.Time // by this replica's clock
}

func (s *Service) readBoard(ctx context.Context, activity int64, v version) (*board, error) {
	blocked, err := s.cfg.Blocked(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer tx.Rollback()

	b := &board{version: v, blocked: blocked, guests: map[string]*Participant{}, wins: map[int64]win{}}
	err = tx.QueryRowContext(ctx, `
		SELECT a.id, a.name, a.allow_anonymous, count(p.claim) > 0, count(p.claim) FILTER (WHERE p.staff_number <> '') > 0
		FROM activities a LEFT JOIN participants p ON p.activity_id = a.id WHERE a.id = $1 GROUP BY a.id`, activity).
		Scan(append(activityColumns(&b.common.Activity), &b.common.Roster, &b.common.Numbered)...)
	if err != nil {
		return nil, err
	}
	guests, err := readParticipants(ctx, tx, `activity_id = $1 AND browser IS NOT NULL`, activity)
	if err != nil {
		return nil, err
	}
	for i, p := range guests {
		b.guests[p.browser] = &guests[i]
	}
	return b, b.readReveals(ctx, tx, activity)
}

func (b *board) readReveals(ctx context.Context, tx *sql.Tx, activity int64) error {
	draws, err := readDraws(ctx, tx, `d.activity_id = $1`, activity)
	if err != nil {
		return err
	}
	b.draws, err = query.All(ctx, tx, func(a *announced) []any { return []any{&a.DrawID, &a.InMS, &a.Dismissed, &a.Awaited} }, `
		SELECT d.id, ceil(1000 * extract(epoch FROM reveal_at - clock_timestamp()))::bigint,
			reveal_at <= cleared_at, awaits_screen
		FROM announcements JOIN draws d ON d.id = draw_id JOIN activities a ON a.id = d.activity_id
		WHERE a.id = $1 ORDER BY reveal_at`, activity)
	now := time.Now()
	for i := range b.draws {
		a := &b.draws[i]
		a.at, a.Winners = now.Add(time.Duration(a.InMS)*time.Millisecond), []Shown{}
		if j := slices.IndexFunc(draws, func(d Draw) bool { return d.ID == a.DrawID }); j >= 0 {
			a.Prize = draws[j].Prize
			for _, w := range draws[j].Winners {
				b.wins[w.ParticipantID] = win{a, w.Voided}
				if b.hides(w.Name) {
					w.Name = hiddenName
				}
				if !w.Voided {
					a.Winners = append(a.Winners, Shown{w.Name, w.Department})
				}
			}
		}
	}
	return err
}

// hides reports whether the screen must not show a name. Blocked words apply only to names that guests chose.
func (b *board) hides(name string) bool { return !b.common.Roster && b.blocked(name) }

// phone returns a phone's view, which hides a win until the screen has shown it.
func (b *board) phone(browser string, now time.Time) View {
	v := b.common
	if v.Me = b.guests[browser]; v.Me == nil {
		return v
	}
	switch w := b.wins[v.Me.ID]; {
	case w.draw == nil, w.draw.Awaited, now.Before(w.draw.at):
	case w.voided:
		v.Voided = w.draw.Prize
	default:
		v.Won = w.draw.Prize
	}
	return v
}

func (b *board) screen(suspense time.Duration, now time.Time) View {
	v := b.common
	var names []string
	for _, p := range b.guests {
		if !p.Removed {
			names = append(names, p.Name)
		}
	}
	for _, i := range rand.Perm(len(names)) {
		if len(v.Rolled) < maxRolled && !b.hides(names[i]) {
			v.Rolled = append(v.Rolled, names[i])
		}
	}
	v.CheckedIn, v.SuspenseMS = len(names), suspense.Milliseconds()
	for _, a := range b.draws {
		a.InMS = a.at.Sub(now).Milliseconds()
		v.Reveals = append(v.Reveals, a.Reveal)
	}
	return v
}
