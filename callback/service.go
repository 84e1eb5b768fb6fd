// Package callback is the compensation service. It stores receipts and compares checks with them. It opens a case
// for each message that a group has not handled, and gets that message resent. "backstop serve" runs the service,
// and a Go program can embed it instead.
//
// Any number of replicas may run on one message DB.
package callback

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	imsgdb "github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/telemetry"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/internal/wire/rpc"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/topology"
)

const (
	day = 24 * time.Hour
	// drainTimeout is how long work in progress may continue after Run's context has ended.
	drainTimeout = 5 * time.Second
)

// Config configures a [Service]. BrokerURL and DB are required.
type Config struct {
	// BrokerURL is an amqp:// or amqps:// URL. For a cluster, give several URLs separated by commas.
	BrokerURL string
	// TLS is used for amqps. By default it is built from the URL's cacertfile, certfile and keyfile parameters.
	TLS *tls.Config
	// DB is the message DB. It must already be migrated.
	DB *msgdb.DB
	// Spec is added to the message DB when the service starts, and all replicas read it from there. The settings of
	// its topics replace the stored ones, but a Spec never removes anything.
	//
	// A Spec also never undoes an adoption, and never returns a topic to earlier adopted names or to an earlier
	// Upstream, Manual, KeyFrom, TTL or NoReceipts. The service logs a warning instead. Run "backstop topology
	// apply" to make such a change.
	//
	// [Service.Reload] changes the upstreams and adds topics while the service runs.
	Spec topology.Spec
	// Grace is how long the service waits before it resends a message, once it has found that the message is no
	// longer in the group's queue. A late success or hold event can arrive in this time. The default is 3 s, and
	// the range is 1 s to 1 h.
	Grace time.Duration
	// Horizon is how far back reconciling looks, and how long a case may stay open. Receipts and closed cases are
	// kept for Horizon plus the longest CheckAfter that any topic has had. The default is 7 days, and the range is
	// 1 min to 365 days.
	Horizon time.Duration
	// NoBreaker turns off the circuit breaker. By default, resends to a group that fails most of its messages are
	// paused until it handles a probe (a trial resend). Use the same value on all replicas.
	NoBreaker bool
	// Webhook is notified of dead cases and paused groups. Use the same value on all replicas.
	Webhook Webhook
	// Log defaults to [slog.Default].
	Log *slog.Logger
	// MeterProvider and TracerProvider default to OpenTelemetry's global ones.
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
}

// Service is one replica of the callback service.
type Service struct {
	cfg        Config
	db         *imsgdb.DB
	log        *slog.Logger
	dialer     *broker.Dialer
	publishers *broker.Publishers
	transport  *http.Transport
	meter      telemetry.Meter
	counters   counters
	tracer     trace.Tracer

	started              atomic.Bool
	connections          sharedConnections
	declaring, resending *lifecycle.Loop
	// repair asks for a round of declaring, and lost says that such a round has found a lost queue.
	repair, lost chan struct{}
	// declared holds the layouts that the last round declared.
	declared atomic.Pointer[[]*itopology.Layout]
	// bundlesDue says that some bundles can be opened.
	bundlesDue chan struct{}
	// waitingDue ends the wait between two polls for waiting cases.
	waitingDue chan struct{}
	looks      looks
	unsaved    unsavedCounts
	reported   reportedIncidents
	// specAdded is closed once the spec is stored in the message DB.
	specAdded chan struct{}
	// upstreams is replaced as a whole, under reloading.
	upstreams atomic.Pointer[upstreamClients]
	reloading sync.Mutex

	mu      sync.Mutex
	intakes map[wire.Domain]*intake
}

