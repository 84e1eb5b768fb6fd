package console_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

var receipts = flag.Int("receipts", 10_000_000, "how many receipts BenchmarkPages stores")

const (
	benchTopics = 10
	benchCases  = 100_000
	pageLimit   = 200 * time.Millisecond
)

// fill has ?s in place of the schema. The 20 groups have the ids 1 to 20. No case is closed, which makes the
// pages do the most work.
var fill = []string{
	`INSERT INTO ?s.receipts (group_id, key, generation, handled_at, sent_at)
	SELECT n % 20 + 1, 'order-' || 1000000000 + n / 20, 0, at, at - interval '40 milliseconds'
	FROM generate_series(0, ?receipts - 1) n, LATERAL (SELECT now() - interval '160 hours' * (1 - n::float8 / ?receipts) AS at) t`,

	`INSERT INTO ?s.cases (group_id, key, generation, state, version, last_event, cause, pattern, failure, attempts, forgiven, replayed, put_off,
		due_at, sent_at, opened_at, renewed_at, updated_at, happened, source, has_copy)
	SELECT n % 20 + 1, 'order-' || 2000000000 + n, 0, CASE WHEN n % 7 = 0 THEN 'stuck' ELSE 'dead' END, 3, 'dead_letter',
		'charge order-' || 2000000000 + n || cause, 'charge *' || cause, 'charge order-' || 2000000000 + n || cause, 1, 0, false, false,
		CASE WHEN n % 7 = 0 THEN now() + interval '1 day' END, at, at, at, at, true, 'copy', true
	FROM generate_series(1, ?cases) n, LATERAL (SELECT now() - interval '1 second' * (?cases - n) AS at,
		': the payment service has refused it, as ' || CASE WHEN n % 5 < 2 THEN 'it has no address' ELSE 'rule ' || chr(97 + n % 26) || chr(97 + n % 19) || ' is broken' END AS cause) t`,
	`INSERT INTO ?s.case_contents (case_id, headers, content_type, body) SELECT id, '{"tenant": "a"}', 'application/json', convert_to('"' || repeat('x', 200) || '"', 'UTF8') FROM ?s.cases`,
	`INSERT INTO ?s.case_events SELECT id, v, opened_at, (ARRAY['dead_letter', 'resent', 'dead_letter'])[v], (ARRAY['waiting', 'stuck', state])[v], NULL, v / 2, cause, ''
	FROM ?s.cases, generate_series(1, 3) v`,

	`INSERT INTO ?s.scheduled (topic, key, state, due_at, body)
	SELECT topic, 'later-' || n, 'waiting', now() + interval '1 day' + n * interval '1 second', convert_to(repeat('x', 500), 'UTF8')
	FROM generate_series(1, ?cases) n JOIN ?s.groups ON id = n % 20 + 1`,
	`INSERT INTO ?s.job_runs (job, trigger, param, shard, shards, replica, state, idle, started_at, finished_at, lease_until)
	SELECT 'resend-stuck', 'schedule', '', 0, 1, 'replica', 'succeeded', false, now(), now(), now() FROM generate_series(1, ?cases)`,
	`INSERT INTO ?s.job_logs SELECT (SELECT max(id) FROM ?s.job_runs), line, repeat('x', 100) FROM generate_series(100, 1000) line`,
	`INSERT INTO ?s.actions (kind, subject, count, actor, reason) SELECT 'replay', 'state=dead', n, 'ann', 'fixed' FROM generate_series(1, 10000) n`,
	`UPDATE ?s.tally_mark SET counted_to = now() - interval '7 days'`,
}

