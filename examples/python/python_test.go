//go:build slow

package python_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/internal/cli"
)

// python is what "scripts/setup python" installs.
const python = "../../.tools/python/bin/python"

func TestEachOrderHasOneInvoiceAfterKillsAndAPurge(t *testing.T) {
	s := newSystem(t)
	var orders []string
	for i := range 120 {
		orders = append(orders, fmt.Sprintf(`%d "\ 😀`, i))
	}

	// Both programs and serve are stopped in the middle of their work.
	killBilling := s.startBilling()
	stopServe := s.serve()
	s.start("sender.py", orders[:60]...).killAfter("paid 20 ")
	s.awaitCount("SELECT least(count(*), 5) FROM invoices", 5)
	killBilling()
	s.start("sender.py", orders[:100]...).killAfter("paid 99 ")
	s.awaitCount("SELECT count(*) FROM backstop_outbox", 0)
	stopServe()
	if lost := s.Group("orders.paid", "billing").PurgeQueue(); lost == 0 {
		t.Fatal("the purge lost nothing")
	}

	s.loseAnswers.Store(10)
	s.start("sender.py", orders...).killAfter("paid 119 ")
	s.startBilling()
	s.serve()
	s.Group("orders.paid", "billing").WaitForReceipt(orders...)
	s.WaitUntilSettled()
	s.awaitCount("SELECT count(*) FROM invoices", len(orders))
	s.awaitCount("SELECT count(DISTINCT id) FROM orders JOIN invoices ON order_id = id AND cents = 1999", len(orders))
}

type system struct {
	*backstoptest.System
	t    *testing.T
	file string
	env  map[string]string
	// billing is the address of the latest billing.py. The proxy in front of it drops loseAnswers of its answers, so
	// that their messages come again.
	billing     atomic.Pointer[url.URL]
	loseAnswers atomic.Int64
}

func newSystem(t *testing.T) *system {
	s := &system{System: backstoptest.New(t, backstoptest.Config{}), t: t, file: filepath.Join(t.TempDir(), "backstop.yaml")}
	s.StopCallback()
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(s.billing.Load()) },
		ModifyResponse: func(*http.Response) error {
			if s.loseAnswers.Add(-1) >= 0 {
				return errors.New("lost")
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	t.Cleanup(proxy.Close)

	file, err := os.ReadFile("backstop.yaml")
	must(t, err)
	own := strings.NewReplacer("orders.paid", s.Topic("orders.paid"), "http://127.0.0.1:8081", proxy.URL).Replace(string(file))
	must(t, os.WriteFile(s.file, []byte(own), 0o600))
	s.env = map[string]string{
		"BACKSTOP_AMQP_URL": s.BrokerURL, "BACKSTOP_DATABASE_URL": s.MessageDB.URL, "BACKSTOP_DATABASE_SCHEMA": s.MessageDB.Schema,
		"SHOP_DATABASE_URL": strings.Replace(s.DatabaseURL, "search_path=", "options=-csearch_path%3D", 1),
		"BILLING_SECRET":    "whsec_dGhlIG5ldyBzZWNyZXQgb2YgdGhlIHBhcnRuZXI=", "TOPIC": s.Topic("orders.paid"), "PORT": "0",
	}
	return s
}

func (s *system) serve() (stop func()) {
	return s.Go(func(ctx context.Context) error {
		program := cli.Program{Stdout: s.t.Output(), Stderr: s.t.Output(), Getenv: func(name string) string { return s.env[name] }}
		if status := program.Run(ctx, []string{"serve", "--config", s.file, "--listen", "127.0.0.1:0"}); status != 0 {
			return fmt.Errorf("serve ended with status %d", status)
		}
		return nil
	})
}

func (s *system) startBilling() (kill func()) {
	p := s.start("billing.py")
	port := strings.TrimPrefix(p.await("listening on port "), "listening on port ")
	s.billing.Store(&url.URL{Scheme: "http", Host: "127.0.0.1:" + port})
	return p.kill
}

func (s *system) awaitCount(query string, want int) {
	s.t.Helper()
	s.WaitFor(query, func() error {
		var got int
		if err := s.DB.QueryRow(query).Scan(&got); err != nil || got == want {
			return err
		}
		return fmt.Errorf("it is %d, want %d", got, want)
	})
}

// process is a running Python program.
type process struct {
	t     *testing.T
	lines *bufio.Scanner
	kill  func()
}

func (s *system) start(script string, args ...string) process {
	s.t.Helper()
	cmd := exec.Command(python, append([]string{script}, args...)...)
	cmd.Env, cmd.Stderr = []string{"PYTHONUTF8=1"}, s.t.Output()
	for name, value := range s.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		s.t.Fatalf(`%v; run "scripts/setup python"`, err)
	}
	p := process{t: s.t, lines: bufio.NewScanner(out), kill: sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })}
	s.t.Cleanup(p.kill)
	return p
}

// await returns the next line of output that starts with prefix.
func (p process) await(prefix string) string {
	p.t.Helper()
	for p.lines.Scan() {
		if strings.HasPrefix(p.lines.Text(), prefix) {
			return p.lines.Text()
		}
	}
	p.t.Fatalf("the program ended without printing %q", prefix)
	return ""
}

func (p process) killAfter(prefix string) {
	p.t.Helper()
	p.await(prefix)
	p.kill()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
