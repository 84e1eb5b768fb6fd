package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// shownBytes is how much of a body "cases show" prints as text.
const shownBytes = 4 << 10

func casesCommand() command {
	return command{
		name:    "cases",
		summary: "inspect cases: the messages that a consumer group lost or failed to handle",
		example: "backstop cases causes\nbackstop cases list --state dead\nbackstop cases show 4711",
		subcommands: []command{{
			name:    "list",
			summary: "list cases, oldest first",
			args:    "[KEY...]",
			flags:   filterFlags(&cli.IntFlag{Name: "limit", DefaultText: "all", Usage: "stop after `N` cases"}),
			example: "backstop cases list --state dead --since 2h\nbackstop cases list --topic orders.paid --state all --json",
			run:     withOperator(listCases),
		}, {
			name:    "show",
			summary: "show the history and the message body of each case of a key",
			args:    "KEY",
			flags: append(topicAndGroupFlags(),
				&cli.Int64Flag{Name: "id", DefaultText: "none", Usage: "show the case with this `ID` instead of a key's cases"},
				boolFlag("body", "print only the message body; exactly one case must match")),
			example: "backstop cases show 4711\nbackstop cases show --topic orders.paid --group billing 4711 --body > failed.json",
			run:     withOperator(showCases),
		}, {
			name:    "causes",
			summary: "count cases by cause; IDs in causes are replaced with *",
			flags:   filterFlags(&cli.IntFlag{Name: "limit", Value: 100, Usage: "show the `N` most frequent causes, up to 1000"}),
			example: "backstop cases causes --group billing\nbackstop replay --cause 'order * has no address'",
			run:     withOperator(listCauses),
		}},
	}
}

func listCases(ctx context.Context, c *call, a operator) error {
	f, limit, err := c.caseFilter()
	if err != nil {
		return err
	}
	t := c.table("ID", "TOPIC", "KEY", "GROUP", "STATE", "ATTEMPTS", "OPENED", "CAUSE")
	for after := int64(0); ; {
		size := input.MaxPage
		if limit > 0 {
			size = min(size, limit-t.rows)
		}
		page, err := a.Cases(ctx, f, after, size)
		if err != nil {
			return errors.Join(err, t.flush())
		}
		for _, one := range page.Cases {
			err := t.row(one, strconv.FormatInt(one.ID, 10), one.Topic, one.Key, one.Group,
				cmp.Or(one.Outcome, one.State), strconv.Itoa(one.Attempts), input.LocalTime(one.OpenedAt), one.Cause)
			if err != nil {
				return err
			}
		}
		if after = page.Next; after == 0 || t.rows == limit {
			break
		}
	}
	if t.rows == 0 {
		c.noCases(f)
	}
	return t.flush()
}

func (c *call) noCases(f input.Filter) {
	text := "No case matches."
	if len(f.States) == 0 && f.Keys == nil {
		text += " To include closed cases, add --state, such as --state discarded or --state all."
	}
	if f.Cause != "" {
		text += " --cause must match the whole cause; use --cause-contains to match a part."
	}
	c.remark("%s", text)
}

func listCauses(ctx context.Context, c *call, a operator) error {
	f, limit, err := c.caseFilter()
	if err != nil {
		return err
	}
	causes, err := a.Causes(ctx, f, limit)
	if err != nil {
		return err
	}
	t := c.table("CASES", "DEAD", "GROUPS", "LAST", "EXAMPLE", "CAUSE")
	for _, one := range causes {
		groups := one.Groups[0]
		if more := len(one.Groups) - 1; more > 0 {
			groups += fmt.Sprintf(" +%d", more)
		}
		err := t.row(one, strconv.Itoa(one.Cases), strconv.Itoa(one.Dead), groups, input.LocalTime(one.LastAt), one.ExampleKey, one.Cause)
		if err != nil {
			return err
		}
	}
	err = t.flush()
	switch len(causes) {
	case 0:
		c.noCases(f)
	case limit:
		c.remark("These are the %d most frequent causes; to see others, raise --limit or narrow the filter.", limit)
	}
	return err
}

func showCases(ctx context.Context, c *call, a operator) error {
	ids, err := c.casesToShow(ctx, a)
	if err != nil {
		return err
	}
	if c.flags.Bool("body") && len(ids) > 1 {
		return usagef("--body needs one case, but this key has the cases %v; choose one with --id, or --topic and --group", ids)
	}
	for i, id := range ids {
		detail, err := a.Case(ctx, id)
		switch {
		case err != nil:
		case c.flags.Bool("body"):
			err = c.writeBody(detail)
		case c.flags.Bool("json"):
			err = c.print(detail, "")
		default:
			if i > 0 {
				fmt.Fprintln(c.Stdout)
			}
			err = c.describeCase(detail)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *call) casesToShow(ctx context.Context, a operator) ([]int64, error) {
	switch byID := c.flags.IsSet("id"); {
	case byID && len(c.args) == 0:
		return []int64{c.flags.Int64("id")}, nil
	case byID || len(c.args) != 1:
		return nil, usagef("specify either one key or --id")
	}
	filter := input.Filter{Topic: c.flags.String("topic"), Group: c.flags.String("group"), Keys: c.args}
	page, err := a.Cases(ctx, filter, 0, input.MaxPage)
	if err == nil && len(page.Cases) == 0 {
		err = fmt.Errorf(`key %q has no case; run "backstop status" to see whether it was handled, `+
			`or use --id for a case ID`, c.args[0])
	}
	var ids []int64
	for _, one := range page.Cases {
		ids = append(ids, one.ID)
	}
	return ids, err
}

func (c *call) writeBody(d ops.CaseDetail) error {
	body, ok := d.Bytes()
	if !ok {
		return fmt.Errorf("case %d has no stored body: no consumer failed on it, and its check carried no copy", d.ID)
	}
	if isTerminal(c.Stdout) {
		body = []byte(printable(string(body)) + "\n")
	}
	_, err := c.Stdout.Write(body)
	return err
}

func (c *call) describeCase(d ops.CaseDetail) error {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(c.Stdout, "%-13s %s\n", name+":", printable(value))
		}
	}
	field("Case", strconv.FormatInt(d.ID, 10))
	field("Topic", d.Topic)
	field("Key", d.Key)
	field("Group", d.Group)
	if d.Generation > 0 {
		field("Generation", strconv.Itoa(d.Generation))
	}
	field("State", d.State)
	field("Outcome", d.Outcome)
	field("Cause", d.Cause)
	field("Waits for", localTimes(d.WaitsFor))
	field("Ordering key", d.OrderingKey)
	field("Blocks", behind(d.Ordering))
	field("Sent", input.LocalTime(d.SentAt))
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		field("Header", name+": "+d.Headers[name])
	}
	field("Content type", d.ContentType)
	if body, ok := d.Bytes(); ok {
		field("Body", excerpt(body, shownBytes))
		field("Bytes", strconv.Itoa(len(body)))
	}
	fmt.Fprintln(c.Stdout)

	t := c.table("TIME", "EVENT", "STATE", "ATTEMPTS", "BY", "CAUSE OR REASON")
	for _, e := range d.Timeline {
		err := t.row(e, input.LocalTime(e.At), e.Event, cmp.Or(e.Outcome, e.State), strconv.Itoa(e.Attempts), e.Actor, e.Cause)
		if err != nil {
			return err
		}
	}
	return t.flush()
}