// BenchmarkPages asks a running "backstop serve" for each page of a large system,
// and fails if any one answer takes 200 ms.
func BenchmarkPages(b *testing.B) {
	topics := "topics:\n  ORDERS.paid: {groups: [billing, shipping]}\n"
	for i := 1; i < benchTopics; i++ {
		topics += fmt.Sprintf("  ORDERS.topic-%d: {groups: [billing, shipping]}\n", i)
	}
	s := newSite(b, topics)
	s.stop()
	tables, db := dbtest.SQL(b), dbtest.Open(b, msgdb.Config{URL: s.MessageDB.URL, Schema: s.MessageDB.Schema})
	// Adding an existing group uses up an id, so renumber the groups.
	sql := strings.NewReplacer("?s", db.Schema(), "?receipts", fmt.Sprint(*receipts), "?cases", fmt.Sprint(benchCases))
	_, err := tables.Exec(sql.Replace(`CREATE TEMP TABLE g AS SELECT * FROM ?s.groups; TRUNCATE ?s.groups RESTART IDENTITY CASCADE;
		INSERT INTO ?s.groups (topic, name, ttl) SELECT topic, name, ttl FROM g ORDER BY topic, name; DROP TABLE g`))
	s.must(err)
	for _, statement := range fill {
		_, err := tables.Exec(sql.Replace(statement))
		s.must(err)
	}
	var run int
	s.must(tables.QueryRow(sql.Replace(`SELECT max(run_id) FROM ?s.job_logs`)).Scan(&run))
	b.Log("the tables are filled")
	_, err = tables.Exec(sql.Replace(`ANALYZE ?s.receipts, ?s.cases, ?s.case_contents, ?s.case_events, ?s.scheduled, ?s.job_runs, ?s.job_logs, ?s.actions`))
	s.must(err)

	b.Run("count-all-for-the-charts", func(b *testing.B) {
		for b.Loop() { // the first pass does all the work
			for behind := true; behind; {
				behind, err = db.UpdateCharts(b.Context())
				s.must(err)
			}
		}
		b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(*receipts), "µs/receipt")
	})
	b.Run("baseline-store-receipts", func(b *testing.B) {
		batch, stored := make([]msgdb.Receipt, 5000), 0
		for b.Loop() {
			for i := range batch {
				batch[i].Identity, stored = msgdb.Identity{GroupID: 1 + i%20, Key: fmt.Sprint("order-", 3_000_000_000+stored)}, stored+1
			}
			s.must(db.AddReceipts(b.Context(), batch))
		}
		b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(stored), "µs/receipt")
	})

	s.serve()
	s.waitFor("/metrics", "backstop_cases{") // the gauges are sampled between scrapes
	cause := url.QueryEscape("charge *: the payment service has refused it, as it has no address")
	for _, page := range []struct{ name, path, shows string }{
		{"baseline-healthz", "/healthz", "ok"},
		{"key-handled", keyPath("order-1000000007"), "shipping handled"},
		{"key-dead", keyPath("order-2000004711"), "resent, attempt 1"},
		{"overview-1h", "/", "shipping"},
		{"overview-7d", "/?span=7d", "resent 100,000"},
		{"causes", "/causes", "40,000 charge *"},
		{"causes-containing", "/causes?cause_contains=NO+ADDRESS", "40,000 charge *"},
		{"cases", "/cases", "100,000 cases"},
		{"cases-last-page", "/cases?after=99950", "order-2000100000"},
		{"cases-of-a-cause", "/cases?cause=" + cause, "40,000 cases"},
		{"cases-containing-none", "/cases?cause_contains=nowhere", "0 cases"},
		{"case", "/cases/4711", "tenant: a"},
		{"replay-form", "/replay?cause=" + cause, "Replay 40,000 cases"},
		{"scheduled", "/scheduled", "later-100 "},
		{"jobs", "/jobs", "Older runs"},
		{"run", fmt.Sprint("/runs/", run), "xxx"},
		{"audit", "/audit", "ann replay 10,000"},
		{"metrics", "/metrics", "backstop_cases{"},
	} {
		b.Run(page.name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				began := time.Now()
				status, text := s.request(annToken, http.MethodGet, page.path, "")
				if took = append(took, time.Since(began)); status != http.StatusOK || !strings.Contains(reading(text), page.shows) {
					b.Fatalf("got %d, want %q in: %.2000s", status, page.shows, reading(text))
				}
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op") // it would include the check
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
			if b.ReportMetric(slices.Max(took).Seconds()*1000, "max-ms"); slices.Max(took) >= pageLimit {
				b.Errorf("the answers took %v, want each under %v", took, pageLimit)
			}
		})
	}
}
