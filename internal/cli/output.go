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
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/backstopmq/backstop/internal/ops/input"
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

// localTimes shows the times in a text from an operation in the local zone, which may differ from the replica's.
func localTimes(text string) (local string) {
	for _, phrase := range input.SplitAtTimes(text) {
		local += phrase.Text + input.LocalTime(phrase.At)
	}
	return local
}
