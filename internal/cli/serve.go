package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/callback"
	"github.com/backstopmq/backstop/internal/cli/bizurl"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/cli/health"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/relay"
	"github.com/backstopmq/backstop/internal/telemetry/sdk"
	"github.com/backstopmq/backstop/scheduler"
	"github.com/backstopmq/backstop/scheduler/xxljob"
)

const (
	defaultListen = "127.0.0.1:8080"
	readyPoll     = 100 * time.Millisecond
	// relayPatience is how long outboxes and HTTP groups wait at start-up for the file's topics to be stored and
	// declared. They then start anyway, so that one domain that cannot be declared does not stop them.
	relayPatience = 10 * time.Second
)

func serveCommand() command {
	return command{
		name:    "serve",
		summary: "run the callback service, the scheduler and the console",
		about: "It waits for the servers in " + envBrokerURL + " and " + envDatabaseURL + ", migrates the message DB\n" +
			"and declares the topology. You can run any number of replicas.\n" +
			"It also publishes the file's outboxes, and delivers the messages of its HTTP groups.\n" +
			"When the configuration changes, it picks up new topics and groups, and changed upstreams, outboxes\n" +
			"and http blocks.\n" +
			"SIGTERM or Ctrl-C lets running work finish; a second signal stops the process immediately.",
		example: "backstop serve\nbackstop serve --config /etc/backstop/backstop.yaml --listen :8080 --json",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: defaultListen,
				Usage: "serve the console, the admin API, /metrics and health checks on `ADDR`"},
			boolFlag("no-migrate", "refuse to start if migrations are pending"),
		},
		run: func(ctx context.Context, c *call) error {
			brokerURL, noBroker := c.brokerURL()
			databaseURL, noDatabase := c.databaseURL()
			if noBroker != nil || noDatabase != nil {
				_, badFile := c.loadConfig(config.Options{})
				return errors.Join(badFile, noBroker, noDatabase)
			}
			return serve(ctx, c, serveOptions{
				brokerURL: brokerURL, databaseURL: databaseURL,
				listen: c.flags.String("listen"), noMigrate: c.flags.Bool("no-migrate"),
			})
		},
	}
}

// serveOptions holds the settings of serve that are not in the configuration file.
type serveOptions struct {
	brokerURL, databaseURL string
	// listen is the address of the console and the health checks. The default is [defaultListen].
	listen    string
	noMigrate bool
	// ready is optional. It is called when the service becomes ready for the first time.
	ready func() error
}

// serve runs the service that --config describes until ctx ends.
func serve(ctx context.Context, c *call, opts serveOptions) error {
	file := &config.File{Path: c.flags.String("config"), Options: config.Options{Getenv: c.Getenv}}
	cfg, err := file.Load()
	if err != nil {
		return err
	}
	db, err := c.openDatabase(opts.databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	metrics, err := sdk.NewMetrics()
	if err != nil {
		return err
	}
	traces, flush, err := sdk.NewTraces(ctx, "backstop", c.Getenv, c.log)
	if err != nil {
		return err
	}
	defer flush()
	service, err := callback.New(callback.Config{
		BrokerURL: opts.brokerURL, DB: db.Public(), Spec: cfg.Spec, Grace: cfg.Grace, Horizon: cfg.Horizon, Log: c.log,
		NoBreaker: cfg.NoBreaker, Webhook: callback.Webhook(cfg.Webhook), MeterProvider: metrics, TracerProvider: traces,
	})
	if err != nil {
		return fmt.Errorf("check %s: %w", envBrokerURL, err) // the other settings were validated with the file
	}
	jobs, triggers, err := c.newScheduler(cfg, db, service.Jobs(), metrics)
	if err != nil {
		return err
	}
	relays := relay.New(relay.Config{
		BrokerURL: opts.brokerURL, DB: db, Open: bizurl.Open, Log: c.log, MeterProvider: metrics, TracerProvider: traces,
	}, cfg.Relay)
	runRelays := func(ctx context.Context) error {
		for end := time.Now().Add(relayPatience); service.Ready() != nil && time.Now().Before(end) && ctx.Err() == nil; {
			lifecycle.Sleep(ctx, readyPoll)
		}
		relays.Run(ctx)
		return nil
	}
	follow, err := c.followConfig(file, cfg, service, relays, metrics)
	if err != nil {
		return err
	}
	dialer, err := newDialer(opts.brokerURL)
	if err != nil {
		return err
	}
	admin := ops.New(ops.Config{DB: db, Broker: dialer, Outboxes: relays.Outboxes, Log: c.log})
	defer admin.Close()
	launcher := admin.Launcher(jobs)
	defer launcher.Close()
	runAdmin := func(ctx context.Context) error {
		admin.UpdateCharts(ctx)
		launcher.Close()
		return nil
	}
	server, err := health.Listen(ctx, cmp.Or(opts.listen, defaultListen), c.log)
	if err != nil {
		return err
	}
	c.log.InfoContext(ctx, "listening", "address", server.Listener.Addr().String(), "version", c.version())

	mountMetrics(server, c.mountConsole(ctx, server, admin, launcher, cfg.AdminTokens), metrics)
	return server.During(ctx, func(ctx context.Context) error {
		server.NotReady("waiting for the message DB and its migrations")
		if err := c.prepareDatabase(ctx, db, opts.noMigrate); err != nil || ctx.Err() != nil {
			return unlessEnded(ctx, err)
		}
		server.ReadyWhen(func(ctx context.Context) error { return errors.Join(service.Ready(), db.Ping(ctx)) })
		return c.runParts(ctx, server, append(triggers, service.Run, runRelays, runAdmin, follow, c.untilReady(service, opts.ready)))
	})
}

// newScheduler returns the scheduler and the runners that trigger its jobs.
func (c *call) newScheduler(cfg *config.Config, db *msgdb.DB, jobs []scheduler.Job,
	meters metric.MeterProvider) (*scheduler.Scheduler, []runner, error) {
	jobs, err := cfg.Scheduler.Apply(jobs)
	if err != nil {
		return nil, nil, err
	}
	builtIn, err := scheduler.New(scheduler.Config{
		DB: db.Public(), Jobs: jobs, Log: c.log, MeterProvider: meters,
		Lease: cfg.Scheduler.Lease, TimeZone: cfg.Scheduler.TimeZone, NoSchedule: !cfg.Scheduler.Enabled,
	})
	if err != nil {
		return nil, nil, err
	}
	x := cfg.XXLJob
	if x == nil {
		return builtIn, []runner{builtIn.Run}, nil
	}
	executor, err := xxljob.New(xxljob.Config{
		Scheduler: builtIn, Admins: x.Admins, AppName: x.AppName, Token: x.Token, Listen: x.Listen, Address: x.Address,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("%s: xxl_job: %w", c.flags.String("config"), err)
	}
	return builtIn, []runner{builtIn.Run, executor.Run}, nil
}
