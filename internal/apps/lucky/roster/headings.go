package roster

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

// kind is what a column contains, according to its heading.
type kind int

const (
	unknown kind = iota
	names
	numbers
	// vagueNumbers may be staff numbers, row numbers or the ids of something else.
	vagueNumbers
	departments
	statuses
)

// known lists the headings in lower case, without spaces or punctuation. The most likely heading comes first.
var known = map[kind][]string{
	names: strings.Fields(`姓名 员工姓名 員工姓名 人员姓名 职工姓名 嘉宾姓名 中文姓名 中文名
		fullname employeename staffname guestname name 名字`),
	numbers: strings.Fields(`工号 工號 员工工号 员工编号 員工編號 员工号 职工号 员工编码 人员编号 人员编码 职工编号 职员编号
		工牌号 员工id 人员id staffnumber staffno staffid staffcode employeenumber employeeno employeeid employeecode
		empno empid personnelnumber personnelno badgenumber`),
	vagueNumbers: strings.Fields(`id number 编号 編號`),
	departments: strings.Fields(`部门 部門 所属部门 所在部门 部门名称 一级部门 二级部门
		department departmentname dept deptname team 团队`),
	statuses: strings.Fields(`在职状态 员工状态 人员状态 状态 employmentstatus employeestatus status`),
}

var (
	remark  = regexp.MustCompile(`\(.*?\)`)
	leavers = regexp.MustCompile(`(?i)离职|離職|\b(leavers?|resigned|terminated|former)\b`)
	// unnamed matches the names that spreadsheets give to new sheets.
	unnamed = regexp.MustCompile(`(?i)^(sheet|table|page|工作表)?\s*\d*$`)
)

// heading is a known heading. A lower rank is more likely the wanted column.
type heading struct {
	kind kind
	rank int
}

var headingByKey = func() map[string]heading {
	all := map[string]heading{}
	for kind, keys := range known {
		for rank, key := range keys {
			all[key] = heading{kind, rank}
		}
	}
	return all
}()

// readHeading recognizes a heading in Chinese, English or both. In "部门ID", the two languages are not a translation
// of each other, so it is neither a department nor an id.
func readHeading(cell string) heading {
	var whole, chinese, english strings.Builder
	for _, r := range remark.ReplaceAllString(input.Fold(cell), "") {
		switch {
		case unicode.Is(unicode.Han, r):
			chinese.WriteRune(r)
		case unicode.IsLetter(r):
			english.WriteRune(r)
		default:
			continue
		}
		whole.WriteRune(r)
	}
	if h, ok := headingByKey[whole.String()]; ok {
		return h
	}
	zh, en := headingByKey[chinese.String()], headingByKey[english.String()]
	switch {
	case zh.kind == en.kind, zh.kind == numbers && en.kind == vagueNumbers, zh.kind == departments && en.kind == names:
		return zh
	case zh.kind == vagueNumbers && en.kind == numbers, zh.kind == unknown && en.kind != vagueNumbers:
		return en
	case en.kind == unknown && english.String() != "code":
		return zh
	}
	return heading{}
}

// headings is a row of headings.
type headings struct {
	row
	known []heading
}

func readHeadings(r row) headings {
	h := headings{row: r}
	for _, cell := range r.cells {
		h.known = append(h.known, readHeading(cell))
	}
	return h
}

// findHeadings picks the early row with the most known headings, so it skips titles and notes.
func findHeadings(g *grid) (best headings) {
	for _, r := range g.rows[:min(len(g.rows), headingRows)] {
		if h := readHeadings(r); h.found() > best.found() {
			best = h
		}
	}
	return best
}

// found returns how many of the three columns exist, or 0 if there is no column of names.
func (h headings) found() int {
	has := func(kinds ...kind) int {
		return min(1, 1+slices.IndexFunc(h.known, func(k heading) bool { return slices.Contains(kinds, k.kind) }))
	}
	return has(names) * (1 + has(numbers, vagueNumbers) + has(departments))
}

// columns returns the column with the most likely heading of a kind, and the columns that repeat that heading.
func (h headings) columns(k kind, ignored map[heading]bool) (all []int) {
	best := -1
	for i, candidate := range h.known {
		if candidate.kind == k && !ignored[candidate] && (best < 0 || candidate.rank < h.known[best].rank) {
			best = i
		}
	}
	for i, cell := range h.cells {
		if best >= 0 && squeeze(cell) == squeeze(h.cells[best]) {
			all = append(all, i+1)
		}
	}
	return all
}

// blocks returns one block for each column of names, because a printed list often has several side by side. It also
// reports whether it is clear which staff numbers and departments belong to which names.
func (h headings) blocks(rowNumbers map[heading]bool) (blocks []Block, certain bool) {
	name, number, department := h.columns(names, nil), h.columns(numbers, nil), h.columns(departments, nil)
	if len(number) == 0 {
		number = h.columns(vagueNumbers, rowNumbers)
	}
	nth := func(columns []int, i int) int {
		if len(columns) == 0 {
			return 0
		}
		return columns[min(i, len(columns)-1)]
	}
	for i := range name {
		blocks = append(blocks, Block{Name: name[i], StaffNumber: nth(number, i), Department: nth(department, i)})
	}
	fits := func(columns []int) bool { return len(columns) == 0 || len(columns) == len(name) }
	sharedDepartment := len(department) == 1 && len(name) > 0 && department[0] < name[0]
	if len(name) > 1 && (!fits(number) || !fits(department) && !sharedDepartment) {
		return []Block{blocks[0]}, false
	}
	return blocks, true
}

// findRowNumbers returns the vague headings whose columns only count the guests: 1, 2, 3 and so on. The count may
// have gaps, and may restart or continue in the next block or sheet.
func findRowNumbers(tables []*table) map[heading]bool {
	values := map[heading][]int{}
	for _, t := range tables {
		nameColumns := t.headings.columns(names, nil)
		for i, h := range t.headings.known {
			if h.kind != vagueNumbers || t.Unread != "" || len(nameColumns) == 0 {
				continue
			}
			for _, r := range t.rows {
				cell := r.cell(i + 1)
				if cell == "" || t.notAGuest(r, Block{Name: nameColumns[0]}, Entry{Name: r.cell(nameColumns[0])}) != "" {
					continue
				}
				n, _ := strconv.Atoi(cell)
				if strconv.Itoa(n) != cell {
					n = 0 // such as 007 or A7
				}
				values[h] = append(values[h], n)
			}
		}
	}
	rows := 0
	for _, t := range tables {
		rows += len(t.rows)
	}
	rowNumbers := map[heading]bool{}
	for h, all := range values {
		rowNumbers[h] = slices.Min(all) == 1 && slices.Max(all) <= 2*max(rows, len(all))
	}
	return rowNumbers
}
