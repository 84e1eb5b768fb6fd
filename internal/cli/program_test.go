package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/topology"
)

type outcome struct {
	status         int
	stdout, stderr string
}

func runLine(t *testing.T, root command, env map[string]string, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	p := Program{Version: "1.2.3", Stdout: &stdout, Stderr: &stderr, Getenv: func(name string) string { return env[name] }}
	status := p.run(t.Context(), root, args)
	return outcome{status, stdout.String(), stderr.String()}
}

// sampleRoot has a command of each shape, and each prints what it was given.
func sampleRoot() command {
	echo := func(_ context.Context, c *call) error {
		c.log.Debug("echoing")
		return c.print(c.args, "%s %v %q %q", c.flags.String("config"), c.flags.Bool("dry-run"), c.flags.StringSlice("group"), c.args)
	}
	flags := []cli.Flag{&cli.BoolFlag{Name: "dry-run"}, &cli.StringSliceFlag{Name: "group"}}
	return command{name: "backstop", subcommands: []command{
		{name: "replay", args: "KEY...", flags: flags, run: echo},
		{name: "wrap", args: "COMMAND...", wraps: true, run: echo},
		{name: "cases", subcommands: []command{{name: "list", flags: flags, required: []string{"group"}, run: echo}}},
		{name: "fail", run: func(context.Context, *call) error { return errors.New("it broke") }},
		{name: "seven", run: func(context.Context, *call) error { return exitStatus(7, nil) }},
	}}
}

func TestCommandLinesAreReadAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"replay k --dry-run":                 `backstop.yaml true [] ["k"]`,
		"replay a --group x,y b --group=z":   `backstop.yaml false ["x,y" "z"] ["a" "b"]`,
		"replay a -- --dry-run -- -h":        `backstop.yaml false [] ["a" "--dry-run" "--" "-h"]`,
		"replay help h -":                    `backstop.yaml false [] ["help" "h" "-"]`,
		"replay --group --help --group -- k": `backstop.yaml false ["--help" "--"] ["k"]`,
		"--config replay replay k":           `replay false [] ["k"]`,
		"replay k -config f":                 `f false [] ["k"]`,
		"cases --config=f list --group g":    `f false ["g"] []`,
		"wrap --config f ls --json -- x":     `f false [] ["ls" "--json" "--" "x"]`,
		"--json replay <k>":                  `["<k>"]`,
		"--version":                          "backstop 1.2.3",
	} {
		if got := runLine(t, sampleRoot(), nil, strings.Fields(line)...); got != (outcome{0, want + "\n", ""}) {
			t.Errorf("%s: got %+v, want %s", line, got, want)
		}
	}
}

