//go:build slow

package roster

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/testkit/testproc"
)

// BenchmarkReadMemory reports the peak resident memory of this process while it reads one file, and the number
// of guests, which is 0 if the file is refused.
func BenchmarkReadMemory(b *testing.B) {
	const unpacked, mostItems = maxUnzipped - 64<<10, 499_000
	guests := func(n int) string {
		var text strings.Builder
		text.WriteString("Name,Staff number,Department")
		for i := range n {
			fmt.Fprintf(&text, "\nGuest %d,%06[1]d,Department %d", i, i%50)
		}
		return text.String()
	}
	fill := func(item string, size int) string { return strings.Repeat(item, size/len(item)) }
	csv := func(item string) []byte { return []byte("Name\nGuest\n" + fill(item, MaxBytes-20)) }
	part := func(name, root, content string) []byte {
		return withPart(b, withRows(b, `<row><c t="str"><v>Guest</v></c></row>`), name,
			fmt.Sprintf(`<%s xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">%s</%[1]s>`, root, content))
	}
	texts := func(content string) []byte { return part("xl/sharedStrings.xml", "sst", content) }
	styles := func(content string) []byte {
		return part("xl/styles.xml", "styleSheet", "<cellXfs>"+content+"</cellXfs>")
	}
	for _, run := range []struct {
		name string
		file func() []byte
	}{
		{"baseline", func() []byte { return []byte(guests(1)) }},
		{"csv-1000", func() []byte { return []byte(guests(1000)) }},
		{"csv-10000", func() []byte { return []byte(guests(MaxGuests)) }},
		{"xlsx-1000", func() []byte { return book(b, sheet{rows: guests(1000)}) }},
		{"xlsx-10000", func() []byte { return book(b, sheet{rows: guests(MaxGuests)}) }},
		{"full-csv-cells", func() []byte { return csv(strings.Repeat(",", maxColumns-1) + "a\n") }},
		{"full-csv-one-row", func() []byte { return csv(",") }},
		{"full-csv-quoted-row", func() []byte { return csv(strings.Repeat(",", 1000) + "\"\n\"") }},
		{"full-csv-one-cell", func() []byte { return csv("a ") }},
		{"full-xlsx-cells", func() []byte {
			return withRows(b, fill("<row>"+strings.Repeat("<c><v>1</v></c>", 50)+"</row>", unpacked))
		}},
		{"full-xlsx-sparse", func() []byte { return withRows(b, strings.Repeat(`<row><c r="GR1"><v>1</v></c></row>`, 24_000)) }},
		{"most-xlsx-texts", func() []byte { return texts(strings.Repeat("<si><t>"+fill("text ", 50)+"</t></si>", mostItems)) }},
		{"most-xlsx-styles", func() []byte { return styles(strings.Repeat("<xf/>", mostItems)) }},
		{"full-xlsx-texts", func() []byte { return texts(fill("<si/>", unpacked)) }},
		{"full-xlsx-styles", func() []byte { return styles(fill("<xf/>", unpacked)) }},
		{"full-xlsx-nesting", func() []byte { return part(firstSheet, "worksheet", fill("<a>", unpacked)) }},
	} {
		b.Run(run.name, func(b *testing.B) {
			file := run.file()
			for b.Loop() {
				debug.FreeOSMemory()
				if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil { // resets the peak
					b.Fatal(err)
				}
				reading, _ := Read(file, nil)
				peak, err := testproc.PeakMemoryMB(os.Getpid())
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(peak, "peak-MB")
				b.ReportMetric(float64(len(reading.Entries)), "guests")
			}
		})
	}
}
