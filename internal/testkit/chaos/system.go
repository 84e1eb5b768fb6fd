package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cli/devstack"
	"github.com/backstopmq/backstop/upstream"
)

// The system's timers are short, so that many recoveries fit in a minute.
const (
	checkAfter = 2 * time.Second
	grace      = 2 * time.Second
	sweepEvery = 2 * time.Second

	configuration = `
upstreams:
  shop: {url: "${SHOP_URL}", token_env: SHOP_TOKEN, timeout: 2s}
outboxes:
  shop: {url_env: SHOP_DATABASE_URL, retention: "${OUTBOX_RETENTION:-1d}"}
x-topic: &topic
  groups: [%s, {name: partner, http: {url: "${PARTNER_URL}", secret_env: PARTNER_SECRET, rate: 2000, timeout: 10s}}]
  check_after: %v
  max_resends: 5 # few, so that a fault that wrongly uses attempts shows as a dead case
  backoff: {first: 2s, factor: 2, max: 8s}
topics:
  %s: {<<: *topic, upstream: shop, pack: true}
  %s: {<<: *topic}
  ` + shippedTopic + `: {<<: *topic}
grace: %v
horizon: ${HORIZON:-7d}
scheduler: {lease: 5s}
`
	// By default, RabbitMQ waits 180 s before it retries moving a check or dead letter that was not confirmed.
	brokerAdvanced = `[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].`
)

// The servers that a link can connect to.
const (
	toBroker     = "broker"
	toBusinessDB = "business DB"
	toMessageDB  = "message DB"
	toShop       = "shop"
	toPartner    = "partner"
)

const replicas = 2

func roles() []string { return append([]string{serveRole, shopRole}, everyGroup()...) }

func serversOf(role string) []string {
	switch role {
	case serveRole:
		return []string{toBroker, toMessageDB, toShop, toBusinessDB, toPartner}
	case partnerRole:
		return []string{toBusinessDB}
	}
	return []string{toBroker, toBusinessDB}
}

// system is the servers and processes of one run.
type system struct {
	options
	*narrator
	dir   string // the configuration and the logs
	token string // of the resend endpoint
	// fail ends the run.
	fail context.CancelCauseFunc

	nodes     []*devstack.Broker
	cluster   *devstack.Cluster // nil with one node
	databases map[string]server
	urls      map[string]string
	replicas  []*replica
	java      *javaRoles // nil with the Go client

	// The suite's own connections have no faults. Their links only follow a failover.
	ownLinks  map[string]*link
	business  businessDB
	messageDB *sql.DB
	broker    *broker.Link

	closers []func()
}

func (s *system) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *system) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

// start returns once every process is ready and orders are coming in.
func (s *system) start(ctx context.Context) error {
	if err := s.startServers(ctx); err != nil {
		return err
	}
	if err := s.connect(ctx); err != nil {
		return err
	}
	if err := s.prepareJava(); err != nil {
		return err
	}
	if err := s.addReplicas(); err != nil {
		return err
	}
	for _, stage := range [][]string{{serveRole}, everyGroup(), {shopRole}} {
		starting := s.of(stage...)
		for _, r := range starting {
			if err := r.start(); err != nil {
				return err
			}
		}
		if err := await(ctx, startPatience, func(ctx context.Context) error { return ready(ctx, starting) }); err != nil {
			return err
		}
		if s.noCallback && stage[0] == serveRole { // serve has declared the topology; stop it before the first order
			for _, r := range starting {
				r.kill()
			}
			s.replicas = s.of(append(everyGroup(), shopRole)...)
		}
	}
	return nil
}

