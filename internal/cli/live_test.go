package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/topology"
)

// liveTimeout stops a command that would wait forever.
const liveTimeout = 2 * time.Minute

// liveRig is a running system with the topic orders.paid, and the program pointed at it.
type liveRig struct {
	*backstoptest.System
	t           *testing.T
	topic, file string
	env         map[string]string
}

func newLiveRig(t *testing.T, groups ...topology.Group) *liveRig {
	t.Helper()
	return rigOf(t, backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{{Name: "orders.paid", Groups: groups}}}))
}

func rigOf(t *testing.T, sys *backstoptest.System) *liveRig {
	return &liveRig{
		System: sys, t: t, topic: sys.Topic("orders.paid"), file: filepath.Join(t.TempDir(), "backstop.yaml"),
		env: map[string]string{envBrokerURL: sys.BrokerURL, envDatabaseURL: sys.MessageDB.URL, envDatabaseSchema: sys.MessageDB.Schema},
	}
}

// configure writes the file, with the system's back-off and max_resends, and more settings for the topic.
func (r *liveRig) configure(settings string) {
	r.t.Helper()
	if !strings.Contains(settings, "max_resends") {
		settings += ", max_resends: 5"
	}
	r.write("topics: {TOPIC: {backoff: {first: 500ms, factor: 1}, " + settings + "}}")
}

func (r *liveRig) write(text string) {
	r.t.Helper()
	if err := os.WriteFile(r.file, []byte(strings.ReplaceAll(text, "TOPIC", r.topic)), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

// exec runs a line in which TOPIC stands for the topic.
func (r *liveRig) exec(ctx context.Context, line string, stdin io.Reader, stdout, stderr io.Writer) int {
	p := Program{Stdin: stdin, Stdout: stdout, Stderr: stderr, Getenv: func(name string) string { return r.env[name] }}
	return p.Run(ctx, append(strings.Fields(strings.ReplaceAll(line, "TOPIC", r.topic)), "--config", r.file))
}

// liveRun is a command that runs in the background.
type liveRun struct {
	stdout, stderr testproc.Output
	interrupt      func()
	wait           func() outcome
}

func (r *liveRig) start(line, stdin string) *liveRun {
	ctx, cancel := context.WithTimeout(r.t.Context(), liveTimeout)
	run, status := &liveRun{interrupt: cancel}, make(chan int, 1)
	go func() { status <- r.exec(ctx, line, strings.NewReader(stdin), &run.stdout, &run.stderr) }()
	run.wait = sync.OnceValue(func() outcome { return outcome{<-status, run.stdout.String(), run.stderr.String()} })
	r.t.Cleanup(func() { run.wait() })
	return run
}

// want runs a line, and checks its status and that it prints the parts.
func (r *liveRig) want(status int, line string, parts ...string) string {
	r.t.Helper()
	return r.check(r.start(line, ""), status, parts...)
}

func (r *liveRig) check(run *liveRun, status int, parts ...string) (stdout string) {
	r.t.Helper()
	got := run.wait()
	if got.status != status {
		r.t.Fatalf("got %+v, want status %d", got, status)
	}
	for _, part := range parts {
		if !strings.Contains(strings.ReplaceAll(got.stdout+got.stderr, r.topic, "TOPIC"), part) {
			r.t.Errorf("got %+v, want %q", got, part)
		}
	}
	return got.stdout
}

// sendKeys sends n messages, and returns their keys.
func (r *liveRig) sendKeys(prefix string, n int) (keys []string) {
	r.t.Helper()
	var file strings.Builder
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
		fmt.Fprintf(&file, "{\"id\":%q}\n", keys[i])
	}
	r.check(r.start("send --topic TOPIC --file - --json", file.String()), 0, fmt.Sprintf(`{"topic":"TOPIC","sent":%d}`, n))
	return keys
}

// waitForQueue waits until a group's queue has that many ready messages and consumers.
func (r *liveRig) waitForQueue(group string, ready, consumers int) {
	r.t.Helper()
	ch := r.channel()
	r.WaitFor("the queue of "+group, func() error {
		q, err := ch.QueueDeclarePassive(topology.Queue(r.topic, group), true, false, false, false, nil)
		if err == nil && (q.Messages != ready || q.Consumers != consumers) {
			return fmt.Errorf("it has %d messages and %d consumers", q.Messages, q.Consumers)
		}
		return err
	})
}

func (r *liveRig) waitForText(output *testproc.Output, text string) {
	r.t.Helper()
	r.WaitFor(text, func() error {
		if printed := output.String(); !strings.Contains(printed, text) {
			return fmt.Errorf("it has printed %q", printed)
		}
		return nil
	})
}

func (r *liveRig) channel() *amqp.Channel { return devChannel(r.t, r.BrokerURL) }

// liveLines reads output that has one object a line.
func liveLines[T any](t *testing.T, output string) (values []T) {
	t.Helper()
	for line := range strings.Lines(output) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		values = append(values, value)
	}
	return values
}
