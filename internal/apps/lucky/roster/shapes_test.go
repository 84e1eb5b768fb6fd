package roster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
)

type sheet struct {
	name, rows string // rows has a line for each row, with commas between the cells
	merged     []string
	hiddenRows []int
	hidden     bool
}

func book(t testing.TB, sheets ...sheet) []byte {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	b := excelize.NewFile()
	for i, s := range sheets {
		name := cmp.Or(s.name, fmt.Sprint("Sheet", i+1))
		if i == 0 {
			check(b.SetSheetName("Sheet1", name))
		}
		_, err := b.NewSheet(name)
		check(err)
		for j, line := range strings.Split(s.rows, "\n") {
			if line != "" {
				check(b.SetSheetRow(name, fmt.Sprint("A", j+1), new(strings.Split(line, ","))))
			}
		}
		for _, cells := range s.merged {
			first, last, _ := strings.Cut(cells, ":")
			check(b.MergeCell(name, first, last))
		}
		for _, row := range s.hiddenRows {
			check(b.SetRowVisible(name, row, false))
		}
		check(b.SetSheetVisible(name, !s.hidden))
	}
	file, err := b.WriteToBuffer()
	check(err)
	return file.Bytes()
}

// guests writes a line for each guest from first to last. In the pattern, # is the guest's position, N the name, S the
// staff number and D the department.
func guests(pattern string, first, last int) (lines string) {
	for i, e := range six[first-1 : last] {
		lines += strings.NewReplacer("#", fmt.Sprint(first+i), "N", e.Name, "S", e.StaffNumber, "D", e.Department).Replace(pattern) + "\n"
	}
	return lines
}

var six = []Entry{
	{"嘉宾1", "A0001", "研发部"}, {"嘉宾2", "A0002", "研发部"}, {"嘉宾3", "A0003", "研发部"},
	{"嘉宾4", "A0004", "销售部"}, {"嘉宾5", "A0005", "销售部"}, {"嘉宾6", "A0006", "销售部"},
}

const usual = "姓名,工号,部门\n"

// omitted lists the sheets and rows that were not read.
func omitted(r Reading) string {
	var all []string
	for _, s := range r.Sheets {
		if s.Unread != "" {
			all = append(all, fmt.Sprint(s.Name, " ", s.Unread))
		}
	}
	for _, p := range r.Skipped.First {
		all = append(all, fmt.Sprint(p.Row, " ", p.Reason))
	}
	return strings.Join(all, ", ")
}

func TestWorkbooksOfEveryShapeGiveTheSameGuests(t *testing.T) {
	t.Parallel()
	top, bottom := guests("N,S,D", 1, 3), guests("N,S,D", 4, 6)
	for name, c := range map[string]struct {
		sheets  []sheet
		omitted string
	}{
		"hidden rows": {
			[]sheet{{rows: usual + top + "\n离职1,Z1,研发部\n" + bottom + "离职2,Z2,销售部", hiddenRows: []int{6, 10}}},
			"6 hidden, 10 hidden"},
		"a hidden empty row": {[]sheet{{rows: usual + top + "\n" + bottom, hiddenRows: []int{5}}}, ""},
		"a leaver's status": {
			[]sheet{{rows: "姓名,工号,部门,状态\n" + guests("N,S,D,在职", 1, 6) + "离职1,Z1,销售部,离职"}}, "8 left"},
		"a footer": {
			[]sheet{{rows: usual + top + bottom + "共6人\n备注：在职员工\n\n制表人：人事部,,日期：2026-12-20\n审核,人事部"}},
			"8 total, 9 note, 11 note, 12 note"},
		"an English footer": {
			[]sheet{{rows: "No.,Name,Staff number,Department\n" + guests("#,N,S,D", 1, 6) +
				"Grand total,6\nPrepared by:,HR,Date:\n,Approved by HR\n,Source: payroll"}},
			"8 total, 9 note, 10 note, 11 note"},
		"subtotals": {
			[]sheet{{rows: usual + top + "小计,3\n" + bottom + "销售部 小计,3\n总人数,6"}}, "5 total, 9 total, 10 total"},
		"merged departments": {
			[]sheet{{
				rows:   usual + guests("N,S,D", 1, 1) + guests("N,S", 2, 3) + guests("N,S,D", 4, 4) + guests("N,S", 5, 6),
				merged: []string{"C5:C7", "C2:C4"},
			}}, ""},
		"a merged title between the guests": {
			[]sheet{{rows: usual + top + "销售部\n" + bottom, merged: []string{"A5:C5"}}}, "5 note"},
		"a sheet for each department": {[]sheet{{rows: usual + top}, {rows: "部门,姓名,工号\n" + guests("D,N,S", 4, 6)}}, ""},
		"departments as sheet names": {[]sheet{
			{name: "研发部", rows: "姓名,工号\n" + guests("N,S", 1, 3)}, {name: "销售部", rows: "姓名,工号\n" + guests("N,S", 4, 6)},
		}, ""},
		"other sheets": {[]sheet{
			{name: "Cover", rows: "Annual party"}, {name: "Prizes", rows: "Name,Quantity\nMug,3"}, {rows: usual + top + bottom},
			{name: "2025", rows: usual + "嘉宾7,A0007", hidden: true}, {name: "离职人员", rows: usual + "离职1,Z1"},
			{name: "研发部", rows: usual + guests("N,S,D", 1, 1)},
		}, "Cover noHeadings, Prizes namesOnly, 2025 hidden, 离职人员 left, 2 repeated"},
		"blocks side by side": {[]sheet{{rows: "姓名,工号,部门,,姓名,工号,部门\n" +
			guests("N,S,D,,嘉宾5,A0005,销售部", 1, 1) + guests("N,S,D,,嘉宾6,A0006,销售部", 2, 2) + guests("N,S,D", 3, 4)}}, ""},
		"another person's name": {
			[]sheet{{rows: "姓名,工号,部门,姓名（紧急联系人）\n" + guests("N,S,D,家属#", 1, 6)}}, ""},
		"a row number":      {[]sheet{{rows: "编号,姓名,人员编号,一级部门\n" + guests("#,N,S,D", 1, 6)}}, ""},
		"two vague numbers": {[]sheet{{rows: "ID,姓名,编号,部门\n" + guests("#,N,S,D", 1, 6)}}, ""},
		"a department's id": {[]sheet{{rows: "姓名,部门ID,部门名称,员工编码\n" + guests("N,100,D,S", 1, 6)}}, ""},
	} {
		got, err := Read(book(t, c.sheets...), nil)
		if err != nil || !slices.Equal(got.Entries, six) || omitted(got) != c.omitted {
			t.Errorf("%s: got %q without %q, %v", name, got.Entries, omitted(got), err)
		}
	}
}

