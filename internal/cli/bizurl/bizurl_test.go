package bizurl

import (
	"strings"
	"testing"
)

func FuzzMySQLAddressErrorShowsNoPassword(f *testing.F) {
	f.Add("mysql://app:", "%zz@db/shop")
	f.Add("app:", "@tcp(db/shop?timeout=x")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2"
		if _, err := parseMySQL(before + password + after); err != nil && strings.Contains(err.Error(), password) {
			t.Errorf("the error shows the password: %v", err)
		}
	})
}
