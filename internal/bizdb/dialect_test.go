package bizdb

import (
	"strings"
	"testing"
)

func TestOnlySupportedVersionsHaveADialectAndOthersAreRefusedByName(t *testing.T) {
	for version, want := range map[string]dialect{
		"PostgreSQL 15.14 (Debian 15.14-0+deb12u1) on x86_64-pc-linux-gnu": postgres{},
		"8.0.11": mysql{}, "8.0.36-28": mysql{}, "8.4.2": mysql{}, "9.6.0-commercial": mysql{},
		"10.6.0-MariaDB": mysql{}, "10.11.19-MariaDB-0+deb12u1-log": mysql{}, "11.4.2-MariaDB": mysql{},
		"5.7.44-log": nil, "10.5.27-MariaDB": nil, "8.0.11-TiDB-v8.5.0": nil, "8.0.30-Vitess": nil,
		"5.7.25-OceanBase_CE-v4.3.0.1": nil, "CockroachDB CCL v24.1.0": nil, "24.8.4.13": nil, "v1.1.3": nil,
	} {
		got, err := dialectOfVersion(version)
		refusedByName := isUnusable(err) && strings.Contains(err.Error(), version)
		if got != want || want == nil && !refusedByName {
			t.Errorf("%q gives %T and the error %v, want %T", version, got, err, want)
		}
	}
}

// Comments and white space around a statement must not change what Backstop takes it for.
func FuzzMySQLStatementKind(f *testing.F) {
	for _, statement := range []string{"INSERT INTO t VALUES (1)", "truncate t", "/*! COMMIT */", "RELEASE SAVEPOINT a", "/**/x"} {
		f.Add(statement, "name: Pay :exec")
	}
	f.Fuzz(func(t *testing.T, statement, comment string) {
		if strings.Contains(comment+"/", "*/") || strings.Contains(comment, "\n") {
			return
		}
		wrapped := "-- " + comment + "\n/* " + comment + "*/ /**/\t#" + comment + "\n" + statement + " ;\n"
		if got, want := kindOf(wrapped), kindOf(statement); got != want {
			t.Errorf("%q is of kind %d, but %q is of kind %d", wrapped, got, statement, want)
		}
	})
}

func TestMySQLStatementKinds(t *testing.T) {
	for want, statements := range map[statementKind][]string{
		plainStatement: {"select 1", "-- name: Pay :exec\nUPDATE t SET a = 1;", "WITH a AS (SELECT 1) SELECT * FROM a"},
		otherStatement: {
			"", "SAVEPOINT a", "CALL p()", "UPDATE t SET a = 1; COMMIT", "/*! COMMIT */ SELECT 1", "/*M! COMMIT */ SELECT 1",
			"CREATE TEMPORARY TABLE t (a int)", "drop temporary table t", "BEGIN NOT ATOMIC SELECT 1; END", "ANALYZE SELECT 1",
		},
		commitStatement:  {"TRUNCATE t", "/* a */ create table t (a int)", "BEGIN", "START TRANSACTION", "LOCK TABLES t WRITE", "commit;"},
		releaseStatement: {"RELEASE SAVEPOINT `a`;"},
	} {
		for _, statement := range statements {
			if got := kindOf(statement); got != want {
				t.Errorf("%q is of kind %d, want %d", statement, got, want)
			}
		}
	}
}