func (s *system) startServers(ctx context.Context) error {
	cfg := devstack.Config{
		BrokerAdvanced: brokerAdvanced,
		Log:            slog.New(slog.NewTextHandler(s.narrator, &slog.HandlerOptions{Level: slog.LevelError})),
	}
	var (
		g                   errgroup.Group
		mysql               *devstack.MySQL
		postgres, messageDB *devstack.Database
	)
	g.Go(func() (err error) {
		if s.db == onMySQL {
			mysql, err = devstack.StartMySQL(ctx, cfg)
		} else {
			postgres, err = devstack.StartDatabase(ctx, cfg)
		}
		return err
	})
	g.Go(func() (err error) {
		messageDB, err = devstack.StartDatabase(ctx, cfg)
		return err
	})
	err := errors.Join(s.startBroker(ctx, cfg), g.Wait())
	s.databases = map[string]server{}
	add := func(name, address string, db server) {
		s.databases[name], s.urls[name] = db, address
		s.closeLater(db)
		s.onClose(func() { s.keepLog(name, db) })
	}
	if messageDB != nil {
		add(toMessageDB, messageDB.URL(), &primary{messageDB})
	}
	if postgres != nil {
		add(toBusinessDB, postgres.URL(), &primary{postgres})
	}
	if mysql != nil {
		address, invalid := mysqlURL(mysql.DSN())
		add(toBusinessDB, address, mysql)
		err = errors.Join(err, invalid)
	}
	for i, node := range s.nodes {
		s.onClose(func() { s.keepLog(fmt.Sprint(toBroker, " ", i), node) })
	}
	return err
}

// keepLog copies a server's log next to the processes' logs, before the server is removed.
func (s *system) keepLog(name string, of server) {
	log, err := os.ReadFile(of.LogFile())
	kept := filepath.Join(s.dir, strings.ReplaceAll(name, " ", "-")+".log")
	if err := errors.Join(err, os.WriteFile(kept, log, 0o600)); err != nil {
		s.say("while cleaning up: %v", err)
	}
}

func (s *system) startBroker(ctx context.Context, cfg devstack.Config) (err error) {
	if s.options.cluster {
		if s.cluster, err = devstack.StartCluster(ctx, cfg); err == nil {
			s.nodes, s.urls[toBroker] = s.cluster.Nodes, s.cluster.URL()
			s.closeLater(s.cluster)
		}
		return err
	}
	node, err := devstack.StartBroker(ctx, cfg)
	if err == nil {
		s.nodes, s.urls[toBroker] = []*devstack.Broker{node}, node.URL()
		s.closeLater(node)
	}
	return err
}

func (s *system) closeLater(c io.Closer) { s.onClose(func() { s.closeNow(c) }) }

func (s *system) closeNow(c io.Closer) {
	if err := c.Close(); err != nil {
		s.say("while cleaning up: %v", err)
	}
}

func (s *system) connect(ctx context.Context) error {
	dialer, err := broker.NewDialer(s.urls[toBroker], nil)
	if err != nil {
		return err
	}
	s.broker = dialer.Link("chaos")
	s.onClose(s.broker.Close)
	s.ownLinks = map[string]*link{}
	for name := range s.databases {
		if s.ownLinks[name], err = newLink(s.urls[name]); err != nil {
			return err
		}
		s.onClose(s.ownLinks[name].close)
	}
	if s.messageDB, err = sql.Open("pgx", s.ownLinks[toMessageDB].url); err != nil {
		return err
	}
	s.closeLater(s.messageDB)
	if s.business, err = openBusiness(s.ownLinks[toBusinessDB].url, 0); err != nil {
		return err
	}
	s.closeLater(s.business)
	for _, statement := range tables() {
		if _, err := s.business.ExecContext(ctx, s.business.sql(statement)); err != nil {
			return err
		}
	}
	return errors.Join(upstream.Migrate(ctx, s.business.DB), consumer.Migrate(ctx, s.business.DB))
}

func (s *system) prepareJava() (err error) {
	if s.client != javaClient {
		return nil
	}
	if s.java, err = newJavaRoles(s.javaTarget, s.dir); err != nil {
		return err
	}
	return s.java.train(role{Role: shopRole, BrokerURL: s.urls[toBroker], DatabaseURL: s.urls[toBusinessDB], Token: s.token})
}

