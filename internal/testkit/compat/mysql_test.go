package compat

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/upstream"
)

func TestOldMySQLRowsAreStillPublishedAndStillKeepDuplicatesOut(t *testing.T) {
	t.Parallel()
	sys := newSiteOn(t, "mysql")
	topic := sys.own(paidTopic)
	script, err := os.ReadFile("testdata/v1/mysql.sql")
	check(t, err)
	sys.loadMySQL("v1/mysql", strings.ReplaceAll(string(script), "TOPIC", topic))
	sys.serve(sys.file(`{topics: {orders-sample.paid: {groups: [billing]}}}`))

	var handled testproc.Output
	c, err := consumer.New(consumer.Config{BrokerURL: sys.BrokerURL, DB: sys.DB, Log: sys.Log, InboxRetention: 3650 * 24 * time.Hour})
	check(t, err)
	check(t, consumer.HandleTx(c, consumer.Subscription[string]{Topic: topic, Group: "billing"},
		func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[string]) error {
			_, err := handled.Write([]byte(d.Key + " " + d.Body + d.Headers["trace"] + "\n"))
			return err
		}))
	sys.Go(c.Run)
	sys.Upstream(upstream.Config{})

	sys.Group("orders.paid", "billing").WaitForReceipt("1001", "1002:订单", "1003", "handled")
	got := slices.Sorted(strings.Lines(handled.String()))
	if want := []string{"1001 wholeé\n", "1002:订单 in three parts\n", "1003 failed\n"}; !slices.Equal(got, want) {
		t.Errorf("the handler got %q, want %q", got, want)
	}
}
