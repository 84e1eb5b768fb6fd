package relay_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/upstream"
)

const oneGroup = `
topics:
  orders.paid: {<<: *quick, groups: [{name: partner, http: *http}]}
`

func TestASQLSendArrivesByteForByteOnceItsTransactionCommits(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		s := newSite(t, mysql, withOutbox+oneGroup)
		s.serve()
		s.serve()
		const text, binary = `{"note": "it's \"5\\x41\\\\\" \n 😀 ", "b":  1}`, "\x00\xff\\x00'"
		bodies := map[string]string{"text": text, "binary": binary, "empty": "", "large": strings.Repeat("語", 400_000)}

		undone, err := s.DB.Begin()
		must(t, err)
		defer undone.Rollback()
		_, err = undone.Exec(s.sendSQL(), s.own(paid), "rolled-back", "{}")
		must(t, err)
		for key, body := range bodies {
			if key == "binary" {
				s.exec(strings.Replace(s.sendSQL(), "$3", "$3::bytea", 1), s.own(paid), key, []byte(body))
			} else {
				s.exec(s.sendSQL(), s.own(paid), key, body)
			}
		}
		many := numbered("k", 50)
		s.send(paid, many...)
		group := s.Group(paid, "partner")
		group.WaitForReceipt(append(many, "text", "binary", "empty", "large")...) // an open transaction holds up nothing
		must(t, undone.Rollback())

		delayed := `SELECT backstop_send($1, 'later', 'a,b', content_type => 'text/csv', delay => '1 second')`
		if mysql {
			delayed = "INSERT INTO backstop_outbox (topic, `key`, body, content_type, not_before) " +
				"VALUES (?, 'later', 'a,b', 'text/csv', UTC_TIMESTAMP(6) + INTERVAL 1 SECOND)"
		}
		sent := time.Now()
		s.exec(delayed, s.own(paid))
		later := s.awaitRequests(1, "partner", "later")[0]
		if later.at.Sub(sent) < 999*time.Millisecond || later.Header.Get("Content-Type") != "text/csv" || later.body != "a,b" {
			t.Errorf("the delayed message came after %v, with %v and %q", later.at.Sub(sent), later.Header, later.body)
		}
		for key, body := range bodies {
			if got := s.got("partner", key)[0].body; got != body {
				t.Errorf("the body of %s is %.80q, want %.80q", key, got, body)
			}
		}
		if got := s.got("partner", "rolled-back"); len(got) > 0 {
			t.Error("a send that was rolled back has arrived")
		}
		s.awaitStates("no rows")
	})
}

// awaitStates waits for the number of outbox rows in each state, such as "failed 1, published 2". Any one of wants will do.
func (s *site) awaitStates(wants ...string) {
	s.t.Helper()
	s.WaitFor("the outbox to have "+strings.Join(wants, " or "), func() error {
		var counts []string
		for _, state := range []string{"failed", "pending", "published"} {
			var n int
			if err := s.DB.QueryRow(`SELECT count(*) FROM backstop_outbox WHERE state = '` + state + `'`).Scan(&n); err != nil {
				return err
			}
			if n > 0 {
				counts = append(counts, fmt.Sprint(state, " ", n))
			}
		}
		if got := cmp.Or(strings.Join(counts, ", "), "no rows"); !slices.Contains(wants, got) {
			return errors.New("it has " + got)
		}
		return nil
	})
}

