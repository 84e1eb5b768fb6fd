//go:build slow

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/cli/devstack"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/upstream"
)

const (
	largeMessages = 100
	memoryLimitMB = 512
)

// The test is not parallel, because it also logs the memory of the consumer, which runs in the test's process.
func TestServeHandlesABacklogOfTheLargestMessagesInUnder512MB(t *testing.T) {
	s := newSite(t)
	s.build()
	config := "breaker: false\ntopics:\n  " + s.topic +
		": {groups: [billing], check_after: 1s, backoff: {first: 1s, factor: 30}}\n"
	must(t, os.WriteFile(s.dir+"/backstop.yaml", []byte(config), 0o600))
	// Several gigabytes pass through the broker, which would slow other tests down.
	rabbit, err := devstack.StartBroker(t.Context(), devstack.Config{})
	must(t, err)
	t.Cleanup(func() { _ = rabbit.Close() })
	s.brokerURL = rabbit.URL()
	dialer, err := broker.NewDialer(s.brokerURL, nil)
	must(t, err)
	link := dialer.Link("test")
	defer link.Close()
	db := dbtest.SQL(t)
	// Each row has its own deadline, so a slow machine passes as long as it makes progress.
	waitForRows := func(table string, want int) {
		t.Helper()
		for n := 1; n <= want; n++ {
			dbtest.Wait(t, fmt.Sprint(n, " ", table), func() (bool, any) {
				var got int
				must(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+s.schema+"."+table).Scan(&got))
				return got >= n, got
			})
		}
	}

	declaring := s.serve()
	declaring.answers("/readyz", http.StatusOK)
	declaring.signal(syscall.SIGTERM)
	declaring.wantStatus(0)
	body := make([]byte, wire.MaxBody)
	_, _ = rand.Read(body) // it never fails
	s.sendLarge(body)
	for n := 1; n <= largeMessages; n++ {
		dbtest.Wait(t, fmt.Sprint(n, " checks in the callback queue"), func() (bool, any) {
			depth, err := link.Depth(t.Context(), wire.DomainOf(s.topic).Callback())
			return depth.Ready >= n, err
		})
	}

	killed := s.serve()
	waitForRows("cases", largeMessages/4)
	checkPeakMemory(t, "serve, before it was killed", killed)
	killed.signal(syscall.SIGKILL)
	restarted := s.serve()
	waitForRows("cases", largeMessages)

	// Every first delivery fails, so each message is also a dead letter and a resend from the copy.
	debug.FreeOSMemory()
	must(t, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // resets this process's peak
	c, err := consumer.New(consumer.Config{BrokerURL: s.brokerURL, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	billing := consumer.Subscription[[]byte]{Topic: s.topic, Group: "billing", Tries: 1}
	must(t, consumer.Handle(c, billing, func(_ context.Context, d consumer.Delivery[[]byte]) error {
		if !bytes.Equal(d.Body, body) {
			t.Errorf("attempt %d of key %s has a different body, of %d bytes", d.Attempt, d.Key, len(d.Body))
		}
		if d.Attempt == 0 {
			return errors.New("the first delivery fails")
		}
		return nil
	}))
	defer runInBackground(t, c.Run)()
	waitForRows("case_events WHERE kind = 'dead_letter'", largeMessages)
	waitForRows("receipts", largeMessages)
	checkPeakMemory(t, "serve, after the restart", restarted)
	t.Logf("the consumer: a peak of %.0f MB", peakMemoryMB(t, os.Getpid()))
}

// build makes the site run the real program. The test binary may have the race detector, which multiplies the
// memory use.
func (s *site) build() {
	s.t.Helper()
	s.program = s.dir + "/backstop"
	build := exec.CommandContext(s.t.Context(), "go", "build", "-race=false", "-o", s.program, ".")
	if out, err := build.CombinedOutput(); err != nil {
		s.t.Fatalf("build the program: %v\n%s", err, out)
	}
}

// sendLarge sends largeMessages messages on the site's topic, which has no loader.
func (s *site) sendLarge(body []byte) {
	s.t.Helper()
	up, err := upstream.New(upstream.Config{BrokerURL: s.brokerURL})
	must(s.t, err)
	topic, err := upstream.NewTopic(up, upstream.TopicConfig[[]byte]{Name: s.topic})
	must(s.t, err)
	defer runInBackground(s.t, up.Run)()
	for key := range largeMessages {
		must(s.t, topic.Send(s.t.Context(), backstop.Message[[]byte]{Key: strconv.Itoa(key), Body: body}))
	}
}

func runInBackground(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func checkPeakMemory(t *testing.T, name string, p *process) {
	t.Helper()
	peak := peakMemoryMB(t, p.cmd.Process.Pid)
	t.Logf("%s: a peak of %.0f MB", name, peak)
	if peak >= memoryLimitMB {
		t.Errorf("%s: want less than %d MB", name, memoryLimitMB)
	}
}

func peakMemoryMB(t testing.TB, pid int) float64 {
	t.Helper()
	peak, err := testproc.PeakMemoryMB(pid)
	must(t, err)
	return peak
}