// New validates cfg and returns a Service. It opens no connections; [Service.Run] does that.
func New(cfg Config) (*Service, error) {
	var errs settings.Errors
	dialer, err := broker.NewDialer(cfg.BrokerURL, cfg.TLS)
	errs.Add(err)
	errs.Add(cfg.Spec.Validate())
	if cfg.DB == nil {
		errs.Add(errors.New("DB is nil; open the message DB with msgdb.Open"))
	}
	settings.Default(&errs, "Grace", &cfg.Grace, 3*time.Second, 2*wire.HoldEvery, time.Hour)
	settings.Default(&errs, "Horizon", &cfg.Horizon, 7*day, time.Minute, 365*day)
	cfg.Webhook.setDefaults(&errs)
	if err := errs.Err("callback"); err != nil {
		return nil, err
	}
	cfg.Spec, cfg.Log = cfg.Spec.WithDefaults(), cmp.Or(cfg.Log, slog.Default())

	s := &Service{
		cfg: cfg, db: imsgdb.From(cfg.DB), log: cfg.Log, dialer: dialer,
		publishers: dialer.Publishers("callback", cfg.Log),
		transport:  rpc.NewTransport(),
		declaring:  lifecycle.NewLoop("declare the topology", cfg.Log),
		resending:  lifecycle.NewLoop("read the message DB", cfg.Log),
		repair:     make(chan struct{}, 1),
		lost:       make(chan struct{}, 1),
		bundlesDue: make(chan struct{}, 1),
		waitingDue: make(chan struct{}, 1),
		reported:   reportedIncidents{at: map[imsgdb.Incident]time.Time{}},
		intakes:    map[wire.Domain]*intake{},
		specAdded:  make(chan struct{}),
		meter:      telemetry.NewMeter(cfg.MeterProvider, "callback"),
		tracer:     tracing.Tracer(cfg.TracerProvider, "callback"),
	}
	s.counters = newCounters(s.meter)
	s.declared.Store(new([]*itopology.Layout))
	s.upstreams.Store(&upstreamClients{})
	s.setUpstreams(cfg.Spec.Upstreams, nil)
	return s, nil
}

// Run declares the topology and serves until ctx ends. It then finishes the work in progress and returns nil. If a
// server is unavailable, Run logs that and waits for it. Run may be called only once.
//
// Run returns an error at once if a service with a different message DB is using one of the Spec's domains on the
// same vhost, because each would get only a part of the receipts.
//
// Run does not resend stuck cases. A job does that, so pass [Service.Jobs] to a scheduler.
func (s *Service) Run(ctx context.Context) error {
	if s.started.Swap(true) {
		return errors.New("callback: Run was called twice; make a new Service")
	}
	stopPublishers := s.publishers.Start()
	s.connections.open(func() {
		stopPublishers(time.Second)
		s.transport.CloseIdleConnections()
	})
	defer s.connections.leave()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	work, abort := lifecycle.Linger(ctx, drainTimeout)
	defer abort()

	var workers sync.WaitGroup
	workers.Go(func() { s.watchGates(ctx) })
	workers.Go(func() { s.keepOpeningBundles(ctx) })
	workers.Go(func() { s.updateBreakers(ctx) })
	workers.Go(func() { s.sampleGauges(ctx) })
	workers.Go(func() { s.callWebhook(ctx, work) })
	workers.Go(func() { s.resendWaiting(ctx, work) })
	workers.Go(func() { s.releaseBlocked(ctx) })
	workers.Go(func() { s.watchScheduled(ctx) })
	workers.Go(func() { s.watchPolicies(ctx) })
	workers.Go(func() { s.reconcileLosses(ctx) })
	err := s.keepDeclared(ctx, func(d wire.Domain) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.intakes[d] == nil {
			in := newIntake(s, d, d.Callback())
			s.intakes[d] = in
			workers.Go(func() { in.run(ctx, work) })
			workers.Go(func() { s.sendScheduled(ctx, work, d, in.scheduled) })
		}
	})
	stop()
	workers.Wait()
	return err
}

// Ready returns nil if the topology is declared, the broker and the message DB respond, and every domain's callback
// queue is being read. Otherwise it returns the reason.
func (s *Service) Ready() error {
	errs := []error{s.declaring.Err(), s.resending.Err()}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range s.intakes {
		errs = append(errs, in.reading.Err(), in.storing.Err())
	}
	return errors.Join(errs...)
}

func (s *Service) policy(g *imsgdb.Group) cases.Policy { return g.Policy(s.cfg.Grace, s.cfg.Horizon) }
