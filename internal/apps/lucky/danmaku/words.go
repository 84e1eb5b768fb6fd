package danmaku

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

// maxWordBytes limits the automaton's memory, which is up to 1 KiB for each byte of the word list.
const maxWordBytes = 64 << 10

var word = input.Field{English: "word", Chinese: "敏感词", Max: 50, Optional: true}

// words caches the filter for the newest word list that this replica has seen.
type words struct {
	mu      sync.Mutex
	version int
	current filter
}

func (w *words) filter(ctx context.Context, db *sql.DB, atLeast int) (filter, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.version < atLeast {
		list, version, err := readWords(ctx, db)
		if err != nil {
			return filter{}, err
		}
		built, err := newFilter(list)
		if err != nil {
			return filter{}, fmt.Errorf("build the word filter: %w", err)
		}
		w.version, w.current = version, built
	}
	return w.current, nil
}

func readWords(ctx context.Context, db *sql.DB) (list []string, version int, err error) {
	var text string
	if err := db.QueryRowContext(ctx, `SELECT words, words_version FROM settings`).Scan(&text, &version); err != nil {
		return nil, 0, fmt.Errorf("read the word list: %w", err)
	}
	return splitWords(text), version, nil
}

func splitWords(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// Words returns the blocked words, which all activities share.
func (s *Service) Words(ctx context.Context) ([]string, error) {
	list, _, err := readWords(ctx, s.db)
	return list, err
}

// SetWords replaces the list, dropping blank and repeated words. Every replica uses it from its next send. previous
// is the list that the host edited, or nil. If it is given, the changes that others have made since then are kept.
func (s *Service) SetWords(ctx context.Context, list, previous []string) error {
	for i := range list {
		if refusal := word.Clean(&list[i]); refusal != nil {
			return refusal.AtRow(i + 1)
		}
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	var stored string
	if err := tx.QueryRowContext(ctx, `SELECT words FROM settings FOR UPDATE`).Scan(&stored); err != nil {
		return err
	}
	if previous != nil {
		list = mergeWords(previous, list, splitWords(stored))
	}
	var kept []string
	seen, size := map[string]bool{"": true}, 0
	for _, w := range list {
		if folded := input.Fold(w); !seen[folded] {
			seen[folded], size, kept = true, size+len(folded), append(kept, w)
		}
	}
	if size > maxWordBytes {
		return input.Bad("The word list is %d bytes long. Shorten it to %d bytes.", "敏感词共 %d 字节，请精简到 %d 字节以内。", size, maxWordBytes)
	}
	_, err = tx.ExecContext(ctx, `UPDATE settings SET words = $1, words_version = words_version + 1`, strings.Join(kept, "\n"))
	if err != nil {
		return err
	}
	return tx.Commit()
}

// mergeWords combines two edits of the previous list. A word is dropped if either edit has deleted it.
func mergeWords(previous, mine, theirs []string) []string {
	set := func(list []string) map[string]bool {
		has := map[string]bool{}
		for _, w := range list {
			has[input.Fold(w)] = true
		}
		return has
	}
	before, inMine, inTheirs := set(previous), set(mine), set(theirs)
	return slices.DeleteFunc(slices.Concat(mine, theirs), func(w string) bool {
		w = input.Fold(w)
		return before[w] && (!inMine[w] || !inTheirs[w])
	})
}

// Blocked returns a function that reports whether a text contains one of the words that are blocked now.
func (s *Service) Blocked(ctx context.Context) (func(text string) bool, error) {
	var version int
	if err := s.db.QueryRowContext(ctx, `SELECT words_version FROM settings`).Scan(&version); err != nil {
		return nil, err
	}
	f, err := s.words.filter(ctx, s.db, version)
	return f.matches, err
}
