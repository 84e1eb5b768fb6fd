package console

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"html/template"
	"maps"
	"math"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/settings"
)

// The maximum number of payload bytes that a page shows: as text or, if the payload is not text, in hex.
const (
	shownText   = 64 << 10
	shownBinary = 4 << 10
)

// formats are the template functions. None of them returns template.HTML, so all of their output is escaped.
var formats = template.FuncMap{
	"text":     visible,
	"keyText":  visibleKey,
	"number":   func(n int) string { return message.NewPrinter(language.English).Sprint(n) },
	"seconds":  seconds,
	"duration": settings.FormatDuration,
	"words":    func(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") },
	"link":     link,
	"payload":  showPayload,
	"excerpt":  excerpt,
	"phrases":  input.SplitAtTimes,
	"isLong":   isLong,
	"newID":    rand.Text,
}

// visible escapes characters that are invisible or would reorder the text around them. It keeps newlines and
// tabs.
func visible(text string) string {
	var out strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// visibleKey is [visible] for a key. A key of only white space is quoted, so that its link can be seen.
func visibleKey(key string) string {
	if strings.TrimSpace(key) == "" {
		return strconv.Quote(key)
	}
	return visible(key)
}

// isLong reports whether a text should be folded, so that it does not push the other rows off the page.
func isLong(text string) bool { return len(text) > 300 || strings.Count(text, "\n") >= 3 }

func seconds(s float64) string {
	switch {
	case s < 1:
		return fmt.Sprintf("%.0f ms", math.Floor(s*1000))
	case s < 100:
		return fmt.Sprintf("%.1f s", s)
	case s < 100*60:
		return fmt.Sprintf("%.0f min", s/60)
	case s < 48*3600:
		return fmt.Sprintf("%.1f h", s/3600)
	}
	return fmt.Sprintf("%.1f d", s/(24*3600))
}

// link returns path with a query made of base, which may be nil, and pairs of name and value. It omits empty
// values.
func link(path string, base url.Values, pairs ...any) string {
	q := url.Values{}
	maps.Copy(q, base)
	for i := 0; i < len(pairs); i += 2 {
		q.Set(fmt.Sprint(pairs[i]), fmt.Sprint(pairs[i+1]))
	}
	maps.DeleteFunc(q, func(_ string, values []string) bool { return strings.Join(values, "") == "" })
	if len(q) == 0 {
		return path
	}
	return path + "?" + q.Encode()
}

// shownPayload is the start of a message's bytes, as text.
type shownPayload struct {
	Text        string
	Size, Shown int
}

// showPayload returns nil if no payload is stored.
func showPayload(p ops.Payload) *shownPayload {
	body, ok := p.Bytes()
	if !ok {
		return nil
	}
	if p.Body == nil {
		start := body[:min(len(body), shownBinary)]
		return &shownPayload{Text: hex.Dump(start), Size: len(body), Shown: len(start)}
	}
	start, _ := p.Start(shownText, len(body)).Bytes()
	return &shownPayload{Text: visible(string(start)), Size: len(body), Shown: len(start)}
}

// excerpt returns the start of a message's payload, for a table cell.
func excerpt(m ops.ScheduledMessage) string {
	body, _ := m.Bytes()
	text := visible(string(body))
	if !utf8.Valid(body) {
		text = fmt.Sprintf("% x", body)
	}
	if len(body) < m.Size {
		text += "…"
	}
	return text
}
