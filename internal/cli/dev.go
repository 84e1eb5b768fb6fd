package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/cli/devstack"
)

// These exit statuses follow the shell's conventions.
const (
	statusCannotRun   = 126
	statusNotFound    = 127
	statusInterrupted = 130
)

// envBrokerCtl holds the path of a script that runs rabbitmqctl for the private broker.
const envBrokerCtl = "BACKSTOP_RABBITMQCTL"

func devCommand() command {
	return command{
		name:    "dev",
		summary: "start a private RabbitMQ and PostgreSQL, and run serve or another command with them",
		about: "RabbitMQ and PostgreSQL must be installed. They listen on free loopback ports, and stop when this\n" +
			"command exits. Three variables give access to them: " + envBrokerURL + ", " + envDatabaseURL + "\n" +
			"and " + envBrokerCtl + ", the path of a rabbitmqctl for this broker.\n" +
			"With --mysql, it also starts the first mysqld or mariadbd on PATH, and sets BACKSTOP_MYSQL_DSN.\n" +
			"Without COMMAND, it runs \"backstop serve\" and prints the variables when serve is ready.\n" +
			"With COMMAND, it runs COMMAND with the variables set, forwards signals, and exits with its status.",
		example: "backstop dev > dev.env\nbackstop dev --dir .backstop\nbackstop dev -- go test ./...",
		args:    "[-- COMMAND...]",
		wraps:   true,
		flags: []cli.Flag{
			&cli.StringFlag{Name: "dir", DefaultText: "a temporary directory", Usage: "keep the servers' data and URLs in `DIR`"},
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:0", DefaultText: "a free loopback port", Usage: "run serve on `ADDR`"},
			&cli.BoolFlag{Name: "mysql", Usage: "also start MySQL or MariaDB, as a business database"},
		},
		run: func(ctx context.Context, c *call) error {
			if len(c.args) == 0 {
				return devServe(ctx, c)
			}
			return devRun(ctx, c)
		},
	}
}

func devServe(ctx context.Context, c *call) error {
	path := c.flags.String("config")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%q does not exist; create it with \"backstop init\", choose another file with --config, "+
			"or run your own command with \"backstop dev -- COMMAND\"", path)
	}
	// Report errors in the file before starting the servers.
	if _, err := c.loadConfig(config.Options{}); err != nil {
		return err
	}
	return withStack(ctx, c, func(stack *devstack.Stack, variables []string) error {
		return serve(ctx, c, serveOptions{
			brokerURL: stack.Broker.URL(), databaseURL: stack.Database.URL(), listen: c.flags.String("listen"),
			// Print the variables only when serve is ready, so that a script can use them immediately.
			ready: func() error { return printVariables(c, variables) },
		})
	})
}

func printVariables(c *call, variables []string) error {
	values := map[string]string{}
	var lines []string
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
		lines = append(lines, "export "+name+"="+devstack.Quote(value))
	}
	return c.print(values, "%s", strings.Join(lines, "\n"))
}

func devRun(ctx context.Context, c *call) error {
	if c.flags.IsSet("listen") {
		return usagef("--listen applies only to serve, which does not run if you give a COMMAND")
	}
	// Report a mistyped command before starting the servers.
	if _, err := exec.LookPath(c.args[0]); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitStatus(statusNotFound, fmt.Errorf("%w; for a pipeline or a quoted line, use sh -c", err))
	} else if err != nil {
		return exitStatus(statusCannotRun, err)
	}
	cmd := exec.Command(c.args[0], c.args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, c.Stderr

	return withStack(ctx, c, func(_ *devstack.Stack, variables []string) error {
		cmd.Env = append(cmd.Environ(), variables...)
		switch status, err := devstack.Run(ctx, cmd); {
		case err != nil:
			return exitStatus(statusCannotRun, err)
		case status != 0:
			return exitStatus(status, nil)
		}
		return nil
	})
}

// withStack calls use while the private servers run. It passes their environment variables, as NAME=value.
func withStack(ctx context.Context, c *call, use func(*devstack.Stack, []string) error) error {
	c.log.InfoContext(ctx, "starting a private RabbitMQ and PostgreSQL")
	stack, err := devstack.Start(ctx, devstack.Config{Dir: c.flags.String("dir"), MySQL: c.flags.Bool("mysql"), Log: c.log})
	if err != nil && ctx.Err() != nil {
		return exitStatus(statusInterrupted, errors.New("interrupted while the servers were starting"))
	} else if err != nil {
		return err
	}
	defer func() {
		// Only log this error, so that it does not change the exit status.
		if err := stack.Close(); err != nil {
			c.log.ErrorContext(ctx, "the servers did not stop cleanly", "error", err)
		}
	}()
	ctl, err := stack.Broker.CtlScript()
	if err != nil {
		return err
	}
	return use(stack, append(stack.Env(), envBrokerCtl+"="+ctl))
}
