package cli

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/urfave/cli/v2"
)

// command is one command, or a group of subcommands such as "cases".
type command struct {
	name string
	// summary is one line for the list of commands. about is an optional longer description.
	summary, about string
	// example holds one or more command lines, and is never empty.
	example string
	// args names the arguments, as in "KEY...". If it is empty, the command takes no arguments.
	args string
	// wraps means that the arguments are another program's command line, so our flags end at the first one.
	wraps bool
	// flags are added to the shared flags. Never make a secret a flag: help and the process list would show it.
	flags []cli.Flag
	// required names the flags that must be given.
	required []string
	// A command has either run or subcommands.
	run         runFunc
	subcommands []command
	hidden      bool
}

type runFunc func(context.Context, *call) error

// rootCommand builds the commands again on each call, because parsing writes to their flags.
func rootCommand() command {
	return command{
		name:    "backstop",
		summary: "find the messages that a consumer never handled, and resend them",
		about: "Set " + envBrokerURL + " to the URL of RabbitMQ (the broker), and " + envDatabaseURL + " to the URL\n" +
			"of the PostgreSQL database where Backstop keeps its own tables (the message DB).\n" +
			"\"backstop --version\" prints the version.",
		example: "backstop init\nbackstop dev",
		subcommands: []command{
			auditCommand(), backfillCommand(), cancelCommand(), casesCommand(), completionCommand(), candidatesCommand(),
			consumeCommand(), devCommand(), discardCommand(), doctorCommand(), initCommand(), jobsCommand(), migrateCommand(),
			outboxCommand(), parkedCommand(), pauseCommand(), reconcileCommand(), replayCommand(), resumeCommand(),
			schemaCommand(), sendCommand(), serveCommand(), statusCommand(), tasksCommand(), topologyCommand(),
		},
	}
}

// allFlags returns the command's own flags and those that every command takes.
func (c command) allFlags() []cli.Flag {
	return append(slices.Clone(c.flags),
		&cli.StringFlag{Name: "config", Value: "backstop.yaml", Usage: "read the configuration from `FILE`"},
		boolFlag("json", "write data and logs as JSON, one object per line"),
		&cli.StringFlag{Name: "log-level", DefaultText: "$" + envLogLevel + ", or info",
			Usage: "log at `LEVEL` and above: debug, info, warn or error"},
	)
}

// flag finds a flag by any of its names, or returns nil.
func (c command) flag(name string) cli.Flag {
	for _, f := range c.allFlags() {
		if slices.Contains(f.Names(), name) {
			return f
		}
	}
	return nil
}

func (c command) subcommand(name string) (command, bool) {
	i := slices.IndexFunc(c.subcommands, func(sub command) bool { return sub.name == name })
	if i < 0 {
		return command{}, false
	}
	return c.subcommands[i], true
}

func (c command) flagNames() []string {
	var names []string
	for _, f := range c.allFlags() {
		names = append(names, "--"+f.Names()[0])
	}
	return append(names, "--help")
}

func (c command) subcommandNames() []string {
	var names []string
	for _, sub := range c.subcommands {
		if !sub.hidden {
			names = append(names, sub.name)
		}
	}
	return names
}

// call is one run of a command: its parsed flags, its arguments and its logger.
type call struct {
	Program
	flags *cli.Context
	args  []string
	log   *slog.Logger
}

func newCall(p Program, parsed *cli.Context, cmd command) (*call, error) {
	c := &call{Program: p, flags: parsed, args: parsed.Args().Slice()}
	if cmd.args == "" && len(c.args) > 0 {
		// Do not print the arguments: an unexpected one is often a URL with a password.
		return nil, usagef("this command takes no arguments, but got %d", len(c.args))
	}
	for _, name := range cmd.required {
		if !parsed.IsSet(name) {
			return nil, usagef("--%s is required", name)
		}
	}

	var level slog.Level
	name := cmp.Or(parsed.String("log-level"), p.Getenv(envLogLevel), "info")
	if level.UnmarshalText([]byte(name)) != nil {
		return nil, usagef("%q is not a log level; set --log-level or %s to debug, info, warn or error", name, envLogLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	if parsed.Bool("json") {
		c.log = slog.New(slog.NewJSONHandler(p.Stderr, options))
	} else {
		c.log = slog.New(slog.NewTextHandler(p.Stderr, options))
	}
	return c, nil
}
