package compat

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/diff"
)

// noise matches the comments of a dump, and what pg_dump writes only for some versions of PostgreSQL or for psql.
var noise = regexp.MustCompile(`(?m)^( *--.*|SET .*|SELECT pg_catalog\.set_config.*|CREATE SCHEMA .*|\\.*|)\n`)

// dump is a filled PostgreSQL database as a release left it.
type dump struct {
	// name is its path in testdata, without the extension.
	name string
	// schema and tables say what is in it; tables is a name, or * for all tables and functions.
	schema, tables string
	// migrate is what a new release runs first. fill created the rows.
	migrate, fill func(*site)
}

// open returns a site in which the dump has been loaded and migrated. It fails
// unless the tables are then those of a new installation, and have all their rows.
func (d dump) open(t *testing.T) *site {
	t.Helper()
	script := readDump(t, d.name, d.make)

	s := newSite(t)
	d.migrate(s)
	fresh := d.shape(s)
	if d.tables == "*" {
		s.exec(s.own(`DROP SCHEMA ` + d.schema + ` CASCADE; CREATE SCHEMA ` + d.schema))
	} else {
		s.exec(s.own(`DROP TABLE ` + d.schema + "." + d.tables))
	}
	s.exec(s.own(asOfNow(t, script)))
	rows := map[string]string{}
	for _, table := range d.tableNames(s) {
		rows[table] = s.text(`SELECT coalesce(jsonb_agg(t), '[]') FROM ` + table + ` t`)
	}

	d.migrate(s)
	wantShape(t, d.name, d.shape(s), fresh)
	for table, old := range rows {
		lost := s.text(`
			SELECT coalesce(jsonb_agg(was), '[]') FROM jsonb_array_elements($1::text::jsonb) was
			WHERE NOT EXISTS (SELECT FROM `+table+` t WHERE to_jsonb(t) @> was)`, old)
		if lost != "[]" {
			t.Errorf("migrating %s lost or changed these rows of %s: %s", d.name, s.common(table), lost)
		}
	}
	return s
}

func wantShape(t *testing.T, name, migrated, fresh string) {
	t.Helper()
	if changes := diff.Diff(name+", migrated", []byte(migrated), "a new installation", []byte(fresh)); changes != nil {
		t.Fatalf("an old database does not get the tables of a new one; leave released SQL as it is, and add a migration:\n%s", changes)
	}
}

// making prevents two tests from creating the same missing dump.
var making sync.Mutex

// readDump makes a missing dump if -update is set. It never replaces one.
func readDump(t *testing.T, name string, makeScript func(*testing.T) string) string {
	t.Helper()
	making.Lock()
	defer making.Unlock()
	path := filepath.Join("testdata", name+".sql")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && *update {
		script := noise.ReplaceAllString(makeScript(t), "")
		write(t, path, "-- Filled by the real programs, and dumped at "+time.Now().UTC().Format(dumpedTime)+"+00\n"+script)
	}
	script, err := os.ReadFile(path)
	check(t, err)
	return string(script)
}

func (d dump) make(t *testing.T) string {
	t.Helper()
	s := newSite(t)
	d.migrate(s)
	d.fill(s)
	part := "--table=" + d.schema + "." + d.tables
	if d.tables == "*" {
		part = "--schema=" + d.schema
	}
	pgDump := exec.CommandContext(t.Context(), "pg_dump", "--inserts", "--no-owner", "--no-privileges", "--no-unlogged-table-data",
		s.own(part), s.MessageDB.URL)
	pgDump.Env, pgDump.Stderr = append(os.Environ(), "PGTZ=UTC"), t.Output()
	script, err := pgDump.Output()
	check(t, err)
	return s.common(string(script))
}

const dumpedTables = `
	WITH tables AS (
		SELECT oid, oid::regclass::text AS name FROM pg_class
		WHERE relnamespace = $1::text::regnamespace AND relkind = 'r' AND $2::text IN ('*', relname))`

func (d dump) tableNames(s *site) []string {
	return strings.Fields(s.text(dumpedTables+`SELECT string_agg(name, ' ') FROM tables`, s.own(d.schema), d.tables))
}

// shape has a line for each column, constraint and index, and the text of each function.
func (d dump) shape(s *site) string {
	return s.common(s.text(dumpedTables+`
		SELECT string_agg(line || E'\n', '' ORDER BY line) FROM (
			SELECT concat_ws(' ', name, attname, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation,
				CASE WHEN attnotnull THEN 'NOT NULL' END, CASE WHEN attidentity <> '' THEN 'IDENTITY' END, pg_get_expr(adbin, adrelid))
			FROM tables JOIN pg_attribute ON attrelid = tables.oid AND attnum > 0 AND NOT attisdropped
			LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
			UNION ALL SELECT name || ' ' || pg_get_constraintdef(c.oid) FROM tables JOIN pg_constraint c ON conrelid = tables.oid
			UNION ALL SELECT pg_get_indexdef(indexrelid) FROM tables JOIN pg_index ON indrelid = tables.oid
			UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = $1::text::regnamespace AND $2::text = '*'
		) AS lines (line)`, s.own(d.schema), d.tables))
}
