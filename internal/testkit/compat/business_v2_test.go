package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/upstream"
)

const (
	notesTopic = "orders-sample.notes"

	businessFile = `
outboxes: {shop: {url_env: BACKSTOP_BUSINESS_DATABASE_URL}}
grace: 1s
scheduler: {enabled: false}
topics:` + orderedTopics + `
  orders-sample.paid: {groups: [billing]}
  orders-sample.notes: {groups: [billing]}
`
)

var (
	businessDump = dump{
		name: "v2/business", schema: "test_sample", tables: "*", migrate: migrateBusiness,
		fill: func(s *site) { fillBusiness(s, "postgres") },
	}
	quickSweep = upstream.OutboxConfig{SweepEvery: 100 * time.Millisecond}
	// notes has a body for each dialect. MySQL's needs three rows.
	notes = map[string]string{"postgres": "a note", "mysql": "<" + strings.Repeat("x", 600<<10) + ">"}
	// laterSQLSends are delayed by two days.
	laterSQLSends = map[string]string{
		"postgres": `SELECT backstop_send('orders-sample.paid', 'later', '{}', delay => interval '2 days')`,
		"mysql": "INSERT INTO backstop_outbox (topic, `key`, body, not_before)" +
			` VALUES ('orders-sample.paid', 'later', '{}', UTC_TIMESTAMP(6) + INTERVAL 2 DAY)`,
	}
)

func migrateBusiness(s *site) {
	check(s.t, upstream.Migrate(s.t.Context(), s.DB))
	check(s.t, consumer.Migrate(s.t.Context(), s.DB))
}

func openBusiness(t *testing.T, dialect string) *site {
	t.Helper()
	if dialect == "postgres" {
		return businessDump.open(t)
	}
	script := readDump(t, "v2/mysql", func(t *testing.T) string {
		s := newSiteOn(t, dialect)
		fillBusiness(s, dialect)
		return s.dumpMySQL()
	})
	s := newSiteOn(t, dialect)
	s.loadMySQL("v2/mysql", s.own(asOfNow(t, script)))
	return s
}

func (s *site) sendSQL(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		_, err := s.DB.Exec(s.own(statement))
		check(s.t, err)
	}
}

// awaitOutbox waits until the outbox has this many rows in a state.
func (s *site) awaitOutbox(want int, state string) {
	s.t.Helper()
	s.WaitFor(state+" outbox rows", func() error {
		var n int
		if err := s.DB.QueryRow(`SELECT count(*) FROM backstop_outbox WHERE state = '` + state + `'`).Scan(&n); err != nil || n != want {
			return fmt.Errorf("there are %d (%w), want %d", n, err, want)
		}
		return nil
	})
}

// fillBusiness leaves three orders: 3001 with a waived creation, 3002 with a handled one, and 3003 with two pending
// events. It also leaves a pending note, pending SQL sends, and one that has failed because its topic is unknown.
func fillBusiness(s *site, dialect string) {
	serve := s.serve(s.file(strings.Replace(businessFile, "  orders-sample.notes: {groups: [billing]}\n", "", 1)))
	cfg := upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Log: s.Log, Outbox: quickSweep}
	up, err := upstream.New(cfg)
	check(s.t, err)
	stop := s.Go(up.Run)
	shop := s.orderedShop(up)
	s.consumePoints("3001")
	shop.block("3001")
	s.run("discard", "--topic", createdTopic, "--group", "points", "--by", "ops", "3001")
	s.Group("orders.cancelled", "points").WaitForReceipt("3001")
	shop.send("3002", createdTopic)
	s.Group("orders.created", "points").WaitForReceipt("3002")
	s.sendSQL(strings.Replace(sqlSends[dialect][0], paidTopic, notesTopic, 1))
	s.awaitOutbox(1, "failed")
	s.awaitOutbox(0, "pending")
	stop()
	serve.stop()

	neverRun, err := upstream.New(cfg)
	check(s.t, err)
	s.orderedShop(neverRun).send("3003", createdTopic, cancelledTopic)
	topic, err := upstream.NewTopic(neverRun, upstream.TopicConfig[[]byte]{Name: s.own(notesTopic)})
	check(s.t, err)
	check(s.t, backstop.InTx(s.t.Context(), s.DB, func(tx *backstop.Tx) error {
		return topic.SendTx(s.t.Context(), tx, backstop.Message[[]byte]{Key: "note", Body: []byte(notes[dialect])})
	}))
	s.sendSQL(sqlSends[dialect][1], laterSQLSends[dialect])
}

