package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	envBrokerURL      = "BACKSTOP_AMQP_URL"
	envDatabaseURL    = "BACKSTOP_DATABASE_URL"
	envDatabaseSchema = "BACKSTOP_DATABASE_SCHEMA"
	envLogLevel       = "BACKSTOP_LOG_LEVEL"
)

const declareRemedy = `check the name, or add it to backstop.yaml and run "backstop topology apply"`

// loadConfig loads the file that --config names.
func (c *call) loadConfig(opts config.Options) (*config.Config, error) {
	opts.Getenv = c.Getenv
	return config.Load(c.flags.String("config"), opts)
}

// loadConfigToCall loads the file with only the token of one topic's upstream, so that a team needs no other team's
// secrets. If the file does not give the topic an upstream, the stored topic may name any, so it reads all tokens.
func (c *call) loadConfigToCall(topic string) (*config.Config, error) {
	cfg, err := c.loadConfig(config.Options{SkipTokens: true})
	if err != nil {
		return nil, err
	}
	for _, t := range cfg.Spec.Topics {
		if t.Name == topic && t.Upstream != "" {
			return c.loadConfig(config.Options{SkipTokens: true, UpstreamTokens: []string{t.Upstream}})
		}
	}
	return c.loadConfig(config.Options{})
}

func (c *call) warnOfConflicts(ctx context.Context, cfg *config.Config) {
	for _, conflict := range cfg.Conflicts {
		c.log.WarnContext(ctx, conflict.Detail, "remedy", conflict.Remedy)
	}
}

func (c *call) brokerURL() (string, error) {
	return c.serverURL(envBrokerURL, "amqp://USER:PASSWORD@127.0.0.1:5672/")
}

func (c *call) databaseURL() (string, error) {
	return c.serverURL(envDatabaseURL, "postgres://USER:PASSWORD@127.0.0.1:5432/DATABASE?sslmode=disable")
}

func (c *call) databaseSchema() string { return cmp.Or(c.Getenv(envDatabaseSchema), "backstop") }

func (c *call) serverURL(variable, form string) (string, error) {
	url := c.Getenv(variable)
	if url == "" {
		return "", fmt.Errorf("%s is not set; set it to a URL such as %s, or run \"backstop dev\" to start private servers",
			variable, form)
	}
	return url, nil
}

// database is [call.openDatabase] for the URL in the environment.
func (c *call) database() (*msgdb.DB, error) {
	url, err := c.databaseURL()
	if err != nil {
		return nil, err
	}
	return c.openDatabase(url)
}

// dialer is [newDialer] for the URL in the environment.
func (c *call) dialer() (*broker.Dialer, error) {
	url, err := c.brokerURL()
	if err != nil {
		return nil, err
	}
	return newDialer(url)
}

func newDialer(url string) (*broker.Dialer, error) {
	dialer, err := broker.NewDialer(url, nil)
	if err != nil {
		return nil, fmt.Errorf("check %s: %w", envBrokerURL, err)
	}
	return dialer, nil
}

// openDatabase validates url and the schema name. It does not connect yet.
func (c *call) openDatabase(url string) (*msgdb.DB, error) {
	db, err := msgdb.Open(msgdb.Config{URL: url, Schema: c.databaseSchema()})
	if err != nil {
		return nil, fmt.Errorf("check %s and %s: %w", envDatabaseURL, envDatabaseSchema, err)
	}
	return db, nil
}

// pingDatabase pings db, and adds the remedy to the error.
func pingDatabase(ctx context.Context, db *msgdb.DB) error {
	if err := db.Ping(ctx); err != nil {
		return fmt.Errorf("%w; check %s", err, envDatabaseURL)
	}
	return nil
}

// withDatabase calls work with the message DB. It fails if the database is unreachable or not migrated.
func (c *call) withDatabase(ctx context.Context, work func(*msgdb.DB) error) error {
	return c.withPending(ctx, func(db *msgdb.DB, pending []string) error {
		if len(pending) > 0 {
			return fmt.Errorf("schema %q of the message DB is not migrated; run \"backstop migrate\", or check %s",
				c.databaseSchema(), envDatabaseSchema)
		}
		return work(db)
	})
}

// withPending calls work with the message DB, migrated or not, and the names of its pending migrations.
func (c *call) withPending(ctx context.Context, work func(db *msgdb.DB, pending []string) error) error {
	db, err := c.database()
	if err != nil {
		return err
	}
	defer db.Close()
	if err := pingDatabase(ctx, db); err != nil {
		return err
	}
	pending, err := db.Pending(ctx)
	if err != nil {
		return err
	}
	return work(db, pending)
}

// withAdmin turns a function that needs an [ops.Admin] into a command's run function. The Admin can use the broker
// only if the broker's URL is set.
func withAdmin(run func(context.Context, *call, *ops.Admin) error) runFunc {
	return func(ctx context.Context, c *call) error {
		dialer, err := c.dialer()
		if err != nil && c.Getenv(envBrokerURL) != "" {
			return err
		}
		return c.withDatabase(ctx, func(db *msgdb.DB) error {
			a := ops.New(ops.Config{DB: db, Broker: dialer, Log: c.log})
			defer a.Close()
			return run(ctx, c, a)
		})
	}
}

// withBroker is [withAdmin] for a command that requires the broker.
func withBroker(run func(context.Context, *call, *ops.Admin) error) runFunc {
	return func(ctx context.Context, c *call) error {
		if _, err := c.brokerURL(); err != nil {
			return err
		}
		return withAdmin(run)(ctx, c)
	}
}

// requireDomain fails immediately if the broker is unavailable or does not have the topic's domain. The upstream
// and consumer packages would wait instead, which is right for a service but not for a command.
func (c *call) requireDomain(ctx context.Context, topic string) (*broker.Dialer, error) {
	dialer, err := c.dialer()
	if err != nil {
		return nil, err
	}
	link := dialer.Link("cli")
	defer link.Close()
	exchange := topology.Exchange{Name: wire.DomainOf(topic).Messages(), Kind: amqp.ExchangeDirect}
	switch exists, err := exchange.Exists(ctx, link); {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", envBrokerURL, err)
	case !exists:
		return nil, fmt.Errorf("unknown topic %q; %s", topic, declareRemedy)
	}
	return dialer, nil
}

// storedTopic returns a topic with its adopted names. Sending and consuming do not require the message DB, so
// without that database the topic gets Backstop's default names.
func (c *call) storedTopic(ctx context.Context, name string) *msgdb.Topic {
	var topics []*msgdb.Topic
	if c.Getenv(envDatabaseURL) != "" {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		err := c.withDatabase(ctx, func(db *msgdb.DB) (err error) {
			topics, err = db.Topics(ctx, name)
			return err
		})
		if err != nil {
			c.log.WarnContext(ctx, "cannot look up the topic's adopted exchange and queues; using the default names", "error", err)
		}
	}
	if len(topics) == 0 {
		return &msgdb.Topic{Name: name}
	}
	return topics[0]
}
