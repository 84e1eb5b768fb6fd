package compat

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/testkit/testproc"
)

// sqlSends are the promised statements. Each key is used once.
var sqlSends = map[string][]string{
	"postgres": {
		`SELECT backstop_send('orders-sample.paid', '1', '{"note": "é"}')`,
		`SELECT backstop_send(topic => 'orders-sample.paid', key => '2 订单', body => 'a,b',
  headers => '{"tenant": "é"}', content_type => 'text/csv', delay => interval '1 millisecond')`,
		`SELECT backstop_send('orders-sample.paid', '3', 'bytes'::bytea)`,
		`SELECT backstop_send('orders-sample.paid', '4', 'a,b', '{"tenant": "7"}', 'text/csv', interval '1 millisecond')`,
	},
	"mysql": {
		"INSERT INTO backstop_outbox (topic, `key`, body) VALUES ('orders-sample.paid', '1', '{\"note\": \"é\"}')",
		"INSERT INTO backstop_outbox (topic, `key`, body, headers, content_type, not_before)\n" +
			`  VALUES ('orders-sample.paid', '2 订单', 'a,b', '{"tenant": "é"}', 'text/csv', UTC_TIMESTAMP(6) + INTERVAL 1000 MICROSECOND)`,
	},
}

var changingHeaders = regexp.MustCompile(`(?m)^(Webhook-Timestamp: )\d{10}$|^(Backstop-Sent-At: )\d{13}$|^(Webhook-Signature: v1,)\S{44}$`)

func TestSQLSendsAndTheirHTTPRequests(t *testing.T) {
	t.Parallel()
	for dialect, statements := range sqlSends {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			s := newSiteOn(t, dialect)
			var requests testproc.Output
			endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(&requests, s.describeRequest(r))
			}))
			t.Cleanup(endpoint.Close)
			file := s.file(`{outboxes: {shop: {url_env: BACKSTOP_BUSINESS_DATABASE_URL}}, topics: {orders-sample.paid: {groups: [
				{name: partner, http: {url: "` + endpoint.URL + `/hooks", secret_env: PARTNER_SECRET}}]}}}`)
			s.start(s.backstop("serve", "--config", file, "--listen", anyPort)).await(ready)

			var text string
			for i, statement := range statements {
				before := len(requests.String())
				_, err := s.DB.Exec(s.own(statement))
				check(t, err)
				s.Group("orders.paid", "partner").WaitForReceipt([]string{"1", "2 订单", "3", "4"}[i])
				text += statement + ";\n\n" + requests.String()[before:]
			}
			golden(t, "any-language/"+dialect+".txt", text)
		})
	}
}

// describeRequest shows the id as its formula, and leaves out the headers that only Go's HTTP client decides.
func (s *site) describeRequest(r *http.Request) string {
	key, _ := url.PathUnescape(r.Header.Get("Backstop-Key"))
	hashed := r.Header.Get("Backstop-Topic") + "\n" + r.Header.Get("Backstop-Generation") + "\n" + key
	text := r.Method + " " + r.URL.String() + "\n"
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if name != "Accept-Encoding" {
			text += name + ": " + r.Header.Get(name) + "\n"
		}
	}
	text = strings.Replace(text, fmt.Sprintf("%x", sha256.Sum256([]byte(hashed))), fmt.Sprintf("(SHA-256 of %q)", hashed), 1)
	body, _ := io.ReadAll(r.Body)
	return s.common(changingHeaders.ReplaceAllString(text, "$1$2$3(value)")) + "\n" + string(body) + "\n\n"
}
