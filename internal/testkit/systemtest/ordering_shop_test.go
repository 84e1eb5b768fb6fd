package systemtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const (
	createdTopic   = "orders.created"
	cancelledTopic = "orders.cancelled"
)

var lifeTopics = []string{createdTopic, paidTopic, cancelledTopic}

// orderedShop sends the events of orders. A key such as "7:paid" or "7:paid:2" names its ordering key and its topic.
type orderedShop struct {
	*shop
	topics map[string]*upstream.Topic[int]
	admin  *ops.Admin
	// broken has the keys on which the handlers fail permanently.
	broken sync.Map
}

// startOrderedShop gives all three topics the settings of cfg.Topic. Only orders.paid has a loader.
func startOrderedShop(t *testing.T, cfg setup) *orderedShop {
	t.Helper()
	cfg.Grace = time.Second
	if cfg.Topic.Groups == nil {
		cfg.Topic.Groups = groups("billing")
	}
	for _, name := range []string{createdTopic, cancelledTopic} {
		topic := cfg.Topic
		topic.Name = name
		cfg.Topics = append(cfg.Topics, topic)
	}
	s := &orderedShop{shop: startShop(t, cfg)}
	s.topics = map[string]*upstream.Topic[int]{paidTopic: s.paid}
	for _, name := range []string{createdTopic, cancelledTopic} {
		s.topics[name] = newTopic(t, s.up, upstream.TopicConfig[int]{Name: s.Topic(name), Exchange: cfg.Topic.Exchange})
	}
	s.admin = ops.New(ops.Config{DB: dbtest.Open(t, s.MessageDB)})
	s.exec(`CREATE TABLE effects (id serial PRIMARY KEY, effect varchar(300) NOT NULL)`)
	return s
}

func topicOf(key string) string { return "orders." + strings.Split(key, ":")[1] }

func (s *orderedShop) sendIn(tx *backstop.Tx, key string) error {
	entity, _, _ := strings.Cut(key, ":")
	return s.topics[topicOf(key)].SendTx(s.t.Context(), tx, order{Key: key, OrderingKey: entity, Body: 1})
}

// send commits the keys in one transaction.
func (s *orderedShop) send(keys ...string) {
	s.t.Helper()
	must(s.t, backstop.InTx(s.t.Context(), s.DB, func(tx *backstop.Tx) (err error) {
		for _, key := range keys {
			err = cmp.Or(err, s.sendIn(tx, key))
		}
		return err
	}))
}

// lose sends keys of one topic, and purges them from billing's queue, which must have no consumer.
func (s *orderedShop) lose(keys ...string) {
	s.t.Helper()
	s.send(keys...)
	lost := 0
	s.waitForCount("purged messages", len(keys), func() int {
		lost += s.billingOf(keys[0]).PurgeQueue()
		return lost
	})
}

func (s *orderedShop) billingOf(key string) *backstoptest.Group {
	return s.Group(topicOf(key), "billing")
}

// follow runs one replica of a group, which writes a row for each effect. Without topics, it reads all three.
func (s *orderedShop) follow(sub subscription, topics ...string) (stop func()) {
	s.t.Helper()
	if topics == nil {
		topics = lifeTopics
	}
	_, stop = s.startConsumer(consumer.Config{DB: s.DB}, func(c *consumer.Consumer) (err error) {
		for _, topic := range topics {
			sub.Topic = s.Topic(topic)
			err = cmp.Or(err, consumer.HandleTx(c, s.sub(sub), s.effectIn(s.sub(sub).Group)))
		}
		return err
	})
	return stop
}

