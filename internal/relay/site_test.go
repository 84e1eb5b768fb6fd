package relay_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/internal/cli"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/upstream"
)

const (
	secret    = "whsec_dGhlIG5ldyBzZWNyZXQgb2YgdGhlIHBhcnRuZXI="
	oldSecret = "whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhlIHBhcnRuZXI="
	urlToken  = "a-token-in-the-path"

	// In a file, "orders." stands for the test's own domain.
	paid = "orders.paid"
	// head has short timers for the topics to merge.
	head = `
grace: 1s
scheduler: {jobs: {resend-stuck: 1s}}
x-quick: &quick {check_after: 1s, backoff: {first: 100ms, factor: 1}}
x-http: &http {url: "${PARTNER_URL}", secret_env: PARTNER_SECRET}
`
	withOutbox = "outboxes: {shop: {url_env: SHOP_URL}}\n"
)

// site is a business database, a partner's endpoint, and any number of replicas of "backstop serve".
type site struct {
	*backstoptest.System
	*partner
	t     *testing.T
	mysql bool
	file  string
	env   map[string]string
	log   testproc.Output
}

func newSite(t *testing.T, mysql bool, file string) *site {
	t.Helper()
	s := &site{System: backstoptest.New(t, backstoptest.Config{MySQL: mysql}), partner: newPartner(t), t: t, mysql: mysql}
	s.StopCallback()
	s.file = filepath.Join(t.TempDir(), "backstop.yaml")
	s.env = map[string]string{
		"BACKSTOP_AMQP_URL": s.BrokerURL, "BACKSTOP_DATABASE_URL": s.MessageDB.URL, "BACKSTOP_DATABASE_SCHEMA": s.MessageDB.Schema,
		"BACKSTOP_BUSINESS_DATABASE_URL": s.DatabaseURL, "SHOP_URL": s.DatabaseURL,
		"PARTNER_URL": s.server.URL + "/hooks/" + urlToken, "PARTNER_SECRET": secret + " " + oldSecret,
	}
	s.write(file)
	return s
}

func onEachDatabase(t *testing.T, test func(t *testing.T, mysql bool)) {
	t.Parallel()
	for name, mysql := range map[string]bool{"PostgreSQL": false, "MySQL": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, mysql)
		})
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *site) own(text string) string {
	return strings.ReplaceAll(text, "orders.", s.Topic("orders."))
}

func (s *site) write(file string) { must(s.t, os.WriteFile(s.file, []byte(s.own(head+file)), 0o600)) }

func (s *site) run(ctx context.Context, out io.Writer, args ...string) int {
	args = slices.Clone(args)
	for i := range args {
		args[i] = s.own(args[i])
	}
	getenv := func(name string) string { return s.env[name] }
	return cli.Program{Stdin: strings.NewReader(""), Stdout: out, Stderr: out, Getenv: getenv}.Run(ctx, args)
}

// command runs a command that must succeed.
func (s *site) command(args ...string) {
	s.t.Helper()
	var out testproc.Output
	if s.run(s.t.Context(), &out, args...) != 0 {
		s.t.Fatalf("%v: %s", args, &out)
	}
}

var listening = regexp.MustCompile(`(?s)msg=listening address=(\S+).*msg=ready`)

// serve starts a replica, and returns its URL once it is ready.
func (s *site) serve() (url string, stop func()) {
	s.t.Helper()
	var out testproc.Output
	stop = s.Go(func(ctx context.Context) error {
		if s.run(ctx, io.MultiWriter(&out, &s.log, s.t.Output()), "serve", "--config", s.file, "--listen", "127.0.0.1:0") != 0 {
			return errors.New("serve failed")
		}
		return nil
	})
	s.WaitFor("serve to be ready", func() error {
		found := listening.FindStringSubmatch(out.String())
		if found == nil {
			return errors.New(out.String())
		}
		url = "http://" + found[1]
		return nil
	})
	return url, stop
}

