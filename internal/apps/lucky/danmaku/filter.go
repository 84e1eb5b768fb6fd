package danmaku

import (
	"strings"
	"unicode"

	"github.com/coregx/ahocorasick"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

// shortWord is the most letters of a word that neighboring words often spell by chance.
const shortWord = 3

// filter finds any of a list's words in a text: as they are written, or with spaces and symbols between their letters.
type filter struct {
	automaton *ahocorasick.Automaton // nil for an empty list
	// spelled has each word's letters, and longest is the most letters in one.
	spelled map[string]bool
	longest int
}

func newFilter(list []string) (filter, error) {
	if len(list) == 0 {
		return filter{}, nil
	}
	f, builder := filter{spelled: map[string]bool{}}, ahocorasick.NewBuilder()
	for _, w := range list {
		w = input.Fold(w)
		builder.AddPattern([]byte(w))
		// In a word such as "c++", the symbols are essential.
		if strings.TrimFunc(w, isSeparator) == w {
			s := spell(w)
			f.spelled[s.letters], f.longest = true, max(f.longest, len(s.at)-1)
		}
	}
	var err error
	f.automaton, err = builder.Build()
	return f, err
}

func (f filter) matches(text string) bool {
	if f.automaton == nil {
		return false
	}
	text = input.Fold(text)
	return f.automaton.IsMatch([]byte(text)) || f.matchesSpelled(spell(text))
}

// matchesSpelled looks only at letters. A match must start where a word of the text starts, so that "was so" does not
// spell "ass". A short match must also end where a word ends, so that "as soon" does not spell it either.
func (f filter) matchesSpelled(s spelling) bool {
	for start := range s.at {
		for end := start + 1; s.edge[start] && end < len(s.at) && end-start <= f.longest; end++ {
			if (end-start > shortWord || s.edge[end]) && f.spelled[s.letters[s.at[start]:s.at[end]]] {
				return true
			}
		}
	}
	return false
}

// spelling is a text without its separators.
type spelling struct {
	letters string
	// at has the byte offset of each letter and of the end. edge says whether a word can start or end there.
	at   []int
	edge []bool
}

func spell(text string) (s spelling) {
	var letters strings.Builder
	edge := true
	for _, r := range text {
		if isSeparator(r) {
			edge = true
			continue
		}
		// These scripts put no spaces between words.
		unspaced := unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
		s.at, s.edge = append(s.at, letters.Len()), append(s.edge, edge || unspaced)
		letters.WriteRune(r)
		edge = unspaced
	}
	return spelling{letters.String(), append(s.at, letters.Len()), append(s.edge, true)}
}

func isSeparator(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Number, unicode.Mark) }
