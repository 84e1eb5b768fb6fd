package roster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
	"pgregory.net/rapid"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

const cleanRoster = "Name,Staff number,Department\nGuest 1,007,Sales\n嘉宾 2,0120,研发\n"

// workbook has a cover sheet, a title row, and a staff number that is a number formatted as 000.
func workbook(t *testing.T) string {
	book := excelize.NewFile()
	_, sheetErr := book.NewSheet("Guests")
	zeros, styleErr := book.NewStyle(&excelize.Style{CustomNumFmt: new("000")})
	err := errors.Join(sheetErr, styleErr,
		book.SetCellStr("Sheet1", "A1", "Annual party"),
		book.SetCellStr("Guests", "B1", "Guest list"),
		book.SetSheetRow("Guests", "B3", &[]string{"姓名", "工号", "部门"}),
		book.SetSheetRow("Guests", "B4", &[]any{"Guest 1", 7, "Sales"}),
		book.SetCellStyle("Guests", "C4", "C4", zeros),
		book.SetSheetRow("Guests", "B6", &[]string{"嘉宾 2", "0120", "研发"}))
	file, writeErr := book.WriteToBuffer()
	if err = errors.Join(err, writeErr); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestRosterAsPeopleSaveItImportsLikeACleanOne(t *testing.T) {
	t.Parallel()
	changed := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanRoster) }
	const headings = "Name,Staff number,Department"
	want := []Entry{{"Guest 1", "007", "Sales"}, {"嘉宾 2", "0120", "研发"}}
	for name, file := range map[string]string{
		"clean":              cleanRoster,
		"semicolons":         changed(",", ";"),
		"tabs":               changed(",", "\t"),
		"a separator line":   "sep=;\n" + changed(",", ";"),
		"byte-order mark":    "\ufeff" + changed("Name", `"Name"`),
		"Windows":            changed("\n", "\r\n"),
		"old Mac":            changed("\n", "\r"),
		"title rows":         "Guests; by name, 2026\nName\n\n" + cleanRoster,
		"empty rows":         changed("\n", "\n\n,,\n , ,\n"),
		"spaces":             changed(",", " ,\u00a0"),
		"another case":       changed(headings, "NAME,staff_Number,department"),
		"Chinese":            changed(headings, "姓　名,工号（必填）,部门"),
		"both languages":     changed(headings, "姓名 Name,\"工号\nStaff No.\",部门/Dept"),
		"kept as text":       changed("007", `"=""007"""`, "0120", "'0120"),
		"headings repeated":  changed("Sales\n", "Sales\n"+headings+"\n"),
		"a rule and a sum":   cleanRoster + "-----\nTotal,2\n,合计：2 人\n",
		"other columns":      "ID,Department,Employee ID,Name,Table\n1,Sales,007,Guest 1,4\n2,研发,0120,嘉宾 2,5",
		"all of it together": "\ufeff年会名单;;\r\n;;\r\n姓名;工号;部门\r\nGuest 1;007;Sales\r\n;;\r\n嘉宾 2;0120;研发\r\n",
		"xlsx":               workbook(t),
	} {
		if got, err := Read([]byte(file), nil); err != nil || !slices.Equal(got.Entries, want) {
			t.Errorf("%s: got %q, %v", name, got.Entries, err)
		}
	}
}

