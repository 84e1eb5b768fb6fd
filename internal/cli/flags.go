package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops/input"
)

func boolFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// topicAndGroupFlags returns --topic, --group and the [operatorFlags].
func topicAndGroupFlags() []cli.Flag {
	return operatorFlags(
		&cli.StringFlag{Name: "topic", Usage: "only topic `NAME`"},
		&cli.StringFlag{Name: "group", Usage: "only groups named `NAME`"},
	)
}

// filterFlags returns the flags that [call.caseFilter] reads, followed by more.
func filterFlags(more ...cli.Flag) []cli.Flag {
	return append(append(topicAndGroupFlags(),
		&cli.StringSliceFlag{Name: "state", Usage: "only cases in `STATE`: waiting, stuck, dead, closed, handled, void, expired, " +
			"discarded, removed, resent, superseded or all (default: waiting, stuck and dead; all if you give keys)"},
		&cli.StringFlag{Name: "cause", Usage: "only cases with this `CAUSE`, exactly as \"backstop cases causes\" shows it"},
		&cli.StringFlag{Name: "cause-contains", Usage: "only cases whose cause contains `TEXT`"},
		&cli.StringFlag{Name: "since", Usage: "only cases opened at `TIME` or later: 2h, 7d, 2026-03-01 or 2026-03-01T14:30:00Z"},
		&cli.StringFlag{Name: "until", Usage: "only cases opened before `TIME`"},
	), more...)
}

// caseFilter reads [filterFlags] and --limit, and takes the arguments as keys.
func (c *call) caseFilter() (f input.Filter, limit int, err error) {
	if err := c.refuseEmpty("topic", "group", "cause", "cause-contains", "since", "until"); err != nil {
		return f, 0, err
	}
	f = input.Filter{
		Topic: c.flags.String("topic"), Group: c.flags.String("group"),
		Cause: unquotePrintable(c.flags.String("cause")), CauseContains: c.flags.String("cause-contains"),
	}
	if len(c.args) > 0 {
		f.Keys = c.args
	}
	for _, states := range c.flags.StringSlice("state") {
		for state := range strings.SplitSeq(states, ",") {
			f.States = append(f.States, strings.ToLower(strings.TrimSpace(state)))
		}
	}
	now := time.Now()
	var badSince, badUntil error
	f.Since, badSince = c.pastTime("since", now)
	f.Until, badUntil = c.pastTime("until", now)
	limit, err = c.atLeastOne("limit")
	return f, limit, cmp.Or(badSince, badUntil, err)
}

// refuseEmpty rejects flags with an empty value, so that an unset shell variable cannot widen a filter.
func (c *call) refuseEmpty(flags ...string) error {
	for _, name := range flags {
		if c.flags.IsSet(name) && c.flags.String(name) == "" {
			return usagef("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

// openInput opens the file that a flag names, or stdin for "-". It also returns a name to use in errors.
func (c *call) openInput(flag string) (io.ReadCloser, string, error) {
	path := c.flags.String(flag)
	if path == "-" {
		return io.NopCloser(c.Stdin), "stdin", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, "", fmt.Errorf("%w; check --%s", err, flag)
	}
	return file, path, nil
}

// atLeastOne reads a flag that must be 1 or more. It returns the default, usually 0, if the flag is not set.
func (c *call) atLeastOne(name string) (int, error) {
	n := c.flags.Int(name)
	if c.flags.IsSet(name) && n < 1 {
		return 0, usagef("--%s is %d; set it to 1 or more, or leave it out", name, n)
	}
	return n, nil
}

// pastTime reads a flag that holds a time, or a duration before now. A time without a zone is local. It returns the
// zero time if the flag is not set.
func (c *call) pastTime(name string, now time.Time) (time.Time, error) {
	text := c.flags.String(name)
	if text == "" {
		return time.Time{}, nil
	}
	at, err := input.ParseTime(text, now, time.Local)
	if err != nil {
		return at, usagef("--%s is %.60q; %w", name, text, err)
	}
	return at, nil
}

// byFlags returns the flags that [call.by] reads.
func byFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "reason", Usage: "record `TEXT` as the reason for this action"},
		&cli.StringFlag{Name: "by", DefaultText: "user@host, or the token's name", Usage: "record `NAME` as the user who did this"},
	}
}

func (c *call) by() input.By {
	if c.server() != "" && c.Getenv(envToken) != "" { // the replica records the token's name
		return input.By{Actor: c.flags.String("by"), Reason: c.flags.String("reason")}
	}
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the user name alone is enough
	return input.By{Actor: cmp.Or(c.flags.String("by"), name+"@"+host), Reason: c.flags.String("reason")}
}

// requestIDFlag is the flag that [call.once] reads.
func requestIDFlag() cli.Flag {
	return &cli.StringFlag{Name: "request-id", Usage: "change nothing if an earlier command had the same `ID`, so that a script can retry"}
}

func (c *call) once() (input.Once, error) {
	return input.Once{RequestID: c.flags.String("request-id")}, c.refuseEmpty("request-id")
}
