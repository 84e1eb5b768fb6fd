package compat

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/internal/cli"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
)

const (
	// placeholder replaces the random part of a site's schemas and domains in testdata.
	placeholder = "sample"
	tasksSchema = "test_sample_backstop_tasks"
	anyPort     = "127.0.0.1:0"
	callerKey   = "the-key-of-a-caller-in-a-test"
	adminToken  = "the-token-of-an-operator-in-a-test"

	listening      = `msg=listening.* address=(\S+)`
	takingCommands = `msg="taking commands".* address=(\S+)`
	ready          = `msg=(ready)`
)

// site is a system with no topic and no callback service, in which a test runs the real programs.
type site struct {
	*backstoptest.System
	t  *testing.T
	id string
	db *sql.DB
}

func newSite(t *testing.T) *site {
	t.Helper()
	return newSiteOn(t, "postgres")
}

// newSiteOn chooses the dialect of the business database: postgres or mysql.
func newSiteOn(t *testing.T, dialect string) *site {
	t.Helper()
	s := &site{System: backstoptest.New(t, backstoptest.Config{MySQL: dialect == "mysql"}), t: t, db: dbtest.SQL(t)}
	s.id = strings.TrimPrefix(s.Topic("x"), "x-")
	s.StopCallback()
	t.Cleanup(func() {
		s.exec(`DROP SCHEMA IF EXISTS ` + s.own(tasksSchema+", lucky_sample, lucky_sample_backstop") + ` CASCADE`)
	})
	return s
}

// own replaces the placeholder in a text with the site's names, and common does the opposite.
func (s *site) own(text string) string    { return strings.ReplaceAll(text, placeholder, s.id) }
func (s *site) common(text string) string { return strings.ReplaceAll(text, s.id, placeholder) }

func (s *site) exec(statements string) {
	s.t.Helper()
	_, err := s.db.Exec(statements)
	check(s.t, err)
}

// text returns the one value of a query.
func (s *site) text(query string, args ...any) (value string) {
	s.t.Helper()
	check(s.t, s.db.QueryRowContext(s.t.Context(), s.own(query), args...).Scan(&value))
	return value
}

func (s *site) awaitText(want, query string) {
	s.t.Helper()
	dbtest.Wait(s.t, want+" from "+query, func() (bool, any) {
		got := s.text(query)
		return got == want, got
	})
}

// file writes a configuration, and returns its path.
func (s *site) file(content string) string {
	path := filepath.Join(s.t.TempDir(), "backstop.yaml")
	write(s.t, path, s.own(content))
	return path
}

func (s *site) getenv(name string) string {
	return map[string]string{
		"BACKSTOP_AMQP_URL": s.BrokerURL, "BACKSTOP_DATABASE_URL": s.MessageDB.URL, "BACKSTOP_DATABASE_SCHEMA": s.MessageDB.Schema,
		"RESEND_URL": s.Spec.Upstreams[0].URL, "RESEND_TOKEN": s.Token, "CALLER_KEY": callerKey, "ADMIN_TOKEN": adminToken,
		"BACKSTOP_BUSINESS_DATABASE_URL": s.DatabaseURL, "PARTNER_SECRET": "whsec_dGhlIG5ldyBzZWNyZXQgb2YgdGhlIHBhcnRuZXI=",
	}[name]
}

// program is a command line, which returns its exit status.
type program func(ctx context.Context, stdout, stderr io.Writer) int

func (s *site) backstop(args ...string) program {
	own := make([]string, len(args))
	for i, arg := range args {
		own[i] = s.own(arg)
	}
	return func(ctx context.Context, stdout, stderr io.Writer) int {
		return cli.Program{Stdin: strings.NewReader(""), Stdout: stdout, Stderr: stderr, Getenv: s.getenv}.Run(ctx, own)
	}
}

// run runs a command of backstop that must succeed, and returns its output.
func (s *site) run(args ...string) string {
	s.t.Helper()
	var out testproc.Output
	if status := s.backstop(args...)(s.t.Context(), &out, &out); status != 0 {
		s.t.Fatalf("%v: status %d\n%s", args, status, &out)
	}
	return s.common(out.String())
}

// declare applies a file. On a busy machine that may time out, and the next call finishes it.
func (s *site) declare(file string) {
	s.t.Helper()
	dbtest.Wait(s.t, "topology apply to succeed", func() (bool, any) {
		var out testproc.Output
		return s.backstop("topology", "apply", "--config", file)(s.t.Context(), &out, &out) == 0, &out
	})
}

// running is a program that serves until it is stopped or the test ends.
type running struct {
	site *site
	out  testproc.Output
	stop func()
}

func (s *site) start(p program) *running {
	r := &running{site: s}
	r.stop = s.Go(func(ctx context.Context) error {
		if status := p(ctx, &r.out, &r.out); status != 0 {
			s.t.Errorf("status %d\n%s", status, &r.out)
		}
		return nil
	})
	return r
}

// await waits for output that matches, and returns the pattern's group.
func (r *running) await(pattern string) string {
	r.site.t.Helper()
	var found []string
	wanted := regexp.MustCompile(pattern)
	r.site.WaitFor(pattern, func() error {
		if found = wanted.FindStringSubmatch(r.out.String()); found == nil {
			return errors.New(r.out.String())
		}
		return nil
	})
	return found[1]
}

// signed returns a token as the console or Lucky makes it, but one that does not expire while this test exists. A real
// token would, and its hash in a dump cannot be moved to the present.
func (s *site) signed(secret string, claims jwt.RegisteredClaims) string {
	s.t.Helper()
	claims.ExpiresAt = jwt.NewNumericDate(time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC))
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
	check(s.t, err)
	return token
}

// client keeps cookies, and sends its header with each request.
type client struct {
	t      *testing.T
	url    string
	header http.Header
	http   http.Client
}

func (s *site) client(url string) *client {
	jar, err := cookiejar.New(nil)
	check(s.t, err)
	return &client{t: s.t, url: url, header: http.Header{}, http: http.Client{Jar: jar}}
}

// call makes a request such as "GET /healthz", and returns the answer's body.
func (c *client) call(route, body string, status int) string {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	check(c.t, err)
	req.Header, req.Close = c.header.Clone(), true
	res, err := c.http.Do(req)
	check(c.t, err)
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != status {
		c.t.Fatalf("%s: got %d %s (%v), want %d", route, res.StatusCode, answer, err, status)
	}
	return string(answer)
}
