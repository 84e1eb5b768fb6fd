// Package doctor holds the checks of "backstop doctor". They change nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/msgdb"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// connectTimeout limits the first call to each server.
const connectTimeout = 10 * time.Second

// Config tells [Run] where the system is, and how the command describes a change.
type Config struct {
	File string
	// Domains limits the checks to some domains, and the tokens that are needed to those of their upstreams.
	Domains        itopology.Domains
	Getenv         func(string) string
	OpenDatabase   func() (*msgdb.DB, error)
	NewDialer      func() (*broker.Dialer, error)
	DescribeChange func(itopology.Change) string
}

// severity is the result of a check.
type severity string

const (
	healthy severity = "ok"
	// warning is for a state that an operator chose, or that is not urgent.
	warning severity = "warning"
	problem severity = "problem"
	// skipped means that an earlier problem prevented the check.
	skipped severity = "skipped"
)

// Finding is one line of the doctor's report.
type Finding struct {
	Check  string   `json:"check"`
	Status severity `json:"status"`
	Detail string   `json:"detail"`
	Remedy string   `json:"remedy,omitempty"`
}

// findings collects the findings of one check.
type findings []Finding

func (e *findings) add(status severity, remedy, format string, args ...any) {
	*e = append(*e, Finding{Status: status, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

// doctor holds the results of the checks so far. A field is nil if its check failed or has not run.
type doctor struct {
	Config
	// cfg has only the chosen domains, and wholeSpec has all of the file's.
	cfg       *config.Config
	wholeSpec topology.Spec
	hasTokens bool
	db        *msgdb.DB
	// topics and migrated are set once the message DB can be read.
	topics   []*msgdb.Topic
	migrated bool
	link     *broker.Link
	// unsafeToPrune has the domains in which the file lacks a topic or a group that may be in use.
	unsafeToPrune map[wire.Domain]bool
}

// Run runs every check and passes each finding to report. It returns an error if it finds a problem.
func Run(ctx context.Context, cfg Config, report func(Finding) error) error {
	d := &doctor{Config: cfg}
	defer d.close()
	problems := 0
	for _, check := range []struct {
		name string
		// run returns the text to report if it adds no finding, or "" if the check does not apply.
		run func(context.Context, *findings) (string, error)
	}{
		{"file", d.checkFile}, {"database", d.checkDatabase}, {"migrations", d.checkMigrations}, {"broker", d.checkBroker},
		{"topology", d.checkTopology}, {"service", d.checkService}, {"consumers", d.checkConsumers},
		{"parked", d.checkParked}, {"cases", d.checkCases}, {"senders", d.checkSenders}, {"upstreams", d.checkUpstreams},
		{"reconcile", d.checkReconcile}, {"incidents", d.checkIncidents}, {"outboxes", d.checkOutboxes},
	} {
		var e findings
		okText, err := check.run(ctx, &e)
		need, unmet := errors.AsType[needError](err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case unmet:
			e.add(skipped, "", "%v", need)
		case err != nil:
			e.add(problem, "run the command again; if the error remains, check the server's log", "%v", err)
		case len(e) == 0 && okText != "":
			e.add(healthy, "", "%s", okText)
		}
		for _, f := range e {
			f.Check = check.name
			if f.Status == problem {
				problems++
			}
			if err := report(f); err != nil {
				return err
			}
		}
	}
	if problems > 0 {
		return fmt.Errorf("problems found: %d", problems)
	}
	return nil
}

func (d *doctor) close() {
	if d.db != nil {
		_ = d.db.Close()
	}
	if d.link != nil {
		d.link.Close()
	}
}

// needError names a missing prerequisite of a check.
type needError string

func (e needError) Error() string { return "this check needs " + string(e) }

func (d *doctor) needDatabase() error {
	if !d.migrated {
		return needError("a migrated message DB")
	}
	return nil
}

func (d *doctor) needServers() error {
	if d.link == nil {
		return needError("the broker")
	}
	return d.needDatabase()
}

func (d *doctor) checkFile(_ context.Context, e *findings) (string, error) {
	// If only tokens are missing, the topology can still be compared.
	cfg, _ := config.Load(d.File, config.Options{Getenv: d.Getenv, SkipTokens: true})
	opts := config.Options{Getenv: d.Getenv, SkipTokens: len(d.Domains) > 0}
	if cfg != nil {
		for _, u := range d.Domains.Spec(cfg.Spec).Upstreams {
			opts.UpstreamTokens = append(opts.UpstreamTokens, u.Name)
		}
	}
	if withTokens, err := config.Load(d.File, opts); err == nil {
		cfg, d.hasTokens = withTokens, true
	} else {
		for line := range strings.Lines(err.Error()) {
			e.add(problem, "", "%s", strings.TrimSpace(line)) // each line includes its remedy
		}
	}
	if cfg != nil {
		d.cfg, d.wholeSpec = cfg.WithSpec(d.Domains.Spec(cfg.Spec)), cfg.Spec
		for _, conflict := range d.cfg.Conflicts {
			e.add(warning, conflict.Remedy, "%s", conflict.Detail)
		}
	}
	return d.File + " is valid", nil
}

func (d *doctor) checkDatabase(ctx context.Context, e *findings) (string, error) {
	db, err := d.OpenDatabase()
	if err != nil {
		e.add(problem, "", "%v", err)
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := db.Ping(ctx); err != nil {
		e.add(problem, "check BACKSTOP_DATABASE_URL, and that PostgreSQL is running and reachable from this machine", "%v", err)
		return "", db.Close()
	}
	d.db = db
	return "the message DB is reachable", nil
}

func (d *doctor) checkMigrations(ctx context.Context, e *findings) (string, error) {
	if d.db == nil {
		return "", needError("the message DB")
	}
	pending, err := d.db.Pending(ctx)
	if err != nil {
		return "", err
	}
	if len(pending) > 0 {
		e.add(problem, `run "backstop migrate", or check BACKSTOP_DATABASE_SCHEMA`,
			"schema %s has pending migrations: %s", d.db.Schema(), strings.Join(pending, ", "))
		return "", nil
	}
	d.topics, err = d.Domains.Stored(ctx, d.db)
	d.migrated = err == nil
	return "schema " + d.db.Schema() + " is up to date", err
}

func (d *doctor) checkBroker(ctx context.Context, e *findings) (string, error) {
	dialer, err := d.NewDialer()
	if err != nil {
		e.add(problem, "", "%v", err)
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	link := dialer.Link("doctor")
	if err := link.Do(ctx, func(*amqp.Channel) error { return nil }); err != nil {
		link.Close()
		e.add(problem, "check BACKSTOP_AMQP_URL, and that RabbitMQ is running and reachable from this machine",
			"%s", wire.CleanCause(err.Error()))
		return "", nil
	}
	d.link = link
	return "the broker is reachable", nil
}