func TestBadRowsAreMarkedAndShownAndHoldUpNoOther(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		s := newSite(t, mysql, withOutbox+oneGroup)
		s.send(paid, "")
		s.send("orders.new", "unknown-topic")
		s.send("orders paid", "invalid-topic")
		s.sendWithHeaders("numbers", `{"n": 1}`)
		s.sendWithHeaders("reserved", `{"backstop-generation": "7"}`)
		s.sendWithHeaders("wide", `{"n": "`+strings.Repeat("x", 200_000)+`"}`)
		s.exec(strings.NewReplacer("$3", "repeat('x', $3)", "?)", "repeat('x', ?))").Replace(s.sendSQL()), s.own(paid), "big", wire.MaxBody+1)
		s.exec(strings.NewReplacer("$3", "repeat('x', $3)", "?)", "repeat('x', ?))").Replace(s.sendSQL()), s.own(paid), "huge", 10<<20)
		if mysql {
			s.exec("INSERT INTO backstop_outbox (topic, `key`, not_before) VALUES (?, 'far', '2999-01-01')", s.own(paid))
		} else {
			s.exec(`SELECT backstop_send($1, 'far', '', delay => '100000 years')`, s.own(paid))
		}
		s.send(paid, "good")
		url, _ := s.serve()
		s.Group(paid, "partner").WaitForReceipt("good")
		s.awaitStates("failed 9")

		causes := map[string]string{
			"": "the key is empty", "unknown-topic": "unknown topic", "invalid-topic": "is not a topic name",
			"numbers": "not a JSON object of strings", "reserved": "is reserved", "wide": "the headers have 200009 bytes",
			"big": "the body has 8388609 bytes", "huge": "the limit of a body is 8388608", "far": "more than a year",
		}
		rows, err := bizdb.ListOutbox(t.Context(), s.DB, bizdb.OutboxFilter{}, 0)
		must(t, err)
		for _, row := range rows {
			if !strings.Contains(row.Cause, causes[row.Key]) {
				t.Errorf("the cause of %q is %q, want %q", row.Key, row.Cause, causes[row.Key])
			}
		}
		var doctor testproc.Output
		s.run(t.Context(), &doctor, "doctor", "--config", s.file)
		must(t, hasAll(doctor.String(), `problem +outboxes +outbox shop has failed rows: 9, such as row 1: the key is empty`))
		s.awaitPage(url, `data-outbox="shop"`, `dead">9<`, `key numbers of .*not a JSON object`)

		// A corrected row is checked again after a requeue, and a new topic needs no requeue.
		s.exec(`UPDATE backstop_outbox o SET headers = NULL WHERE o.key = 'numbers'`)
		s.command("outbox", "requeue", "--topic", paid, "numbers", "reserved")
		s.write(withOutbox + oneGroup + "  orders.new: {groups: [{name: partner, http: *http}]}\n")
		s.awaitRequests(2, "partner", "numbers", "unknown-topic")
		// The new topic's row may be published before its queue exists. Then a sweep publishes it again, and keeps it.
		s.awaitStates("failed 7", "failed 7, published 1")
		s.awaitPage(url+"/metrics", `backstop_outbox_rows\{.*outbox="shop".*state="failed"\} [79]`,
			`backstop_outbox_rows\{.*outbox="shop".*state="pending"\}`, `backstop_outbox_up\{.*outbox="shop".*\} 1`)
	})
}

func TestServeSharesATableWithAGoServiceAndFillsInTheAdoptedExchange(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		s := newSite(t, mysql, withOutbox+`
topics:
  orders.paid:
    <<: *quick
    exchange: orders.legacy
    routing_key: paid
    key: json:id
    groups: [{name: partner, queue: orders.adopted, http: *http}]
`)
		ch, exchange, foreign := s.channel(), s.own("orders.legacy"), s.own("orders.foreign")
		must(t, ch.ExchangeDeclare(exchange, "direct", true, false, false, false, nil))
		t.Cleanup(func() { _ = ch.ExchangeDelete(exchange, false, false) })
		for _, queue := range []string{foreign, s.own("orders.adopted")} {
			_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
			must(t, errors.Join(err, ch.QueueBind(queue, "paid", exchange, false, nil)))
			t.Cleanup(func() { _, _ = ch.QueueDelete(queue, false, false, false) })
		}

		// The library's sweep does not know the exchange, so it must leave a SQL send alone.
		s.send(paid, "sql")
		quick := upstream.Config{BrokerURL: s.BrokerURL, DB: s.DB, Log: s.Log, Outbox: upstream.OutboxConfig{SweepEvery: 10 * time.Millisecond}}
		crashed, err := upstream.New(quick)
		must(t, err)
		if n, err := crashed.Sweep(t.Context()); n != 0 || err != nil {
			t.Fatalf("Sweep = %d, %v", n, err)
		}
		stored := s.goTopic(crashed, upstream.TopicConfig[[]byte]{Name: paid, Exchange: exchange, RoutingKey: "paid"})
		must(t, backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error {
			return stored.SendTx(t.Context(), tx, messages("go")...)
		}))
		s.awaitStates("pending 2")

		s.serve()
		must(t, ch.PublishWithContext(t.Context(), exchange, "paid", false, false, amqp.Publishing{Body: []byte(`{"id": "plain"}`)}))
		s.Group(paid, "partner").WaitForReceipt("sql", "go", "plain")
		s.awaitStates("published 1") // a SQL send is deleted
		if q, err := ch.QueueDeclarePassive(foreign, true, false, false, false, nil); err != nil || q.Messages < 3 {
			t.Errorf("the exchange's other queue has %d messages (%v), want all 3", q.Messages, err)
		}
	})
}

func TestASQLSendThatTheBrokerRefusesIsLeftToTheSweepWithItsExchange(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		s := newSite(t, mysql, "")
		s.send(paid, "confirmed", "refused")
		via, table := wire.Via{Exchange: "legacy", RoutingKey: "paid"}, bizdb.OutboxTable{DB: s.DB}
		_, err := table.TakeSQLSends(t.Context(), bizdb.Routes{s.own(paid): via}, func(rows []bizdb.Outgoing) []int64 {
			i := slices.IndexFunc(rows, func(o bizdb.Outgoing) bool { return o.Key == "confirmed" })
			return []int64{rows[i].RowID}
		})
		must(t, err)
		rows, err := table.Claim(t.Context(), bizdb.Pending, time.Now(), time.Minute)
		if err != nil || len(rows) != 1 || rows[0].Key != "refused" || rows[0].Via != via || rows[0].Err != nil {
			t.Errorf("a sweep gets %+v, %v", rows, err)
		}
	})
}

