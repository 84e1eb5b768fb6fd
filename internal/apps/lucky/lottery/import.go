package lottery

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/apps/lucky/query"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

var errStalePreview = conflict("The guest list has changed since the preview. Check the new preview, and confirm again.",
	"预览之后名单有变动，请核对新的预览后再次确认。")

// Plan is what an import would do to an activity's participants.
type Plan struct {
	Added     []roster.Entry `json:"added"`
	Changed   []Affected     `json:"changed"`
	Dropped   []Affected     `json:"dropped"`
	Unchanged int            `json:"unchanged"`
}

// Affected is a participant that an import changes or drops.
type Affected struct {
	Participant
	Won bool `json:"won"`
	// To is the new entry of a changed participant.
	To *roster.Entry `json:"to,omitempty"`
}

// Confirmation identifies the plan. An import that presents it fails unless its plan is still the same.
func (p Plan) Confirmation() string {
	encoded, _ := json.Marshal(p) // nothing in a plan can fail to encode
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// Check returns an error if the plan would drop a winner.
func (p Plan) Check() error {
	if i := slices.IndexFunc(p.Dropped, func(a Affected) bool { return a.Won }); i >= 0 {
		return conflict("%q has won, and must stay on the guest list. Keep this guest in the roster. "+
			"To correct the name or the staff number, use Edit in the guest list.",
			"%q 已中奖，必须保留在名单中。如需更正姓名或工号，请在嘉宾列表中点“编辑”。", p.Dropped[i].Name)
	}
	return nil
}

// newPlan pairs participants with entries that have the same name and staff number. With corrections, it then also
// pairs those that differ in one of the two. That is a guess, so the host must have seen it in a preview.
func newPlan(old []Participant, entries []roster.Entry, corrections bool) Plan {
	keys := []func(roster.Entry) string{roster.Entry.Claim}
	if corrections {
		// Names come before staff numbers, which may have come from the wrong column.
		keys = append(keys, roster.Entry.NameKey, roster.Entry.NumberKey)
	}
	entryOf, paired := map[int]int{}, map[int]bool{}
	for _, key := range keys {
		participantsBy, entriesBy := map[string][]int{}, map[string][]int{}
		for i, p := range old {
			if _, done := entryOf[i]; !done && (p.onRoster || corrections) {
				k := key(p.Entry)
				participantsBy[k] = append(participantsBy[k], i)
			}
		}
		for i, e := range entries {
			if !paired[i] {
				k := key(e)
				entriesBy[k] = append(entriesBy[k], i)
			}
		}
		for k, p := range participantsBy {
			if e := entriesBy[k]; k != "" && len(p) == 1 && len(e) == 1 {
				entryOf[p[0]], paired[e[0]] = e[0], true
			}
		}
	}

	plan := Plan{Added: []roster.Entry{}, Changed: []Affected{}, Dropped: []Affected{}}
	for i, p := range old {
		e, kept := entryOf[i]
		switch {
		case !kept:
			plan.Dropped = append(plan.Dropped, Affected{p, p.drawn, nil})
		case entries[e] != p.Entry || !p.onRoster:
			plan.Changed = append(plan.Changed, Affected{p, p.drawn, &entries[e]})
		default:
			plan.Unchanged++
		}
	}
	for i, e := range entries {
		if !paired[i] {
			plan.Added = append(plan.Added, e)
		}
	}
	return plan
}

func readPlan(ctx context.Context, q query.Querier, activity int64, entries []roster.Entry, corrections bool) (Plan, error) {
	old, err := readParticipants(ctx, q, `activity_id = $1`, activity)
	return newPlan(old, entries, corrections), err
}

// PlanRoster returns what [Service.SetRoster] would do if it were given the plan's confirmation.
func (s *Service) PlanRoster(ctx context.Context, activity int64, entries []roster.Entry) (Plan, error) {
	return readPlan(ctx, s.db, activity, entries, true)
}

// SetRoster replaces an activity's participants. Guests who are on both the old and the new roster stay checked
// in. It fails if the new roster would drop a winner. confirmation is empty if the host has seen no plan.
func (s *Service) SetRoster(ctx context.Context, activity int64, entries []roster.Entry, confirmation string) error {
	return s.change(ctx, activity, func(tx *backstop.Tx) error {
		plan, err := readPlan(ctx, tx, activity, entries, confirmation != "")
		if err != nil {
			return err
		}
		if confirmation != "" && confirmation != plan.Confirmation() {
			return errStalePreview
		}
		if err := plan.Check(); err != nil {
			return err
		}
		return plan.apply(ctx, tx, activity)
	})
}

func (p Plan) apply(ctx context.Context, tx *backstop.Tx, activity int64) error {
	var dropped, changed []int64
	var corrected []roster.Entry
	for _, a := range p.Dropped {
		dropped = append(dropped, a.ID)
	}
	for _, a := range p.Changed {
		changed, corrected = append(changed, a.ID), append(corrected, *a.To)
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM participants WHERE id = ANY($1)`, dropped); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `
		UPDATE participants p SET claim = e.claim, name = e.name, staff_number = e.staff_number, department = e.department
		FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[]) AS e (claim, name, staff_number, department, id)
		WHERE p.id = e.id`, append(entryColumns(corrected), changed)...)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `
		INSERT INTO participants (claim, name, staff_number, department, activity_id)
		SELECT *, $5 FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])`, append(entryColumns(p.Added), activity)...)
	return err
}

// entryColumns returns four arguments of a statement: the claims, names, staff numbers and departments.
func entryColumns(entries []roster.Entry) []any {
	var claims, names, numbers, departments []string
	for _, e := range entries {
		claims, names = append(claims, e.Claim()), append(names, e.Name)
		numbers, departments = append(numbers, e.StaffNumber), append(departments, e.Department)
	}
	return []any{claims, names, numbers, departments}
}
