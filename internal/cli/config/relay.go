package config

import (
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/apps/tasks"
	"github.com/backstopmq/backstop/internal/cli/bizurl"
	"github.com/backstopmq/backstop/internal/relay"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

const maxOutboxes = 100

func readOutboxes(block value) (outboxes []relay.Outbox) {
	for _, entry := range block.entries() {
		o := relay.Outbox{Name: entry.name()}
		if wire.CheckGroup(o.Name) != nil {
			entry.errorf("not a valid outbox name; write up to %d letters, digits, dots, - and _, such as shop", wire.MaxName)
		}
		entry.fields(keys{
			"url_env":   func(v value) { o.URL = v.databaseURL() },
			"retention": func(v value) { o.Retention = v.durationWithin(time.Second, 365*day) },
		}, "url_env")
		outboxes = append(outboxes, o)
	}
	if len(outboxes) > maxOutboxes {
		block.errorf("there are %d outboxes, and the limit is %d; give some of them to other replicas", len(outboxes), maxOutboxes)
	}
	return outboxes
}

// databaseURL returns the content of the variable that v names, or "" if secrets are not read.
func (v value) databaseURL() string {
	address := v.fromEnv(!v.opts.SkipTokens, "database's URL", "SHOP_DATABASE_URL")
	if address == "" || v.opts.SkipTokens {
		return ""
	}
	if db, err := bizurl.Open(address); err != nil {
		v.errorf("%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	} else {
		_ = db.Close() // it has not connected
	}
	return address
}

// readEndpoint reads the http block of a group, after the group's other settings.
func readEndpoint(block value, g topology.Group) {
	// The path is topics, TOPIC, groups, GROUP, http.
	e := relay.Endpoint{Topic: block.path[1], Group: g.Name, Concurrency: 8, Timeout: 30 * time.Second}
	block.fields(keys{
		"url":         func(v value) { e.URL = v.outboundURL("https://partner.example/hooks", "requests are signed instead") },
		"secret_env":  func(v value) { e.Secrets = v.signingSecrets() },
		"rate":        func(v value) { e.Rate = v.numberWithin(0.01, 10_000) },
		"concurrency": func(v value) { e.Concurrency = v.countUpTo(1000) },
		"timeout":     func(v value) { e.Timeout = v.durationWithin(100*time.Millisecond, 5*time.Minute) },
	}, "url", "secret_env")
	if g.NoReceipts {
		block.errorf("cannot be combined with receipts: false, because a 2xx answer is a receipt; remove receipts: false")
	}
	block.endpoints = append(block.endpoints, e)
}

func (v value) signingSecrets() string {
	secrets := v.fromEnv(!v.opts.SkipTokens, "secret", "PARTNER_SECRET")
	if secrets == "" || v.opts.SkipTokens {
		return ""
	}
	if _, err := relay.ParseSecrets(secrets); err != nil {
		v.errorf("%v", err)
	}
	return secrets
}

// checkEndpoints refuses the combinations of an http block with settings outside its group.
func (c *Config) checkEndpoints(root value) {
	for _, e := range c.Relay.Endpoints {
		block := root.definition("topics", e.Topic).at("groups").at(e.Group).at("http")
		if c.Tasks != nil && e.Topic == c.Tasks.Topic && e.Group == tasks.Group {
			block.errorf("the task gateway's workers consume as this group; use another group")
		}
		packs := slices.ContainsFunc(c.Spec.Topics, func(t topology.Topic) bool { return t.Name == e.Topic && t.Pack })
		if packs && e.Rate > 0 && e.Rate < 1 {
			block.at("rate").errorf("a rate below 1 cannot be combined with pack: true, because the broker would take " +
				"back a pack before it is delivered; raise the rate, or remove pack")
		}
	}
}
