// Package ops implements the operator's operations: inspecting keys, cases and jobs, and fixing problems. The CLI,
// the HTTP API and the console all call the same methods.
//
// Inputs and results are plain structs, and users see their JSON names. Text in a result is returned as it was
// stored, so the code that displays it must escape it.
package ops

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/topology"
)

var errNoBroker = errors.New("this operation needs the broker, but no broker URL is set")

// Config says which servers an [Admin] works on.
type Config struct {
	// DB is the message DB, already migrated.
	DB *msgdb.DB
	// Broker may be nil. Operations that need the broker then fail.
	Broker *broker.Dialer
	// Outboxes returns the state of the outboxes that this process publishes. It may be nil.
	Outboxes func() []OutboxState
	// Log defaults to [slog.Default].
	Log *slog.Logger
}

// Admin performs the operations. It is safe for concurrent use.
type Admin struct {
	db  *msgdb.DB
	log *slog.Logger
	// dialer and link are nil without a broker. The link never publishes.
	dialer   *broker.Dialer
	link     *broker.Link
	outboxes func() []OutboxState
}

// New returns an Admin. It does not connect to the broker until an operation needs it.
func New(cfg Config) *Admin {
	a := &Admin{db: cfg.DB, dialer: cfg.Broker, outboxes: cfg.Outboxes, log: cmp.Or(cfg.Log, slog.Default())}
	if a.dialer != nil {
		a.link = a.dialer.Link("admin")
	}
	return a
}

// Close ends the connection to the broker. The message DB stays open.
func (a *Admin) Close() {
	if a.link != nil {
		a.link.Close()
	}
}

// Topology returns the manager of topics and queues. It needs [Config.Broker].
func (a *Admin) Topology() topology.Manager {
	return topology.Manager{DB: a.db, Dialer: a.dialer, Link: a.link, Log: a.log}
}

// NameOutage calls [input.NameOutage]. Use it on the error of any operation before showing it.
func (a *Admin) NameOutage(err error) error { return input.NameOutage(a.db, err) }

// nameBrokerOutage is like [Admin.NameOutage], for the error of a request to the broker.
func nameBrokerOutage(err error) error {
	// The client reports a broken connection as a frame error, and the broker its shutdown as a forced close.
	closed, ok := errors.AsType[*amqp.Error](err)
	lost := errors.Is(err, amqp.ErrClosed) || ok && (closed.Code == amqp.FrameError || closed.Code == amqp.ConnectionForced)
	if errors.Is(err, input.ErrUnavailable) || !lost && !outage.Is(err) {
		return err
	}
	return input.Unavailablef(`the broker is unavailable: %w; check RabbitMQ, or run "backstop doctor"`, err)
}

// SignOut ends a console session on every replica.
func (a *Admin) SignOut(ctx context.Context, session string, expiresAt time.Time) error {
	return a.NameOutage(a.db.SignOut(ctx, session, expiresAt))
}

// SignedOut reports whether a console session has ended.
func (a *Admin) SignedOut(ctx context.Context, session string) (bool, error) {
	ended, err := a.db.SignedOut(ctx, session)
	return ended, a.NameOutage(err)
}

// Progress receives progress reports from a long operation. It may be nil.
type Progress func(done, total int)
