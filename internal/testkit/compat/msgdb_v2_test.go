package compat

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/upstream"
)

var messageDumpV2 = dump{
	name: "v2/message-db", schema: messageDump.schema, tables: "*", migrate: messageDump.migrate, fill: fillMessageDBV2,
}

// fileV2 writes a file with a packed topic, ordered topics, and an HTTP group that accepts everything.
func (s *site) fileV2() string {
	partner := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.t.Cleanup(partner.Close)
	return s.file(`
upstreams:
  shop: {url: "${RESEND_URL}", token_env: RESEND_TOKEN}
admin: {tokens: {ops: {token_env: ADMIN_TOKEN}}}
grace: 1s
scheduler: {enabled: false}
topics:` + orderedTopics + `
  orders-sample.paid: {upstream: shop, groups: [billing], check_after: 200ms}
  orders-sample.viewed:
    check_after: 200ms
    pack: true
    groups: [audit, {name: partner, http: {url: "` + partner.URL + `", secret_env: PARTNER_SECRET, rate: 1000}}]
`)
}

// session returns a client with the cookie of one of the console's sessions.
func (s *site) session(serve *running, id string) *client {
	browser := s.client("http://" + serve.await(listening))
	browser.header.Set("Cookie", "backstop_session="+s.signed(adminToken, jwt.RegisteredClaims{ID: id, Subject: "ops"}))
	browser.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return browser
}

// fillMessageDBV2 leaves rows in what migrations 0002 to 0009 added.
func fillMessageDBV2(s *site) {
	file := s.fileV2()
	serve := s.serve(file)
	up, paid := s.shop()
	s.consume(paidTopic, "billing", s.wantWhole)
	s.run("backfill", "--config", file, "--topic", paidTopic, "--group", "billing", "--since", "50m", "--by", "ops")
	s.Group("orders.paid", "billing").WaitForReceipt("1001", "1010")
	check(s.t, paid.Send(s.t.Context(), delayedMessage("1008")))
	s.awaitText("1", `SELECT count(*) FROM test_sample_backstop.scheduled`)
	s.run("cancel", "--topic", paidTopic, "--by", "ops", "--reason", "sent by mistake", "1008")
	s.session(serve, "ended").call("POST /signout", "", http.StatusSeeOther)

	s.consumePoints("3001", "3002")
	shop := s.orderedShop(up)
	shop.block("3001")
	shop.block("3002")
	s.sendUnsafeGuard(createdTopic, "3001")
	s.fillBundle(s.topic(up, upstream.TopicConfig[order]{Name: viewedTopic}))

	// With no replica running, the check of the ordering key and the reconciling after the loss stay to be done.
	serve.stop()
	s.run("discard", "--topic", createdTopic, "--group", "points", "--by", "ops", "3002")
	s.Group("orders.viewed", "partner").DeleteQueue()
	s.declare(file)
	s.exec(s.own(`
		DELETE FROM test_sample_backstop.cases WHERE key LIKE 'filler%';
		DELETE FROM test_sample_backstop.receipts WHERE key LIKE 'filler%'`)) // as a purge would, to keep the dump small
}

// fillBundle gives the group audit, which has no consumer, such a backlog that the check of key 2001 is bundled.
func (s *site) fillBundle(viewed *upstream.Topic[order]) {
	s.t.Helper()
	fillers, keys := make([]backstop.Message[order], msgdb.BundleAfter), make([]string, msgdb.BundleAfter)
	for i := range fillers {
		keys[i] = fmt.Sprint("filler-", i)
		fillers[i] = orderMessage(keys[i])
	}
	check(s.t, viewed.Send(s.t.Context(), fillers...))
	const audit = ` WHERE group_id = (SELECT id FROM test_sample_backstop.groups WHERE name = 'audit')`
	s.awaitText(fmt.Sprint(len(keys)), `SELECT count(*) FROM test_sample_backstop.cases`+audit)
	s.Group("orders.viewed", "partner").WaitForReceipt(keys...)
	check(s.t, viewed.Send(s.t.Context(), orderMessage("2001")))
	s.Group("orders.viewed", "partner").WaitForReceipt("2001")
	s.awaitText("1", `SELECT count(*) FROM test_sample_backstop.bundles`+audit)
	s.awaitText("true", `SELECT max(measured_at) >= max(stored_at) IS TRUE
		FROM test_sample_backstop.bundles LEFT JOIN test_sample_backstop.backlogs USING (group_id)`+audit)
}