func (s *system) addReplicas() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	config := filepath.Join(s.dir, "backstop.yaml")
	text := fmt.Sprintf(configuration, strings.Join(groups, ", "), checkAfter, loadedTopic, storedTopic, grace)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return err
	}
	for server, role := range map[string]string{toShop: shopRole, toPartner: partnerRole} {
		balancer := httptest.NewServer(s.balancer(role))
		s.onClose(balancer.Close)
		s.urls[server] = balancer.URL
	}
	family, err := newFamily()
	if err != nil {
		return err
	}
	s.onClose(family.close)

	for _, role := range roles() {
		for i := range replicas {
			r := &replica{role: role, name: fmt.Sprint(role, "-", i+1), links: map[string]*link{}, family: family, crashed: s.fail}
			if r.log, err = os.Create(filepath.Join(s.dir, r.name+".log")); err != nil {
				return err
			}
			s.closeLater(r.log)
			for _, server := range serversOf(role) {
				if r.links[server], err = newLink(s.urls[server]); err != nil {
					return err
				}
				s.onClose(r.links[server].close)
			}
			r.command = func(life int) *exec.Cmd {
				if s.java != nil && role != serveRole && role != partnerRole {
					return s.java.command(s.part(r, i, life))
				}
				cmd := exec.Command(self)
				if role == serveRole {
					cmd = exec.Command(s.backstop, "serve", "--config", config, "--listen", "127.0.0.1:0")
				}
				cmd.Env = s.environment(r, i, life)
				return cmd
			}
			s.onClose(r.kill)
			s.replicas = append(s.replicas, r)
		}
	}
	return nil
}

// environment returns the complete environment of a process. It inherits no variables.
func (s *system) environment(r *replica, index, life int) []string {
	env := []string{"GOMAXPROCS=1"} // with more processes than cores, extra threads only waste CPU time
	if s.soak {
		env = append(env, censusSetting, "HORIZON="+soakHorizon.String(), "OUTBOX_RETENTION="+soakOutboxRetention.String())
	}
	if r.role == serveRole {
		return append(env, "BACKSTOP_AMQP_URL="+r.links[toBroker].url, "BACKSTOP_DATABASE_URL="+r.links[toMessageDB].url,
			"SHOP_URL="+r.links[toShop].url, "SHOP_TOKEN="+s.token, "SHOP_DATABASE_URL="+r.links[toBusinessDB].url,
			"PARTNER_URL="+r.links[toPartner].url, "PARTNER_SECRET="+partnerSecret)
	}
	text, _ := json.Marshal(s.part(r, index, life)) // strings and numbers cannot fail
	return append(env, roleVariable+"="+string(text))
}

// part returns the configuration of one life of a replica.
func (s *system) part(r *replica, index, life int) role {
	part := role{
		Role: r.role, Life: fmt.Sprint(r.name, ".", life), Token: s.token,
		DatabaseURL: r.links[toBusinessDB].url,
		Seed:        s.seed<<16 + uint64(life*replicas+index), Rate: float64(s.rate) / replicas,
		NoInbox: s.noInbox, NoOrdering: s.noOrdering, NoSQLSends: s.noCallback, OnePool: index == 0,
	}
	if link := r.links[toBroker]; link != nil {
		part.BrokerURL = link.url
	}
	if s.soak {
		part.InboxRetention, part.OutboxRetention = soakInboxRetention, soakOutboxRetention
	}
	return part
}

// balancer sends calls to a role's replicas in turn, even if a replica is down. It answers 502 for one that is slow.
func (s *system) balancer(role string) http.Handler {
	var turn atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		address := s.of(role)[turn.Add(1)%replicas].address()
		if address == "" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
		proxy.ErrorLog = log.New(io.Discard, "", 0)
		ctx, cancel := context.WithTimeout(r.Context(), handlerTimeout)
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})
}

// of returns the replicas of some roles.
func (s *system) of(roles ...string) []*replica {
	return slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool { return !slices.Contains(roles, r.role) })
}

func ready(ctx context.Context, replicas []*replica) error {
	for _, r := range replicas {
		if err := r.call(ctx, http.MethodGet, "/readyz"); err != nil {
			return err
		}
	}
	return nil
}
