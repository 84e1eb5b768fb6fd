package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// auditExcerpt is how many bytes of an action's groups, and of its keys, the table shows.
const auditExcerpt = 60

func auditCommand() command {
	return command{
		name:    "audit",
		summary: "show the audit log: who replayed, discarded, paused, cancelled or ran a job, and why",
		flags: operatorFlags(
			&cli.StringFlag{Name: "search", Usage: "only entries that have all `WORDS` in their person, subject, reason, groups or keys"},
			&cli.StringFlag{Name: "action", Usage: "only entries of `ACTION`: " + strings.Join(ops.ActionNames(), ", ")},
			&cli.StringFlag{Name: "since", Usage: "only entries at `TIME` or later: 2h, 7d, 2026-03-01 or 2026-03-01T14:30:00Z"},
			&cli.StringFlag{Name: "until", Usage: "only entries before `TIME`"},
			&cli.IntFlag{Name: "limit", Value: 100, Usage: "show the `N` newest entries"},
		),
		example: "backstop audit --limit 10\nbackstop audit --search 'ann billing' --action discard --since 7d",
		run:     withOperator(showAudit),
	}
}

func showAudit(ctx context.Context, c *call, a operator) error {
	now := time.Now()
	since, badSince := c.pastTime("since", now)
	until, badUntil := c.pastTime("until", now)
	limit, badLimit := c.atLeastOne("limit")
	if err := cmp.Or(c.refuseEmpty("search", "action", "since", "until"), badSince, badUntil, badLimit); err != nil {
		return err
	}
	f := ops.AuditFilter{Search: c.flags.String("search"), Action: c.flags.String("action"), Since: since, Until: until}
	list := func(names []string) string { return excerpt([]byte(strings.Join(names, ", ")), auditExcerpt) }
	t := c.table("TIME", "ACTION", "COUNT", "BY", "SUBJECT", "GROUPS", "KEYS", "REASON")
	for before := int64(0); t.rows < limit; {
		actions, err := a.Audit(ctx, f, before, min(limit-t.rows, input.MaxPage))
		if err != nil || len(actions) == 0 {
			return errors.Join(err, t.flush())
		}
		for _, one := range actions {
			err := t.row(one, input.LocalTime(one.At), one.Action, strconv.Itoa(one.Count), one.Actor,
				localTimes(one.Subject), list(one.Groups), list(one.Keys), one.Reason)
			if err != nil {
				return err
			}
			before = one.ID
		}
	}
	return t.flush()
}
