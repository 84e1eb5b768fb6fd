package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// BenchmarkReplayMemory reports the peak resident memory of the real program as it
// replays dead cases. No service runs, so --wait has to keep track of every one.
func BenchmarkReplayMemory(b *testing.B) {
	const all, limitMB = 100_000, 150
	program, keysFile, db := programToMeasure(b), filepath.Join(b.TempDir(), "keys.txt"), dbtest.New(b)
	if err := os.WriteFile(keysFile, []byte(strings.Join(failOfOneBug(b, db, all), "\n")), 0o600); err != nil {
		b.Fatal(err)
	}
	causes, err := ops.New(ops.Config{DB: db}).Causes(b.Context(), input.Filter{}, 0)
	if err != nil || len(causes) != 1 || causes[0].Dead != all {
		b.Fatalf("got %+v and %v, want one cause of all", causes, err)
	}

	for _, run := range []struct {
		name  string
		cases int
		args  []string
	}{
		{"baseline-100", 100, []string{"--cause", causes[0].Cause, "--limit", "100"}},
		{"cause-100000", all, []string{"--cause", causes[0].Cause}},
		{"keys-100000", all, []string{"--topic", "orders.paid", "--keys-file", keysFile}},
	} {
		b.Run(run.name, func(b *testing.B) {
			peak := 0.0
			for b.Loop() {
				b.StopTimer()
				_, err := dbtest.SQL(b).Exec(`UPDATE ` + db.Schema() + `.cases SET state = 'dead', due_at = NULL WHERE state <> 'dead'`)
				if err != nil {
					b.Fatal(err)
				}
				b.StartTimer()
				var stdout, stderr strings.Builder
				cmd := exec.Command(program, append([]string{"replay", "--json", "--wait", "--timeout", "1s"}, run.args...)...)
				cmd.Env = []string{envDatabaseURL + "=" + dbtest.URL(b), envDatabaseSchema + "=" + db.Schema()}
				cmd.Stdout, cmd.Stderr = &stdout, &stderr
				peak = max(peak, peakResidentMB(b, cmd))
				var report bulk.Report
				if json.Unmarshal([]byte(stdout.String()), &report) != nil || report.Replayed != run.cases || report.Pending != run.cases {
					b.Fatalf("want %d cases replayed and pending, got %s%s", run.cases, &stdout, &stderr)
				}
			}
			if b.ReportMetric(peak, "peak-MB"); peak == 0 || peak >= limitMB {
				b.Errorf("the peak was %.0f MB, want it under %d", peak, limitMB)
			}
		})
	}
}

// failOfOneBug stores n dead cases whose causes quote their ids, and returns their keys.
func failOfOneBug(b *testing.B, db *msgdb.DB, n int) (keys []string) {
	err := db.AddTopics(b.Context(), topology.Spec{Topics: []topology.Topic{{Name: "orders.paid", Upstream: "shop", Groups: []topology.Group{{Name: "billing"}}}}})
	if err != nil {
		b.Fatal(err)
	}
	topics, err := db.Topics(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	changes := make([]msgdb.Change, n)
	for i := range changes {
		key := fmt.Sprintf("%08x-e29b-41d4-a716-%012d", uint32(i)*2654435761, i)
		keys = append(keys, key)
		changes[i] = msgdb.Change{Identity: msgdb.Identity{GroupID: topics[0].Groups[0].ID, Key: key}, Event: cases.Event{
			Kind: cases.DeadLetter, Failure: wire.Permanent, Cause: fmt.Sprintf("bill order %q: customer %d has no address", key, i),
		}}
	}
	if _, err := db.Apply(b.Context(), changes); err != nil {
		b.Fatal(err)
	}
	return keys
}

// peakResidentMB runs cmd and reads the kernel's high-water mark until it ends.
// The figure from wait would include this process's own memory from before the exec.
func peakResidentMB(b *testing.B, cmd *exec.Cmd) float64 { return peakUntil(b, cmd, nil) }

// peakUntil is like [peakResidentMB]. If interrupt is not nil, cmd gets one SIGINT as soon as it returns true.
func peakUntil(b *testing.B, cmd *exec.Cmd, interrupt func() bool) float64 {
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	defer func() { _ = cmd.Wait() }() // the caller checks the output
	for peak := 0.0; ; time.Sleep(20 * time.Millisecond) {
		latest, err := testproc.PeakMemoryMB(cmd.Process.Pid)
		if err != nil { // cmd has ended
			return peak
		}
		peak = latest
		if interrupt != nil && interrupt() {
			interrupt, _ = nil, cmd.Process.Signal(os.Interrupt) // fails only if cmd has ended
		}
	}
}
