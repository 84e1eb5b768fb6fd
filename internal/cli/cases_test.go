package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// casesRig is a system with one topic, which has no upstream, and the operator's commands on it.
type casesRig struct {
	t     *testing.T
	sys   *backstoptest.System
	topic string
	// If server is set, the commands get only this URL.
	server string
}

// bothWays runs a test twice: directly on the servers, and through the admin API.
func bothWays(t *testing.T, test func(*testing.T, casesRig)) {
	t.Parallel()
	t.Run("direct", func(t *testing.T) { test(t, newCasesRig(t)) })
	t.Run("server", func(t *testing.T) {
		r := newCasesRig(t)
		dialer, err := broker.NewDialer(r.sys.BrokerURL, nil)
		if err != nil {
			t.Fatal(err)
		}
		a := ops.New(ops.Config{DB: dbtest.Open(t, msgdb.Config{URL: r.sys.MessageDB.URL, Schema: r.sys.MessageDB.Schema}), Broker: dialer})
		t.Cleanup(a.Close)
		server := httptest.NewServer(api.Handler(api.Config{Admin: a, Auth: access.NewAuthorizer(nil, "127.0.0.1:0")}))
		t.Cleanup(server.Close)
		r.server = server.URL
		test(t, r)
	})
}

func newCasesRig(t *testing.T) casesRig {
	t.Helper()
	t.Parallel()
	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{{
		Name: "orders.paid", Groups: []topology.Group{{Name: "billing"}}, Backoff: topology.Backoff{First: 2 * time.Minute, Factor: 1},
	}}})
	return casesRig{t: t, sys: sys, topic: sys.Topic("orders.paid")}
}

func (r casesRig) env() map[string]string {
	if r.server != "" {
		return map[string]string{envServer: r.server}
	}
	return map[string]string{envDatabaseURL: r.sys.MessageDB.URL, envDatabaseSchema: r.sys.MessageDB.Schema, envBrokerURL: r.sys.BrokerURL}
}

// run runs the words of line, in which T is the topic, and then args.
func (r casesRig) run(line string, args ...string) outcome {
	got := runLine(r.t, rootCommand(), r.env(), append(strings.Fields(strings.ReplaceAll(line, "=T", "="+r.topic)), args...)...)
	if strings.ContainsAny(got.stdout+got.stderr, "\x1b\a\r\t") {
		r.t.Errorf("%s: control characters reach the terminal: %q", line, got.stdout+got.stderr)
	}
	return got
}

func (r casesRig) want(got outcome, status int, parts ...string) {
	r.t.Helper()
	r.t.Logf("\n%s%s", got.stdout, got.stderr)
	for _, part := range parts {
		if got.status != status || !strings.Contains(got.stdout+got.stderr, part) {
			r.t.Fatalf("got status %d, want %d and %q", got.status, status, part)
		}
	}
}

func (r casesRig) waitFor(part, line string, args ...string) {
	r.t.Helper()
	r.sys.WaitFor(line+" to say "+part, func() error {
		if got := r.run(line, args...); !strings.Contains(got.stdout, part) {
			return fmt.Errorf("it says %+v", got)
		}
		return nil
	})
}

func TestAnOperatorFindsAFailureAndFixesIt(t *testing.T) { bothWays(t, findAndPutRight) }

