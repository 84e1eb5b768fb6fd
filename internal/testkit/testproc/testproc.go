// Package testproc starts the test binary again as a child process, so that a
// test can signal or kill a real one. It also has helpers for the output and
// the memory of any program under test.
//
//	func TestMain(m *testing.M) {
//		testproc.Serve(testproc.Roles{"consumer": runConsumer})
//		m.Run()
//	}
//
//	child := testproc.Start(t, "consumer", brokerURL, topic)
//	child.WaitForLine("ready")
//	child.Kill()
package testproc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	roleVariable = "BACKSTOP_TEST_ROLE"
	waitTimeout  = 90 * time.Second
)

// Roles are the programs that the test binary can run as a child. A role's ctx ends on SIGTERM or SIGINT.
type Roles map[string]func(ctx context.Context, args []string) error

// Serve must be called first in TestMain. In a child process, it runs the role and exits, with status 1 after an
// error. Otherwise it returns at once.
func Serve(roles Roles) {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	go func() { // stdin closes when the parent exits, even if the parent is killed
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	err := fmt.Errorf("there is no role %q", name)
	if role := roles[name]; role != nil {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
		err = role(ctx, os.Args[1:])
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Process is a running child. Its methods fail the test if they cannot do their work.
type Process struct {
	t    testing.TB
	role string
	cmd  *exec.Cmd
	gone chan struct{} // closed once it has exited and all its output is read

	mu    sync.Mutex
	lines []string
	next  int // the first line that WaitForLine has not read
}

// Start starts a child in a role. Its output goes to the test's log, and it is killed when the test ends. A data
// race in the child fails the test.
func Start(t testing.TB, role string, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p := &Process{t: t, role: role, cmd: exec.Command(self, args...), gone: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
	_, inErr := p.cmd.StdinPipe()
	output, outErr := p.cmd.StdoutPipe()
	p.cmd.Stderr = p.cmd.Stdout
	if err := errors.Join(inErr, outErr, p.cmd.Start()); err != nil {
		t.Fatal(err)
	}
	go p.read(output)
	t.Cleanup(func() {
		p.Kill()
		if slices.Contains(p.Lines(), "WARNING: DATA RACE") {
			t.Errorf("%s had a data race", role)
		}
	})
	return p
}

func (p *Process) read(output io.Reader) {
	defer close(p.gone)
	for r := bufio.NewReader(output); ; {
		line, err := r.ReadString('\n')
		if line != "" {
			line = strings.TrimSuffix(line, "\n")
			fmt.Fprintf(p.t.Output(), "%s: %s\n", p.role, line)
			p.mu.Lock()
			p.lines = append(p.lines, line)
			p.mu.Unlock()
		}
		if err != nil {
			_ = p.cmd.Wait() // Process.Wait reports the status
			return
		}
	}
}

// Lines returns everything that the child has written so far to stdout and stderr.
func (p *Process) Lines() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.lines)
}

// WaitForLine returns the next line that contains text. Each call continues after the line that was last returned.
func (p *Process) WaitForLine(text string) string {
	p.t.Helper()
	deadline, poll := time.After(waitTimeout), time.Tick(5*time.Millisecond)
	for exited := false; ; {
		if line, ok := p.find(text); ok {
			return line
		}
		if exited {
			p.t.Fatalf("%s ended (%v) without printing %q", p.role, p.cmd.ProcessState, text)
		}
		select {
		case <-poll:
		case <-p.gone:
			exited = true
		case <-deadline:
			p.t.Fatalf("timed out waiting for %s to print %q", p.role, text)
		}
	}
}

func (p *Process) find(text string) (string, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.next < len(p.lines) {
		line := p.lines[p.next]
		p.next++
		if strings.Contains(line, text) {
			return line, true
		}
	}
	return "", false
}

// Signal sends a signal and does not wait.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("signal %s: %v", p.role, err)
	}
}

// Kill sends SIGKILL, unless the child has ended, and returns once it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.gone
}

// Wait waits for the child to end and returns its exit status, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.gone:
	case <-time.After(waitTimeout):
		p.t.Fatalf("timed out waiting for %s to end", p.role)
	}
	return p.cmd.ProcessState.ExitCode()
}
