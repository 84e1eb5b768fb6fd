package config_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/apps/tasks"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/topology"
)

// leastTasks is the smallest valid tasks block. A test can append one more key, which lands on line 4.
const leastTasks = "tasks:\n  platform: {url: 'http://127.0.0.1:9000'}\n  callers: {acme: {key_env: ACME_KEY}}\n  "

var taskSecrets = env{"ACME_KEY": "acme-key\n", "PLATFORM_TOKEN": "Basic cGFzcw==", "RESEND_TOKEN": "resend-token", "ODD_KEY": "two words"}

func gatewayOptions() config.Options {
	opts := taskSecrets.options()
	opts.SkipTokens, opts.TaskAPI, opts.TaskWorkers = true, true, true
	return opts
}

func TestTheTasksBlockIsAllThatServeNeeds(t *testing.T) {
	t.Parallel()
	cfg, err := config.Load("../../../examples/tasks/backstop.yaml", env{}.options())
	equal(t, err, nil)
	equal(t, cfg.Spec, topology.Spec{
		Upstreams: []topology.Upstream{{Name: "task-gateway", URL: "http://127.0.0.1:8090", Batch: 50}},
		Topics:    []topology.Topic{{Name: "tasks.commands", Upstream: "task-gateway", Groups: []topology.Group{{Name: "platform"}}}},
	})
	equal(t, cfg.Tasks.Settings, tasks.Settings{
		Platform:    tasks.Platform{URL: "http://127.0.0.1:9000/commands", Rate: 100, Concurrency: 256, Timeout: 30 * time.Second},
		Callers:     []tasks.Caller{{Name: "acme", Rate: 500, Burst: 500}},
		MaxAttempts: 10, Backoff: topology.Backoff{First: time.Second, Factor: 2, Max: 5 * time.Minute},
		Deadline: day, Retention: 7 * day, RequestIDTTL: time.Hour,
	})
	for _, listen := range []string{":81", "0.0.0.0:81", "'[::]:81'"} {
		equal(t, env{}.mustParse(t, leastTasks+"listen: "+listen).Spec.Upstreams[0].URL, "http://127.0.0.1:81")
	}
}

func TestEveryKeyOfTasksIsRead(t *testing.T) {
	t.Parallel()
	const text = `
topics:
  jobs.sent: {check_after: 5s, groups: [audit]}
tasks:
  listen: 0.0.0.0:80
  topic: jobs.sent
  resend: {url: "http://tasks.example", token_env: RESEND_TOKEN}
  platform: {url: "https://platform.example/a?v=1,2", token_env: PLATFORM_TOKEN, token_header: Authorization, rate: 0.5, concurrency: 2, timeout: 1m}
  callers:
    acme: {key_env: ACME_KEY, rate: 2.5, burst: 1_000}
  max_attempts: 3
  backoff: {first: 2s, factor: 1.5, max: 1h}
  deadline: 2h
  retention: 30d
  request_id_ttl: 1d
`
	cfg, err := config.Parse("b.yaml", []byte(text), gatewayOptions())
	equal(t, err, nil)
	equal(t, cfg.Tasks, &config.Tasks{
		Listen: "0.0.0.0:80", Topic: "jobs.sent", ResendURL: "http://tasks.example", ResendToken: "resend-token",
		Settings: tasks.Settings{
			Platform: tasks.Platform{
				URL: "https://platform.example/a?v=1,2", Token: "Basic cGFzcw==", TokenHeader: "Authorization", Rate: 0.5, Concurrency: 2, Timeout: time.Minute,
			},
			Callers:     []tasks.Caller{{Name: "acme", Key: "acme-key", Rate: 2.5, Burst: 1000}},
			MaxAttempts: 3, Backoff: topology.Backoff{First: 2 * time.Second, Factor: 1.5, Max: time.Hour},
			Deadline: 2 * time.Hour, Retention: 30 * day, RequestIDTTL: day,
		},
	})
	equal(t, env{"RESEND_TOKEN": "resend-token"}.mustParse(t, text).Spec, topology.Spec{
		Upstreams: []topology.Upstream{{Name: "task-gateway", URL: "http://tasks.example", Token: "resend-token", Batch: 50}},
		Topics: []topology.Topic{{
			Name: "jobs.sent", Upstream: "task-gateway", CheckAfter: 5 * time.Second, Groups: []topology.Group{{Name: "audit"}, {Name: "platform"}},
		}},
	})
}

func TestEachErrorOfTasksIsReportedOnceWithItsLine(t *testing.T) {
	t.Parallel()
	const (
		platform = "tasks:\n  callers: {acme: {key_env: ACME_KEY}}\n  platform:\n    "
		callers  = "tasks:\n  platform: {url: 'http://127.0.0.1:9000'}\n  callers:\n    "
		url      = platform + "url: http://127.0.0.1:9000\n    "
	)
	for text, want := range map[string]string{
		leastTasks + "listen: 8090":                                              ":4: tasks.listen: not an address",
		leastTasks + "listen: 127.0.0.1:0":                                       ":4: tasks.listen: serve cannot reach the gateway",
		leastTasks + "listen: 192.0.2.1:80":                                      ":1: tasks.resend: a token is required because the gateway's address is not loopback",
		leastTasks + "resend: {url: 'http://a.example'}":                         ":4: tasks.resend: a token is required",
		leastTasks + "topic: a b":                                                `:4: tasks.topic: "a b" is not a valid topic name`,
		leastTasks + "max_attempts: 101":                                         "from 1 to 100",
		leastTasks + "backoff: {first: 1m, max: 2s}":                             ":4: tasks.backoff.max: is shorter than first",
		leastTasks + "retention: 10m":                                            ":4: tasks.retention: is shorter than request_id_ttl",
		leastTasks + "deadlin: 1h":                                               `did you mean "deadline"?`,
		leastTasks + "\nupstreams:\n  task-gateway: {url: 'http://127.0.0.1:1'}": ":6: upstreams.task-gateway: the tasks block uses this name",
		platform + "rate: 1":                                                     ":3: tasks.platform: url is missing",
		platform + "url: http://u:hunter2@127.0.0.1":                             ":4: tasks.platform.url: a user",
		platform + "url: 127.0.0.1:9000/hunter2":                                 ":4: tasks.platform.url: not an HTTP URL",
		url + "rate: 100/s":                                                      `:5: tasks.platform.rate: "100/s" is not a number`,
		url + "rate: 0":                                                          `does not mean "off"`,
		url + "rate: -1":                                                         "from 0.01 to 10000",
		url + "token: hunter2":                                                   "a token does not belong in the file",
		url + "token_header: X-Key":                                              ":5: tasks.platform.token_header: there is no token",
		url + "token_env: ACME_KEY\n    token_header: Host":                      ":6: tasks.platform.token_header: not a header",
		callers:                              ":3: tasks.callers: there is no caller",
		callers + "a: {rate: 1}":             ":4: tasks.callers.a: key_env is missing",
		callers + "a: {key_env: NO_KEY}":     "the variable NO_KEY is unset",
		callers + "a: {key_env: ODD_KEY}":    "holds a space",
		callers + "a b: {key_env: ACME_KEY}": "not a valid caller name",
		callers + "a: {key_env: ACME_KEY}\n    b: {key_env: ACME_KEY}": `:5: tasks.callers.b.key_env: this is also the key of "a"`,
	} {
		_, err := config.Parse("b.yaml", []byte(text), gatewayOptions())
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}
