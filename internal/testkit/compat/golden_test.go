package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
)

var update = flag.Bool("update", false, "accept additions to the files in testdata, and write those that are missing")

const howToUpdate = "bin/backstop dev -- go test ./internal/testkit/compat -update"

// golden compares text with a file in testdata. With -update it accepts new lines, but still fails if a line was
// changed or removed.
func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	want, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	changes := diff.Diff(path, want, "now", []byte(got))
	switch {
	case changes == nil:
	case !onlyAdds(string(want), got):
		t.Errorf("a promise is broken:\n%s\nUndo the change. To break it on purpose, read docs/compatibility.md, delete the old lines and run\n\t%s", changes, howToUpdate)
	case *update:
		write(t, path, got)
	default:
		t.Errorf("this is not promised yet:\n%s\nTo accept the addition, run\n\t%s", changes, howToUpdate)
	}
}

// onlyAdds reports whether after has every line of before, in order. A line of
// JSON may have gained a comma.
func onlyAdds(before, after string) bool {
	rest := slices.Collect(strings.Lines(after))
	for line := range strings.Lines(before) {
		i := slices.IndexFunc(rest, func(l string) bool { return strings.TrimRight(l, ",\n") == strings.TrimRight(line, ",\n") })
		if i < 0 {
			return false
		}
		rest = rest[i+1:]
	}
	return true
}

func TestOnlyAnAdditionCanBeAccepted(t *testing.T) {
	t.Parallel()
	const before = "{\n  \"a\": 1,\n  \"b\": 2\n}\n"
	for after, want := range map[string]bool{
		"{\n  \"a\": 1,\n  \"b\": 2,\n  \"c\": 3\n}\n": true,
		"{\n  \"a\": 1\n}\n":                           false,
		"{\n  \"a\": 1,\n  \"b\": \"2\"\n}\n":          false,
	} {
		if got := onlyAdds(before, after); got != want {
			t.Errorf("onlyAdds(%q) = %v, want %v", after, got, want)
		}
	}
}

// listing is [golden] for a set of lines.
func listing(t *testing.T, name string, lines []string) {
	t.Helper()
	slices.Sort(lines)
	golden(t, name, strings.Join(slices.Compact(lines), "\n")+"\n")
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIn(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s does not have %q:\n%s", what, part, text)
		}
	}
}

// indented formats a JSON value with one field per line.
func indented(t *testing.T, text string) string {
	t.Helper()
	var out bytes.Buffer
	if err := json.Indent(&out, []byte(strings.TrimSpace(text)), "", "  "); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return out.String() + "\n"
}

var (
	seconds = regexp.MustCompile(`(_seconds": )[0-9.e-]+`)
	rfc3339 = regexp.MustCompile(`"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"`)
)

// masked hides, in indented JSON, the times, the durations and the text of the named fields.
func masked(text string, fields ...string) string {
	text = rfc3339.ReplaceAllString(text, `"(time)"`)
	text = seconds.ReplaceAllString(text, `$1(number)`)
	for _, field := range fields {
		text = regexp.MustCompile(`("`+field+`": )".+"`).ReplaceAllString(text, `$1"(text)"`)
	}
	return text
}
