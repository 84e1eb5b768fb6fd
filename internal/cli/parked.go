package cli

import (
	"context"
	"errors"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/api"
)

// parkedExcerpt is how many bytes of a frame's body the table shows. --json prints the whole body.
const parkedExcerpt = 120

func parkedCommand() command {
	return command{
		name:    "parked",
		summary: "show the frames that the callback service could not process, or feed them back",
		about: "A frame is a batch of checks or events for the callback service. Showing a parked frame moves it\n" +
			"to the end of its queue, and does not count towards the queue's delivery limit.",
		flags: append(operatorFlags(
			&cli.StringFlag{Name: "domain", DefaultText: "all", Usage: "only domain `NAME`, the first segment of its topics"},
			&cli.IntFlag{Name: "limit", DefaultText: "all", Usage: "stop after `N` frames of each domain"},
			boolFlag("feed", "send the frames to the callback service again"),
			boolFlag("discard", "print and delete the frames; requires --domain"),
		), byFlags()...),
		example: "backstop parked\nbackstop parked --feed --reason 'added the topic'\n" +
			"backstop parked --domain orders --discard --json > junk.jsonl",
		run: remoteOr(
			func(ctx context.Context, c *call, client *api.Client) error { return runParked(ctx, c, client) },
			withBroker(func(ctx context.Context, c *call, a *ops.Admin) error { return a.NameOutage(runParked(ctx, c, a)) })),
	}
}

func runParked(ctx context.Context, c *call, a operator) error {
	if err := c.refuseEmpty("domain"); err != nil {
		return err
	}
	limit, err := c.atLeastOne("limit")
	if err != nil {
		return err
	}
	req := ops.ParkedRequest{Domain: c.flags.String("domain"), Limit: limit, By: c.by()}
	t := c.table("DOMAIN", "KEY", "BYTES", "CAUSE", "BODY")
	show := func(f ops.ParkedFrame) error {
		body, _ := f.Bytes()
		return t.row(f, f.Domain, f.Key, strconv.Itoa(len(body)), f.Cause, excerpt(body, parkedExcerpt))
	}
	switch feed, discard := c.flags.Bool("feed"), c.flags.Bool("discard"); {
	case feed && discard:
		return usagef("use --feed or --discard, not both")
	case feed:
		return feedParked(ctx, c, a, req)
	case discard:
		err = a.DiscardParked(ctx, req, show)
	default:
		err = a.Parked(ctx, req, show)
	}
	if err == nil && t.rows == 0 {
		c.remark("Nothing is parked.")
	}
	return errors.Join(err, t.flush())
}

func feedParked(ctx context.Context, c *call, a operator, req ops.ParkedRequest) error {
	bar := c.progress("feeding back")
	fed, err := a.FeedParked(ctx, req, bar.set)
	bar.clear()
	if err != nil && fed == 0 {
		return err
	}
	result := map[string]int{"fed": fed}
	return errors.Join(err, c.print(result, "Fed back: %d. Frames that still cannot be processed will be parked again.", fed))
}
