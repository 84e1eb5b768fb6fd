package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// statusCause is how many bytes of a cause a row shows, so that a stack trace does not hide the other groups.
const statusCause = 300

func statusCommand() command {
	return command{
		name:    "status",
		summary: "show whether each group has handled a key, or what its case is waiting for",
		args:    "KEY",
		flags:   operatorFlags(&cli.StringFlag{Name: "topic", DefaultText: "all topics that have the key", Usage: "look in topic `NAME`"}),
		example: "backstop status 4711\nbackstop status --topic orders.paid 4711 --json",
		run:     withOperator(showStatus),
	}
}

func showStatus(ctx context.Context, c *call, a operator) error {
	if len(c.args) != 1 {
		return usagef("specify one key")
	}
	statuses, err := a.Status(ctx, c.flags.String("topic"), c.args[0])
	if err != nil {
		return err
	}
	t := c.table("TOPIC", "GROUP", "STATE", "ATTEMPTS", "DETAIL")
	for _, s := range statuses {
		var detail []string
		add := func(wanted bool, text string) {
			if wanted {
				detail = append(detail, text)
			}
		}
		add(!s.HandledAt.IsZero(), "at "+input.LocalTime(s.HandledAt))
		add(s.Cause != "", printable(excerpt([]byte(s.Cause), statusCause)))
		add(!s.CancelledAt.IsZero(), "at "+input.LocalTime(s.CancelledAt))
		add(s.Actor != "", "by "+printable(s.Actor))
		add(s.Reason != "", "reason: "+printable(s.Reason))
		add(s.WaitsFor != "", "waits for "+printable(localTimes(s.WaitsFor)))
		add(s.Blocks > 0, "blocks "+printable(behind(s.Ordering)))
		add(s.Generation > 0, fmt.Sprintf("generation %d, from a forced replay", s.Generation))
		add(s.Repeats > 0, fmt.Sprintf("new sends since it was handled: %d (each event needs its own key)", s.Repeats))
		err := t.row(s, s.Topic, s.Group, cmp.Or(s.Outcome, s.State), strconv.Itoa(s.Attempts), strings.Join(detail, "; "))
		if err != nil {
			return err
		}
	}
	return t.flush()
}

// behind names the cases that wait for a case, or returns "".
func behind(o ops.Ordering) string {
	var names []string
	for _, c := range o.Behind {
		names = append(names, fmt.Sprintf("key %q of %s", c.Key, c.Topic))
	}
	text := strings.Join(names, ", ")
	if more := o.Blocks - len(o.Behind); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