func TestBadRosterSaysWhatToDo(t *testing.T) {
	t.Parallel()
	var crowd strings.Builder
	for i := range MaxGuests + 1 {
		fmt.Fprintln(&crowd, i)
	}
	for name, c := range map[string]struct{ file, says string }{
		"GBK":           {"\xd0\xd5\xc3\xfb\nGuest 1\n", `Save As, then "CSV UTF-8"`},
		"UTF-16":        {"N\x00a\x00m\x00e\x00", `Save As, then "CSV UTF-8"`},
		"xls":           {"\xd0\xcf\x11\xe0\xa1\xb1", ".xlsx"},
		"cut workbook":  {workbook(t)[:500], ".xlsx"},
		"empty":         {"", `heading "Name"`},
		"no headings":   {"Guest 1,007\n", `heading "Name"`},
		"only headings": {"Name\n", "no guests"},
		"no name":       {cleanRoster + "\n,009,Sales\n", "Row 5: The name is blank"},
		"twice":         {cleanRoster + "guest 1,7,\n", `Row 4: "guest 1" is also in row 2`},
		"an exponent":   {cleanRoster + "Guest 3,1.23E+17,\n", "Row 4: The staff number"},
		"an open quote": {cleanRoster + "\"Guest 3,3,\nGuest 4,4,\n", "Row 4: A quotation mark"},
		"a stray comma": {cleanRoster + "Guest, 3,003,Sales\n", "Row 4: There are more cells"},
		"two tables":    {cleanRoster + "Department,Name\nSales,Guest 3\n", "Row 4: A table with other headings"},
		"whose number":  {"Name,Staff number,Name\nGuest 1,007,Guest 2\n", "Row 1: Several columns have names"},
		"too many":      {"Name\n" + crowd.String(), "10000 guests"},
	} {
		if _, err := Read([]byte(c.file), nil); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", name, err, c.says)
		}
	}
}

func importedOrRefused(file []byte) error {
	got, err := Read(file, nil)
	if _, refused := errors.AsType[*input.RefusalError](err); refused == (len(got.Entries) > 0) {
		return fmt.Errorf("got %q and %w", got.Entries, err)
	}
	return nil
}

func TestAnyFileIsImportedOrRefused(t *testing.T) {
	t.Parallel()
	pieces := rapid.SampledFrom([]string{"Name", "工号", "ID", "部门", "Guest", "0", "1", ",", ";", `"`, "\n", "\r", " ", "\u200b"})
	rapid.Check(t, func(t *rapid.T) {
		if err := importedOrRefused([]byte("Name" + strings.Join(rapid.SliceOf(pieces).Draw(t, "file"), ""))); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(cleanRoster))
	f.Add([]byte("编号,姓名,部门,编号,姓名,状态\n1,嘉宾1,研发部,2,嘉宾2,离职\n小计,2\n"))
	f.Add(book(f, sheet{rows: "姓名,部门\n嘉宾1,研发部\n嘉宾2", merged: []string{"B2:B3"}}))
	f.Fuzz(func(t *testing.T, file []byte) {
		if err := importedOrRefused(file); err != nil {
			t.Fatal(err)
		}
	})
}

func TestSearchIgnoresWhatCheckInIgnores(t *testing.T) {
	t.Parallel()
	padded, other := Entry{"嘉 宾", "007", "研发 一部"}, Entry{"O'Guest 1", "017", "Sales"}
	for text, want := range map[string][2]bool{
		"": {true, true}, "嘉宾": {true, false}, "嘉\u3000宾": {true, false}, "研发一部": {true, false}, "0007": {true, false},
		"ｏ’guest1": {false, true}, "guest 1 017": {false, true}, "SALES": {false, true}, "Guest 10": {}, "%": {},
	} {
		if matches := Search(text); [2]bool{matches(padded), matches(other)} != want {
			t.Errorf("%q: got %v and %v, want %v", text, matches(padded), matches(other), want)
		}
	}
}

func TestAnEntryIsClaimedAsAPhoneTypesIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		roster, typed Entry
		same          bool
	}{
		{Entry{Name: "O'Guest"}, Entry{Name: "o’guest "}, true},
		{Entry{Name: "Guest–Two, Jr."}, Entry{Name: "guest two jr"}, true},
		{Entry{Name: "嘉·宾", StaffNumber: "007"}, Entry{Name: "嘉•宾", StaffNumber: "７"}, true},
		{Entry{Name: "Guest", StaffNumber: "1-23"}, Entry{Name: "Guest", StaffNumber: "12-3"}, false},
		{Entry{Name: "Guest 1", StaffNumber: "2"}, Entry{Name: "Guest 12"}, false},
	} {
		if same := c.roster.Claim() == c.typed.Claim(); same != c.same {
			t.Errorf("%+v claims %+v: got %v, want %v", c.typed, c.roster, same, c.same)
		}
	}
}
