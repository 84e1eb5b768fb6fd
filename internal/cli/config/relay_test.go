package config

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/apps/tasks"
	"github.com/backstopmq/backstop/internal/relay"
)

const partnerSecret = "whsec_dGhlIG5ldyBzZWNyZXQgb2YgdGhlIHBhcnRuZXI="

func relayEnv(name string) string {
	return map[string]string{
		"PARTNER_SECRET": partnerSecret + "\n", "SHOP_URL": "mysql://shop:hunter2@db/shop", "CALLER_KEY": "k",
		"SHORT_SECRET": "whsec_hunter22", "BAD_URL": "postgres://shop:hunter2@db:port/shop",
	}[name]
}

func TestOutboxesAndHTTPBlocksAreReadWithTheirDefaults(t *testing.T) {
	t.Parallel()
	file := []byte(`
outboxes: {shop: {url_env: SHOP_URL, retention: 2d}}
topics:
  orders.paid:
    groups:
      - billing
      - {http: {url: "https://a.example/?k=1", secret_env: PARTNER_SECRET}, name: a}
      - {name: b, http: {url: "http://b", secret_env: PARTNER_SECRET, rate: 0.5, concurrency: 2, timeout: 1s}}`)
	want := relay.Settings{
		Outboxes: []relay.Outbox{{Name: "shop", URL: relayEnv("SHOP_URL"), Retention: 2 * day}},
		Endpoints: []relay.Endpoint{
			{Topic: "orders.paid", Group: "a", URL: "https://a.example/?k=1", Secrets: partnerSecret, Concurrency: 8, Timeout: 30 * time.Second},
			{Topic: "orders.paid", Group: "b", URL: "http://b", Secrets: partnerSecret, Rate: 0.5, Concurrency: 2, Timeout: time.Second},
		},
	}
	cfg, err := Parse("backstop.yaml", file, Options{Getenv: relayEnv})
	if err != nil || !reflect.DeepEqual(cfg.Relay, want) {
		t.Fatalf("got %+v, %v", cfg, err)
	}
	if _, err := Parse("backstop.yaml", file, Options{Getenv: func(string) string { return "" }, SkipTokens: true}); err != nil {
		t.Errorf("a command that needs no secret got %v", err)
	}
}

func TestBadOutboxesAndHTTPBlocksAreRefusedWithoutShowingSecrets(t *testing.T) {
	t.Parallel()
	const good = `url: "http://a", secret_env: PARTNER_SECRET`
	group := func(settings string) string { return "topics: {a.b: {groups: [{name: g, " + settings + "}]}}" }
	for file, want := range map[string]string{
		group(`http: {url: "http://a"}`):                                                    "groups.g.http: secret_env is missing",
		group(`http: {url: "http://a", secret_env: UNSET_SECRET}`):                          "UNSET_SECRET is unset or empty; set it to the secret",
		group(`http: {url: "http://a", secret_env: SHORT_SECRET}`):                          "24 to 64 bytes in base64",
		group(`http: {url: "http://a", secret_env: "whsec_hunter2="}`):                      "not the secret itself",
		group(`http: {url: "http://me:hunter2@a", secret_env: PARTNER_SECRET}`):             "a user or fragment is not allowed",
		group(`http: {url: "a/hunter2", secret_env: PARTNER_SECRET}`):                       "not an HTTP URL",
		group(`http: {` + good + `, rate: 0}`):                                              `does not mean "off"`,
		group(`http: {` + good + `}, receipts: false`):                                      "cannot be combined with receipts: false",
		"topics: {a.b: {pack: true, groups: [{name: g, http: {rate: 0.5, " + good + "}}]}}": "cannot be combined with pack: true",
		"topics: {}\noutboxes: {shop: {url_env: BAD_URL}}":                                  ":2: outboxes.shop.url_env: ",
		"topics: {}\noutboxes: {shop: {url: 'postgres://shop:hunter2@db'}}":                 "url_env",
		"topics: {tasks.commands: {groups: [{name: " + tasks.Group + ", http: {" + good + "}}]}}\n" +
			"tasks: {platform: {url: 'http://a'}, callers: {c: {key_env: CALLER_KEY}}}": "the task gateway's workers",
	} {
		_, err := Parse("backstop.yaml", []byte(file), Options{Getenv: relayEnv})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngave %v, want %q", file, err, want)
		}
	}
}
