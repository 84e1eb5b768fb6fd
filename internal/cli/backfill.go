package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/backfill"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/ops/reconcile"
	"github.com/backstopmq/backstop/internal/wire/rpc"
)

func backfillCommand() command {
	return command{
		name:    "backfill",
		summary: "send one group the messages from before it was added",
		about: "It asks the topic's upstream for the keys, also from before the horizon, and opens a case for each.\n" +
			"\"backstop serve\" then sends them from the loader, to that group only.\n" +
			"It is safe to interrupt. To resume, run the same command again.",
		example: "backstop backfill --topic orders.paid --group search --since 30d --dry-run\n" +
			"backstop backfill --topic orders.paid --group search --since 30d --rate 200",
		flags: append([]cli.Flag{
			&cli.StringFlag{Name: "topic", Usage: "send the history of `TOPIC`"},
			&cli.StringFlag{Name: "group", Usage: "send it to `GROUP`"},
			&cli.StringFlag{Name: "since", Usage: "start at `TIME`: 30d, 2026-03-01 or 2026-03-01T14:30:00Z"},
			&cli.IntFlag{Name: "rate", DefaultText: "as fast as the group handles them",
				Usage: "send at most `N` messages per second"},
			boolFlag("dry-run", "count the messages, without changing anything"),
			boolFlag("force", "include the time whose messages the group may have had already"),
		}, byFlags()...),
		required: []string{"topic", "group", "since"},
		run:      runBackfill,
	}
}

func runBackfill(ctx context.Context, c *call) error {
	req := backfill.Request{
		Topic: c.flags.String("topic"), Group: c.flags.String("group"), SinceText: c.flags.String("since"),
		DryRun: c.flags.Bool("dry-run"), Force: c.flags.Bool("force"), By: c.by(),
	}
	var badSince, badRate error
	req.Since, badSince = c.pastTime("since", time.Now())
	req.Rate, badRate = c.atLeastOne("rate")
	if err := cmp.Or(c.refuseEmpty("topic", "group", "since"), badSince, badRate); err != nil {
		return err
	}
	cfg, err := c.loadConfigToCall(req.Topic)
	if err != nil {
		return err
	}
	transport := rpc.NewTransport()
	defer transport.CloseIdleConnections()
	return c.withDatabase(ctx, func(db *msgdb.DB) error {
		bar := c.progress("backfilling")
		report, err := backfill.Backfiller{
			DB: db, Upstreams: cfg.Spec.WithDefaults().Upstreams, Transport: transport,
			Progress: func(r backfill.Report) { showBackfill(bar, r) },
			Notice: func(text string) {
				bar.clear()
				c.remark("%s", text)
			},
		}.Run(ctx, req)
		bar.clear()
		return c.finishBackfill(ctx, req, report, err)
	})
}

// showBackfill shows the minutes of history that are done, because the number of keys is not known in advance.
func showBackfill(bar *progress, r backfill.Report) {
	bar.what = fmt.Sprintf("backfilling (messages: %d; minutes of history)", r.Queued)
	if bar.bar != nil {
		bar.bar.Describe(bar.what)
	}
	bar.set(int(r.Reached.Sub(r.Since).Minutes()), int(r.Until.Sub(r.Since).Minutes()))
}

// finishBackfill prints the report, even if a failure stopped the backfill early, and returns the command's error.
func (c *call) finishBackfill(ctx context.Context, req backfill.Request, r backfill.Report, failure error) error {
	switch {
	case errors.Is(failure, reconcile.ErrNotListed):
		return fmt.Errorf("topic %s cannot be backfilled: %w", req.Topic, failure)
	case failure != nil && r.Since.IsZero():
		return failure
	}
	verb := "Queued"
	if r.DryRun {
		verb = "Would send"
	}
	err := c.print(r, "%s: %d, from %s to %s. Already handled or with a case: %d. Delayed or cancelled: %d.",
		verb, r.Queued, input.LocalTime(r.Since), input.LocalTime(r.Reached), r.Known, r.Delayed)
	switch {
	case failure != nil && ctx.Err() != nil:
		return exitStatus(statusInterrupted, errors.New("interrupted; run the same command again to resume"))
	case failure != nil:
		return fmt.Errorf("%w; run the same command again to resume", failure)
	case r.Queued > 0 && !r.DryRun:
		c.remark(`"backstop serve" sends them. "backstop cases list --topic %s --group %s" shows what is left.`,
			req.Topic, req.Group)
	}
	return err
}
