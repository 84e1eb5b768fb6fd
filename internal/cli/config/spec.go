package config

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstopmq/backstop/topology"
)

// specKeys returns the top-level keys that every file may have.
func specKeys(spec *topology.Spec) keys {
	return keys{
		"upstreams": func(v value) { spec.Upstreams = readUpstreams(v) },
		"topics":    func(v value) { spec.Topics = readTopics(v) },
	}
}

func readUpstreams(block value) []topology.Upstream {
	var upstreams []topology.Upstream
	for _, entry := range block.entries() {
		u := topology.Upstream{Name: entry.name()}
		needed, tokens := block.opts.readsToken(u.Name), 0
		entry.fields(keys{
			"url":        func(v value) { u.URL = v.string() },
			"token_env":  func(v value) { u.Token, tokens = v.tokenFromEnv(needed), tokens+1 },
			"token_file": func(v value) { u.Token, tokens = v.tokenFromFile(needed), tokens+1 },
			"timeout":    func(v value) { u.Timeout = v.duration() },
			"rate":       func(v value) { u.Rate = v.positiveInt() },
			"batch":      func(v value) { u.Batch = v.positiveInt() },
		}, "url")
		if tokens > 1 {
			entry.at("token_file").errorf("token_env is set too; remove one of the two")
		}
		upstreams = append(upstreams, u)
	}
	return upstreams
}

func readTopics(block value) []topology.Topic {
	var topics []topology.Topic
	for _, entry := range block.entries() {
		t := topology.Topic{Name: entry.name()}
		entry.fields(keys{
			"upstream":    func(v value) { t.Upstream = v.string() },
			"groups":      func(v value) { t.Groups = readGroups(v) },
			"check_after": func(v value) { t.CheckAfter = v.duration() },
			"backoff":     func(v value) { t.Backoff = readBackoff(v) },
			"gate":        func(v value) { t.NoGate = !v.bool() },
			"resend":      func(v value) { t.Manual = readResend(v) },
			"pack":        func(v value) { t.Pack = v.bool() },
			"exchange":    func(v value) { t.Exchange = v.string() },
			"routing_key": func(v value) { t.RoutingKey = v.string() },
			"key":         func(v value) { t.KeyFrom = v.string() },
			"max_resends": func(v value) {
				n, _ := v.int()
				t.MaxResends = &n
			},
		})
		topics = append(topics, t)
	}
	return topics
}

func readGroups(list value) []topology.Group {
	var groups []topology.Group
	for _, item := range list.items("[billing, shipping]") {
		var g topology.Group
		var settings []func()
		var endpoint *value
		// A setting's path includes the group's name, which may come later in the block, so read the settings last.
		later := func(read func(value)) func(value) {
			return func(v value) {
				settings = append(settings, func() { read(item.value(v.node, item.below(v.name()), v.line)) })
			}
		}
		if item.node.Kind == yaml.MappingNode {
			item.fields(keys{
				"name":         func(v value) { g.Name = v.string() },
				"ttl":          later(func(v value) { g.TTL = v.duration() }),
				"receipts":     later(func(v value) { g.NoReceipts = !v.bool() }),
				"queue":        later(func(v value) { g.Queue = v.string() }),
				"dead_letters": later(func(v value) { g.DeadLetters = readDeadLetters(v) }),
				"http":         later(func(v value) { endpoint = &v }),
			}, "name")
		} else {
			g.Name = item.string()
		}
		if g.Name != "" {
			item = item.value(item.node, list.below(g.Name), item.line)
		}
		for _, read := range settings {
			read()
		}
		if endpoint != nil {
			readEndpoint(*endpoint, g)
		}
		if g.Name != "" {
			groups = append(groups, g)
		}
	}
	return groups
}

func readResend(v value) (manual bool) {
	text, ok := v.text()
	if text = strings.ToLower(text); ok && text != "auto" && text != "manual" {
		v.refuse("is neither auto nor manual; write one of the two")
	}
	return text == "manual"
}

func readDeadLetters(block value) topology.DeadLetters {
	var dead topology.DeadLetters
	block.fields(keys{
		"exchange":    func(v value) { dead.Exchange = v.string() },
		"queue":       func(v value) { dead.Queue = v.string() },
		"routing_key": func(v value) { dead.RoutingKey = v.string() },
	}, "exchange")
	return dead
}

func readBackoff(block value) topology.Backoff {
	var b topology.Backoff
	block.fields(keys{
		"first":  func(v value) { b.First = v.duration() },
		"factor": func(v value) { b.Factor = v.positiveFloat() },
		"max":    func(v value) { b.Max = v.duration() },
	})
	return b
}