func findAndPutRight(t *testing.T, r casesRig) {
	const odd = "a\x1b[2J\tb\nc"
	paid, err := upstream.NewTopic(r.sys.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{Name: r.topic})
	if err != nil {
		t.Fatal(err)
	}
	send := func(keys ...string) {
		for _, key := range keys {
			if err := paid.Send(t.Context(), backstop.Message[[]byte]{Key: key, Body: []byte("\xff" + key), Headers: map[string]string{"h\a": key}}); err != nil {
				t.Fatal(err)
			}
		}
	}
	send("1", "2", "3", odd)
	r.waitFor("waits for a consumer: the group's queue has none (4 ready)", "status", odd)

	var fixed atomic.Bool
	r.sys.Consume(func(c *consumer.Consumer) error {
		return consumer.Handle(c, consumer.Subscription[[]byte]{Topic: r.topic, Group: "billing"}, func(_ context.Context, d consumer.Delivery[[]byte]) error {
			if fixed.Load() {
				return nil
			}
			return consumer.Permanent(fmt.Errorf("\"bill\"\a\r\norder %s has no address", d.Key))
		})
	})
	r.waitFor(`"dead":4`, "cases causes --json")
	cause := strconv.Quote(`"*" order * has no address`)
	r.want(r.run("cases causes"), 0, cause+"\n")
	r.want(r.run("cases list --cause", cause), 0, strconv.Quote(odd))
	r.want(r.run("cases show", odd), 0, "dead_letter", "a person to replay", `"\xffa\x1b[2J\tb\nc"`)
	r.want(r.run("cases show 2 --json"), 0, `"body_base64":"/zI="`)
	if got := r.run("cases show 2 --body"); got != (outcome{stdout: "\xff2"}) {
		t.Errorf("got %+v, want the bytes alone", got)
	}
	lines := strings.Split(r.run("cases list --json --state dead,stuck --since 1h --topic=T --limit 3").stdout, "\n")
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(lines[0]), &fields); err != nil || len(lines) != 3+1 {
		t.Fatalf("got %q, want three objects", lines)
	}
	for _, name := range []string{"topic", "key", "group", "state", "attempts", "cause"} {
		if fields[name] == nil {
			t.Errorf("%s lacks %q", lines[0], name)
		}
	}

	r.want(r.run("replay --topic=T 1 --wait"), 1, "Replayed: 1. Handled: 0. Failed again: 1. Not found: 0.", "has no address")
	fixed.Store(true)
	r.want(r.run("discard --topic=T 2 --by ann --reason", "a test\x1b"), 0, "Discarded: 1.")
	r.want(r.run("replay --dry-run --cause", cause), 0, "Would replay: 3.")
	r.want(r.run("pause --group billing --by bob"), 0, "paused", "bob")
	r.want(r.run("replay --topic=T 1 --wait --timeout 1ms"), 1, "Pending: 1.", "backstop resume")
	r.want(r.run("resume --topic=T"), 0, "running")
	r.waitFor("handled", "status 1")

	file := filepath.Join(t.TempDir(), "keys.txt")
	if err := os.WriteFile(file, []byte("\uFEFF1\r\n2\r\n\r\ntypo\r\n"+strconv.Quote(odd)), 0o600); err != nil {
		t.Fatal(err)
	}
	r.want(r.run("replay --topic=T 3 --wait --rate 100 --keys-file", file), 1, "Replayed: 3. Already handled: 1. Handled: 3. Failed again: 0. Not found: 1.", "typo")
	r.want(r.run("cases show 2"), 0, "ann", `"a test\x1b"`, "receipt")
	r.want(r.run("cases list"), 0, "No case matches")
	r.want(r.run("replay --topic=T 2"), 0, "Already handled: 1.", "--force")
	r.want(r.run("replay --topic=T 2 3 --force --group billing --limit 1 --wait --json"), 0, `"handled":1`, "--until 2")
	r.want(r.run("status 2"), 0, "handled", "generation 1")
	r.want(r.run("audit"), 0, "force", "resume", "pause", "discard", `key="2"`)
	send("3")
	r.waitFor("new sends since it was handled: 1", "status --topic=T 3")

	// The wait in a paused group cannot end before the interruption.
	r.want(r.run("pause --topic=T"), 0, "paused")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan outcome, 1)
	var stdout, stderr testproc.Output
	go func() {
		p := Program{Stdout: &stdout, Stderr: &stderr, Getenv: func(name string) string { return r.env()[name] }}
		status := p.Run(ctx, []string{"replay", "--topic", r.topic, "--group", "billing", "--force", "--wait", "--timeout", "1h", "1"})
		ended <- outcome{status, stdout.String(), stderr.String()}
	}()
	// The case changes before the command notices, so only the command's output shows that it is waiting.
	r.sys.WaitFor("the replay to wait", func() error {
		if said := stderr.String(); !strings.Contains(said, "Cases in a paused group") {
			return fmt.Errorf("it says %q", said)
		}
		return nil
	})
	interrupt()
	r.want(<-ended, 1, "Replayed: 1.", "Pending: 1.", "interrupted while waiting")
	r.want(r.run("status 1"), 0, "generation 1")
}

func TestCommandsDoOnlyWhatWasMeantAndOnlyOnce(t *testing.T) { bothWays(t, doOnlyWhatWasMeant) }

