//go:build slow

package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// The tests in this file follow the procedures of docs/changing-topics.md.

func TestRenamingATopicKeepsItsDelayedMessages(t *testing.T) {
	t.Parallel()
	r := newShopRig(t, topology.Group{Name: "billing"})
	ctx, up, newName := t.Context(), r.Upstream(upstream.Config{}), r.Topic("orders.settled")
	const settings = ": {" + shopSettings + ", groups: [billing]}"
	var oldEvents, newEvents history // the rows with each topic's name
	oldTopic, err := upstream.NewTopic(up, oldEvents.topicConfig(r.topic))
	noError(t, err)
	send := func(topic *upstream.Topic[string], events *history, prefix string, delay time.Duration) []string {
		m := backstop.Message[string]{Key: prefix + "0"}
		if delay > 0 {
			m.NotBefore = time.Now().Add(delay)
		}
		keys := events.add(prefix, 1, time.Now().Add(delay))
		noError(t, topic.Send(ctx, m))
		return keys
	}
	before, delayed := send(oldTopic, &oldEvents, "before", 0), send(oldTopic, &oldEvents, "delayed", 4*time.Second)
	cancelled := send(oldTopic, &oldEvents, "cancelled", day)

	// 1 and 2: both names exist, and the consumers read both.
	r.applyShop("TOPIC"+settings+", "+newName+settings, "")
	oldGot, newGot := r.countInInbox(r.topic, "billing"), r.countInInbox(newName, "billing")

	// 3: the sender switches.
	newTopic, err := upstream.NewTopic(up, newEvents.topicConfig(newName))
	noError(t, err)
	after := send(newTopic, &newEvents, "after", 0)

	// 4: the plan shows what the old name still has.
	r.writeShop(newName + settings)
	waitForPlan := func(parts ...string) {
		r.WaitFor(strings.Join(parts, " and "), func() error {
			plan := r.start("topology plan --prune", "").wait().stdout
			for _, part := range parts {
				if !strings.Contains(plan, part) {
					return errors.New(plan)
				}
			}
			return nil
		})
	}
	r.Group("orders.paid", "billing").WaitForReceipt(delayed...)
	waitForPlan("delayed messages to cancel: 1")
	noError(t, oldTopic.Cancel(ctx, cancelled...))
	waitForPlan("delayed messages to cancel: 0", "cases to close: 0, messages to delete: 0")
	r.WaitUntilSettled()
	for _, name := range []string{r.topic, newName} {
		noError(t, r.RunJob("reconcile", "since=1h topic="+name))
	}
	r.WaitUntilSettled()

	// 5: the old name is pruned, and the new one continues.
	r.want(0, "topology apply --prune")
	last := send(newTopic, &newEvents, "last", 0)
	r.Group("orders.settled", "billing").WaitForReceipt(last...)
	noError(t, errors.Join(oldGot.are(before, delayed), newGot.are(after, last)))
}

func TestAVersionHeaderThatTheLoaderSetsMatchesEveryBodyThroughASchemaChange(t *testing.T) {
	t.Parallel()
	r := newShopRig(t, topology.Group{Name: "billing"})
	ctx, billing := t.Context(), r.Group("orders.paid", "billing")
	var release atomic.Int64 // the version that the sender's running release writes
	message := func(key string) backstop.Message[string] {
		version := fmt.Sprint(release.Load())
		return backstop.Message[string]{Key: key, Body: "body " + version, Headers: map[string]string{"version": version}}
	}
	paid, err := upstream.NewTopic(r.Upstream(upstream.Config{}), upstream.TopicConfig[string]{
		Name: r.topic,
		Load: func(_ context.Context, keys []string) (msgs []backstop.Message[string], _ error) {
			for _, key := range keys {
				m := message(key)
				if key == "careless" {
					m.Headers = nil
				}
				msgs = append(msgs, m)
			}
			return msgs, nil
		},
	})
	noError(t, err)
	send := func(key string, notBefore time.Time) {
		m := message(key)
		m.Headers["tenant"], m.NotBefore = "acme", notBefore
		noError(t, paid.Send(ctx, m))
	}

	release.Store(1)
	send("lost", time.Time{})
	send("careless", time.Time{})
	r.waitForQueue("billing", 2, 0)
	billing.PurgeQueue()
	send("queued", time.Time{})
	send("postponed", time.Time{})
	send("failed", time.Time{})
	send("delayed", time.Now().Add(time.Second))
	release.Store(2)
	send("new", time.Time{})

	var (
		mu       sync.Mutex
		got      = map[string]string{}
		returned = map[string]bool{}
	)
	r.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[string]{Topic: r.topic, Group: "billing", Tries: 1}
		return consumer.Handle(c, sub, func(_ context.Context, d consumer.Delivery[string]) error {
			mu.Lock()
			defer mu.Unlock()
			first := !returned[d.Key]
			returned[d.Key] = true
			switch {
			case first && d.Key == "postponed":
				return consumer.RetryAt(time.Now(), errors.New("not yet"))
			case first && d.Key == "failed":
				return errors.New("it failed")
			}
			got[d.Key] = fmt.Sprintf("version %s, %s, %s", d.Headers["version"], d.Body, d.Headers["tenant"])
			return nil
		})
	})
	const v1, v2 = "version 1, body 1, acme", "version 2, body 2, acme"
	want := map[string]string{
		"queued": v1, "delayed": v1, "postponed": v1, "lost": v2, "failed": v2, "new": v2,
		"careless": "version 1, body 2, acme", // what the page warns of
	}
	for key := range want {
		billing.WaitForReceipt(key)
	}
	mu.Lock()
	defer mu.Unlock()
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
