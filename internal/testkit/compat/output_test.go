package compat

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
)

// wording names the fields whose text is for people, or differs from run to run.
var wording = []string{"detail", "remedy", "why", "waits_for", "script", "sql", "file", "replica", "text", "message"}

func TestJSONOutput(t *testing.T) {
	t.Parallel()
	s := messageDump.open(t)
	s.shop()
	paths := strings.NewReplacer(
		"FILE", s.file(shopFile), "NEW", filepath.Join(t.TempDir(), "new.yaml"), "PAID", paidTopic,
		"RETUNED", s.file(strings.Replace(shopFile, "billing, shipping], max_resends: 5,", "billing], max_resends: 9,", 1)),
		"CHANGED", s.file(strings.NewReplacer("shipping", "stock", "3d}], check_after: 200ms", "3d}], check_after: 1m").Replace(shopFile)))
	var ran []string
	// show compares the exit status and the output of some command lines with one golden file.
	show := func(name string, lines ...string) {
		t.Helper()
		var got strings.Builder
		for _, line := range lines {
			args := append(strings.Fields(line), "--json")
			for i, arg := range args {
				args[i] = paths.Replace(arg)
			}
			var stdout, stderr testproc.Output
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			status := s.backstop(args...)(ctx, &stdout, &stderr)
			cancel()
			fmt.Fprintf(&got, "$ backstop %s --json\n", strings.ReplaceAll(line, "PAID", paidTopic))
			for object := range strings.Lines(stdout.String()) {
				got.WriteString(masked(s.common(indented(t, object)), wording...))
			}
			fmt.Fprintf(&got, "exit status %d\n\n", status)
			if status != 0 {
				t.Logf("%s: %s", line, &stderr)
			}
		}
		golden(t, "output/"+name+".txt", strings.TrimSuffix(got.String(), "\n"))
		ran = append(ran, lines...)
	}

	show("init", "init --config NEW")
	show("completion", "completion bash")
	show("schema", "schema")
	show("migrate", "migrate")
	show("topology-plan", "topology plan --config CHANGED")
	s.declare(paths.Replace("FILE"))
	show("topology-apply", "topology apply --config RETUNED", "topology apply --config FILE")
	show("status", "status 1001", "status 1003", "status 1005", "status 1007", "status 1008", "status 2001")
	show("cases-list", "cases list --state all")
	show("cases-show", "cases show 1002", "cases show 1006")
	show("cases-causes", "cases causes")
	show("audit", "audit")
	show("jobs-list", "jobs list")
	show("jobs-runs", "jobs runs --idle")
	show("jobs-log", "jobs log replay")
	show("doctor", "doctor --config FILE")
	show("pause", "pause --list", "pause --topic PAID --group billing --by ops --reason upgrade")
	show("resume", "resume --topic PAID --by ops")
	show("cancel", "cancel --topic PAID --by ops 1009 9999")
	show("replay", "replay --topic PAID --dry-run 1001 1002", "replay --topic PAID --group billing --by ops 1002")
	show("discard", "discard --topic PAID --group billing --by ops 1003")
	show("reconcile", "reconcile --config FILE --topic PAID --since 1s")
	show("backfill", "backfill --config FILE --topic PAID --group billing --since 1s --dry-run")
	show("jobs-run", "jobs run resend-stuck --config FILE --by ops")
	show("send", `send --topic PAID --key 3001 --body {"cents":1}`, "send --topic PAID --key 3002 --body text", "send --topic PAID --key 3003 --body text --delay 1h")
	show("consume", "consume --topic PAID --group shipping --count 1", "consume --topic PAID --group shipping --count 1")
	s.park()
	show("parked", "parked", "parked --feed --by ops")
	s.exec(s.own(`
		INSERT INTO test_sample.backstop_outbox (state, due_at, refusals, cause, topic, key, sent_at, resend, content_type, body)
		VALUES ('failed', now() + interval '1 day', 10, 'unknown topic', 'orders-sample.unknown', '5001', now(), 'copy', '', '')`))
	show("outbox-list", "outbox list --state failed")
	show("outbox-requeue", "outbox requeue --topic orders-sample.unknown")

	for command := range commands(t) {
		printsNoData := command == "serve" || command == "tasks"
		needsOwnServers := command == "dev" // its fields are the variables in commands.txt
		if !printsNoData && !needsOwnServers && !slices.ContainsFunc(ran, func(line string) bool { return strings.HasPrefix(line+" ", command+" ") }) {
			t.Errorf("%q has no golden output; add a line for it here, and run\n\t%s", command, howToUpdate)
		}
	}
}

// park puts a frame in the parked queue, as the callback service does.
func (s *site) park() {
	s.t.Helper()
	ctx, parked := s.t.Context(), wire.DomainOf(s.own(paidTopic)).Parked()
	link := s.link()
	check(s.t, link.Do(ctx, func(ch *amqp.Channel) error {
		return ch.PublishWithContext(ctx, parked, "", false, false, amqp.Publishing{
			MessageId: "4001", ContentType: "text/plain", Body: []byte("junk"), Headers: amqp.Table{wire.HeaderParked: "not a frame", "tenant": "north"},
		})
	}))
	s.WaitFor("the frame to be parked", func() error {
		if depth, err := link.Depth(ctx, parked); err != nil || depth.Ready != 1 {
			return fmt.Errorf("%+v, %w", depth, err)
		}
		return nil
	})
}

func (s *site) link() *broker.Link {
	s.t.Helper()
	dialer, err := broker.NewDialer(s.BrokerURL, nil)
	check(s.t, err)
	link := dialer.Link("test")
	s.t.Cleanup(func() { link.Close() })
	return link
}
