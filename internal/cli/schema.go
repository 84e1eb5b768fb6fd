package cli

import (
	"context"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/bizdb"
)

func schemaCommand() command {
	return command{
		name:    "schema",
		summary: "print the SQL that creates the outbox and inbox tables in your services' databases",
		about: "A service that sends messages in its transactions needs the outbox. A service that handles messages\n" +
			"in transactions needs the inbox. A service that sends with ordering keys also needs the ordering tables.\n" +
			"The SQL is safe to run twice, and upgrades older tables.\n" +
			"To create the message DB's tables, use \"backstop migrate\".",
		args: "[outbox|inbox|ordering]",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "dialect", Value: "postgres", Usage: "print SQL for `DATABASE`: postgres, or mysql for MySQL and MariaDB"},
		},
		example: "backstop schema\nbackstop schema --dialect mysql inbox > migrations/0042_backstop_inbox.sql",
		run: func(_ context.Context, c *call) error {
			outbox := bizdb.WithSQLSends(bizdb.Outbox)
			tables, ok := map[string][]bizdb.Table{
				"":       {outbox, bizdb.Inbox, bizdb.Ordering},
				"outbox": {outbox}, "inbox": {bizdb.Inbox}, "ordering": {bizdb.Ordering},
			}[strings.Join(c.args, " ")]
			if !ok {
				return usagef("specify outbox, inbox or ordering, or nothing for all three")
			}
			for _, table := range tables {
				var text string
				switch dialect := c.flags.String("dialect"); strings.ToLower(dialect) {
				case "postgres", "postgresql":
					text = table.PostgreSQL
				case "mysql", "mariadb":
					text = table.MySQL
				default:
					return usagef("--dialect is %.60q; write postgres or mysql", dialect)
				}
				if err := c.print(map[string]string{"table": table.Name, "sql": text}, "%s", text); err != nil {
					return err
				}
			}
			return nil
		},
	}
}
