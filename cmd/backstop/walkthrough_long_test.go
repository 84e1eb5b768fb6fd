//go:build slow

package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// buildSettings are passed on to the script's commands, so that they find the build cache.
var buildSettings = []string{"GOCACHE", "GOMODCACHE", "GOFLAGS", "CGO_ENABLED"}

func TestTheWalkThroughWorksAfterGoInstall(t *testing.T) {
	t.Parallel()
	runWalkThrough(t, "testdata/install.txtar")
}

// runWalkThrough runs a script that installs the program from a copy of the tree,
// followed by testdata/walkthrough.txtar. They have commands of their own:
//
//	type PREFIX [first]   runs the README's next command, which must begin so;
//	                      with "first" in the first terminal, without waiting
//	pass PREFIX           passes over the README's next command
//	until PATTERN         runs the last command again until its output matches
//	await TEXT            waits until the first terminal shows that text
//	interrupt             is Ctrl-C there; the README must have no command left
func runWalkThrough(t *testing.T, installScript string) {
	t.Helper()
	script := filepath.Join(t.TempDir(), filepath.Base(installScript))
	must(t, os.WriteFile(script, []byte(readText(t, installScript)+readText(t, "testdata/walkthrough.txtar")), 0o600))
	goEnv, err := exec.Command("go", append([]string{"env"}, buildSettings...)...).Output()
	must(t, err)

	term := &terminal{lines: readmeCommands(t)}
	testscript.Run(t, testscript.Params{
		Files: []string{script},
		Setup: func(env *testscript.Env) error {
			values := strings.Split(string(goEnv), "\n")
			for i, name := range buildSettings {
				env.Setenv(name, values[i])
			}
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("TMPDIR", os.TempDir()) // PostgreSQL's user cannot reach the script's own
			env.Defer(term.close)
			return copyTree("../..", filepath.Join(env.WorkDir, "clone"))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"type": term.typeNext, "pass": term.pass, "until": term.until, "await": term.await, "interrupt": term.interrupt,
		},
	})
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// readmeCommands returns the lines of the section's shell blocks, less the comments.
func readmeCommands(t *testing.T) (lines []string) {
	t.Helper()
	_, section, _ := strings.Cut(readText(t, "../../README.md"), "\n## Try it from a terminal\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		lines = append(lines, strings.Split(block[1], "\n")...)
	}
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" || line[0] == '#' })
}

// copyTree copies what a clone would have.
func copyTree(from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".tools", "bin", "dist"}, path):
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(to, path), 0o755)
		case path == ".git" || !entry.Type().IsRegular():
			return nil
		}
		data, err := os.ReadFile(filepath.Join(from, path))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(to, path), data, 0o755)
	})
}

const typingPatience = 3 * time.Minute

// terminal types the README's commands.
type terminal struct {
	lines []string
	// sourced holds the "." commands so far, since each command has a new shell.
	sourced      string
	last, output string

	background *exec.Cmd
	log        string
	ended      chan struct{}
}

func (m *terminal) next(ts *testscript.TestScript, prefix string) (line string) {
	if len(m.lines) == 0 || !strings.HasPrefix(m.lines[0], prefix) {
		ts.Fatalf("the README goes on with %q, not with %q", m.lines, prefix)
	}
	line, m.lines = m.lines[0], m.lines[1:]
	ts.Logf("$ %s", line)
	return line
}

func (m *terminal) pass(ts *testscript.TestScript, _ bool, args []string) { m.next(ts, args[0]) }

func (m *terminal) typeNext(ts *testscript.TestScript, _ bool, args []string) {
	switch m.last = m.next(ts, args[0]); {
	case len(args) > 1:
		m.start(ts)
	case strings.HasPrefix(m.last, ". "):
		m.sourced += m.last + "\n"
	default:
		m.run(ts)
	}
}

func (m *terminal) run(ts *testscript.TestScript) {
	ctx, cancel := context.WithTimeout(context.Background(), typingPatience)
	defer cancel()
	cmd := m.shell(ctx, ts)
	var stdout strings.Builder
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, ts.Stdout()), ts.Stderr()
	ts.Check(cmd.Run())
	m.output = stdout.String()
}

// shell returns the last command, which replaces its shell so that signals reach it.
func (m *terminal) shell(ctx context.Context, ts *testscript.TestScript) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sh", "-ec", m.sourced+"exec "+m.last)
	cmd.Dir, cmd.WaitDelay = ts.MkAbs("."), time.Second
	for _, name := range append([]string{"PATH", "HOME", "TMPDIR"}, buildSettings...) {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	return cmd
}

func (m *terminal) until(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(time.Minute); !pattern.MatchString(m.output); m.run(ts) {
		if time.Now().After(deadline) {
			ts.Fatalf("the output never matched %s", pattern)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// start runs the last command as the first terminal would.
func (m *terminal) start(ts *testscript.TestScript) {
	m.log, m.ended = filepath.Join(ts.Getenv("WORK"), "first-terminal"), make(chan struct{})
	log, err := os.Create(m.log)
	ts.Check(err)
	defer log.Close()
	cmd := m.shell(context.Background(), ts)
	cmd.Stdout, cmd.Stderr = log, log
	ts.Check(cmd.Start())
	m.background = cmd
	go func() {
		_ = cmd.Wait() // interrupt looks at the status
		close(m.ended)
	}()
}

func (m *terminal) await(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.After(typingPatience); !strings.Contains(ts.ReadFile(m.log), args[0]); {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-m.ended:
		case <-deadline:
		}
		ts.Fatalf("the first terminal never said %q:\n%s", args[0], ts.ReadFile(m.log))
	}
}

func (m *terminal) interrupt(ts *testscript.TestScript, _ bool, _ []string) {
	m.close()
	if status := m.background.ProcessState.ExitCode(); status != 0 || len(m.lines) > 0 {
		ts.Fatalf("exit status %d, and the README has yet %q:\n%s", status, m.lines, ts.ReadFile(m.log))
	}
}

func (m *terminal) close() {
	if m.background != nil {
		_ = m.background.Process.Signal(os.Interrupt) // it may have ended
		<-m.ended
	}
}
