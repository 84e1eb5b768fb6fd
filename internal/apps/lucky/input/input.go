// Package input cleans up user input, and explains in English or Chinese why a request is rejected.
package input

import (
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// RefusalError is an error that is shown to the person who made the request.
type RefusalError struct {
	// Status is the HTTP status of the reply.
	Status           int
	English, Chinese string
}

func (r *RefusalError) Error() string { return r.English }

// Refuse formats both texts with the same arguments.
func Refuse(status int, english, chinese string, args ...any) *RefusalError {
	return &RefusalError{Status: status, English: fmt.Sprintf(english, args...), Chinese: fmt.Sprintf(chinese, args...)}
}

// Bad is [Refuse] with status 400.
func Bad(english, chinese string, args ...any) *RefusalError {
	return Refuse(http.StatusBadRequest, english, chinese, args...)
}

// AtRow returns a copy of r that names the row of the file with the rejected value.
func (r *RefusalError) AtRow(row int) *RefusalError {
	return &RefusalError{r.Status, fmt.Sprintf("Row %d: %s", row, r.English), fmt.Sprintf("第 %d 行：%s", row, r.Chinese)}
}

// InSheet returns a copy of r that names the sheet with the rejected value.
func (r *RefusalError) InSheet(name string) *RefusalError {
	return &RefusalError{r.Status, fmt.Sprintf("Sheet %q: %s", name, r.English), fmt.Sprintf("工作表 %q：%s", name, r.Chinese)}
}

// Errors that more than one domain returns.
var (
	ErrNoActivity = Refuse(http.StatusNotFound, "There is no such event. Scan the code on the screen.", "活动不存在，请扫描大屏上的二维码。")
	ErrRemoved    = Refuse(http.StatusForbidden, "The host has removed you from this event.", "你已被主持人移出本次活动。")
)

// Field describes a single-line text input with a length limit.
type Field struct {
	English, Chinese string
	// Max counts Unicode code points, unless Emoji is set.
	Max int
	// Emoji counts characters as people see them, so that an emoji of several code points is one character.
	Emoji    bool
	Optional bool
}

func (f Field) length(text string) int {
	// The longest emoji has this many code points. Without a limit, one character could have any number of accents.
	const longestEmoji = 10
	n := utf8.RuneCountInString(text)
	if !f.Emoji || n <= f.Max {
		return n
	}
	return max(uniseg.GraphemeClusterCount(text), (n+longestEmoji-1)/longestEmoji)
}

// Clean replaces *text with its [Line]. It rejects text that is too long, or blank in a required field.
func (f Field) Clean(text *string) *RefusalError {
	*text = Line(*text)
	switch n := f.length(*text); {
	case n == 0 && !f.Optional:
		return Bad("The %[1]s is blank. Fill it in.", "%[2]s不能为空，请填写。", f.English, f.Chinese)
	case n > f.Max:
		return Bad("The %[1]s has %[3]d characters. The limit is %[4]d, so shorten it.",
			"%[2]s有 %[3]d 个字，请缩短到 %[4]d 个以内。", f.English, f.Chinese, n, f.Max)
	}
	return nil
}

// Line puts text on one line with single spaces, and removes the Unicode characters that control text direction.
// It returns "" if the text has no visible character.
func Line(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsControl(r):
			return ' '
		case unicode.Is(unicode.Bidi_Control, r), r == '\ufeff', r == '\u200b':
			return -1
		}
		return r
	}, text)
	if !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsSpace(r) && !invisible(r) }) {
		return ""
	}
	return strings.Join(strings.Fields(text), " ")
}

// Fold normalizes text for comparison. It ignores case, character width and invisible characters.
func Fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	text = strings.Map(func(r rune) rune {
		if invisible(r) {
			return -1
		}
		return r
	}, text)
	return norm.NFKC.String(cases.Fold().String(norm.NFKC.String(text)))
}

func invisible(r rune) bool {
	const brailleBlank = '\u2800'
	return r == brailleBlank || unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}
