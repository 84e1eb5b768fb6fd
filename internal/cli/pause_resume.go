package cli

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
)

func pauseCommand() command {
	return command{
		name:    "pause",
		summary: "pause resends to a group",
		about:   "The group's consumers keep running and new cases still open, but no case uses an attempt.",
		flags: slices.Concat(topicAndGroupFlags(), byFlags(),
			[]cli.Flag{boolFlag("list", "only show which groups are paused")}),
		example: "backstop pause --topic orders.paid --group billing --reason 'bad release'\nbackstop pause --list",
		run: withOperator(func(ctx context.Context, c *call, a operator) error {
			if !c.flags.Bool("list") {
				return c.showPauses(ctx, a.Pause)
			}
			return c.showPauses(ctx, func(ctx context.Context, req ops.PauseRequest) ([]ops.Pause, error) {
				return a.Pauses(ctx, req.Topic, req.Group)
			})
		}),
	}
}

func resumeCommand() command {
	return command{
		name:    "resume",
		summary: "resume resends to a paused group",
		flags: slices.Concat(topicAndGroupFlags(), byFlags(), []cli.Flag{
			&cli.StringFlag{Name: "paused-by", Usage: "end only the pauses of `NAME`, as \"backstop pause --list\" shows it"},
		}),
		example: "backstop resume --topic orders.paid --group billing --reason 'rolled back'",
		run:     withOperator(func(ctx context.Context, c *call, a operator) error { return c.showPauses(ctx, a.Resume) }),
	}
}

func (c *call) showPauses(ctx context.Context, operation func(context.Context, ops.PauseRequest) ([]ops.Pause, error)) error {
	if err := c.refuseEmpty("topic", "group", "paused-by"); err != nil {
		return err
	}
	pauses, err := operation(ctx, ops.PauseRequest{
		Topic: c.flags.String("topic"), Group: c.flags.String("group"), By: c.by(), PausedBy: c.flags.String("paused-by"),
	})
	if err != nil {
		return err
	}
	t := c.table("TOPIC", "GROUP", "RESENDS", "SINCE", "BY", "REASON")
	for _, p := range pauses {
		state := "running"
		if p.Paused {
			state = "paused"
		}
		if err := t.row(p, p.Topic, p.Group, state, input.LocalTime(p.Since), p.Actor, p.Reason); err != nil {
			return err
		}
	}
	err = t.flush()
	for _, p := range pauses {
		if p.Detail != "" {
			c.remark("Group %s of %s: %s.", p.Group, p.Topic, printable(localTimes(p.Detail)))
		}
	}
	return err
}
