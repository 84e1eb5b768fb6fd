package docstest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../../..")

	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // without a scheme
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func read(t *testing.T, page string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, page)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func prose(text string) string { return codeBlock.ReplaceAllString(text, "") }

// anchors returns the anchors that GitHub makes from a page's headings.
func anchors(text string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(prose(text), -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	for _, pattern := range []string{"*.md", "docs/*.md", "docker/*.md", "examples/*/*.md"} {
		pages, err := fs.Glob(repository, pattern)
		if len(pages) == 0 {
			t.Fatalf("no page matches %s (%v)", pattern, err)
		}
		for _, page := range pages {
			for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(read(t, page)), ""), -1) {
				file, anchor, _ := strings.Cut(match[1], "#")
				target := page
				if file != "" {
					target = path.Join(path.Dir(page), file)
				}
				if _, err := fs.Stat(repository, target); err != nil {
					t.Errorf("%s links to %s, which does not exist", page, match[1])
				} else if anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
					t.Errorf("%s links to %s, but that page has no such heading", page, match[1])
				}
			}
		}
	}
}
