package docstest

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

const gettingStarted = "docs/getting-started.zh-CN.md"

var (
	comment    = regexp.MustCompile(`(?m)(^|\s)(#|//) .*$`)
	inlineCode = regexp.MustCompile("`[^`]+`")
	number     = regexp.MustCompile(`\d+([,.]\d+)*`)
	tableTerm  = regexp.MustCompile(`(?m)^\| ([^|]+) \|`)
)

// translations returns pairs of an English text and its Chinese form.
func translations(t *testing.T) map[string][2]string {
	readme, _, _ := strings.Cut(read(t, "README.md"), "\n## Documentation\n")
	chinese, _, _ := strings.Cut(read(t, "README.zh-CN.md"), "\n## 文档\n")
	return map[string][2]string{
		"README.zh-CN.md": {readme, chinese},
		gettingStarted:    {section(t, "docs/adopting.md", "A first topic"), section(t, gettingStarted, "接入第一个 topic")},
	}
}

// section returns the text under a second-level heading.
func section(t *testing.T, page, heading string) string {
	t.Helper()
	_, text, found := strings.Cut(read(t, page), "\n## "+heading+"\n")
	if !found {
		t.Fatalf("%s has no section %q", page, heading)
	}
	text, _, _ = strings.Cut(text, "\n## ")
	return text
}

func TestChinesePagesHaveTheSameCodeBlocksExceptForComments(t *testing.T) {
	for page, texts := range translations(t) {
		english, chinese := codeBlock.FindAllString(texts[0], -1), codeBlock.FindAllString(texts[1], -1)
		if len(english) == 0 || len(english) != len(chinese) {
			t.Fatalf("%s has %d code blocks, and the English text has %d", page, len(chinese), len(english))
		}
		for i := range english {
			if comment.ReplaceAllString(english[i], "") != comment.ReplaceAllString(chinese[i], "") {
				t.Errorf("%s has\n%s\nbut the English text has\n%s", page, chinese[i], english[i])
			}
		}
	}
}

func TestChinesePagesHaveTheSameInlineCodeAndFigures(t *testing.T) {
	for page, texts := range translations(t) {
		for _, pattern := range []*regexp.Regexp{inlineCode, number} {
			compare(t, page, pattern.FindAllString(prose(texts[0]), -1), pattern.FindAllString(prose(texts[1]), -1))
		}
	}
}

func TestChineseGlossaryHasTheSameTerms(t *testing.T) {
	terms := func(text string, headers ...string) (all []string) {
		for _, row := range tableTerm.FindAllStringSubmatch(text, -1) {
			if !slices.Contains(headers, row[1]) {
				all = append(all, row[1])
			}
		}
		return all
	}
	compare(t, gettingStarted,
		terms(read(t, "docs/glossary.md"), "---", "term", "state", "outcome"),
		terms(section(t, gettingStarted, "术语表"), "---", "英文"))
}

// compare reports the items that only one language has.
func compare(t *testing.T, page string, english, chinese []string) {
	t.Helper()
	if len(english) == 0 {
		t.Errorf("found nothing to compare %s with", page)
	}
	for _, item := range english {
		if !slices.Contains(chinese, item) {
			t.Errorf("%s lacks %s, which the English text has", page, item)
		}
	}
	for _, item := range chinese {
		if !slices.Contains(english, item) {
			t.Errorf("%s has %s, which the English text lacks", page, item)
		}
	}
}