// awaitPage waits until a page of serve has each of the texts, and returns the page.
func (s *site) awaitPage(url string, texts ...string) (page string) {
	s.t.Helper()
	s.WaitFor(url, func() error {
		res, err := http.Get(url)
		if err != nil {
			return err
		}
		defer res.Body.Close()
		body, err := io.ReadAll(res.Body)
		page = string(body)
		return errors.Join(err, hasAll(page, texts...))
	})
	return page
}

func hasAll(text string, patterns ...string) error {
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("%q is not in:\n%s", pattern, text)
		}
	}
	return nil
}

// sendSQL is the statement for a topic, a key and a body.
func (s *site) sendSQL() string {
	if s.mysql {
		return "INSERT INTO backstop_outbox (topic, `key`, body) VALUES (?, ?, ?)"
	}
	return `SELECT backstop_send($1, $2, $3)`
}

func (s *site) exec(statement string, args ...any) {
	s.t.Helper()
	_, err := s.DB.Exec(statement, args...)
	must(s.t, err)
}

func (s *site) send(topic string, keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		s.exec(s.sendSQL(), s.own(topic), key, "{}")
	}
}

func (s *site) sendWithHeaders(key, headers string) {
	s.t.Helper()
	statement := `SELECT backstop_send($1, $2, '{}', headers => $3)`
	if s.mysql {
		statement = "INSERT INTO backstop_outbox (topic, `key`, body, headers) VALUES (?, ?, '{}', ?)"
	}
	s.exec(statement, s.own(paid), key, headers)
}

// goTopic returns a topic of a Go sender.
func (s *site) goTopic(up *upstream.Upstream, cfg upstream.TopicConfig[[]byte]) *upstream.Topic[[]byte] {
	s.t.Helper()
	cfg.Name = s.own(cfg.Name)
	topic, err := upstream.NewTopic(up, cfg)
	must(s.t, err)
	return topic
}

func numbered(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
}

func messages(keys ...string) (msgs []backstop.Message[[]byte]) {
	for _, key := range keys {
		msgs = append(msgs, backstop.Message[[]byte]{Key: key, Body: []byte("{}")})
	}
	return msgs
}

// partner is an endpoint that checks each signature with the library of the Standard Webhooks project.
type partner struct {
	server *httptest.Server

	mu       sync.Mutex
	requests []request
	answer   func(http.ResponseWriter, request)
}

type request struct {
	*http.Request
	key, group, body string
	// nth counts the group's requests for the key, from 1.
	nth int
	at  time.Time
}

func newPartner(t *testing.T) *partner {
	p := &partner{answer: func(http.ResponseWriter, request) {}}
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got := request{Request: r, key: r.Header.Get("Backstop-Key"), group: r.Header.Get("Backstop-Group"), at: time.Now()}
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		for _, secret := range []string{secret, oldSecret} {
			verifier, _ := standardwebhooks.NewWebhook(secret)
			if err := verifier.Verify(body, r.Header); err != nil || r.Method != http.MethodPost || r.URL.Path != "/hooks/"+urlToken {
				t.Errorf("the partner got %s %s: %v", r.Method, r.URL, err)
			}
		}
		got.body, got.nth = string(body), len(p.got(got.group, got.key))+1
		p.mu.Lock()
		p.requests = append(p.requests, got)
		answer := p.answer
		p.mu.Unlock()
		answer(w, got)
	}))
	t.Cleanup(p.server.Close)
	return p
}

func (p *partner) answerWith(answer func(http.ResponseWriter, request)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answer = answer
}

// got returns a group's requests for some keys, or for all keys.
func (p *partner) got(group string, keys ...string) []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r request) bool {
		return r.group != group || len(keys) > 0 && !slices.Contains(keys, r.key)
	})
}

func (s *site) awaitRequests(n int, group string, keys ...string) (got []request) {
	s.t.Helper()
	s.WaitFor(fmt.Sprint(n, " requests of ", group, keys), func() error {
		if got = s.got(group, keys...); len(got) < n {
			return fmt.Errorf("there are %d", len(got))
		}
		return nil
	})
	return got
}
