//go:build slow

package consumer_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestAnAdoptedQueueKeepsTheOrderWhenAMessageIsLost(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	conn, err := amqp.Dial(os.Getenv("BACKSTOP_AMQP_URL"))
	must(err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(err)
	queue := "legacy-" + rand.Text()
	_, err = ch.QueueDeclare(queue, true, false, false, false, nil)
	must(err)
	t.Cleanup(func() { _, _ = ch.QueueDelete(queue, false, false, false) })

	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{
		{Name: "orders.paid", CheckAfter: 200 * time.Millisecond, Groups: []topology.Group{{Name: "billing", Queue: queue}}},
	}})
	topic, billing := sys.Topic("orders.paid"), sys.Group("orders.paid", "billing")
	paid, err := upstream.NewTopic(sys.Upstream(upstream.Config{}), upstream.TopicConfig[int]{Name: topic})
	must(err)
	send := func(key string) {
		must(backstop.InTx(t.Context(), sys.DB, func(tx *backstop.Tx) error {
			return paid.SendTx(t.Context(), tx, backstop.Message[int]{Key: key, OrderingKey: "7"})
		}))
	}
	send("first")
	sys.WaitFor("the first message to be purged", func() error {
		if billing.PurgeQueue() == 0 {
			return errors.New("the queue is empty")
		}
		return nil
	})
	send("second")

	var (
		mu      sync.Mutex
		handled []string
	)
	sys.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[int]{Topic: topic, Group: "billing", Queue: queue, Ordered: true}
		return consumer.HandleTx(c, sub, func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[int]) error {
			mu.Lock()
			defer mu.Unlock()
			handled = append(handled, d.Key)
			return nil
		})
	})
	billing.WaitForReceipt("first", "second")

	mu.Lock()
	defer mu.Unlock()
	if want := []string{"first", "second"}; !slices.Equal(handled, want) {
		t.Errorf("handled %q, want %q", handled, want)
	}
}
