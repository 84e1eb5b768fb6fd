package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// tableRows is how many rows a table buffers to align its columns.
const tableRows = 1000

// printable makes user-supplied text safe to print on one line of a terminal. It returns the text unchanged, or
// quoted and escaped if any part of it would be invisible.
func printable(text string) string {
	hidden := !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
	if hidden || text != strings.TrimSpace(text) || strings.HasPrefix(text, `"`) {
		return strconv.Quote(text)
	}
	return text
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// table prints results one by one in bounded memory: as aligned rows or, with --json, as one object per line. A
// table with no rows prints nothing.
type table struct {
	c      *call
	w      *tabwriter.Writer
	header []string
	rows   int
}

func (c *call) table(header ...string) *table {
	return &table{c: c, w: tabwriter.NewWriter(c.Stdout, 0, 0, 2, ' ', 0), header: header}
}

// row adds one result. It prints value with --json, and otherwise the cells, after making them [printable].
func (t *table) row(value any, cells ...string) error {
	if t.rows++; t.c.flags.Bool("json") {
		return t.c.print(value, "")
	}
	if t.rows == 1 {
		fmt.Fprintln(t.w, strings.Join(t.header, "\t"))
	}
	for i, cell := range cells {
		cells[i] = cmp.Or(printable(cell), "-")
	}
	fmt.Fprintln(t.w, strings.Join(cells, "\t"))
	if t.rows%tableRows == 0 {
		return t.flush()
	}
	return nil
}

// flush prints the buffered rows. Call it after the last row.
func (t *table) flush() error { return t.w.Flush() }

// print writes one result to stdout: value with --json, and otherwise the formatted text.
func (c *call) print(value any, format string, args ...any) error {
	if c.flags.Bool("json") {
		encoder := json.NewEncoder(c.Stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	_, err := fmt.Fprintf(c.Stdout, format+"\n", args...)
	return err
}

// remark writes a note for the user to stderr, so that it does not mix with the data.
func (c *call) remark(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); c.flags.Bool("json") {
		c.log.Info(text)
	} else {
		fmt.Fprintln(c.Stderr, text)
	}
}

// excerpt returns about the first size bytes of a body, without splitting a character.
func excerpt(body []byte, size int) string {
	var text strings.Builder
	for char := range strings.SplitSeq(string(body[:min(len(body), 2*size)]), "") {
		if text.Len() >= size {
			return text.String() + "…"
		}
		text.WriteString(char)
	}
	return text.String()
}

// unquotePrintable reverses [printable], so that a value can be pasted from a table.
func unquotePrintable(text string) string {
	if inner, err := strconv.Unquote(text); err == nil && printable(inner) == text {
		return inner
	}
	return text
}

const (
	redrawEvery = 100 * time.Millisecond
	// progressLogEvery is the interval between progress log lines when there is no bar.
	progressLogEvery = 5 * time.Second
)

// progress shows the progress of a long operation on stderr. On a terminal it draws a bar. Otherwise, or with
// --json, it logs a line periodically.
type progress struct {
	c      *call
	what   string
	bar    *progressbar.ProgressBar
	logged time.Time
}

// progress starts showing an operation, such as "replaying". Call clear before other output and at the end.
func (c *call) progress(what string) *progress {
	p := &progress{c: c, what: what, logged: time.Now()}
	if isTerminal(c.Stderr) && !c.flags.Bool("json") {
		p.bar = progressbar.NewOptions(1,
			progressbar.OptionSetWriter(c.Stderr), progressbar.OptionSetDescription(what),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(""),
			progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(redrawEvery))
	}
	return p
}

// set is an [ops.Progress].
func (p *progress) set(done, total int) {
	switch total = max(total, done, 1); {
	case p.bar != nil:
		if p.bar.GetMax() != total {
			p.bar.ChangeMax(total)
		}
		_ = p.bar.Set(done) // a broken bar must not stop the work
	case time.Since(p.logged) >= progressLogEvery:
		p.logged = time.Now()
		p.c.log.Info(p.what, "done", done, "total", total)
	}
}

// clear removes the bar from the screen until the next call to set.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear() // as in set
	}
}
