//go:build slow

package backstoptest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestASystemIsSettledWhileACaseIsBlockedBehindADeadOne(t *testing.T) {
	t.Parallel()
	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{
		{Name: "orders.paid", CheckAfter: 200 * time.Millisecond, Groups: []topology.Group{{Name: "billing"}}},
	}})
	topic, billing := sys.Topic("orders.paid"), sys.Group("orders.paid", "billing")
	paid, err := upstream.NewTopic(sys.Upstream(upstream.Config{}), upstream.TopicConfig[int]{Name: topic})
	if err != nil {
		t.Fatal(err)
	}
	sys.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[int]{Topic: topic, Group: "billing", Ordered: true}
		return consumer.HandleTx(c, sub, func(context.Context, *backstop.Tx, consumer.Delivery[int]) error {
			return consumer.Permanent(errors.New("no such customer"))
		})
	})
	err = backstop.InTx(t.Context(), sys.DB, func(tx *backstop.Tx) error {
		return paid.SendTx(t.Context(), tx,
			backstop.Message[int]{Key: "first", OrderingKey: "7"}, backstop.Message[int]{Key: "second", OrderingKey: "7"})
	})
	if err != nil {
		t.Fatal(err)
	}
	billing.WaitForCase("first", "dead")
	billing.WaitForCase("second", "waiting")

	sys.WaitUntilSettled()
	states := map[string]string{}
	for _, c := range billing.Cases() {
		states[c.Key] = c.State
	}
	if states["first"] != "dead" || states["second"] != "waiting" {
		t.Errorf("the cases are %v, want the second to wait behind the dead one", states)
	}
}
