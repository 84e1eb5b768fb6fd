package config_test

import (
	"os"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/cli/config"
)

// conflicts reads a file as "topology plan" does, and returns a line for each conflict.
func conflicts(t *testing.T, text string) (lines []string) {
	t.Helper()
	cfg, err := config.Parse("b.yaml", []byte(text), config.Options{Getenv: env{}.options().Getenv, SkipTokens: true})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	for _, c := range cfg.WithSpec(cfg.Spec).Conflicts {
		lines = append(lines, c.Detail+"; "+c.Remedy)
	}
	return lines
}

func topicFile(settings string) string {
	if !strings.Contains(settings, "groups") {
		settings = "groups: [g], " + settings
	}
	return "upstreams: {shop: {url: 'http://127.0.0.1:1'}}\ntopics: {a: {" + settings + "}}\n"
}

func tasksFile(settings string) string {
	return "tasks: {platform: {url: 'http://127.0.0.1:1'}, callers: {acme: {key_env: KEY}}, " + settings + "}\n"
}

func TestEachConflictIsOneWarningThatNamesBothSettings(t *testing.T) {
	t.Parallel()
	const silent = "groups: [{name: g, receipts: false}], "
	for _, tc := range []struct{ file, want string }{
		{topicFile("check_after: 1d") + "horizon: 12h", "topic a: check_after (1d) is not shorter than horizon (12h)"},
		{topicFile("check_after: 1d") + "horizon: 1d", "check_after (1d) is not shorter than horizon (1d)"},
		{
			topicFile("upstream: shop, max_resends: 2") + "horizon: 5m",
			"reconcile (every 5m) plus check_after (30s) is longer than horizon (5m)",
		},
		{topicFile("upstream: shop") + "scheduler: {jobs: {reconcile: 7d}}", "reconcile (every 7d) plus"},
		{topicFile("upstream: shop") + "horizon: 2d\nscheduler: {jobs: {reconcile: 0 3 * * 1-5}}", "reconcile (every 3d) plus"},
		{topicFile("max_resends: 1") + "horizon: 1h\ngrace: 1h", "grace (1h) is not shorter than horizon (1h)"},
		{topicFile("backoff: {first: 1d}") + "horizon: 1d", "backoff.first (1d) is not shorter than horizon (1d)"},
		{topicFile("") + "horizon: 1h", "max_resends (30) with this backoff takes longer than horizon (1h)"},
		{topicFile("") + "horizon: 4h8m", "at most 29 resends; set max_resends to 29 or less"},
		{topicFile("max_resends: 1000, backoff: {first: 1h, factor: 100, max: 1d}"), "at most 8 resends"},
		{topicFile("groups: [{name: g, ttl: 30s}]"), "group g of a: ttl (30s) is not longer than check_after (30s), so"},
		{topicFile("groups: [{name: g, ttl: 33s}]"), "ttl (33s) is not longer than check_after (30s) plus grace (3s)"},
		{topicFile("groups: [{name: g, ttl: 1m}], backoff: {first: 1m}"), "ttl (1m) is not longer than backoff.first (1m)"},
		{topicFile("resend: manual, max_resends: 3"), "max_resends has no effect with resend: manual"},
		{topicFile("resend: manual, backoff: {factor: 2}"), "backoff.factor has no effect with resend: manual"},
		{topicFile("max_resends: 0, backoff: {factor: 2}"), "backoff.factor has no effect with max_resends: 0"},
		{topicFile("backoff: {first: 1h, factor: 2}"), "backoff.factor has no effect with backoff.max: 1h"},
		{topicFile("backoff: {factor: 1, max: 1h}"), "backoff.max has no effect with backoff.factor: 1"},
		{topicFile(silent + "check_after: 1m"), "check_after has no effect with receipts: false"},
		{topicFile(silent + "gate: false"), "gate: false has no effect with receipts: false"},
		{topicFile("") + "scheduler: {jobs: {resend-stuck: 7d}}", "resend-stuck (every 7d) is not shorter than horizon (7d)"},
		{topicFile("") + "horizon: 6h\nwebhook: {url_env: HOOK, every: 1d}", "webhook.every (1d) is not shorter than horizon (6h)"},
		{tasksFile("deadline: 8d"), "tasks.deadline (8d) is longer than horizon (7d)"},
		{tasksFile("deadline: 1m, backoff: {first: 1m}"), "tasks.backoff.first (1m) is not shorter than tasks.deadline (1m)"},
		{tasksFile("topic: a") + topicFile("resend: manual"), "resend: manual is set on tasks.topic"},
		{tasksFile("topic: a") + topicFile("groups: [{name: platform, receipts: false}]"), "receipts: false is set on tasks.topic"},
		{tasksFile("topic: a") + topicFile("groups: [{name: platform, ttl: 1h}]"), "ttl (1h) is shorter than tasks.deadline (1d)"},
	} {
		if got := conflicts(t, tc.file); len(got) != 1 || !strings.Contains(got[0], tc.want) || strings.Contains(got[0], "%!") {
			t.Errorf("%s\ngot %q, want one conflict with %q", tc.file, got, tc.want)
		}
	}
}

func TestDefaultsAndSettingsThatWorkTogetherGiveNoWarning(t *testing.T) {
	t.Parallel()
	files := []string{
		"topics: {a: {}}",
		topicFile("upstream: shop") + "webhook: {url_env: HOOK}\n" + tasksFile(""),
		topicFile("") + "horizon: 4h9m",
		topicFile("groups: [{name: g, ttl: 1m}]") + "horizon: 1h",
		topicFile("groups: [{name: g, ttl: 31s}], gate: false"),
		topicFile("groups: [{name: g, ttl: 10s, receipts: false}, h], check_after: 1m"),
		topicFile("resend: manual") + "horizon: 1h",
		topicFile("upstream: shop, max_resends: 2") + "horizon: 5m\nscheduler: {jobs: {reconcile: off}}",
		topicFile("upstream: shop, max_resends: 2") + "horizon: 5m\nscheduler: {enabled: false}",
		topicFile("upstream: shop") + "scheduler: {jobs: {reconcile: 0 3 * * *, resend-stuck: '*/10 * * * * *'}}",
	}
	for _, path := range []string{"../starter.yaml", "../../../docker/backstop.yaml", "../../../examples/spring/backstop.yaml"} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, string(text))
	}
	for _, file := range files {
		if got := conflicts(t, file); got != nil {
			t.Errorf("%s\ngot %q, want no conflict", file, got)
		}
	}
}