func TestErrorsGoToStderrWithTheirStatus(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]outcome{
		"":                         {status: 2, stderr: "Commands:"},
		"cases":                    {status: 2, stderr: "list"},
		"repaly":                   {status: 2, stderr: `unknown command "repaly"; did you mean "replay"?`},
		"--server URL status 7":    {status: 2, stderr: `unknown flag "--server"; put flags after the command`},
		"replay k --dryrun=secret": {status: 2, stderr: `unknown flag "--dryrun"; did you mean "--dry-run"?`},
		"replay -17":               {status: 2, stderr: "put -- before"},
		"replay k --group":         {status: 2, stderr: "--group needs a value"},
		"replay --dry-run=maybe":   {status: 2, stderr: `Run "backstop replay --help"`},
		"replay --log-level loud":  {status: 2, stderr: "not a log level"},
		"cases list":               {status: 2, stderr: "--group is required"},
		"fail amqp://u:secret@h":   {status: 2, stderr: "takes no arguments"},
		"fail":                     {status: 1, stderr: "backstop fail: it broke\n"},
		"seven":                    {status: 7},
	} {
		got := runLine(t, sampleRoot(), nil, strings.Fields(line)...)
		if got.status != want.status || got.stdout != "" || !strings.Contains(got.stderr, want.stderr) ||
			(got.stderr == "") != (want.stderr == "") || strings.Contains(got.stderr, "secret") {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}

func TestLogsGoToStderrAtTheChosenLevel(t *testing.T) {
	t.Parallel()
	env := map[string]string{envLogLevel: "debug"}
	if got := runLine(t, sampleRoot(), env, "replay", "k", "--json"); got.stdout != "[\"k\"]\n" || !strings.Contains(got.stderr, `"msg":"echoing"`) {
		t.Errorf("got %+v", got)
	}
	if got := runLine(t, sampleRoot(), env, "replay", "--log-level", "warn"); got.stderr != "" {
		t.Errorf("the flag did not beat the variable: %+v", got)
	}
}

func TestEveryHelpHasAnExampleThatParsesAndNoSecret(t *testing.T) {
	t.Parallel()
	env := map[string]string{envBrokerURL: "amqp://u:hunter2@127.0.0.1", envDatabaseURL: "postgres://u:hunter2@127.0.0.1"}
	var visit func(path []string, cmd command)
	visit = func(path []string, cmd command) {
		got := runLine(t, rootCommand(), env, append(slices.Clip(path), "--help")...)
		_, example, _ := strings.Cut(got.stdout, "\nExample:\n")
		if got.status != 0 || !strings.Contains(example, strings.Join(append([]string{"backstop"}, path...), " ")) || strings.Contains(got.stdout, "hunter2") {
			t.Errorf("%v: %+v", path, got)
		}
		if other := runLine(t, rootCommand(), env, append([]string{"help"}, path...)...); other != got {
			t.Errorf("help %v differs from --help: %+v", path, other)
		}
		for line := range strings.Lines(cmd.example) {
			if words := strings.Fields(line); len(path) > 0 && len(words) > 0 && words[0] == "backstop" {
				if err := parseCommandLine(rootCommand(), words[1:]).err; err != nil {
					t.Errorf("example %q: %v", line, err)
				}
			}
		}
		for _, sub := range cmd.subcommands {
			visit(append(slices.Clip(path), sub.name), sub)
		}
	}
	visit(nil, rootCommand())
}

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"re":                "[replay]",
		"--config f cases ": "[list]",
		"replay k --d":      "[--dry-run]",
		"--config ":         "[]",
		"replay -- --d":     "[]",
		"nonsense ":         "[]",
	} {
		if got := fmt.Sprint(candidates(sampleRoot(), strings.Split(line, " "))); got != want {
			t.Errorf("%q: got %s, want %s", line, got, want)
		}
	}
}

func TestCompletionScriptIsValidBash(t *testing.T) {
	t.Parallel()
	script := runLine(t, rootCommand(), nil, "completion", "bash").stdout
	bash := exec.CommandContext(t.Context(), "bash")
	bash.Stdin = strings.NewReader(script + "complete -p backstop")
	if out, err := bash.CombinedOutput(); err != nil || !strings.Contains(string(out), "-F _backstop") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestInitWritesAValidFileAndNeverOverwrites(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "backstop.yaml")
	if got := runLine(t, rootCommand(), nil, "init", "--config", path); got.status != 0 {
		t.Fatalf("%+v", got)
	}
	cfg, err := config.Load(path, config.Options{Getenv: func(string) string { return "" }})
	if err != nil {
		t.Fatal(err)
	}
	topic := cfg.Spec.Topics[0]
	groups := []topology.Group{{Name: "billing"}, {Name: "shipping"}}
	if topic.Name != "orders.paid" || !slices.Equal(topic.Groups, groups) || topic.Upstream != "" || topic.CheckAfter != 5*time.Second {
		t.Errorf("the starter has %+v", topic)
	}

	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	got := runLine(t, rootCommand(), nil, "init", "--config", path)
	if content, _ := os.ReadFile(path); got.status != 1 || !strings.Contains(got.stderr, "exists") || string(content) != "mine" {
		t.Errorf("%+v, and the file holds %q", got, content)
	}
}
