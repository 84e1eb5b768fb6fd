//go:build slow

package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const day = 24 * time.Hour

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history is a sender's table of events. The body of each message is its key.
type history struct {
	mu sync.Mutex
	at map[string]time.Time
}

// add records n events that happen at one time, and returns their keys.
func (h *history) add(prefix string, n int, at time.Time) (keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.at == nil {
		h.at = map[string]time.Time{}
	}
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
		h.at[keys[i]] = at
	}
	return keys
}

func (h *history) load(_ context.Context, keys []string) (msgs []backstop.Message[string], _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if _, ok := h.at[key]; ok {
			msgs = append(msgs, backstop.Message[string]{Key: key, Body: key})
		}
	}
	return msgs, nil
}

func (h *history) list(_ context.Context, since, until time.Time) (keys []string, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, at := range h.at {
		if !at.Before(since) && at.Before(until) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (h *history) topicConfig(name string) upstream.TopicConfig[string] {
	return upstream.TopicConfig[string]{Name: name, Load: h.load, ListKeys: h.list}
}

// newShopRig is [newLiveRig] for a topic with an upstream. Its token is in $TOKEN.
func newShopRig(t *testing.T, groups ...topology.Group) *liveRig {
	t.Helper()
	sys := backstoptest.New(t, backstoptest.Config{
		Topics:   []topology.Topic{{Name: "orders.paid", Upstream: "shop", Groups: groups}},
		Upstream: topology.Upstream{Rate: 100_000}, Grace: time.Second,
	})
	r := rigOf(t, sys)
	r.env["TOKEN"] = sys.Token
	return r
}

// shopSettings are the settings that the topic of [newShopRig] starts with.
const shopSettings = "upstream: test, check_after: 1s, max_resends: 5, backoff: {first: 500ms, factor: 1}"

// applyShop writes a file with the rig's upstream and the given topics, and applies it.
func (r *liveRig) applyShop(topics, flags string) {
	r.t.Helper()
	r.writeShop(topics)
	r.want(0, "topology apply "+flags)
}

// writeShop also lists another team's upstream, whose token is not set.
func (r *liveRig) writeShop(topics string) {
	r.t.Helper()
	r.write(fmt.Sprintf("upstreams: {test: {url: %q, token_env: TOKEN}, other: {url: %[1]q, token_env: OTHER_TOKEN}}\ntopics: {%s}",
		r.Spec.Upstreams[0].URL, topics))
}

// deliveries counts the calls of a handler for each key.
type deliveries struct {
	mu     sync.Mutex
	counts map[string]int
}

func (d *deliveries) handle(_ context.Context, m consumer.Delivery[string]) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts == nil {
		d.counts = map[string]int{}
	}
	d.counts[m.Key]++
	return nil
}

func (d *deliveries) handleTx(ctx context.Context, _ *backstop.Tx, m consumer.Delivery[string]) error {
	return d.handle(ctx, m)
}

// are returns nil if the handler was called once for each of the keys, and for no other.
func (d *deliveries) are(keys ...[]string) error {
	want := map[string]int{}
	for _, key := range slices.Concat(keys...) {
		want[key]++
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !maps.Equal(d.counts, want) {
		return fmt.Errorf("the handler got %.500s, want %.500s", fmt.Sprint(d.counts), fmt.Sprint(want))
	}
	return nil
}

// countInInbox consumes as a group, with the inbox.
func (r *liveRig) countInInbox(topic, group string) *deliveries {
	r.t.Helper()
	got := &deliveries{}
	r.Consume(func(c *consumer.Consumer) error {
		return consumer.HandleTx(c, consumer.Subscription[string]{Topic: topic, Group: group}, got.handleTx)
	})
	return got
}
