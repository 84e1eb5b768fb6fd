package consumer_test

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// BenchmarkDrain measures how long 1,000 messages of one entity, on three topics, take after the one before them has
// reached its handler. In "lost", that one is purged from its queue, and the others are blocked cases when it is resent.
// The baseline, "queued", has the same messages in their queues.
func BenchmarkDrain(b *testing.B) {
	for _, replicas := range []int{1, 2} {
		for _, scenario := range []string{"queued", "lost"} {
			b.Run(fmt.Sprintf("%s/replicas=%d", scenario, replicas), func(b *testing.B) {
				var total time.Duration
				for range b.N {
					total += drain(b, replicas, scenario == "lost")
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(total.Seconds()/float64(b.N), "s/drain")
			})
		}
	}
}

func drain(b *testing.B, replicas int, lose bool) time.Duration {
	const waiting = 1000
	names := []string{"orders.created", "orders.paid", "orders.cancelled"}
	var cfg backstoptest.Config
	for _, name := range names {
		cfg.Topics = append(cfg.Topics, topology.Topic{Name: name, CheckAfter: 15 * time.Second, Groups: []topology.Group{{Name: "points"}}})
	}
	sys := backstoptest.New(b, cfg)
	defer sys.StopCallback()
	sys.DB.SetMaxIdleConns(32)
	up, topics := sys.Upstream(upstream.Config{}), make([]*upstream.Topic[int], len(names))
	for i, name := range names {
		var err error
		if topics[i], err = upstream.NewTopic(up, upstream.TopicConfig[int]{Name: sys.Topic(name)}); err != nil {
			b.Fatal(err)
		}
	}
	for n := range waiting + 1 {
		err := backstop.InTx(b.Context(), sys.DB, func(tx *backstop.Tx) error {
			return topics[n%len(topics)].SendTx(b.Context(), tx, backstop.Message[int]{Key: strconv.Itoa(n), OrderingKey: "7", Body: n})
		})
		if err != nil {
			b.Fatal(err)
		}
		for lose && n == 0 && sys.Group(names[0], "points").PurgeQueue() == 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}

	var next, first, last atomic.Int64
	handle := func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[int]) error {
		if want := next.Add(1) - 1; int64(d.Body) != want {
			b.Errorf("got message %d, want %d", d.Body, want)
		}
		first.CompareAndSwap(0, time.Now().UnixNano())
		last.Store(time.Now().UnixNano())
		return nil
	}
	for range replicas {
		defer sys.Consume(func(c *consumer.Consumer) (err error) {
			for _, name := range names {
				sub := consumer.Subscription[int]{Topic: sys.Topic(name), Group: "points", Ordered: true}
				err = cmp.Or(err, consumer.HandleTx(c, sub, handle))
			}
			return err
		})()
	}
	sys.Group(names[waiting%len(names)], "points").WaitForReceipt(strconv.Itoa(waiting))
	if cases := len(sys.Group(names[1], "points").Cases()); lose && cases < waiting/len(names) {
		b.Errorf("only %d messages of one topic had a case", cases)
	}
	return time.Duration(last.Load() - first.Load())
}
