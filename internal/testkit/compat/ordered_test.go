package compat

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/upstream"
)

// orderedTopics is a part of a file's topics.
const orderedTopics = `
  orders-sample.created: {groups: [points], check_after: 200ms}
  orders-sample.cancelled: {groups: [points], check_after: 200ms}
`

// orderedShop sends the events of orders, with the order as the ordering key.
type orderedShop struct {
	*site
	topics map[string]*upstream.Topic[order]
}

func (s *site) orderedShop(up *upstream.Upstream) orderedShop {
	shop := orderedShop{s, map[string]*upstream.Topic[order]{}}
	for _, name := range []string{createdTopic, cancelledTopic} {
		shop.topics[name] = s.topic(up, upstream.TopicConfig[order]{Name: name})
	}
	return shop
}

func (s orderedShop) send(key string, topics ...string) {
	s.t.Helper()
	m := orderMessage(key)
	m.OrderingKey = "order-" + key
	for _, topic := range topics {
		s.sendTx(s.topics[topic], m)
	}
}

// block makes a dead case for the creation of an order that points refuses, and a blocked case behind it.
func (s orderedShop) block(key string) {
	s.t.Helper()
	s.send(key, createdTopic, cancelledTopic)
	s.Group("orders.created", "points").WaitForCase(key, "dead")
	s.awaitText("1", `SELECT count(*) FROM test_sample_backstop.cases WHERE last_event = 'blocked' AND key = '`+key+`'`)
}

// points is the ordered group. It has a line for each event that it has handled.
type points struct{ testproc.Output }

// consumePoints runs that group, which refuses the creation of the given orders.
func (s *site) consumePoints(refused ...string) *points {
	s.t.Helper()
	p := &points{}
	s.Consume(func(c *consumer.Consumer) (err error) {
		for event, topic := range map[string]string{"created": createdTopic, "cancelled": cancelledTopic} {
			sub := consumer.Subscription[order]{Topic: s.own(topic), Group: "points", Ordered: true}
			err = errors.Join(err, consumer.HandleTx(c, sub, func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[order]) error {
				if event == "created" && slices.Contains(refused, d.Key) {
					return consumer.Permanent(errors.New("no such customer"))
				}
				_, err := p.Write([]byte(d.Key + " " + event + "\n"))
				return errors.Join(err, s.wantWhole(d))
			}))
		}
		return err
	})
	return p
}

// wantEvents fails the test unless points has handled exactly these events of an order, in this order.
func (s *site) wantEvents(p *points, key string, want ...string) {
	s.t.Helper()
	var got []string
	for line := range strings.Lines(p.String()) {
		if event, ok := strings.CutPrefix(line, key+" "); ok {
			got = append(got, strings.TrimSpace(event))
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("points handled %q of order %s, want %q", got, key, want)
	}
}