func doOnlyWhatWasMeant(t *testing.T, r casesRig) {
	paid, err := upstream.NewTopic(r.sys.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{Name: r.topic})
	if err != nil {
		t.Fatal(err)
	}
	r.sys.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[[]byte]{Topic: r.topic, Group: "billing"}
		return consumer.Handle(c, sub, func(context.Context, consumer.Delivery[[]byte]) error {
			return consumer.Permanent(errors.New(strings.Repeat("at main.bill ", 100) + "the end"))
		})
	})
	fail := func(key string) {
		if err := paid.Send(t.Context(), backstop.Message[[]byte]{Key: key}); err != nil {
			t.Fatal(err)
		}
		r.waitFor("dead", "status", key)
	}
	fail("early")
	_, set, _ := strings.Cut(r.run("discard --state dead --dry-run").stderr, "--case-set ")
	fail("late-1")
	fail("late-2")
	r.want(r.run("discard --state dead --case-set", set[:len(set)-3]), 2, "incomplete or damaged")
	r.want(r.run("discard --state dead --by ann --case-set", set), 0, "Discarded: 1.")
	r.want(r.run("replay --state dead --limit 1 --wait --request-id 7 --by bob"), 1, "Failed again: 1.", "add --untouched-since 2")
	r.want(r.run("replay --state dead --limit 1 --wait --request-id 7"), 1, "bob already sent this request")
	r.want(r.run("replay --state dead --untouched-since 1h --dry-run"), 0, "Would replay: 1.", "late-2")
	if got := r.run("status late-1").stdout; strings.Contains(got, "the end") || !strings.Contains(got, "waits for a person") {
		t.Errorf("got %q, want only the start of the cause", got)
	}

	r.want(r.run("pause --group billing --by ann --reason deploy"), 0, "paused")
	r.want(r.run("pause --group billing --by bob --reason other"), 0, "already paused by ann", "yours was not recorded")
	r.want(r.run("resume --group billing --paused-by bob"), 1, "was not resumed", `with the reason "deploy"`)
	r.want(r.run("resume --group billing --paused-by ann"), 0, "running", "had been paused by ann")
	r.want(r.run("cancel --topic=T soon --by ann --reason refund"), 0, "it will be cancelled")
	r.want(r.run("cancel --topic=T soon --by bob"), 0, "already cancelled by ann")
	r.want(r.run("status soon"), 0, "cancelled", "by ann; reason: refund")

	got := r.run("audit --action discard --since 2020-01-01 --until now --search", "ANN billing early")
	if r.want(got, 0, r.topic+":billing"); strings.Count(got.stdout, "\n") != 2 {
		t.Errorf("got %q, want one row", got.stdout)
	}
}

func TestTheOperatorsCommandsRefuseWithTheRemedy(t *testing.T) { bothWays(t, refuseWithTheRemedy) }

func refuseWithTheRemedy(t *testing.T, r casesRig) {
	for line, want := range map[string]outcome{
		"status":                           {status: 2, stderr: "specify one key"},
		"status 9":                         {status: 1, stderr: "no group has a receipt or a case"},
		"status --topic orders.payed 9":    {status: 1, stderr: "name one of " + r.topic},
		"cases list --state sleeping":      {status: 2, stderr: "is not a state"},
		"cases list --since yesterday":     {status: 2, stderr: "write how long ago"},
		"cases causes --limit 1001":        {status: 2, stderr: "from 1 to 1000"},
		"cases show 9":                     {status: 1, stderr: "has no case"},
		"cases show --id 9":                {status: 1, stderr: "there is no case 9"},
		"replay":                           {status: 2, stderr: "nothing is selected"},
		"replay 9":                         {status: 2, stderr: "keys require --topic"},
		"replay --topic=T 9 --force":       {status: 2, stderr: "--group"},
		"replay --topic=T --keys-file=":    {status: 1, stderr: "check --keys-file"},
		"replay --state dead --limit 0":    {status: 2, stderr: "1 or more"},
		"discard --state dead --group=":    {status: 2, stderr: "--group is empty"},
		"replay --topic=T a\xff":           {status: 2, stderr: "UTF-8"},
		"cancel --topic=T a\xff":           {status: 2, stderr: "UTF-8"},
		"jobs log nope":                    {status: 1, stderr: "there is no job"},
		"jobs runs --state asleep":         {status: 2, stderr: "is not a run state"},
		"audit --server=":                  {status: 2, stderr: "--server is empty"},
		"audit --action delete":            {status: 2, stderr: "is not an action"},
		"discard --state dead --case-set=": {status: 2, stderr: "--case-set is empty"},
		"pause":                            {status: 2, stderr: "name a topic, a group or both"},
		"parked --discard":                 {status: 2, stderr: "must name their domain"},
		"parked --domain nowhere":          {status: 1, stderr: "there is no domain"},
	} {
		if got := r.run(line); got.status != want.status || got.stdout != "" || !strings.Contains(got.stderr, want.stderr) {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}

	domain := wire.DomainOf(r.topic)
	if err := devChannel(t, r.sys.BrokerURL).Publish(domain.Callback(), "", false, false, amqp.Publishing{Body: []byte("\x1bjunk")}); err != nil {
		t.Fatal(err)
	}
	r.waitFor(`"\x1bjunk"`, "parked")
	r.want(r.run("parked --feed"), 0, "Fed back: 1.")
	r.waitFor(`"body":"\u001bjunk"`, "parked --json --discard --domain", string(domain))
	r.want(r.run("parked"), 0, "Nothing is parked.")
}
