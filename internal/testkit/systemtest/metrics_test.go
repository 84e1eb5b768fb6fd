package systemtest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/callback"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/upstream"
)

// scrape returns the lines of Backstop's series, with the test's topic and domain under their usual names.
func (s *watchedShop) scrape() []string {
	response := httptest.NewRecorder()
	s.metrics.ServeHTTP(response, httptest.NewRequestWithContext(s.t.Context(), http.MethodGet, "/metrics", nil))
	equal(s.t, "the scrape's status", response.Code, http.StatusOK)
	lines := strings.Split(strings.ReplaceAll(response.Body.String(), s.Topic("orders"), "orders"), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "backstop_") })
}

// waitForSeries waits until the scrape has a line for each pattern. GROUP and TOPIC stand for billing's labels.
func (s *watchedShop) waitForSeries(patterns ...string) {
	s.t.Helper()
	s.WaitFor("the metrics", func() error {
		lines := s.scrape()
		for _, pattern := range patterns {
			pattern = strings.NewReplacer("GROUP", `group="billing"`, "TOPIC", `topic="orders.paid"`).Replace(pattern)
			if !slices.ContainsFunc(lines, regexp.MustCompile("^backstop_"+pattern+"$").MatchString) {
				return fmt.Errorf("no line is %s:\n%s", pattern, strings.Join(lines, "\n"))
			}
		}
		return nil
	})
}

func TestAGuardedSendWithoutABrokerCountsAsAFallback(t *testing.T) {
	t.Parallel()
	s := watchShop(t, setup{}, callback.Config{})
	idle, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Log: s.Log, MeterProvider: s.metrics}) // it never connects
	must(t, err)
	paid := newTopic(t, idle, upstream.TopicConfig[int]{Name: s.topic, Load: findAll})
	must(t, backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error { return paid.SendTx(t.Context(), tx, orders("a", "b")...) }))
	s.waitForSeries(`outbox_fallbacks_total{TOPIC} 2`, `sent_total{TOPIC,way="guarded"} 2`, `sent_total{TOPIC,way="stored"} 0`)
}

func TestAPublishThatFailsAfterTheCommitIsCounted(t *testing.T) {
	t.Parallel()
	s := watchShop(t, setup{}, callback.Config{})
	up := s.Upstream(upstream.Config{MeterProvider: s.metrics})
	lost := newTopic(t, up, upstream.TopicConfig[int]{Name: s.topic, Exchange: s.topic + ".missing"})
	must(t, backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error { return lost.SendTx(t.Context(), tx, orders("a", "b")...) }))
	s.waitForSeries(`failed_after_commit_total{TOPIC} 2`)
}

func TestTheAlertsTheDashboardAndTheManualNameOnlySeriesThatExist(t *testing.T) {
	t.Parallel()
	receiver := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(receiver.Close)
	s := watchShop(t, setup{}, callback.Config{Webhook: callback.Webhook{URL: receiver.URL}})
	s.handle(func(context.Context, delivery) error { return nil })
	s.pay("a")
	db, _ := s.messageDB()
	must(t, db.RecordIncident(t.Context(), msgdb.Incident{Kind: msgdb.QueueLost, Name: "a-queue"}))
	s.waitForSeries(`incident_age_seconds{kind="queue-lost",name="a-queue"} .*`, `cases.*`, `parked.*`, `outbox_rows.*`, `try_duration.*`)
	// Only serve has these series. Its own tests, and those of package relay, read them.
	lines := append(s.scrape(), "backstop_config_refused 0", `backstop_outbox_up{outbox="shop"} 1`, "backstop_http_requests_total 0")

	selector, matcher := regexp.MustCompile(`(backstop_[a-z_]+)(\{[^}]*\})?`), regexp.MustCompile(`(\w+)(=~|!~|!=|=)"([^"]*)"`)
	var manual string
	for _, name := range []string{"docker/monitoring/alerts.yaml", "docker/monitoring/dashboard.json", "docs/operating.md"} {
		text, err := os.ReadFile("../../../" + name)
		must(t, err)
		manual = strings.NewReplacer(`\"`, `"`, "`backstop_outbox`", "", "FROM backstop_outbox", "").Replace(string(text))
		found := selector.FindAllStringSubmatch(manual, -1)
		if len(found) < 10 {
			t.Errorf("%s names only %d metrics", name, len(found))
		}
		for _, m := range found {
			line := regexp.MustCompile("^" + m[1] + "(_count)?[{ ]")
			if !slices.ContainsFunc(lines, func(series string) bool {
				return line.MatchString(series) && !slices.ContainsFunc(matcher.FindAllStringSubmatch(m[2], -1), func(label []string) bool {
					if label[2] == "=" {
						return !strings.Contains(series, label[0])
					}
					return !strings.Contains(series, label[1]+"=")
				})
			}) {
				t.Errorf("%s names %s, and there is no such series", name, m[0])
			}
		}
	}
	for _, line := range lines {
		name := regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(selector.FindStringSubmatch(line)[1], "")
		if !strings.Contains(manual, "`"+name+"`") {
			t.Fatalf("docs/operating.md does not list %s", name)
		}
	}
}
