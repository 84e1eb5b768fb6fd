package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/apps/tasks"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/cli/health"
	"github.com/backstopmq/backstop/internal/telemetry/sdk"
	"github.com/backstopmq/backstop/upstream"
)

const (
	tasksProbes = "127.0.0.1:8091"
	// freePort lets any number of worker processes run next to the API without setting --probes.
	freePort = "127.0.0.1:0"
)

func tasksCommand() command {
	return command{
		name:    "tasks",
		summary: "run the task gateway: accept commands immediately and deliver them to a slow platform",
		about: "Run the gateway next to \"backstop serve\". It reads the tasks block of the same file and reloads it\n" +
			"when it changes. You can run any number of replicas: they share the platform's limits.\n" +
			"SIGTERM or Ctrl-C lets running calls finish; a second signal stops the process immediately.",
		example: "backstop tasks\nbackstop tasks --only api\nbackstop tasks --only workers --probes 127.0.0.1:8092",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "only", DefaultText: "both", Usage: "run only one `PART`: api or workers"},
			&cli.StringFlag{Name: "listen", DefaultText: "tasks.listen in the file", Usage: "serve the task API on `ADDR`"},
			&cli.StringFlag{Name: "probes", DefaultText: tasksProbes + ", or a free port with --only workers",
				Usage: "serve /healthz, /readyz and /metrics on `ADDR`"},
		},
		run: runTasks,
	}
}

func runTasks(ctx context.Context, c *call) error {
	only := c.flags.String("only")
	api, workers := only != "workers", only != "api"
	switch {
	case api && workers && c.flags.IsSet("only"):
		return usagef("--only %.40q is not valid; use api or workers", only)
	case !api && c.flags.IsSet("listen"):
		return usagef("--listen applies only to the API; use --probes for the workers' health checks")
	}
	file := &config.File{
		Path:    c.flags.String("config"),
		Options: config.Options{Getenv: c.Getenv, SkipTokens: true, TaskAPI: api, TaskWorkers: workers},
	}
	block, badFile := c.tasksBlock(file.Load())
	brokerURL, noBroker := c.brokerURL()
	databaseURL, noDatabase := c.databaseURL()
	if err := errors.Join(badFile, noBroker, noDatabase); err != nil {
		return err
	}

	db, err := c.openDatabase(databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	tables, err := db.SecondSchema("_tasks", tasks.Migrations)
	if err != nil {
		return fmt.Errorf("check %s: %w", envDatabaseSchema, err)
	}
	metrics, err := sdk.NewMetrics()
	if err != nil {
		return err
	}
	cfg := tasks.Config{
		BrokerURL: brokerURL, Topic: block.Topic, ResendToken: block.ResendToken, Settings: block.Settings,
		DB: tables.Open(), MessageDB: db.Public(), MeterProvider: metrics, Log: c.log,
	}
	defer cfg.DB.Close()
	if workers {
		cfg.WorkerDB = tables.Open()
		defer cfg.WorkerDB.Close()
	}
	probesAt := freePort
	if api {
		cfg.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(c.flags.String("listen"), block.Listen))
		if err != nil {
			return fmt.Errorf("%w; choose a free host and port with listen in the tasks block, or with --listen", err)
		}
		defer cfg.Listener.Close()
		probesAt = tasksProbes
		c.log.InfoContext(ctx, "taking commands", "address", cfg.Listener.Addr().String())
	}
	gateway, err := tasks.New(cfg)
	if err != nil {
		return fmt.Errorf("check %s: %w", envBrokerURL, err) // the other settings were validated with the file
	}
	server, err := health.Listen(ctx, cmp.Or(c.flags.String("probes"), probesAt), c.log)
	if err != nil {
		return fmt.Errorf("%w; choose a free host and port with --probes", errors.Unwrap(err))
	}
	if err := c.mountOnlyMetrics(server, metrics); err != nil {
		return err
	}
	c.log.InfoContext(ctx, "listening", "address", server.Listener.Addr().String(), "version", c.version())

	return server.During(ctx, func(ctx context.Context) error {
		server.NotReady("waiting for the message DB and its migrations")
		err := c.prepareDatabase(ctx, db, false)
		if err == nil {
			err = c.awaitDatabase(ctx, func(ctx context.Context) error {
				if err := tables.Migrate(ctx); err != nil {
					return err
				}
				return upstream.Migrate(ctx, cfg.DB)
			})
		}
		if err != nil || ctx.Err() != nil {
			return unlessEnded(ctx, err)
		}
		server.ReadyWhen(gateway.Usable)
		return c.runParts(ctx, server, []runner{gateway.Run, c.untilReady(gateway, nil), c.followTasks(file, block, gateway)})
	})
}

// tasksBlock returns the tasks block from the result of loading the file.
func (c *call) tasksBlock(cfg *config.Config, err error) (*config.Tasks, error) {
	if err != nil {
		return nil, err
	}
	if cfg.Tasks == nil {
		return nil, fmt.Errorf("%s has no tasks block; add one with a platform and callers, as docs/tasks.md shows",
			c.flags.String("config"))
	}
	return cfg.Tasks, nil
}

// followTasks passes each valid change of the config file to the gateway.
func (c *call) followTasks(file *config.File, first *config.Tasks, gateway *tasks.Gateway) runner {
	return func(ctx context.Context) error {
		file.Follow(ctx, func(cfg *config.Config, err error) (done bool) {
			next, err := c.tasksBlock(cfg, err)
			if err != nil {
				gateway.Refused()
				c.log.ErrorContext(ctx, "the changed config file is invalid; keeping the old settings", "error", err)
				return true
			}
			gateway.Change(next.Settings)
			c.log.InfoContext(ctx, "applied the changed config file")
			if next.Listen != first.Listen || next.Topic != first.Topic ||
				next.ResendURL != first.ResendURL || next.ResendToken != first.ResendToken {
				c.log.WarnContext(ctx, "to apply a change of listen, topic or resend, restart both the gateway and serve")
			}
			return true
		})
		return nil
	}
}
