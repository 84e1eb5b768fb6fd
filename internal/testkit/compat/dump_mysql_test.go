package compat

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// padding is the bulk of a large body. A dump has it as a call of REPEAT.
	padding = regexp.MustCompile(`x{20,}`)
	nextID  = regexp.MustCompile(` AUTO_INCREMENT=\d+`)
)

// dumpMySQL returns the business database as a script. The tables are as "backstop schema" prints them, because
// MySQL cannot read all that MariaDB's SHOW CREATE TABLE prints, and the reverse.
func (s *site) dumpMySQL() string {
	s.t.Helper()
	script := s.run("schema", "--dialect", "mysql")
	for _, table := range s.mysqlTables() {
		columns, rows := s.mysqlRows(table, "*")
		for _, row := range rows {
			script += fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s);\n", table, columns, row)
		}
	}
	return s.common(script)
}

// loadMySQL does for MySQL what [dump.open] does for PostgreSQL.
func (s *site) loadMySQL(name, script string) {
	s.t.Helper()
	fresh := s.mysqlShape()
	script = "DROP TABLE " + strings.Join(s.mysqlTables(), ", ") + ";\n" + strings.TrimSpace(script)
	for statement := range strings.SplitSeq(script, ";\n") {
		_, err := s.DB.Exec(statement)
		check(s.t, err)
	}
	columns, rows := map[string]string{}, map[string][]string{}
	for _, table := range s.mysqlTables() {
		columns[table], rows[table] = s.mysqlRows(table, "*")
	}

	migrateBusiness(s)
	wantShape(s.t, name, s.mysqlShape(), fresh)
	for table, old := range rows {
		if _, now := s.mysqlRows(table, columns[table]); !slices.Equal(now, old) {
			s.t.Errorf("migrating %s changed the rows of %s from %q to %q", name, table, old, now)
		}
	}
}

func (s *site) mysqlTables() []string {
	s.t.Helper()
	var names string
	const query = `SELECT group_concat(table_name) FROM information_schema.tables WHERE table_schema = DATABASE()`
	check(s.t, s.DB.QueryRow(query).Scan(&names))
	return slices.Sorted(strings.SplitSeq(names, ","))
}

func (s *site) mysqlShape() (shape string) {
	s.t.Helper()
	for _, table := range s.mysqlTables() {
		var definition string
		check(s.t, s.DB.QueryRow(`SHOW CREATE TABLE `+table).Scan(&table, &definition))
		shape += nextID.ReplaceAllString(definition, "") + "\n"
	}
	return shape
}

// mysqlRows returns the names of the selected columns, and the values of each row, as lists in SQL.
func (s *site) mysqlRows(table, selected string) (columns string, all []string) {
	s.t.Helper()
	rows, err := s.DB.Query(`SELECT ` + selected + ` FROM ` + table)
	check(s.t, err)
	defer rows.Close()
	names, err := rows.Columns()
	check(s.t, err)
	values, into := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range values {
		into[i] = &values[i]
	}
	for rows.Next() {
		check(s.t, rows.Scan(into...))
		literals := make([]string, len(values))
		for i, value := range values {
			literals[i] = mysqlLiteral(value)
		}
		all = append(all, strings.Join(literals, ", "))
	}
	check(s.t, rows.Err())
	slices.Sort(all)
	return "`" + strings.Join(names, "`, `") + "`", all
}

func mysqlLiteral(value sql.NullString) string {
	if !value.Valid {
		return "NULL"
	}
	quoted := "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`, "\n", `\n`).Replace(value.String) + "'"
	if at := padding.FindStringIndex(quoted); at != nil {
		return fmt.Sprintf("CONCAT(%s', REPEAT('x', %d), '%s)", quoted[:at[0]], at[1]-at[0], quoted[at[1]:])
	}
	return quoted
}
