package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
)

func topologyCommand() command {
	flags := func() []cli.Flag {
		return []cli.Flag{
			domainFlag(),
			boolFlag("prune", "remove topics and groups that are not in the file, delete their queues and close their cases"),
			boolFlag("replace-queues", "replace queues whose settings differ from the file, such as an old ttl; keep their messages"),
		}
	}
	return command{
		name:    "topology",
		summary: "update the topics, groups and queues to match the configuration file",
		example: "backstop topology plan\nbackstop topology apply",
		subcommands: []command{{
			name:    "plan",
			summary: "show what apply would change",
			about:   "It changes nothing. Pass the same flags as you would pass to apply.",
			example: "backstop topology plan\nbackstop topology plan --prune --config staging.yaml",
			flags:   flags(),
			run: withBroker(func(ctx context.Context, c *call, a *ops.Admin) error {
				_, err := showTopologyPlan(ctx, c, a)
				return err
			}),
		}, {
			name:    "apply",
			summary: "show the plan, then store the file's topics and declare them on the broker",
			about: "Running replicas pick up the changes without a restart, and senders can keep sending. A new group\n" +
				"must handle only the messages sent after it was added. It is safe to interrupt and to repeat.",
			example: "backstop topology apply\nbackstop topology apply --prune --domain orders",
			flags:   append(flags(), byFlags()...),
			run:     withBroker(applyTopology),
		}},
	}
}

// domainFlag returns the flag that [call.domains] reads.
func domainFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "domain",
		Usage: "only domain `NAME`, the first segment of its topics; repeat the flag or use commas for several (default: all)"}
}

func (c *call) domains() (domains topology.Domains, _ error) {
	for _, list := range c.flags.StringSlice("domain") {
		for name := range strings.SplitSeq(list, ",") {
			// An empty name must not select all domains: it may come from an unset shell variable.
			name = strings.TrimSpace(name)
			if wire.CheckTopic(name) != nil || strings.Contains(name, ".") {
				return nil, usagef("--domain %.60q is not a domain; "+
					"write the first segment of a topic, such as orders for orders.paid", name)
			}
			domains = append(domains, wire.Domain(name))
		}
	}
	return domains, nil
}

func applyTopology(ctx context.Context, c *call, a *ops.Admin) error {
	plan, err := showTopologyPlan(ctx, c, a)
	if err != nil {
		return err
	}
	by := c.by()
	if err := by.Check(); err != nil {
		return err
	}
	bar := c.progress("applying")
	err = a.Topology().Apply(ctx, plan, by.Actor, by.Reason, bar.set)
	bar.clear()
	if err != nil {
		return err
	}
	made := len(slices.DeleteFunc(slices.Clone(plan.Changes), func(change topology.Change) bool { return change.Skipped }))
	c.log.InfoContext(ctx, "applied", "made", made, "skipped", len(plan.Changes)-made)
	return nil
}

func showTopologyPlan(ctx context.Context, c *call, a *ops.Admin) (topology.Plan, error) {
	domains, err := c.domains()
	if err != nil {
		return topology.Plan{}, err
	}
	cfg, err := c.loadConfig(config.Options{SkipTokens: true})
	if err != nil {
		return topology.Plan{}, err
	}
	c.warnOfConflicts(ctx, cfg.WithSpec(domains.Spec(cfg.Spec)))
	opts := topology.Options{Domains: domains, Prune: c.flags.Bool("prune"), ReplaceQueues: c.flags.Bool("replace-queues")}
	plan, err := a.Topology().Plan(ctx, cfg.Spec, opts)
	if err != nil {
		return plan, err
	}
	if others := plan.DomainsNotInSpec(); len(others) > 0 && len(domains) == 0 {
		c.log.WarnContext(ctx, "the file has no topic in these domains, so --prune removes all of theirs",
			"domains", strings.Join(others, ", "), "remedy", "if they belong to another team, name your own with --domain")
	}
	if len(plan.Changes) == 0 && !c.flags.Bool("json") {
		return plan, c.print(nil, "Nothing to change.")
	}
	for _, change := range plan.Changes {
		if err := c.print(change, "%-8s%s", change.Action, describeTopologyChange(change)); err != nil {
			return plan, err
		}
	}
	return plan, nil
}

func describeTopologyChange(c topology.Change) string {
	const more = "\n        "
	subject := "topic " + c.Topic
	if c.Group != "" {
		subject = "group " + c.Group + " of " + c.Topic
	}
	switch c.Action {
	case topology.ActionAdd:
		if c.Group != "" {
			subject += ", for messages sent from now on"
		}
	case topology.ActionSet:
		return fmt.Sprintf("%s of %s: %s -> %s", c.Setting, subject, cmp.Or(c.From, "none"), cmp.Or(c.To, "none"))
	case topology.ActionDeclare, topology.ActionMissing:
		if subject = "queue " + c.Queue; c.Exchange != "" {
			subject = "exchange " + c.Exchange
		}
		if c.Action == topology.ActionMissing {
			subject += ", which the file adopts but the broker does not have"
		}
	case topology.ActionKeep:
		return "queue " + c.Queue + ", which has different settings and is used unchanged" + more + printable(c.Reason)
	case topology.ActionReplace:
		subject = fmt.Sprintf("queue %s (messages to move: %d, consumers: %d)", c.Queue, c.Messages, c.Consumers) +
			more + printable(c.Reason)
		if c.Skipped {
			subject += more + "Skipped: the queue keeps its settings, and an old ttl still expires messages." +
				more + "Stop the group's consumers, apply with --replace-queues, then start them."
		}
	case topology.ActionRemove:
		if c.Group == "" {
			subject += fmt.Sprintf(" (delayed messages to cancel: %d)", c.Delayed)
		} else {
			subject += fmt.Sprintf(" (cases to close: %d, messages to delete: %d, consumers: %d)", c.Cases, c.Messages, c.Consumers)
		}
		if c.Reason != "" {
			subject += more + c.Reason
		}
		if c.Skipped {
			subject += more + "Skipped without --prune."
		}
	}
	return subject
}
