// Package upstream is the library for services that send messages. It also resends a message when the callback
// service detects that the message was lost.
//
// Create an [Upstream], add a [Topic] for each kind of message, serve [Upstream.ResendHandler] and call
// [Upstream.Run].
package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
)

// Config configures an [Upstream]. Only BrokerURL is required.
type Config struct {
	// BrokerURL is an amqp:// or amqps:// URL, or a comma-separated list of URLs for the nodes of one cluster.
	BrokerURL string
	// TLS configures amqps connections. The default uses the URL's cacertfile, certfile and keyfile parameters.
	TLS *tls.Config
	// Token is the bearer token that the resend endpoint requires. If it is empty, only loopback callers are served.
	Token string
	// DB is the primary server of the business database: PostgreSQL 13, MySQL 8.0, MariaDB 10.6 or later. It must have
	// the table that [Migrate] creates. Only [Topic.SendTx] needs DB.
	DB *sql.DB

	// SendTimeout limits how long [Topic.Send] takes, and how long any send waits for space in the buffer. The
	// default is 30 s.
	SendTimeout time.Duration
	// GuardTimeout is how long a guarded send (see [Topic.SendTx]) waits for the broker before it writes to the
	// outbox instead. The default is 250 ms.
	GuardTimeout time.Duration
	// DrainTimeout is how long Run waits for confirms after its context has ended. The default is 10 s.
	DrainTimeout time.Duration
	Outbox       OutboxConfig

	// OnFailure is called for each failure that cannot be returned to a caller: a failed asynchronous or rapid
	// send, or a failed outbox row. It must not block or send messages.
	OnFailure func(Failure)
	// Log defaults to [slog.Default].
	Log *slog.Logger
	// MeterProvider and TracerProvider default to the global OpenTelemetry providers, which do nothing unless set.
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
}

// Failure describes a message that the broker did not confirm.
type Failure struct {
	Topic, Key string
	Err        error
}

// Stats holds counters that start at [New].
type Stats struct {
	// Failures is the number of messages that were reported to [Config.OnFailure].
	Failures int64
	// Fallbacks is the number of guarded messages that were committed through the outbox.
	Fallbacks int64
	// FailedAfterCommit is the number of messages from [Topic.SendTx] that could not be published right after
	// the COMMIT. They are not lost: the outbox or their check sends them later.
	FailedAfterCommit int64
}

// Upstream sends the messages of one service, and is safe for concurrent use. For each domain (the first segment of
// a topic name) it has one connection, and a buffer of 64 MiB or about 16,000 messages.
type Upstream struct {
	cfg        Config
	publishers *broker.Publishers
	outbox     *outbox // nil without a DB
	meters     meters
	tracer     trace.Tracer

	started                                 atomic.Bool
	failures, fallbacks, failedAfterCommit  atomic.Int64
	failureLog, fallbackLog, afterCommitLog rate.Sometimes

	mu      sync.RWMutex
	sources map[string]source
}

// New validates cfg and returns an Upstream, which does not connect until [Upstream.Run] is called.
func New(cfg Config) (*Upstream, error) {
	var errs settings.Errors
	dialer, err := broker.NewDialer(cfg.BrokerURL, cfg.TLS)
	errs.Add(err)
	settings.Default(&errs, "SendTimeout", &cfg.SendTimeout, 30*time.Second, time.Millisecond, time.Hour)
	settings.Default(&errs, "GuardTimeout", &cfg.GuardTimeout, 250*time.Millisecond, time.Millisecond, time.Minute)
	settings.Default(&errs, "DrainTimeout", &cfg.DrainTimeout, 10*time.Second, time.Millisecond, time.Hour)
	cfg.Outbox.setDefaults(&errs)
	if err := errs.Err("upstream"); err != nil {
		return nil, err
	}
	cfg.Log = cmp.Or(cfg.Log, slog.Default())

	u := &Upstream{cfg: cfg, publishers: dialer.Publishers("upstream", cfg.Log), sources: map[string]source{}}
	u.meters, u.tracer = newMeters(cfg.MeterProvider), tracing.Tracer(cfg.TracerProvider, "upstream")
	u.failureLog.Interval, u.afterCommitLog.Interval, u.fallbackLog.Interval = time.Second, time.Second, 10*time.Second
	if cfg.DB != nil {
		u.outbox = newOutbox(u)
	}
	return u, nil
}

// Run publishes messages and sweeps the outbox until ctx ends. It then waits up to [Config.DrainTimeout] for the
// broker to confirm buffered messages, and returns nil. Run retries during outages, and returns an error only if
// retrying cannot help. Call it only once. Messages that are sent before Run has connected wait in the buffer.
func (u *Upstream) Run(ctx context.Context) error {
	if u.started.Swap(true) {
		return errors.New("upstream: Run was called twice; create a new Upstream")
	}
	stop := u.publishers.Start()
	if u.outbox == nil {
		<-ctx.Done()
		stop(u.cfg.DrainTimeout)
		return nil
	}
	err := u.outbox.run(ctx)
	stop(u.cfg.DrainTimeout)
	u.outbox.markLast(ctx)
	if err != nil {
		return fmt.Errorf("upstream: %w", err)
	}
	return nil
}

// Ready returns nil while the broker accepts this service's messages, and otherwise an error with the reason.
// [Topic.SendTx] works even while Ready fails.
//
// Ready does not check [Config.DB]. While the database is down, SendTx itself fails. If the outbox table is missing
// at the start, [Upstream.Run] returns an error.
func (u *Upstream) Ready() error { return u.publishers.Err() }

// Stats returns the current counters.
func (u *Upstream) Stats() Stats {
	return Stats{Failures: u.failures.Load(), Fallbacks: u.fallbacks.Load(), FailedAfterCommit: u.failedAfterCommit.Load()}
}

// fail reports a failure, and logs at most one failure a second.
func (u *Upstream) fail(f Failure) {
	total := u.count(f)
	u.failureLog.Do(func() { u.cfg.Log.Error("message not sent", "error", f.Err, "failures", total) })
}

// count reports a failure without logging it, and returns the total so far.
func (u *Upstream) count(f Failure) int64 {
	total := u.failures.Add(1)
	if u.cfg.OnFailure != nil {
		u.cfg.OnFailure(f)
	}
	return total
}
