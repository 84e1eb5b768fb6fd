package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

func outboxCommand() command {
	database := func() cli.Flag {
		return &cli.StringFlag{
			Name: "database", DefaultText: "$" + envBusinessDatabaseURL,
			Usage: "use the business database at `URL`; if it has a password, use the variable instead",
		}
	}
	return command{
		name:    "outbox",
		summary: "inspect the messages that a service has committed but not yet published",
		about: "The outbox is a table in the sending service's own database, not in the message DB.\n" +
			"Set " + envBusinessDatabaseURL + " to the URL of that database, or to its MySQL DSN.",
		example: "backstop outbox list --state failed\nbackstop outbox requeue --topic orders.paid",
		subcommands: []command{{
			name:    "list",
			summary: "list the pending and failed rows, oldest first",
			args:    "[KEY...]",
			flags: []cli.Flag{
				database(),
				&cli.StringFlag{Name: "topic", Usage: "only topic `NAME`"},
				&cli.StringFlag{Name: "state", DefaultText: "both", Usage: "only `STATE`: pending or failed"},
				&cli.IntFlag{Name: "limit", DefaultText: "all", Usage: "stop after `N` rows"},
			},
			example: "backstop outbox list --state failed\nbackstop outbox list --topic orders.paid --json 1042",
			run:     listOutbox,
		}, {
			name:    "requeue",
			summary: "make failed rows pending again, and reset their tries",
			about: "A running service retries failed rows automatically, at least every 30 s. This command makes them\n" +
				"due at its next sweep. Without keys, it requeues all failed rows of the topic.\n" +
				"An invalid row that was sent with SQL is not retried until you requeue it.",
			args:     "[KEY...]",
			flags:    []cli.Flag{database(), &cli.StringFlag{Name: "topic", Usage: "requeue rows of `TOPIC`"}},
			required: []string{"topic"},
			example:  "backstop outbox requeue --topic orders.paid\nbackstop outbox requeue --topic orders.paid 1042",
			run:      requeueOutbox,
		}},
	}
}

func listOutbox(ctx context.Context, c *call) error {
	f, err := c.outboxFilter()
	if err != nil {
		return err
	}
	limit, err := c.atLeastOne("limit")
	if err != nil {
		return err
	}
	db, err := c.openOutbox(ctx)
	if err != nil {
		return err
	}
	defer db.Close()

	t := c.table("ID", "TOPIC", "KEY", "STATE", "REFUSALS", "SENT", "DUE", "CAUSE")
	for after := int64(0); ; {
		page, err := bizdb.ListOutbox(ctx, db, f, after)
		if err != nil {
			return errors.Join(fmt.Errorf("list the outbox: %w", err), t.flush())
		}
		if len(page) == 0 {
			break
		}
		for _, r := range page {
			due := input.LocalTime(r.DueAt)
			if r.IsSQLSend() {
				due = "-"
			}
			err := t.row(r, strconv.FormatInt(r.ID, 10), r.Topic, r.Key, r.State,
				strconv.Itoa(r.Refusals), input.LocalTime(r.SentAt), due, r.Cause)
			if err != nil || t.rows == limit {
				return errors.Join(err, t.flush())
			}
			after = r.ID
		}
	}
	if t.rows == 0 {
		c.remark("No pending or failed row matches.")
	}
	return t.flush()
}

func requeueOutbox(ctx context.Context, c *call) error {
	f, err := c.outboxFilter()
	if err != nil {
		return err
	}
	db, err := c.openOutbox(ctx)
	if err != nil {
		return err
	}
	defer db.Close()

	n, err := bizdb.RequeueOutbox(ctx, db, f.Topic, f.Keys)
	if err != nil {
		return fmt.Errorf("requeue the outbox rows of %q, after %d rows: %w", f.Topic, n, err)
	}
	result := struct {
		Topic    string `json:"topic"`
		Requeued int    `json:"requeued"`
	}{f.Topic, n}
	if n == 0 {
		return c.print(result, "No failed row matches.")
	}
	return c.print(result, "Requeued: %d. The service publishes them at its next sweep.", n)
}

func (c *call) outboxFilter() (bizdb.OutboxFilter, error) {
	f := bizdb.OutboxFilter{State: strings.ToLower(c.flags.String("state")), Topic: c.flags.String("topic"), Keys: c.args}
	if err := c.refuseEmpty("database", "topic", "state"); err != nil {
		return f, err
	}
	if f.State != "" && f.State != bizdb.Pending && f.State != bizdb.Failed {
		return f, usagef("--state is %.60q; write pending or failed, or leave it out for both", f.State)
	}
	if err := f.Check(); err != nil {
		return f, usagef("%w", err)
	}
	return f, nil
}
