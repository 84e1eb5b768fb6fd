package config

import (
	"cmp"
	"math"
	"net"
	"net/netip"
	"net/textproto"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/apps/tasks"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

const (
	// tasksUpstream is the gateway's name among the upstreams.
	tasksUpstream = "task-gateway"
	// tasksBatch keeps each loader call small, because each body can be up to 1 MiB.
	tasksBatch = 50
	maxCallers = 10_000
)

var headerName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// Tasks holds the settings of the task gateway, with the defaults filled in.
type Tasks struct {
	Listen, Topic string
	// ResendURL is the address at which serve calls the gateway's loader.
	ResendURL, ResendToken string
	Settings               tasks.Settings
}

func readTasks(block value) *Tasks {
	t := &Tasks{Listen: "127.0.0.1:8090", Topic: "tasks.commands", Settings: tasks.Settings{
		Platform:    tasks.Platform{Rate: 100, Concurrency: 256, Timeout: 30 * time.Second},
		MaxAttempts: 10, Backoff: topology.Backoff{First: time.Second, Factor: 2},
		Deadline: day, Retention: 7 * day, RequestIDTTL: time.Hour,
	}}
	s := &t.Settings
	block.fields(keys{
		"listen":         func(v value) { t.Listen = v.listenAddress() },
		"topic":          func(v value) { t.Topic = v.topicName() },
		"resend":         t.readResend,
		"platform":       func(v value) { readPlatform(v, &s.Platform) },
		"callers":        func(v value) { s.Callers = readCallers(v) },
		"max_attempts":   func(v value) { s.MaxAttempts = v.countUpTo(100) },
		"backoff":        func(v value) { readTaskBackoff(v, &s.Backoff) },
		"deadline":       func(v value) { s.Deadline = v.durationWithin(time.Second, 365*day) },
		"retention":      func(v value) { s.Retention = v.durationWithin(time.Second, 3650*day) },
		"request_id_ttl": func(v value) { s.RequestIDTTL = v.durationWithin(time.Second, 365*day) },
	}, "platform", "callers")
	s.Backoff.Max = cmp.Or(s.Backoff.Max, max(5*time.Minute, s.Backoff.First))
	if s.Retention != 0 && s.Retention < s.RequestIDTTL {
		block.at("retention").errorf("is shorter than request_id_ttl; write %s or more, or shorten request_id_ttl",
			settings.FormatDuration(s.RequestIDTTL))
	}
	t.findLoader(block)
	return t
}

func (t *Tasks) readResend(block value) {
	block.fields(keys{
		"url": func(v value) { t.ResendURL = v.httpURL("http://tasks.internal:8090") },
		"token_env": func(v value) {
			t.ResendToken = v.secret(v.opts.readsToken(tasksUpstream) || v.opts.TaskAPI, false)
		},
	})
}

// findLoader works out and validates the URL at which serve calls the gateway.
func (t *Tasks) findLoader(block value) {
	resend := block.at("resend")
	if host, port, err := net.SplitHostPort(t.Listen); t.ResendURL == "" && err == nil {
		if addr, _ := netip.ParseAddr(host); host == "" || addr.IsUnspecified() {
			host = "127.0.0.1"
		}
		if port == "0" {
			block.at("listen").errorf("serve cannot reach the gateway on a random port; write a fixed port")
		}
		t.ResendURL = "http://" + net.JoinHostPort(host, port)
	}
	hasToken := block.lines[pathKey(resend.below("token_env"))] != 0
	if u, err := url.Parse(t.ResendURL); err == nil && u.Host != "" && !settings.IsLoopback(u.Host) && !hasToken {
		resend.errorf("a token is required because the gateway's address is not loopback; " +
			"add resend: {token_env: NAME}, and set that variable for both serve and the gateway")
	}
}

func readPlatform(block value, p *tasks.Platform) {
	block.fields(keys{
		"url": func(v value) {
			p.URL = v.outboundURL("https://platform.example/commands", "give the secret through token_env")
		},
		"token_env":    func(v value) { p.Token = v.secret(v.opts.TaskWorkers, true) },
		"token_header": func(v value) { p.TokenHeader = v.tokenHeader() },
		"rate":         func(v value) { p.Rate = v.numberWithin(0.01, 10_000) },
		"concurrency":  func(v value) { p.Concurrency = v.countUpTo(5000) },
		"timeout":      func(v value) { p.Timeout = v.durationWithin(100*time.Millisecond, tasks.MaxTimeout) },
	}, "url")
	if p.TokenHeader != "" && block.lines[pathKey(block.below("token_env"))] == 0 {
		block.at("token_header").errorf("there is no token to send in this header; add token_env")
	}
}

func readCallers(block value) []tasks.Caller {
	var callers []tasks.Caller
	owners := map[string]string{}
	for _, entry := range block.entries() {
		c := tasks.Caller{Name: entry.name(), Rate: 100}
		if wire.CheckGroup(c.Name) != nil {
			entry.errorf("not a valid caller name; write up to %d letters, digits, dots, - and _, such as acme", wire.MaxName)
		}
		entry.fields(keys{
			"key_env": func(v value) { c.Key = v.secret(v.opts.TaskAPI, false) },
			"rate":    func(v value) { c.Rate = v.numberWithin(0.01, 1_000_000) },
			"burst":   func(v value) { c.Burst = v.countUpTo(1_000_000) },
		}, "key_env")
		c.Burst = cmp.Or(c.Burst, int(math.Ceil(c.Rate)))
		if other := owners[c.Key]; other != "" && c.Key != "" {
			entry.at("key_env").errorf("this is also the key of %q; give each caller its own key", other)
		}
		owners[c.Key] = c.Name
		callers = append(callers, c)
	}
	// An empty list is much more likely to come from a truncated file than from a wish to block all callers.
	if len(callers) == 0 && !block.invalid[pathKey(block.path)] {
		block.errorf("there is no caller; add one such as acme: {key_env: ACME_KEY}")
	} else if len(callers) > maxCallers {
		block.errorf("there are %d callers, but the limit is %d; authenticate them in a proxy instead", len(callers), maxCallers)
	}
	return callers
}

func readTaskBackoff(block value, b *topology.Backoff) {
	block.fields(keys{
		"first":  func(v value) { b.First = v.durationWithin(time.Second, day) },
		"factor": func(v value) { b.Factor = v.numberWithin(1, 100) },
		"max":    func(v value) { b.Max = v.durationWithin(time.Second, day) },
	})
	if b.Max != 0 && b.Max < b.First {
		block.at("max").errorf("is shorter than first; write %s or more", settings.FormatDuration(b.First))
	}
}

// addTo adds the gateway's upstream, topic and group to a valid spec. The file may also list the topic, to change
// its settings or to add groups.
func (t *Tasks) addTo(spec *topology.Spec, root value) {
	if t == nil {
		return
	}
	if slices.ContainsFunc(spec.Upstreams, func(u topology.Upstream) bool { return u.Name == tasksUpstream }) {
		root.definition("upstreams", tasksUpstream).errorf("the tasks block uses this name; choose a different name")
	}
	spec.Upstreams = append(spec.Upstreams, topology.Upstream{Name: tasksUpstream, URL: t.ResendURL, Token: t.ResendToken, Batch: tasksBatch})

	i := slices.IndexFunc(spec.Topics, func(topic topology.Topic) bool { return topic.Name == t.Topic })
	if i < 0 {
		i, spec.Topics = len(spec.Topics), append(spec.Topics, topology.Topic{Name: t.Topic})
	}
	topic := &spec.Topics[i]
	if topic.Upstream != "" {
		root.definition("topics", t.Topic).at("upstream").
			errorf("the task gateway is this topic's upstream; remove this key, or set a different tasks.topic")
	}
	topic.Upstream = tasksUpstream
	if !slices.ContainsFunc(topic.Groups, func(g topology.Group) bool { return g.Name == tasks.Group }) {
		topic.Groups = append(topic.Groups, topology.Group{Name: tasks.Group})
	}
}

func (v value) tokenHeader() string {
	text, ok := v.text()
	taken := []string{"Host", "Content-Length", "Content-Type", "Connection", "Transfer-Encoding", "Idempotency-Key", "X-Request-Id"}
	if ok && (!headerName.MatchString(text) || slices.Contains(taken, textproto.CanonicalMIMEHeaderKey(text))) {
		v.errorf("not a header that can carry a token; write only a header name, such as X-Api-Key")
	}
	return text
}

func (v value) topicName() string {
	text, ok := v.text()
	if ok && wire.CheckTopic(text) != nil {
		v.refuse("is not a valid topic name; write up to %d letters, digits, - and _ in parts joined by dots, such as tasks.commands", wire.MaxName)
	}
	return text
}
