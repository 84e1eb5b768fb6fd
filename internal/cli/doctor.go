package cli

import (
	"context"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/cli/doctor"
)

func doctorCommand() command {
	return command{
		name:    "doctor",
		summary: "check the system for problems, and show how to fix them",
		about: "It checks the configuration file, both servers, the topology, the queues, the cases and each upstream.\n" +
			"It changes nothing. The exit status is 1 if it finds a problem.",
		example: "backstop doctor\nbackstop doctor --config /etc/backstop/backstop.yaml --json\n" +
			"backstop doctor --domain orders",
		flags: []cli.Flag{domainFlag()},
		run:   runDoctor,
	}
}

func runDoctor(ctx context.Context, c *call) error {
	domains, err := c.domains()
	if err != nil {
		return err
	}
	return doctor.Run(ctx, doctor.Config{
		File: c.flags.String("config"), Domains: domains, Getenv: c.Getenv, OpenDatabase: c.database, NewDialer: c.dialer,
		DescribeChange: describeTopologyChange,
	}, func(f doctor.Finding) error {
		text := printable(f.Detail)
		if f.Remedy != "" {
			text += "\n" + strings.Repeat(" ", 21) + "Remedy: " + f.Remedy + "."
		}
		return c.print(f, "%-9s%-12s%s", f.Status, f.Check, text)
	})
}