// sendUnsafeGuard publishes the check of a guarded send as the first release does, on a topic that has no upstream.
func (s *site) sendUnsafeGuard(topic, key string) {
	s.t.Helper()
	ctx, topic := s.t.Context(), s.own(topic)
	frame := wire.Frame{Version: 1, Head: wire.Head{Kind: wire.Check, Topic: topic}}
	check(s.t, s.link().Do(ctx, func(ch *amqp.Channel) error {
		p := frame.Publishing([][]byte{wire.Item{Key: key, Guard: "7421"}.Encode()})
		return ch.PublishWithContext(ctx, frame.Exchange(), topic, false, false, p)
	}))
	s.awaitText("1", `SELECT count(unsafe_guard_at) FROM test_sample_backstop.topics`)
}

func TestOldBundlesBlockedCasesIncidentsAndSignOutsStillWork(t *testing.T) {
	t.Parallel()
	s := messageDumpV2.open(t)
	file := s.fileV2()
	up, _ := s.shop()
	const reserved = `SELECT reserved_until::text FROM test_sample_backstop.http_rates`
	oldReservation := s.text(reserved)

	var doctor testproc.Output
	s.backstop("doctor", "--config", file)(t.Context(), &doctor, &doctor) // it fails, because the broker has no queues yet
	wantIn(t, "doctor's report", s.common(doctor.String()),
		"queue backstop:orders-sample.viewed:partner was deleted", "a guarded send to orders-sample.created was last seen")
	wantIn(t, "the audit log", s.run("audit", "--json"), `"groups":["orders-sample.created:points"],"keys":["3002"]`)
	wantIn(t, "a cancelled message's status", s.run("status", "1008"), "ops", "sent by mistake")
	wantIn(t, "a second backfill",
		s.run("backfill", "--config", file, "--topic", paidTopic, "--group", "billing", "--since", "30m", "--dry-run", "--json"),
		"Leaving out the time", `"queued":0,"known":0`)
	wantIn(t, "a blocked case's status", s.run("status", "--topic", cancelledTopic, "3001"), `ordering key "order-3001"`)

	serve := s.serve(file)
	s.session(serve, "ended").call("GET /", "", http.StatusUnauthorized)
	s.session(serve, "another").call("GET /", "", http.StatusOK)
	// This broker has none of the queues that the dump remembers.
	s.awaitText("1", `SELECT count(*) FROM test_sample_backstop.incidents WHERE kind = 'queue-lost' AND name LIKE '%:audit'`)

	s.consume(viewedTopic, "audit", s.wantWhole)
	handled, cancelled := s.consumePoints(), s.Group("orders.cancelled", "points")
	cancelled.WaitForReceipt("3002") // only its row in order_checks can release it
	s.wantEvents(handled, "3001")
	s.run("replay", "--topic", createdTopic, "--group", "points", "3001")
	cancelled.WaitForReceipt("3001")
	s.wantEvents(handled, "3001", "created", "cancelled")
	s.wantEvents(handled, "3002", "cancelled")
	s.Group("orders.viewed", "audit").WaitForReceipt("2001") // from the copy in its bundle

	check(t, s.topic(up, upstream.TopicConfig[order]{Name: viewedTopic}).Send(t.Context(), orderMessage("2002")))
	s.Group("orders.viewed", "partner").WaitForReceipt("2002")
	if now := s.text(reserved); now == oldReservation {
		t.Errorf("the HTTP group's requests are still reserved until %s", now)
	}
}
