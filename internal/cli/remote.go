package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	envServer = "BACKSTOP_SERVER"
	envToken  = "BACKSTOP_TOKEN"
)

// operator is what the operator commands call. [ops.Admin] implements it directly on the broker and the message DB,
// and [api.Client] through the admin API of a replica.
type operator interface {
	Status(ctx context.Context, topic, key string) ([]ops.KeyStatus, error)
	Cases(ctx context.Context, f input.Filter, after int64, limit int) (ops.CasePage, error)
	Causes(ctx context.Context, f input.Filter, limit int) ([]ops.Cause, error)
	Case(ctx context.Context, id int64) (ops.CaseDetail, error)
	Audit(ctx context.Context, f ops.AuditFilter, before int64, limit int) ([]ops.Action, error)

	Replay(context.Context, bulk.ReplayRequest, bulk.Watch) (bulk.Report, error)
	Discard(context.Context, bulk.Sweep, bulk.Watch) (bulk.Report, error)
	Cancel(context.Context, ops.CancelRequest) ([]ops.Cancellation, error)

	Pauses(ctx context.Context, topic, group string) ([]ops.Pause, error)
	Pause(context.Context, ops.PauseRequest) ([]ops.Pause, error)
	Resume(context.Context, ops.PauseRequest) ([]ops.Pause, error)

	Parked(context.Context, ops.ParkedRequest, func(ops.ParkedFrame) error) error
	DiscardParked(context.Context, ops.ParkedRequest, func(ops.ParkedFrame) error) error
	FeedParked(context.Context, ops.ParkedRequest, ops.Progress) (int, error)

	Jobs(context.Context) ([]ops.Job, error)
	JobRuns(context.Context, ops.JobRunFilter) ([]ops.JobRun, error)
	LastJobRun(ctx context.Context, name string) (ops.JobRun, error)
	ops.RunLogs
}

// operatorFlags returns flags plus --server, which [withOperator] reads.
func operatorFlags(flags ...cli.Flag) []cli.Flag {
	return append(flags, &cli.StringFlag{
		Name: "server", DefaultText: "$" + envServer + ", or connect directly",
		Usage: "use the admin API of \"backstop serve\" at `URL`, with the token in $" + envToken,
	})
}

// server returns the URL of the replica to use. It returns "" if none is set or the command has no --server.
func (c *call) server() string {
	if c.flags.Value("server") == nil {
		return ""
	}
	return cmp.Or(c.flags.String("server"), c.Getenv(envServer))
}

// withOperator turns a function that needs an [operator] into a command's run function.
func withOperator(run func(context.Context, *call, operator) error) runFunc {
	return remoteOr(
		func(ctx context.Context, c *call, client *api.Client) error { return run(ctx, c, client) },
		withAdmin(func(ctx context.Context, c *call, a *ops.Admin) error { return a.NameOutage(run(ctx, c, a)) }))
}

// remoteOr runs remote if a replica's URL is set, and otherwise direct.
func remoteOr(remote func(context.Context, *call, *api.Client) error, direct runFunc) runFunc {
	return func(ctx context.Context, c *call) error {
		if err := c.refuseEmpty("server"); err != nil {
			return err
		}
		if c.server() == "" {
			return direct(ctx, c)
		}
		client, err := api.NewClient(c.server(), c.Getenv(envToken))
		if err != nil {
			return usagef("check --server, %s and %s: %w", envServer, envToken, err)
		}
		defer client.Close()
		switch err := remote(ctx, c, client); {
		case errors.Is(err, api.ErrNoToken) && c.Getenv(envToken) == "":
			return fmt.Errorf("the replica needs a token; set %s to one of its admin.tokens", envToken)
		case errors.Is(err, api.ErrNoToken):
			return fmt.Errorf("%w; check %s", err, envToken)
		default:
			return err
		}
	}
}
