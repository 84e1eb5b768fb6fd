package compat

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/upstream"
)

var messageDump = dump{name: "v1/message-db", schema: "test_sample_backstop", tables: "*", migrate: func(s *site) { s.run("migrate") }, fill: fillMessageDB}

// fillMessageDB leaves a case in each state, delayed messages, a pause and runs.
func fillMessageDB(s *site) {
	ctx, file := s.t.Context(), s.file(shopFile)
	serve := s.serve(file)
	up, paid := s.shop()
	s.consume(paidTopic, "shipping", s.wantWhole)
	s.consume(paidTopic, "billing", func(d consumer.Delivery[order]) error {
		switch {
		case d.Key == "1001", d.Key == "1006" && d.Replayed:
			return nil
		case d.Key == "1003":
			return errors.New("the tax service is away")
		case d.Key == "1004":
			return consumer.RetryAt(time.Now().Add(24*time.Hour), errors.New("the books are closed today"))
		}
		return consumer.Permanent(fmt.Errorf("order %s has no address", d.Key))
	})
	billing := s.Group("orders.paid", "billing")
	s.sendTx(paid, orderMessage("1001"))
	for _, step := range [][2]string{{"1002", "dead"}, {"1003", "waiting"}, {"1004", "waiting"}, {"1005", "dead"}, {"1006", "dead"}} {
		s.sendTx(paid, orderMessage(step[0]))
		billing.WaitForCase(step[0], step[1])
	}
	s.run("discard", "--topic", paidTopic, "--group", "billing", "--by", "ops", "--reason", "a test order", "1005")
	s.run("replay", "--topic", paidTopic, "--group", "billing", "--by", "ops", "--reason", "the address is there", "1003", "1006")
	billing.WaitForCase("1003", "stuck")
	billing.WaitForCase("1006", "closed")

	check(s.t, s.topic(up, upstream.TopicConfig[order]{Name: viewedTopic}).Send(ctx, orderMessage("2001")))
	s.Group("orders.viewed", "audit").WaitForCase("2001", "waiting")
	for _, key := range []string{"1007", "1008", "1009"} {
		check(s.t, paid.Send(ctx, delayedMessage(key)))
	}
	s.awaitText("3", `SELECT count(*) FROM test_sample_backstop.scheduled`)
	s.run("cancel", "--topic", paidTopic, "--by", "ops", "1008")
	s.Group("orders.paid", "shipping").WaitForReceipt("1001", "1002", "1003", "1004", "1005", "1006")
	s.run("pause", "--topic", paidTopic, "--group", "shipping", "--by", "ops", "--reason", "a bad release")
	s.run("jobs", "run", "replay", "--config", file, "--by", "ops", "--param", "topic="+viewedTopic+" state=dead")
	serve.stop()
	s.exec(s.own(`UPDATE test_sample_backstop.job_runs SET replica = 'replica-1'`)) // it was this machine's name
}

func TestOldCasesNoticesAndDelayedMessagesAreStillSent(t *testing.T) {
	t.Parallel()
	s := messageDump.open(t)
	s.exec(s.own(`UPDATE test_sample_backstop.scheduled SET due_at = now() WHERE key = '1007'`))
	s.shop()
	var notices testproc.Output
	var once sync.Once
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			once.Do(func() { _, _ = notices.Write(body) })
		}
	}))
	t.Cleanup(webhook.Close)
	s.serve(s.file(shopFile + "webhook: {url: " + strconv.Quote(webhook.URL) + "}\n"))
	dbtest.Wait(t, "the webhook to receive the old notices", func() (bool, any) { return notices.String() != "", nil })
	golden(t, "output/webhook.txt", masked(s.common(indented(t, notices.String())), "text"))

	s.consume(paidTopic, "billing", s.wantWhole)
	s.consume(viewedTopic, "audit", s.wantWhole)

	s.run("replay", "--topic", paidTopic, "--group", "billing", "1002", "1003", "1004")
	s.Group("orders.paid", "billing").WaitForReceipt("1001", "1002", "1003", "1004", "1007")
	s.Group("orders.viewed", "audit").WaitForReceipt("2001") // from its copy, once the gate is passed
}
