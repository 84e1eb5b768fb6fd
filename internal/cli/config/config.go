// Package config reads backstop.yaml. It reports all errors in a file at once, each with its line and a remedy, and
// never prints a secret. docs/configuration.md describes the keys.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/relay"
	"github.com/backstopmq/backstop/topology"
)

const (
	// maxFileBytes and maxNodes apply to the file together with the files that it includes.
	maxFileBytes  = 4 << 20
	maxValueBytes = 4096
	// maxNodes and maxDepth apply to the file with its aliases expanded.
	maxNodes = 1_000_000
	maxDepth = 32
	// maxErrors limits the report, for example when the file is not a configuration at all.
	maxErrors = 200

	day = 24 * time.Hour
)

// Config is the content of a valid file.
type Config struct {
	Spec           topology.Spec
	Grace, Horizon time.Duration
	Scheduler      Scheduler
	NoBreaker      bool
	Webhook        Webhook
	// XXLJob is nil unless the file has that block.
	XXLJob *XXLJob
	// Tasks is nil unless the file has that block. Its topic and upstream are added to Spec.
	Tasks *Tasks
	// Relay has the outboxes and the HTTP groups.
	Relay relay.Settings
	// AdminTokens give access to the console, the admin API and /metrics.
	AdminTokens []access.Token
	// Conflicts are the settings that do not work together. Commands show them as warnings.
	Conflicts []Conflict

	// unmatched has a warning for each pattern under include that matches no file.
	unmatched []Conflict
}

// Options control how a file is read.
type Options struct {
	// Getenv returns an environment variable. An empty variable counts as unset.
	Getenv func(string) string
	// SkipTokens leaves every token empty and does not read its variable. It is for commands that call no upstream.
	SkipTokens bool
	// UpstreamTokens names the upstreams whose tokens are read even with SkipTokens.
	UpstreamTokens []string
	// TaskAPI and TaskWorkers read the secrets of that part of the task gateway, even with SkipTokens. Without
	// them, those secrets stay empty.
	TaskAPI, TaskWorkers bool
	// MetricsTokens does the same for the admin tokens that may read only /metrics.
	MetricsTokens bool
}

// readsToken reports whether an upstream's token is needed.
func (o Options) readsToken(upstream string) bool {
	return !o.SkipTokens || slices.Contains(o.UpstreamTokens, upstream)
}

// Load reads the file at path, and the files that it includes.
func Load(path string, opts Options) (*Config, error) { return load(path, opts, &inputs{}) }

func load(path string, opts Options, in *inputs) (*Config, error) {
	data, err := in.read(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no file %q; create it with \"backstop init\", or choose another file with --config", path)
	} else if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return parse(path, data, opts, in)
}

// Parse parses the content of the file at path. The returned error has one line for each problem, in the order of
// the files and their lines. Each line starts with the path of its file.
func Parse(path string, data []byte, opts Options) (*Config, error) {
	return parse(path, data, opts, &inputs{})
}

func parse(path string, data []byte, opts Options, in *inputs) (*Config, error) {
	files := &fileSet{opts: opts, inputs: in, masks: map[string]string{}}
	r := files.newReader(path)
	var cfg *Config
	if root := r.document(data); root != nil {
		cfg = readConfig(r.value(root, nil, root.Line))
	}
	if err := files.report(); err != nil {
		return nil, err
	}
	cfg.Conflicts = findConflicts(cfg)
	if opts.SkipTokens {
		cfg.dropTokens(opts)
	}
	return cfg, nil
}

func readConfig(root value) *Config {
	cfg := &Config{Grace: 3 * time.Second, Horizon: 7 * day, Scheduler: Scheduler{Enabled: true, TimeZone: time.UTC}}
	var include *value
	known := keys{
		"include":   func(v value) { include = &v },
		"grace":     func(v value) { cfg.Grace = v.durationWithin(time.Second, time.Hour) },
		"horizon":   func(v value) { cfg.Horizon = v.durationWithin(time.Minute, 365*day) },
		"breaker":   func(v value) { cfg.NoBreaker = !v.bool() },
		"webhook":   func(v value) { cfg.Webhook = readWebhook(v) },
		"scheduler": cfg.Scheduler.read,
		"admin":     func(v value) { cfg.AdminTokens = readAdmin(v) },
		"xxl_job":   func(v value) { cfg.XXLJob = readXXLJob(v) },
		"tasks":     func(v value) { cfg.Tasks = readTasks(v) },
		"outboxes":  func(v value) { cfg.Relay.Outboxes = readOutboxes(v) },
	}
	maps.Copy(known, specKeys(&cfg.Spec))
	root.fields(known, requiredAtTop(root)...)
	if include != nil {
		cfg.include(*include, known)
	}
	if !root.incomplete { // otherwise the upstreams of an unread file would be reported as missing
		root.validate(cfg.Spec)
	}
	cfg.Relay.Endpoints = root.endpoints
	cfg.checkEndpoints(root)
	cfg.Tasks.addTo(&cfg.Spec, root)
	return cfg
}

// requiredAtTop returns the required top-level keys: topics, unless a tasks block or an included file can add some.
func requiredAtTop(root value) []string {
	if slices.ContainsFunc(root.node.Content, func(n *yaml.Node) bool { return n.Value == "tasks" || n.Value == "include" }) {
		return nil
	}
	return []string{"topics"}
}

// dropTokens removes the placeholders that replaced the tokens during validation.
func (c *Config) dropTokens(opts Options) {
	c.Webhook.URL, c.Webhook.Token = "", ""
	for i, u := range c.Spec.Upstreams {
		if !opts.readsToken(u.Name) {
			c.Spec.Upstreams[i].Token = ""
		}
	}
	if c.XXLJob != nil {
		c.XXLJob.Token = ""
	}
}

// WithSpec returns a copy of c that has only a part of its Spec, and the conflicts of that part.
func (c *Config) WithSpec(part topology.Spec) *Config {
	narrowed := *c
	narrowed.Spec = part
	narrowed.Conflicts = findConflicts(&narrowed)
	return &narrowed
}

// NeedRestart returns the top-level keys whose values differ in next, and that a running replica does not reload.
func (c *Config) NeedRestart(next *Config) (names []string) {
	for name, same := range map[string]bool{
		"grace":     c.Grace == next.Grace,
		"horizon":   c.Horizon == next.Horizon,
		"breaker":   c.NoBreaker == next.NoBreaker,
		"webhook":   c.Webhook == next.Webhook,
		"scheduler": c.Scheduler.equal(next.Scheduler),
		"admin":     slices.Equal(c.AdminTokens, next.AdminTokens),
		"xxl_job":   reflect.DeepEqual(c.XXLJob, next.XXLJob),
	} {
		if !same {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
