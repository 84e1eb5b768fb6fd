package msgdb

import (
	"strings"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/schema"
)

// conditions builds an SQL condition from the fields of a filter that are set.
type conditions struct {
	terms string
	args  []any
}

// add adds term if it is wanted. Each ? in term stands for arg.
func (c *conditions) add(wanted bool, term string, arg any) {
	if !wanted {
		return
	}
	c.terms += " AND " + term
	for range strings.Count(term, "?") {
		c.args = append(c.args, arg)
	}
}

// sql returns a condition that is true if all terms are.
func (c *conditions) sql() schema.QueryWithArgs { return bun.SafeQuery("true"+c.terms, c.args...) }
