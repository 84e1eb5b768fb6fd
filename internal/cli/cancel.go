package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
)

func cancelCommand() command {
	return command{
		name:    "cancel",
		summary: "cancel delayed messages before they are sent",
		about: "The command fails if a message was already sent. An unknown key is cancelled in advance,\n" +
			"because its message may still be on the way. A cancelled key cannot be delayed again.",
		args:     "KEY...",
		example:  "backstop cancel --topic orders.paid 1042",
		flags:    operatorFlags(append(byFlags(), &cli.StringFlag{Name: "topic", Usage: "cancel messages of `TOPIC`"})...),
		required: []string{"topic"},
		run: func(ctx context.Context, c *call) error {
			if len(c.args) == 0 {
				return usagef("specify the keys to cancel")
			}
			return withOperator(cancelKeys)(ctx, c)
		},
	}
}

func cancelKeys(ctx context.Context, c *call, a operator) error {
	results, err := a.Cancel(ctx, ops.CancelRequest{Topic: c.flags.String("topic"), Keys: c.args, By: c.by()})
	if err != nil {
		return err
	}
	var late error
	for _, r := range results {
		text := cmp.Or(printable(localTimes(r.Detail)), "cancelled")
		switch r.Outcome {
		case ops.CancelledAhead:
			text = "no delayed message has this key; if one arrives later, it will be cancelled"
		case ops.CancelTooLate:
			text, late = "too late; the message was already sent", errors.New("some messages could not be cancelled")
		}
		if err := c.print(r, "%s: %s", printable(r.Key), text); err != nil {
			return err
		}
	}
	return late
}
