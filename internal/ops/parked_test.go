package ops_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

func TestParkedFramesSurviveListingAndCanBeFedBack(t *testing.T) {
	s := newReplayShop(t)
	domain, link := wire.DomainOf(s.topic), s.dialer.Link("test")
	defer link.Close()
	const junk = 70 // more acks than a channel sends at once
	letter := wire.DeadLetter{Message: wire.Message{Topic: s.topic, Key: "order-1", Content: wire.Content{Body: []byte("1")}}, Group: "tax", Failure: wire.Permanent}
	outs := []broker.Outgoing{{Exchange: domain.Callback(), Publishing: letter.Publishing()}}
	for i := range junk {
		outs = append(outs, broker.Outgoing{Exchange: domain.Callback(), Publishing: amqp.Publishing{Body: fmt.Appendf(nil, "\xff%d", i)}})
	}
	publishers := s.dialer.Publishers("test", s.sys.Log)
	defer publishers.Start()(0)
	s.must(errors.Join(publishers.For(s.topic).PublishAll(t.Context(), outs...)...))
	waitForParked := func(n int) {
		t.Helper()
		s.sys.WaitFor("parked frames", func() error {
			if depth, err := link.Depth(t.Context(), domain.Parked()); err != nil || depth.Ready != n {
				return errors.Join(fmt.Errorf("there are %d, not %d", depth.Ready, n), err)
			}
			return nil
		})
	}
	var seen []string
	note := func(f ops.ParkedFrame) error {
		body, _ := f.Bytes()
		seen = append(seen, f.Key+" "+string(body)+" "+f.Cause)
		return nil
	}
	look := func(limit int) []string {
		t.Helper()
		waitForParked(junk + 1)
		seen = nil
		s.must(s.Parked(t.Context(), ops.ParkedRequest{Limit: limit}, note))
		return seen
	}

	all := look(0)
	if len(all) != junk+1 || !slices.ContainsFunc(all, func(f string) bool {
		return strings.HasPrefix(f, "order-1 1 ") && strings.Contains(f, `no group "tax"`)
	}) {
		t.Fatalf("got %q, want the junk and the dead letter", all)
	}
	if again := slices.Concat(look(21), look(50)); !slices.Equal(again, all) {
		t.Errorf("two more looks gave %q, want %q", again, all)
	}
	gone := errors.New("the reader is gone")
	if err := s.Parked(t.Context(), ops.ParkedRequest{}, func(ops.ParkedFrame) error { return gone }); !errors.Is(err, gone) {
		t.Errorf("got %v, want the reader's error", err)
	}
	waitForParked(junk + 1)
	s.must(link.Do(t.Context(), func(ch *amqp.Channel) error {
		d, ok, err := ch.Get(domain.Parked(), false)
		if !ok || d.Redelivered {
			t.Errorf("listing the frames counted as a delivery, or lost them: %+v", d)
		}
		return err
	}))

	s.sys.StopCallback()
	s.sys.Spec.Topics[0].Groups = []topology.Group{{Name: "billing"}, {Name: "tax"}}
	s.sys.StartCallback()
	waitForParked(junk + 1)
	if fed, err := s.FeedParked(t.Context(), ops.ParkedRequest{By: byAnn}, nil); err != nil || fed != junk+1 {
		t.Fatalf("fed %d back, with %v", fed, err)
	}
	s.sys.Group("orders.paid", "tax").WaitForCase("order-1", "dead")
	waitForParked(junk)

	seen = nil
	s.must(s.DiscardParked(t.Context(), ops.ParkedRequest{Domain: string(domain), By: byAnn}, note))
	s.must(s.Parked(t.Context(), ops.ParkedRequest{}, note))
	actions, err := s.Audit(t.Context(), ops.AuditFilter{}, 0, 0)
	if len(seen) != junk || len(actions) != 2 || actions[0].Action != "discard_parked" || actions[1].Count != junk+1 || actions[1].Actor != "ann" {
		t.Errorf("saw %d frames, want %d; the audit has %+v, with %v", len(seen), junk, actions, err)
	}
}