// On a small table, MariaDB prefers to scan, and a scan waits for every row that it passes.
func TestNeitherPublishingNorPurgingWaitsForASendersOpenTransaction(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		s := newSite(t, mysql, "")
		open, err := s.DB.Begin()
		must(t, err)
		defer open.Rollback()
		_, err = open.Exec(s.sendSQL(), s.own(paid), "open", "{}")
		must(t, err)
		table := bizdb.OutboxTable{DB: s.DB}
		var ids []int64
		take := func(confirms bool) {
			s.send(paid, numbered("k", 8)...)
			_, err := table.TakeSQLSends(t.Context(), bizdb.Routes{s.own(paid): {}}, func(rows []bizdb.Outgoing) []int64 {
				ids = nil
				for _, o := range rows {
					ids = append(ids, o.RowID)
				}
				if !confirms {
					return nil
				}
				return ids
			})
			must(t, err)
		}
		take(true)
		take(false)
		must(t, errors.Join(table.MarkPublished(t.Context(), ids), table.Purge(t.Context())))
		s.awaitStates("no rows")
	})
}

func (s *site) channel() *amqp.Channel {
	s.t.Helper()
	conn, err := amqp.Dial(s.BrokerURL)
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(s.t, err)
	return ch
}

func TestABusinessDatabaseThatIsDownDelaysNothingElse(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, "outboxes: {hung: {url_env: HUNG_URL}, shop: {url_env: SHOP_URL}}"+oneGroup)
	silent, err := net.Listen("tcp", "127.0.0.1:0") // it never answers
	must(t, err)
	defer silent.Close()
	s.env["HUNG_URL"] = "postgres://shop:a-password@" + silent.Addr().String() + "/shop?sslmode=disable"
	url, _ := s.serve()
	s.send(paid, "1")
	s.Group(paid, "partner").WaitForReceipt("1")
	s.awaitPage(url+"/readyz", "^ok|^ready")
	s.awaitPage(url, `(?s)data-outbox="hung".*has not answered yet.*data-outbox="shop".*running`)

	must(t, silent.Close())
	page := s.awaitPage(url, `(?s)data-outbox="hung".*connect to 127`)
	var doctor testproc.Output
	s.run(t.Context(), &doctor, "doctor", "--config", s.file)
	must(t, hasAll(doctor.String(), `problem +outboxes +outbox hung cannot be read`, `ok +outboxes +outbox shop`))
	if strings.Contains(page+doctor.String()+s.log.String(), "a-password") {
		t.Error("the password was shown")
	}
}

func TestAnOldOutboxIsUpgradedByMigrateAndByTheSchemaCommand(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, mysql bool) {
		s := newSite(t, mysql, "")
		dialect, drop := "postgres", `DROP TABLE backstop_outbox; DROP FUNCTION backstop_send(text, text, text, jsonb, text, interval),
			backstop_send(text, text, bytea, jsonb, text, interval)`
		if mysql {
			dialect, drop = "mysql", `DROP TABLE backstop_outbox`
		}
		applySchema := func() {
			var script testproc.Output
			s.run(t.Context(), &script, "schema", "--dialect", dialect, "outbox")
			statements := []string{script.String()}
			if mysql {
				statements = strings.Split(strings.TrimRight(script.String(), ";\n"), ";\n")
			}
			for _, statement := range statements {
				s.exec(statement)
			}
		}
		for _, upgrade := range []func(){applySchema, func() { must(t, upstream.Migrate(t.Context(), s.DB)) }} {
			s.exec(drop)
			must(t, bizdb.Outbox.Create(t.Context(), s.DB))
			if accepts, err := bizdb.AcceptsSQLSends(t.Context(), s.DB); accepts || err != nil {
				t.Fatalf("the old table accepts SQL sends: %v, %v", accepts, err)
			}
			upgrade()
			upgrade()
			s.send(paid, "1")
			rows, err := bizdb.ListOutbox(t.Context(), s.DB, bizdb.OutboxFilter{}, 0)
			if err != nil || len(rows) != 1 || !rows[0].IsSQLSend() || time.Since(rows[0].SentAt).Abs() > time.Minute {
				t.Errorf("the outbox has %+v, %v", rows, err)
			}
		}
	})
}

func TestMigrateStillSucceedsIfATransactionBlocksTheUpgrade(t *testing.T) {
	t.Parallel()
	s := newSite(t, true, "")
	s.exec(`DROP TABLE backstop_outbox`)
	must(t, bizdb.Outbox.Create(t.Context(), s.DB))
	long, err := s.DB.Begin()
	must(t, err)
	defer long.Rollback()
	_, err = long.Exec(`DELETE FROM backstop_outbox`)
	must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, errors.Join(upstream.Migrate(ctx, s.DB), ctx.Err()))
}
