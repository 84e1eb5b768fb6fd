//go:build slow

package upgrade

import (
	"context"
	"fmt"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
)

// A slot is the place of one process. Its name is the process's job and a number.
var (
	groups      = []string{"billing", "shipping"}
	replicas    = []string{"serve-1", "serve-2"}
	senders     = []string{"send-1", "send-2"}
	consumersOf = map[string][]string{"billing": {"billing-1", "billing-2"}, "shipping": {"shipping-1", "shipping-2"}}
)

func TestMain(m *testing.M) {
	// A child becomes the program in its arguments. There is a role for each job only so that the log names it.
	become := func(_ context.Context, args []string) error { return syscall.Exec(args[0], args, os.Environ()) }
	testproc.Serve(testproc.Roles{"serve": become, "send": become, "billing": become, "shipping": become})
	m.Run()
}

// firstFile has only keys that the first release knows.
const firstFile = `
upstreams:
  shop: {url: "${RESEND_URL}", token_env: RESEND_TOKEN}
grace: 1s
scheduler: {jobs: {resend-stuck: 300ms}}
x-quick: &quick {groups: [billing, shipping], check_after: 500ms, backoff: {first: 200ms, factor: 2, max: 2s}}
topics:
  ${DOMAIN}.paid: {<<: *quick, upstream: shop}
  ${DOMAIN}.stored: {<<: *quick}
  ${DOMAIN}.imported: {<<: *quick}
`

// The tables of the groups have no unique key, so that a second effect shows as a second row.
const tables = `
	CREATE TABLE shop AS SELECT true AS open;
	CREATE TABLE orders (
		key text PRIMARY KEY, cents integer, trouble text, way text, sent_by text, at timestamptz DEFAULT clock_timestamp());
	CREATE TABLE rollbacks (key text, sent_by text, at timestamptz DEFAULT clock_timestamp());
	CREATE TABLE billing (key text, cents integer, attempt integer, handled_by text, loaded_by text);
	CREATE TABLE shipping (LIKE billing)`

// system is a deployment of real processes. It uses backstoptest only for its names, its clean-up and its waits.
type system struct {
	*backstoptest.System
	t            *testing.T
	domain, file string

	mu    sync.Mutex // for the load balancer, which reads slots
	slots map[string]*process
}

type process struct {
	*testproc.Process
	// name is the release and the slot, and address is where the process listens, if it does.
	name, address string
}

// newSystem returns a system with the shop's tables, in which Backstop has never run.
func newSystem(t *testing.T) *system {
	t.Helper()
	s := &system{System: backstoptest.New(t, backstoptest.Config{}), t: t, slots: map[string]*process{}}
	s.domain, s.file = s.Topic("orders"), filepath.Join(t.TempDir(), "backstop.yaml")
	s.StopCallback()
	business := s.text(`SELECT current_schema()`)
	s.exec(fmt.Sprintf(`DROP SCHEMA %s, %s CASCADE; CREATE SCHEMA %[2]s;`, s.MessageDB.Schema, business) + tables)
	// backstoptest deletes the queues of the stored topics, which it can read only from today's tables.
	messageDB := dbtest.Open(t, s.MessageDB)
	t.Cleanup(func() { check(t, messageDB.Migrate(context.Background())) })

	t.Setenv("BACKSTOP_DATABASE_SCHEMA", s.MessageDB.Schema)
	t.Setenv("SHOP_DATABASE_URL", s.DatabaseURL)
	t.Setenv("RESEND_URL", s.Spec.Upstreams[0].URL)
	t.Setenv("RESEND_TOKEN", s.Token)
	s.deploy(firstFile)
	s.balanceResends()
	return s
}

// deploy replaces backstop.yaml for all replicas.
func (s *system) deploy(content string) {
	s.t.Helper()
	check(s.t, os.WriteFile(s.file+".new", []byte(strings.ReplaceAll(content, "${DOMAIN}", s.domain)), 0o600))
	check(s.t, os.Rename(s.file+".new", s.file))
}

// balanceResends passes the resend calls to the senders in turn. A call to a stopped sender fails with status 502.
func (s *system) balanceResends() {
	var calls int
	s.ServeResend(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		s.mu.Lock()
		defer s.mu.Unlock()
		calls++
		if p := s.slots[senders[calls%len(senders)]]; p != nil {
			r.SetURL(&url.URL{Scheme: "http", Host: p.address})
		}
	}})
}

var listenAddress = regexp.MustCompile(`address=(\S+)`)

// start runs a release in a slot, and waits until it is ready. It first stops the slot's process, if there is one.
func (s *system) start(slot string, r release) {
	s.t.Helper()
	if previous := s.slots[slot]; previous != nil {
		previous.Signal(syscall.SIGTERM)
		if status := previous.Wait(); status != 0 {
			s.t.Fatalf("%s ended with status %d", previous.name, status)
		}
	}
	p := &process{name: r.name + "-" + slot}
	s.t.Logf("starting %s", p.name)
	job, _, _ := strings.Cut(slot, "-")
	if job == "serve" {
		p.Process = testproc.Start(s.t, job, r.backstop, "serve", "--config", s.file, "--listen", "127.0.0.1:0")
	} else {
		p.Process = testproc.Start(s.t, job, r.shop, p.name, s.domain, job)
	}
	if job == "serve" || job == "send" {
		p.address = listenAddress.FindStringSubmatch(p.WaitForLine("msg=listening"))[1]
	}
	s.mu.Lock()
	s.slots[slot] = p
	s.mu.Unlock()
	p.WaitForLine("msg=ready")
}

// backstop runs a command of a release, and returns its output.
func (s *system) backstop(r release, args ...string) string {
	s.t.Helper()
	return run(s.t, append(append([]string{r.backstop}, args...), "--config", s.file)...)
}

func (s *system) exec(statements string) {
	s.t.Helper()
	_, err := s.DB.ExecContext(s.t.Context(), statements)
	check(s.t, err)
}

// text returns the one value of a query. In the query, the schema msgdb stands for the message DB.
func (s *system) text(query string, args ...any) (value string) {
	s.t.Helper()
	query = strings.ReplaceAll(query, "msgdb.", s.MessageDB.Schema+".")
	check(s.t, s.DB.QueryRowContext(s.t.Context(), query, args...).Scan(&value))
	return value
}

func (s *system) now() string { return s.text(`SELECT clock_timestamp()::text`) }

// some describes the rows of a query with one column. It returns "" if there are none.
func (s *system) some(query string, args ...any) string {
	s.t.Helper()
	return s.text(`SELECT coalesce(count(*) || ', such as ' || min(value), '') FROM (`+query+`) AS found (value)`, args...)
}

// awaitSome waits until a query has a row.
func (s *system) awaitSome(what, query string, args ...any) {
	s.t.Helper()
	s.WaitFor(what, func() error {
		if s.some(query, args...) == "" {
			return fmt.Errorf("there is none for %q", args)
		}
		return nil
	})
}

// awaitNone waits until a query has no row.
func (s *system) awaitNone(what, query string, args ...any) {
	s.t.Helper()
	s.WaitFor(what, func() error {
		if left := s.some(query, args...); left != "" {
			return fmt.Errorf("still waiting for %s", left)
		}
		return nil
	})
}
