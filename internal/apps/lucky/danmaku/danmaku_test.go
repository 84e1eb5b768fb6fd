package danmaku

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

func TestFilterIgnoresCaseWidthAndSeparators(t *testing.T) {
	t.Parallel()
	f, err := newFilter([]string{"Turnip", "萝卜", "ｋａｌｅ", "ガム", "straße", "pea", "c++", "red onion"})
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{
		"a TURNIP!": true, "ｔｕｒｎｉｐ": true, "tur\u200dnip": true, "大萝卜头": true, "KALE": true, "ｶﾞﾑ": true, "STRASSE": true,
		"tur nip": true, "a t.u.r.n.i.p": true, "tur-nips": true, "大萝 卜头": true, "萝。卜": true, "萝🎉卜": true, "好tur nip": true,
		"p e a!": true, "redonion": true, "red.onion": true, "c++": true,
		"top ear": false, "hope a lot": false, "pe at": false, "return ip": false, "c": false, "cat": false,
		"turn it up": false, "萝莉": false, "": false,
	} {
		if got := f.matches(text); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestFilterAgreesWithAPlainSearch(t *testing.T) {
	t.Parallel()
	letters := rapid.RuneFrom([]rune("abAＢ萝卜"))
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(rapid.StringOfN(letters, 1, 4, -1), 0, 6).Draw(t, "list")
		f, err := newFilter(list)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range rapid.SliceOfN(rapid.StringOfN(letters, 0, 100, -1), 10, 10).Draw(t, "texts") {
			want := slices.ContainsFunc(list, func(w string) bool { return strings.Contains(input.Fold(text), input.Fold(w)) })
			if got := f.matches(text); got != want {
				t.Fatalf("%q: got %v, want %v", text, got, want)
			}
		}
	})
}

func TestFilterFindsAWordHoweverItIsSplit(t *testing.T) {
	t.Parallel()
	separator := rapid.StringOfN(rapid.RuneFrom([]rune(" .-_*，\u3000🎉")), 0, 2, -1)
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringOfN(rapid.RuneFrom([]rune("abＣ1萝卜")), 1, 8, -1).Draw(t, "word")
		text := "well "
		for _, letter := range word {
			text += string(letter) + separator.Draw(t, "separator")
		}
		if f, err := newFilter([]string{word}); err != nil || !f.matches(text+" then") {
			t.Fatalf("%q is not found in %q: %v", word, text, err)
		}
	})
}

func TestMergeKeepsBothEdits(t *testing.T) {
	t.Parallel()
	got := mergeWords([]string{"Kale", "leek", "pea"}, []string{"kale", "pea", "mine"}, []string{"Kale", "leek", "theirs"})
	if want := []string{"kale", "mine", "Kale", "theirs"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnEmojiIsOneCharacter(t *testing.T) {
	t.Parallel()
	for _, emoji := range []string{"🎉", "❤️", "👍🏽", "🇸🇬", "👨\u200d👩\u200d👧"} {
		_, fits := Request{Content: strings.Repeat(emoji, 100)}.danmaku("")
		_, over := Request{Content: strings.Repeat(emoji, 101)}.danmaku("")
		if fits != nil || over == nil || !strings.Contains(over.Error(), "101 characters") {
			t.Errorf("%s: got %v and %v", emoji, fits, over)
		}
	}
	if _, err := (Request{Content: "a" + strings.Repeat("\u0301", 1000)}).danmaku(""); err == nil {
		t.Error("a letter with 1,000 accents is accepted")
	}
}

// recorder is an Audience that records what activity 1 is shown.
type recorder struct{ screens, phones []Danmaku }

func (*recorder) Watched() []int64        { return []int64{1} }
func (*recorder) Revise(int64, []Danmaku) {}
func (*recorder) Clear(int64)             {}
func (a *recorder) Show(_ int64, screens, phones []Danmaku) {
	a.screens, a.phones = append(a.screens, screens...), append(a.phones, phones...)
}

func TestCapsHoldBackAllButNotices(t *testing.T) {
	t.Parallel()
	const seconds = 10
	var got recorder
	s, now := newStage(&got), time.Now()
	for i := range seconds * 500 {
		s.add(Danmaku{ID: strconv.Itoa(i), ActivityID: 1, Status: Accepted, SentAt: now, Notice: i%1000 == 999}, now)
		if now = now.Add(2 * time.Millisecond); i%25 == 24 {
			s.flush(now)
		}
	}
	for limit, flown := range map[int][]Danmaku{ScreenCap: got.screens, PhoneCap: got.phones} {
		guests := len(slices.DeleteFunc(slices.Clone(flown), func(d Danmaku) bool { return d.Notice }))
		if notices := len(flown) - guests; notices != 5 || guests < seconds*limit || guests > (seconds+1)*limit {
			t.Errorf("a cap of %d let %d danmaku and %d of 5 notices through in %d s", limit, guests, notices, seconds)
		}
	}
}

func TestDuplicateFliesOnceHoweverLateItComes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var got recorder
		s, now := newStage(&got), time.Now()
		var sent []Danmaku
		for i, gap := range rapid.SliceOf(rapid.IntRange(1, 20)).Draw(t, "gaps") {
			now = now.Add(time.Duration(gap) * time.Second)
			sent = append(sent, Danmaku{ID: strconv.Itoa(i), ActivityID: 1, Status: Accepted, SentAt: now})
			for _, d := range sent {
				s.add(d, now)
			}
			s.flush(now)
		}
		if !slices.Equal(got.screens, sent) {
			t.Fatalf("%d flew of %d", len(got.screens), len(sent))
		}
	})
}
