package roster

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

var (
	guestName   = input.Field{English: "name", Chinese: "姓名", Max: 50}
	staffNumber = input.Field{English: "staff number", Chinese: "工号", Max: 40, Optional: true}
	department  = input.Field{English: "department", Chinese: "部门", Max: 100, Optional: true}
)

// Entry is one person on the roster.
type Entry struct {
	Name        string `json:"name"`
	StaffNumber string `json:"staffNumber"`
	Department  string `json:"department"`
}

// Clean puts each field on one line, and rejects a blank name or a field that is too long.
func (e *Entry) Clean() *input.RefusalError {
	return cmp.Or(guestName.Clean(&e.Name), staffNumber.Clean(&e.StaffNumber), department.Clean(&e.Department))
}

// Claim returns the key that a guest's input must match at check-in. The database stores it, so it must not change.
func (e Entry) Claim() string { return e.NameKey() + "\n" + numberKey(e.StaffNumber) }

// NameKey returns the name without case, character width or spaces. It also drops punctuation, because a phone types
// ’ where a roster has '.
func (e Entry) NameKey() string {
	return strings.Join(strings.FieldsFunc(squeeze(e.Name), unicode.IsPunct), "")
}

// NumberKey returns the staff number in a form that identifies one person. It returns "" for a number without a
// digit, such as "none" or "-", which several people can share.
func (e Entry) NumberKey() string {
	if key := numberKey(e.StaffNumber); strings.ContainsFunc(key, unicode.IsDigit) {
		return key
	}
	return ""
}

// numberKey drops leading zeros, as people and spreadsheets often do.
func numberKey(number string) string { return strings.TrimLeft(squeeze(number), "0") }

func squeeze(text string) string { return strings.Join(strings.Fields(input.Fold(text)), "") }

// Search returns a function that reports whether an entry contains text. It ignores all that [Entry.Claim] ignores.
func Search(text string) func(Entry) bool {
	phrase, squeezed := input.Fold(input.Line(text)), squeeze(text)
	name, number := Entry{Name: text}.NameKey(), numberKey(text)
	return func(e Entry) bool {
		return phrase == "" ||
			name != "" && strings.Contains(e.NameKey(), name) ||
			number != "" && numberKey(e.StaffNumber) == number ||
			strings.Contains(squeeze(e.Department), squeezed) ||
			strings.Contains(input.Fold(e.Name+" "+e.StaffNumber+" "+e.Department), phrase)
	}
}
