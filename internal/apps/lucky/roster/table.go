package roster

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

var (
	noLetters   = regexp.MustCompile(`^[^\pL]*$`)
	punctuation = regexp.MustCompile(`^[^\pL\pN]*$`)
	total       = regexp.MustCompile(`(?i)^((.*\s)?(sub|sub-)?total|total (guests|staff|employees|headcount)|headcount|` +
		`.*([小合总共]\s*计|[小合總]計|人数|汇总)|.*\d\s*[人名位])[\s\d:：人名位()（）。.]*$`)
	label = regexp.MustCompile(`(?i)^((制表|填表|审核|审批|批准|复核|经办|负责)人?|备注|说明|签字|签名|` +
		`(prepared|approved|checked|reviewed|signed) by\b.*|signature|remarks?)\s*([:：]|$)|^(注|日期|notes?|date)\s*[:：]`)
	left = regexp.MustCompile(`(?i)^(已?离职|已?離職|left|leaver|resigned|terminated)$`)

	exponent = regexp.MustCompile(`^\d[.,]\d+[eE]\+\d+$`)
	// Spreadsheets have two ways to keep a number as text: ="007" and '007.
	asText = regexp.MustCompile(`^(?:="(.*)"|'(\d+))$`)

	errMoreCells = input.Bad(
		"There are more cells than headings. Put quotation marks around text that contains the separator.",
		"单元格比表头多，请给含有分隔符的内容加上引号。")
	errOtherHeadings = input.Bad(
		"A table with other headings starts here. Move it to its own sheet, or give it the same columns.",
		"此处另有一张表头不同的表格，请将其移到单独的工作表，或改成相同的列。")
	errWhichNames = input.Bad(
		"Several columns have names, and it is unclear which ones are guests. Choose the columns, or rename the others.",
		"有多列姓名，无法确定哪些是嘉宾。请选择要读取的列，或修改其余列的表头。")
)

// table is a sheet with its headings and the rows below them.
type table struct {
	Sheet
	grid     *grid
	headings headings
	rows     []row
	// chosen is true if the host chose the layout. ambiguous is true if the host must do so.
	chosen, ambiguous bool
}

func newTable(g *grid, chosen *Layout) *table {
	t := &table{Sheet: Sheet{Name: g.name}, grid: g, chosen: chosen != nil}
	if t.chosen {
		t.Layout = *chosen
	} else {
		t.HeadingRow = findHeadings(g).number
	}
	headingRow, below := g.row(t.HeadingRow)
	t.headings, t.rows = readHeadings(headingRow), below
	switch {
	case t.chosen && len(t.Blocks) == 0:
		t.Unread = NotChosen
	case t.chosen:
	case g.hidden:
		t.Unread = Hidden
	case t.headings.found() == 0:
		t.Unread = NoHeadings
	case leavers.MatchString(g.name):
		t.Unread = Left
	}
	t.describeColumns()
	return t
}

// describeColumns gives each column's heading and first value, from which the host can choose.
func (t *table) describeColumns() {
	t.Columns = []Column{}
	for _, r := range slices.Concat([]row{t.headings.row}, t.rows[:min(len(t.rows), headingRows)]) {
		for i, cell := range r.cells {
			if i == len(t.Columns) {
				t.Columns = append(t.Columns, Column{Heading: excerpt(t.headings.cell(i + 1))})
			}
			if r.number > t.HeadingRow && t.Columns[i].Example == "" {
				t.Columns[i].Example = excerpt(cell)
			}
		}
	}
}

func excerpt(text string) string {
	const limit = 60
	n := 0
	for i := range text {
		if n++; n > limit {
			return text[:i] + "…"
		}
	}
	return text
}

// entry reads a block's cells in a row.
func (t *table) entry(r row, b Block) Entry {
	e := Entry{Name: r.cell(b.Name), StaffNumber: asText.ReplaceAllString(r.cell(b.StaffNumber), "$1$2")}
	if b.Department == SheetName {
		e.Department = t.Name
	} else if m, merged := t.grid.merges.at(b.Department, r.number); merged {
		top, _ := t.grid.row(m.top)
		e.Department = top.cell(b.Department)
	} else {
		e.Department = r.cell(b.Department)
	}
	return e
}

// notAGuest returns why a block's cells in a row are not a guest, or "" if they are one.
func (t *table) notAGuest(r row, b Block, e Entry) Reason {
	// A label or a total often stands in the first column, whatever its heading is.
	first := cmp.Or(r.cells...)
	if len(t.Blocks) > 1 && b != t.Blocks[0] {
		first = e.Name
	}
	hasColon := func(text string) bool { return strings.ContainsAny(text, ":：") }
	banner, _ := t.grid.merges.at(b.Name, r.number)
	otherColumn := cmp.Or(b.StaffNumber, b.Department)
	switch {
	case r.hidden:
		return Hidden
	case total.MatchString(e.Name), total.MatchString(first) && noLetters.MatchString(e.Name):
		return Total
	case punctuation.MatchString(e.Name + e.StaffNumber), label.MatchString(first), label.MatchString(e.Name),
		hasColon(e.Name) && (e.StaffNumber == "" || hasColon(e.StaffNumber)),
		b.Name < otherColumn && otherColumn <= banner.right:
		return Note
	case e.Name != "" && e.Name == t.headings.cell(b.Name):
		return Headings
	case left.MatchString(r.cell(t.statusColumn(b))):
		return Left
	}
	return ""
}

// statusColumn returns the column that says whether a block's guest still works here, or 0.
func (t *table) statusColumn(b Block) int {
	for i, h := range t.headings.known {
		if h.kind == statuses && (len(t.Blocks) < 2 || i >= b.Name) {
			return i + 1
		}
	}
	return 0
}

// startsOtherTable reports whether r has headings that would put a block's cells in other columns.
func (t *table) startsOtherTable(r row, b Block) bool {
	isHeading := func(column int) bool { return readHeading(r.cell(column)).kind != unknown }
	if t.HeadingRow == 0 || !isHeading(b.Name) && !isHeading(b.StaffNumber) || readHeadings(r).found() < 2 {
		return false
	}
	return slices.ContainsFunc([]int{b.Name, b.StaffNumber, b.Department}, func(column int) bool {
		return readHeading(r.cell(column)).kind != readHeading(t.headings.cell(column)).kind
	})
}

// check cleans e, and rejects a row that has lost part of a guest.
func (t *table) check(r row, e *Entry) *input.RefusalError {
	switch {
	case len(r.cells) > t.headings.width:
		return errMoreCells
	case exponent.MatchString(e.StaffNumber):
		return input.Bad("The staff number %q has lost digits. Format the column as text and enter it again.",
			"工号 %q 已变成科学计数法，请将该列设为文本格式后重新填写。", e.StaffNumber)
	}
	return e.Clean()
}