func (s *orderedShop) effectIn(group string) func(context.Context, *backstop.Tx, delivery) error {
	return func(ctx context.Context, tx *backstop.Tx, d delivery) error {
		if _, broken := s.broken.Load(d.Key); broken {
			return consumer.Permanent(errors.New("broken"))
		}
		if d.Generation == 0 && (d.Body != 1 || !strings.HasPrefix(d.Key, d.OrderingKey+":")) {
			s.t.Errorf("%s arrived with the body %d and the ordering key %q", d.Key, d.Body, d.OrderingKey)
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO effects (effect) VALUES ('`+group+" "+d.Key+`')`)
		return err
	}
}

// column returns the single column of a query.
func (s *orderedShop) column(query string) (values []string) {
	s.t.Helper()
	rows, err := s.DB.QueryContext(s.t.Context(), query)
	must(s.t, err)
	defer rows.Close()
	for rows.Next() {
		values = append(values, "")
		must(s.t, rows.Scan(&values[len(values)-1]))
	}
	must(s.t, rows.Err())
	return values
}

// effects returns the keys of one entity that have taken effect in a group, in that order.
func (s *orderedShop) effects(group, entity string) []string {
	s.t.Helper()
	keys := s.column(`SELECT effect FROM effects WHERE effect LIKE '` + group + " " + entity + `:%' ORDER BY id`)
	for i := range keys {
		keys[i] = strings.TrimPrefix(keys[i], group+" ")
	}
	return keys
}

// wantEffects waits for the receipt of the last key, and checks that exactly these keys of its entity took effect, in order.
func (s *orderedShop) wantEffects(group string, keys ...string) {
	s.t.Helper()
	last := keys[len(keys)-1]
	s.Group(topicOf(last), group).WaitForReceipt(last)
	entity, _, _ := strings.Cut(keys[0], ":")
	same(s.t, "the effects in "+group, s.effects(group, entity), keys...)
}

func (s *orderedShop) status(key string) ops.KeyStatus {
	s.t.Helper()
	all, err := s.admin.Status(s.t.Context(), s.Topic(topicOf(key)), key)
	must(s.t, err)
	return all[slices.IndexFunc(all, func(one ops.KeyStatus) bool { return one.Group == "billing" })]
}

// waitUntilBlockedBy waits until the callback service has checked every chain, and the keys are blocked by holder.
func (s *orderedShop) waitUntilBlockedBy(holder string, keys ...string) {
	s.t.Helper()
	db := dbtest.Open(s.t, s.MessageDB)
	s.WaitFor("keys to be blocked by "+holder, func() error {
		if n, err := db.Count(s.t.Context(), "count checks", `SELECT FROM ?schema.order_checks`); n > 0 || err != nil {
			return fmt.Errorf("%d chains are not checked (%w)", n, err)
		}
		for _, key := range keys {
			if status := s.status(key); status.BlockedBy == nil || status.BlockedBy.Key != holder {
				return fmt.Errorf("%s is %+v", key, status)
			}
		}
		return nil
	})
}

func (s *orderedShop) selecting(key string) bulk.Sweep {
	return bulk.Sweep{
		Filter: input.Filter{Topic: s.Topic(topicOf(key)), Group: "billing", Keys: []string{key}}, By: input.By{Actor: "test"},
	}
}

func (s *orderedShop) replay(key string, force bool) bulk.Report {
	s.t.Helper()
	report, err := s.admin.Replay(s.t.Context(), bulk.ReplayRequest{Sweep: s.selecting(key), Force: force}, nil)
	must(s.t, err)
	return report
}

func (s *orderedShop) discard(key string) {
	s.t.Helper()
	report, err := s.admin.Discard(s.t.Context(), s.selecting(key), nil)
	must(s.t, err)
	equal(s.t, "discarded", report.Discarded, 1)
}

// events returns n keys of an entity, which use the three topics in turn.
func events(entity string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s:%s:%d", entity, strings.TrimPrefix(lifeTopics[i%len(lifeTopics)], "orders."), i)
	}
	return keys
}

var inOrder = subscription{Ordered: true}

func subscribed(gs ...topology.Group) setup { return setup{Topic: topology.Topic{Groups: gs}} }
