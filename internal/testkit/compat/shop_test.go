package compat

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

const (
	paidTopic   = "orders-sample.paid"
	viewedTopic = "orders-sample.viewed"
	// The group points reads these two topics in order.
	createdTopic   = "orders-sample.created"
	cancelledTopic = "orders-sample.cancelled"

	// shopFile writes out max_resends, whose default was 5 when the dumps and the golden files were made.
	shopFile = `
upstreams:
  shop: {url: "${RESEND_URL}", token_env: RESEND_TOKEN}
grace: 1s
scheduler: {enabled: false}
topics:
  orders-sample.viewed: {max_resends: 5, groups: [{name: audit, ttl: 3d}], check_after: 200ms}
  orders-sample.paid: {upstream: shop, groups: [billing, shipping], max_resends: 5, check_after: 200ms, backoff: {first: 6h}}
`
)

type order struct {
	Cents int `json:"cents"`
}

func orderMessage(key string) backstop.Message[order] {
	return backstop.Message[order]{Key: key, Body: order{Cents: 1999}, Headers: map[string]string{"tenant": "北京"}}
}

func delayedMessage(key string) backstop.Message[order] {
	m := orderMessage(key)
	m.NotBefore = time.Now().Add(48 * time.Hour)
	return m
}

// loadOrders finds the keys that start with 1, and fails in different ways for two other keys.
func loadOrders(_ context.Context, keys []string) (found []backstop.Message[order], err error) {
	if slices.Contains(keys, "unreadable") {
		return nil, errors.New("the row cannot be read")
	}
	for _, key := range keys {
		if strings.HasPrefix(key, "1") {
			found = append(found, orderMessage(key))
		} else if key == "unsendable" {
			found = append(found, backstop.Message[order]{Key: key, Headers: map[string]string{"backstop-reserved": "yes"}})
		}
	}
	return found, nil
}

// shop runs the upstream of paidTopic.
func (s *site) shop() (*upstream.Upstream, *upstream.Topic[order]) {
	up := s.Upstream(upstream.Config{GuardTimeout: time.Minute})
	return up, s.topic(up, upstream.TopicConfig[order]{
		Name: paidTopic, Load: loadOrders,
		ListKeys: func(context.Context, time.Time, time.Time) ([]string, error) { return []string{"1001", "1010"}, nil },
	})
}

func (s *site) topic(up *upstream.Upstream, cfg upstream.TopicConfig[order]) *upstream.Topic[order] {
	s.t.Helper()
	cfg.Name = s.own(cfg.Name)
	topic, err := upstream.NewTopic(up, cfg)
	check(s.t, err)
	return topic
}

func (s *site) sendTx(topic *upstream.Topic[order], msgs ...backstop.Message[order]) {
	s.t.Helper()
	check(s.t, backstop.InTx(s.t.Context(), s.DB, func(tx *backstop.Tx) error { return topic.SendTx(s.t.Context(), tx, msgs...) }))
}

// consume runs a group with the inbox.
func (s *site) consume(topic, group string, handle func(consumer.Delivery[order]) error) (stop func()) {
	s.t.Helper()
	return s.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[order]{Topic: s.own(topic), Group: group, Tries: 1}
		return consumer.HandleTx(c, sub, func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[order]) error { return handle(d) })
	})
}

// wantWhole fails the test unless d is as [orderMessage] made it.
func (s *site) wantWhole(d consumer.Delivery[order]) error {
	if want := orderMessage(d.Key); d.Body != want.Body || !maps.Equal(d.Headers, want.Headers) {
		s.t.Errorf("got %+v, want %+v", d.Message, want)
	}
	return nil
}

func (s *site) serve(file string) *running {
	s.t.Helper()
	serve := s.start(s.backstop("serve", "--config", file, "--listen", anyPort))
	serve.await(ready)
	return serve
}