func TestOnlyACountOfRowsIsNotAStaffNumber(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{
		"ID,Name\n1,Guest 1\n2,Guest 2\n4,Guest 4\nTotal,3": "",
		"ID,Name\n001,Guest 1\n002,Guest 2":                 "001",
		"ID,Name\n1,Guest 1\n3170,Guest 2":                  "1",
		"Staff number,Name\n1,Guest 1\n2,Guest 2":           "1",
	} {
		if got, err := Read([]byte(file), nil); err != nil || got.Entries[0].StaffNumber != want {
			t.Errorf("%q: got %q, %v", file, got.Entries, err)
		}
	}
}

func TestGuestsWhoResembleNotesAreKeptAndBlanksAreReported(t *testing.T) {
	t.Parallel()
	got, err := Read([]byte("Department,Name,Staff number\nTotal,Guest Date,1\nSales,Note,N/A\n,会计,N/A\nSales,Guest 4,"), nil)
	want := []Place{{"", 4, "会计 · N/A", NoDepartment}, {"", 5, "Sales · Guest 4", NoNumber}}
	if err != nil || len(got.Entries) != 4 || !slices.Equal(got.Incomplete.First, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRepeatedGuestIsRefusedWithBothRows(t *testing.T) {
	t.Parallel()
	all := usual + guests("N,S,D", 1, 6)
	for want, sheets := range map[string][]sheet{
		`Row 8: "嘉賓1" has the same staff number, "A0001", as "嘉宾1" in row 2.`: {{rows: all + "嘉賓1,A0001,研发部"}},
		`Sheet "Sheet2": Row 2: "嘉宾1" is also in row 3 of sheet "Sheet1".`:    {{rows: "姓名\n嘉宾2\n嘉宾1"}, {rows: "姓名\n嘉宾1"}},
	} {
		if got, err := Read(book(t, sheets...), nil); err == nil || !strings.HasPrefix(err.Error(), want) || got.Entries != nil {
			t.Errorf("got %q and %v, want %s", got.Entries, err, want)
		}
	}
}

func TestHostChoosesTheColumns(t *testing.T) {
	t.Parallel()
	file := []byte(guests("D;S;N", 1, 6))
	got, err := Read(file, nil)
	if want := []Column{{"", "研发部"}, {"", "A0001"}, {"", "嘉宾1"}}; err == nil || !slices.Equal(got.Sheets[0].Columns, want) {
		t.Errorf("got the columns %q and %v", got.Sheets[0].Columns, err)
	}
	got, err = Read(file, map[int]*Layout{0: {Blocks: []Block{{Name: 3, StaffNumber: 2, Department: 1}}}})
	if err != nil || !slices.Equal(got.Entries, six) {
		t.Errorf("got %q, %v", got.Entries, err)
	}
	for _, bad := range []map[int]*Layout{{1: {}}, {0: {}}, {0: {Blocks: []Block{{}}}}, {0: {HeadingRow: -1}}} {
		if got, err := Read(file, bad); err == nil {
			t.Errorf("%v gave %q", bad, got.Entries)
		}
	}
}