func TestOldSQLSendsAreRelayedAndOldOrdersContinue(t *testing.T) {
	t.Parallel()
	for dialect := range notes {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			s := openBusiness(t, dialect)
			s.serve(s.file(businessFile))
			// In a real upgrade the groups are older than the messages. A group does not wait for a message from before.
			s.exec(s.own(`UPDATE test_sample_backstop.topics SET added_at = added_at - interval '1 hour'`))
			shop := s.orderedShop(s.Upstream(upstream.Config{Outbox: quickSweep}))
			handled := s.consumePoints()
			s.wantOldSends(dialect)

			shop.send("3002", cancelledTopic, createdTopic) // the second is a duplicate, which keeps its place
			shop.send("3001", createdTopic)                 // the group has gone on without it
			s.Group("orders.cancelled", "points").WaitForReceipt("3002", "3003")
			s.Group("orders.created", "points").WaitForReceipt("3002", "3003")
			wantIn(t, "the waived message's cause", s.Group("orders.created", "points").WaitForCase("3001", "dead").Cause, "stopped waiting")
			s.wantEvents(handled, "3001")
			s.wantEvents(handled, "3002", "cancelled")
			s.wantEvents(handled, "3003", "created", "cancelled")

			creation, next := wire.MessageID{Topic: s.own(createdTopic), Key: "3002"}, s.placeOf(cancelledTopic, "3002")
			if next.Position != 2 || len(next.After) != 1 || next.After[0].MessageID != creation {
				t.Errorf("the next event has the order %+v, want position 2, after the dumped creation", next)
			}
			if again := s.placeOf(createdTopic, "3002"); again.Position != 1 {
				t.Errorf("the duplicate has the order %+v, want its dumped position 1", again)
			}
		})
	}
}

// wantOldSends fails the test unless the note and the SQL sends of [fillBusiness] arrive whole.
func (s *site) wantOldSends(dialect string) {
	s.t.Helper()
	var got testproc.Output
	s.Consume(func(c *consumer.Consumer) error {
		for _, topic := range []string{paidTopic, notesTopic} {
			sub := consumer.Subscription[[]byte]{Topic: s.own(topic), Group: "billing"}
			err := consumer.Handle(c, sub, func(_ context.Context, d consumer.Delivery[[]byte]) error {
				_, err := fmt.Fprintf(&got, "(%s: %s %v)", d.Key, d.Body, d.Headers)
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	s.Group("orders.paid", "billing").WaitForReceipt("2 订单")
	s.Group("orders.notes", "billing").WaitForReceipt("note", "1") // the failed row, now that its topic exists
	wantIn(s.t, "what billing got", strings.ReplaceAll(got.String(), notes[dialect], "whole"),
		"(2 订单: a,b map[tenant:é])", `(1: {"note": "é"} map[])`, "(note: whole map[])")
	s.awaitText("1", `SELECT count(*) FROM test_sample_backstop.scheduled WHERE key = 'later' AND due_at > now() + interval '47 hours'`)
}

// placeOf returns the order that the newest outbox row of a key has in its headers.
func (s *site) placeOf(topic, key string) *wire.Order {
	s.t.Helper()
	var text []byte
	check(s.t, s.DB.QueryRow(s.own(
		`SELECT headers FROM backstop_outbox o WHERE topic = '`+topic+`' AND o.key = '`+key+`' ORDER BY id DESC LIMIT 1`)).Scan(&text))
	var headers map[string]string
	check(s.t, json.Unmarshal(text, &headers))
	place, err := wire.ReadOrder(headers[wire.HeaderOrder])
	check(s.t, err)
	return place
}
