package console_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/cli"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const (
	annToken     = "ann-0123456789abcdef"
	bobToken     = "bob-0123456789abcdef"
	scraperToken = "scraper-0123456789abcdef"

	// markup is in keys, bodies and errors, and must stay text.
	markup = `<img src=x onerror=alert(1)>"'&`
)

// site is "backstop serve" with the topic orders.paid, whose failures are dead at once.
type site struct {
	*backstoptest.System
	t                testing.TB
	topic, file, url string
	stop             func()
	// fixed disables the bug in billing's handler.
	fixed atomic.Bool
}

// newSite serves the topics, which are YAML with ORDERS for the domain.
func newSite(t testing.TB, topics string) *site {
	t.Helper()
	return newSiteOn(t, "", topics)
}

// newSiteOn is [newSite] on a PostgreSQL server of the test's own.
func newSiteOn(t testing.TB, databaseURL, topics string) *site {
	t.Helper()
	sys := backstoptest.New(t, backstoptest.Config{
		DatabaseURL: databaseURL, Topics: []topology.Topic{{Name: "orders.paid", Groups: []topology.Group{{Name: "billing"}}}},
	})
	sys.StopCallback()
	s := &site{System: sys, t: t, topic: sys.Topic("orders.paid")}
	s.file = filepath.Join(t.TempDir(), "backstop.yaml")
	s.must(os.WriteFile(s.file, []byte(strings.ReplaceAll(topics, "ORDERS", sys.Topic("orders"))+`
admin:
  tokens:
    ann: {token_env: ANN_TOKEN}
    bob: {token_env: BOB_TOKEN, access: read}
    scraper: {token_env: SCRAPER_TOKEN, access: metrics}
`), 0o600))
	s.serve()
	return s
}

func (s *site) serve() {
	s.t.Helper()
	t, sys := s.t, s.System
	env := map[string]string{
		"BACKSTOP_AMQP_URL": sys.BrokerURL, "BACKSTOP_DATABASE_URL": sys.MessageDB.URL, "BACKSTOP_DATABASE_SCHEMA": sys.MessageDB.Schema,
		"ANN_TOKEN": annToken, "BOB_TOKEN": bobToken, "SCRAPER_TOKEN": scraperToken,
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	s.must(err)
	logged := func() string {
		text, _ := os.ReadFile(log.Name()) // after a read error, the test keeps waiting
		return string(text)
	}
	t.Cleanup(func() {
		if _ = log.Close(); t.Failed() {
			t.Log(logged())
		}
	})
	s.stop = sys.Go(func(ctx context.Context) error {
		program := cli.Program{Stdout: log, Stderr: log, Getenv: func(name string) string { return env[name] }}
		if status := program.Run(ctx, []string{"serve", "--config", s.file, "--listen", "127.0.0.1:0"}); status != 0 {
			return fmt.Errorf("serve ended with %d: %s", status, logged())
		}
		return nil
	})
	sys.WaitFor("serve to be ready", func() error {
		found := regexp.MustCompile(`(?s)msg=listening address=(\S+).*msg=ready`).FindStringSubmatch(logged())
		if found == nil {
			return errors.New(logged())
		}
		s.url = "http://" + found[1]
		return nil
	})
}

func newShop(t *testing.T, groups string) *site {
	t.Helper()
	t.Parallel()
	return newSite(t, "topics: {ORDERS.paid: {groups: ["+groups+"], check_after: 1h, max_resends: 0, backoff: {first: 1h}}}")
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) send(msgs ...backstop.Message[[]byte]) {
	s.t.Helper()
	paid, err := upstream.NewTopic(s.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{Name: s.topic})
	s.must(err)
	for from := 0; from < len(msgs); from += 1000 {
		s.must(paid.Send(s.t.Context(), msgs[from:min(from+1000, len(msgs))]...))
	}
}

func orders(prefix string, n int) []backstop.Message[[]byte] {
	msgs := make([]backstop.Message[[]byte], n)
	for i := range msgs {
		msgs[i] = backstop.Message[[]byte]{Key: fmt.Sprint(prefix, i+1), Body: fmt.Appendf(nil, `{"id":%d,"note":%q}`, i+1, markup)}
	}
	return msgs
}

// consume calls handled for each success. Until the fix, billing fails the keys that start with "bad". It
// always fails those that start with "fatal", permanently and with their body as the error.
func (s *site) consume(group string, handled func(key string)) {
	s.t.Helper()
	s.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[[]byte]{Topic: s.topic, Group: group, Tries: 1, Prefetch: 1000}
		return consumer.Handle(c, sub, func(_ context.Context, d consumer.Delivery[[]byte]) error {
			if group == "billing" && strings.HasPrefix(d.Key, "bad") && !s.fixed.Load() {
				return fmt.Errorf("order %s has no <address>", d.Key)
			}
			if group == "billing" && strings.HasPrefix(d.Key, "fatal") {
				return consumer.Permanent(errors.New(string(d.Body)))
			}
			handled(d.Key)
			return nil
		})
	})
}

// request sends a form or, to the API, JSON. It follows redirects.
func (s *site) request(token, method, path, body string) (status int, text string) {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	s.must(err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if strings.HasPrefix(path, "/api/") {
		req.Header.Set("Content-Type", "application/json")
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	s.must(err)
	defer resp.Body.Close()
	all, err := io.ReadAll(resp.Body)
	s.must(err)
	return resp.StatusCode, string(all)
}

var tags = regexp.MustCompile(`<[^>]*>`)

// reading returns the words of a page, as a person sees them.
func reading(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(page, " "))), " ")
}

// want checks the answer to "METHOD path body" with ann's token, and returns it.
func (s *site) want(status int, line string, parts ...string) string {
	s.t.Helper()
	method, rest, _ := strings.Cut(strings.ReplaceAll(line, "TOPIC", s.topic), " ")
	path, body, _ := strings.Cut(rest, " ")
	got, page := s.request(annToken, method, path, body)
	text := page
	if strings.HasPrefix(page, "<!doctype") {
		if text = reading(page); strings.Contains(page, "<img src=x") || strings.Contains(page, "<address>") {
			s.t.Errorf("%s has markup of a message:\n%s", line, page)
		}
	}
	for _, part := range parts {
		if got != status || !strings.Contains(text, part) {
			s.t.Errorf("%s: got %d, want %d and %q in: %.2000s", line, got, status, part, text)
		}
	}
	return page
}

func (s *site) waitFor(path, part string) {
	s.t.Helper()
	s.WaitFor(path+" to show "+part, func() error {
		if _, page := s.request(annToken, http.MethodGet, path, ""); !strings.Contains(reading(page), part) {
			return errors.New(reading(page))
		}
		return nil
	})
}

// command runs the program, giving it only the replica's address and the token.
func (s *site) command(ctx context.Context, token string, args ...string) (status int, output string) {
	var out strings.Builder
	program := cli.Program{Stdout: &out, Stderr: &out, Getenv: func(name string) string { return map[string]string{"BACKSTOP_TOKEN": token}[name] }}
	return program.Run(ctx, append(args, "--server", s.url)), out.String()
}

func (s *site) wantCommand(part string, args ...string) string {
	s.t.Helper()
	status, output := s.command(s.t.Context(), annToken, args...)
	if status != 0 || !strings.Contains(output, part) {
		s.t.Fatalf("%q: got status %d, want 0 and %q in: %s", args, status, part, output)
	}
	return output
}

func keyPath(key string) string { return "/key?key=" + url.QueryEscape(key) }
