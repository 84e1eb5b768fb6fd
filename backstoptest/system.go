// Package backstoptest gives a test a temporary Backstop system on a real RabbitMQ and a real PostgreSQL: a running
// callback service, a database schema for the test's own tables, and domains that no other test uses.
//
// BACKSTOP_AMQP_URL and BACKSTOP_DATABASE_URL must name the servers. To start private servers and set both, run
//
//	backstop dev -- go test ./...
package backstoptest

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	imsgdb "github.com/backstopmq/backstop/internal/msgdb"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/topology"
)

// Config describes a test's system. Only Topics is required.
type Config struct {
	// Topics use their production names, but the test must send and consume with the names from [System.Topic]. If
	// a topic's Upstream is not empty, its resends go to [System.ServeResend]. To keep tests fast, CheckAfter
	// defaults to 1 s, MaxResends to 5 and the back-off to a fixed 500 ms.
	Topics []topology.Topic
	// Upstream sets Timeout, Rate and Batch for resend calls. Timeout defaults to 5 s.
	Upstream topology.Upstream
	// Grace and Horizon are the callback service's settings, except that Grace defaults to 2 s.
	Grace, Horizon time.Duration
	// BrokerURL and DatabaseURL default to the two environment variables.
	BrokerURL, DatabaseURL string
	// MySQL puts [System.DB] on MySQL or MariaDB, in a new database. MySQLDSN names the server, and defaults to
	// BACKSTOP_MYSQL_DSN, which "backstop dev --mysql" sets. The message DB stays on PostgreSQL.
	MySQL    bool
	MySQLDSN string
	// Log, if set, receives a copy of everything that the system writes to the test's log.
	Log io.Writer
}

// System is the Backstop system of one test. It stops when the test ends. If a method fails, it fails the test.
type System struct {
	// BrokerURL, Token, DB and Log are the settings for the test's upstreams and consumers.
	BrokerURL, Token string
	// DB is for the test's own tables. Its schema already contains the outbox and the inbox.
	DB *sql.DB
	// DatabaseURL connects to the same schema as DB. With [Config.MySQL] it is a DSN of go-sql-driver/mysql.
	DatabaseURL string
	// Log writes to the test's log.
	Log *slog.Logger

	// MessageDB and Spec are the callback service's database and topology.
	MessageDB msgdb.Config
	Spec      topology.Spec

	t      testing.TB
	cfg    Config
	id     string
	db     *imsgdb.DB
	link   *broker.Link
	resend atomic.Pointer[http.Handler]

	mu       sync.Mutex
	replicas []func()
}

// New starts a system with one replica of the callback service, and returns once the topics are declared.
func New(t testing.TB, cfg Config) *System {
	t.Helper()
	cfg.BrokerURL = cmp.Or(cfg.BrokerURL, os.Getenv("BACKSTOP_AMQP_URL"))
	cfg.DatabaseURL = cmp.Or(cfg.DatabaseURL, os.Getenv("BACKSTOP_DATABASE_URL"))
	if cfg.BrokerURL == "" || cfg.DatabaseURL == "" {
		t.Fatal(`BACKSTOP_AMQP_URL or BACKSTOP_DATABASE_URL is not set; run the tests as "backstop dev -- go test ./..."`)
	}
	cfg.Grace = cmp.Or(cfg.Grace, 2*time.Second)

	s := &System{t: t, cfg: cfg, id: strings.ToLower(rand.Text()[:10]), BrokerURL: cfg.BrokerURL, Token: rand.Text()}
	s.Log = slog.New(slog.NewTextHandler(io.MultiWriter(newTestLog(t), cmp.Or(cfg.Log, io.Discard)), nil))
	s.openDatabases()
	s.openBroker()
	s.Spec = s.spec(s.listen())
	s.StartCallback()
	return s
}

// Topic returns the name of a topic in this system: name, with a suffix on its domain that is unique to the test.
func (s *System) Topic(name string) string {
	domain := string(wire.DomainOf(name))
	return domain + "-" + s.id + name[len(domain):]
}

// ServeResend sets the handler of the resend endpoint that the callback service calls. With a nil handler, which is
// the initial state, the endpoint is down. [System.Upstream] calls ServeResend for you.
func (s *System) ServeResend(h http.Handler) { s.resend.Store(&h) }

func (s *System) listen() string {
	s.ServeResend(nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := *s.resend.Load()
		if h == nil {
			panic(http.ErrAbortHandler) // cuts the connection
		}
		h.ServeHTTP(w, r)
	}))
	s.t.Cleanup(server.Close)
	return server.URL
}

func (s *System) spec(resendURL string) topology.Spec {
	up := s.cfg.Upstream
	up.Name, up.URL, up.Token, up.Timeout = "test", resendURL, s.Token, cmp.Or(up.Timeout, 5*time.Second)
	topics := slices.Clone(s.cfg.Topics)
	for i := range topics {
		t := &topics[i]
		t.Name, t.CheckAfter = s.Topic(t.Name), cmp.Or(t.CheckAfter, time.Second)
		t.MaxResends = cmp.Or(t.MaxResends, new(5))
		t.Backoff = cmp.Or(t.Backoff, topology.Backoff{First: 500 * time.Millisecond, Factor: 1})
		if t.Upstream != "" {
			t.Upstream = up.Name
		}
	}
	return topology.Spec{Upstreams: []topology.Upstream{up}, Topics: topics}
}

func (s *System) openBroker() {
	s.t.Helper()
	dialer, err := broker.NewDialer(s.BrokerURL, nil)
	s.must(err)
	s.link = dialer.Link("test")
	s.t.Cleanup(func() {
		defer s.link.Close()
		ctx := context.Background()
		topics, err := s.db.Topics(ctx)
		for _, l := range itopology.Of(topics) {
			err = cmp.Or(err, l.Remove(ctx, s.link))
		}
		if err != nil {
			s.t.Logf("backstoptest: could not delete the test's queues: %v", err)
		}
	})
}

func (s *System) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// testLog writes lines to the test's log, and drops lines that arrive after the test has ended.
type testLog struct {
	mu sync.Mutex
	t  testing.TB
}

func newTestLog(t testing.TB) *testLog {
	l := &testLog{t: t}
	t.Cleanup(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.t = nil
	})
	return l
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.t == nil {
		return len(p), nil
	}
	return l.t.Output().Write(p)
}
