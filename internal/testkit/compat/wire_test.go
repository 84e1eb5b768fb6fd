package compat

import (
	"encoding/hex"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/wire"
)

var (
	sentAt = time.UnixMilli(1_767_225_600_000)
	first  = wire.Message{Topic: "orders.paid", Key: "1042", SentAt: sentAt, Source: wire.FromLoader, Content: wire.Content{
		Headers: map[string]string{"tenant": "北京"}, ContentType: "application/json", Body: []byte(`{"cents":1999}`),
	}}
)

func changed(m wire.Message, change func(*wire.Message)) wire.Message {
	change(&m)
	return m
}

func resent() wire.Message {
	return changed(first, func(m *wire.Message) {
		m.Source, m.Attempt, m.Generation, m.Replayed = wire.FromCopy, 2, 1, true
		m.ResentBy = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
	})
}

func ordered(missing, waived bool) wire.Message {
	return changed(first, func(m *wire.Message) {
		created := wire.Predecessor{Position: 1, SentAt: sentAt.UnixMilli() - 5, Missing: missing, Waived: waived}
		created.Topic, created.Key = "orders.created", "1042"
		m.Source, m.Order = wire.FromCopy, &wire.Order{Key: "order-1042", Position: 2, After: []wire.Predecessor{created}}
		if waived {
			m.Order.ReleasedAt = sentAt.Add(time.Hour).UnixMilli()
		}
	})
}

// envelope writes a publishing's properties, and its headers with their types.
func envelope(p amqp.Publishing) string {
	var text strings.Builder
	for field, value := range reflect.ValueOf(p).Fields() {
		if !value.IsZero() && field.Name != "Headers" && field.Name != "Body" {
			fmt.Fprintf(&text, "%s: %v\n", field.Name, value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		fmt.Fprintf(&text, "header %s: %T %[2]v\n", name, p.Headers[name])
	}
	return text.String() + "\n"
}

func delivered(p amqp.Publishing) *amqp.Delivery {
	return &amqp.Delivery{MessageId: p.MessageId, ContentType: p.ContentType, Headers: p.Headers, Body: p.Body}
}

func wantRead[T any](t *testing.T, name string, got, want T, err error) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s is read as %+v (%v), want %+v", name, got, err, want)
	}
}

func TestFrames(t *testing.T) {
	t.Parallel()
	guarded, delayed := first.Check(), changed(first, func(m *wire.Message) { m.Source = wire.FromCopy }).Check()
	guarded.Guard, delayed.DueAt = "7421", sentAt.Add(time.Hour).UnixMilli()
	frame := func(kind wire.Kind, group string, items ...wire.Item) wire.Frame {
		return wire.Frame{Version: 1, Head: wire.Head{Kind: kind, Topic: first.Topic, Group: group}, Items: items}
	}
	for name, f := range map[string]wire.Frame{
		"check":           frame(wire.Check, "", first.Check(), guarded),
		"check-resent":    frame(wire.Check, "billing", resent().Check()),
		"check-ordered":   frame(wire.Check, "", ordered(false, false).Check()),
		"success":         frame(wire.Success, "billing", first.Event(), resent().Event()),
		"success-partial": frame(wire.Success, "billing", wire.Item{Key: first.Key, Partial: true}),
		"hold":            frame(wire.Hold, "billing", first.Event()),
		"schedule":        frame(wire.Schedule, "", delayed),
		"cancel":          frame(wire.Cancel, "", wire.Item{Key: first.Key}),
		"gate":            frame(wire.Gate, "billing", wire.Item{At: sentAt.UnixMilli(), Depth: 12}),
	} {
		var items [][]byte
		for _, item := range f.Items {
			items = append(items, item.Encode())
		}
		p := f.Publishing(items)
		golden(t, "wire/frame-"+name+".txt", "Exchange: "+f.Exchange()+"\n"+envelope(p)+indented(t, string(p.Body)))
		read, err := wire.ReadFrame(p.Body)
		wantRead(t, name, read, f, err)
	}
}

func TestMessages(t *testing.T) {
	t.Parallel()
	for name, m := range map[string]wire.Message{
		"first": first, "resent": resent(), "rapid": changed(first, func(m *wire.Message) { m.Source = wire.FromNowhere }),
		"ordered": ordered(false, false), "released": ordered(true, true),
	} {
		p := m.Publishing()
		golden(t, "wire/message-"+name+".txt", envelope(p)+string(p.Body)+"\n")
		read, err := wire.ReadMessage(m.Topic, "", delivered(p))
		wantRead(t, name, read, m, err)
	}
}

func TestPacks(t *testing.T) {
	t.Parallel()
	sent := []wire.Message{first, changed(first, func(m *wire.Message) { m.Key, m.Headers, m.Source = "1043", nil, wire.FromCopy })}
	p := wire.Pack([]amqp.Publishing{sent[0].Publishing(), sent[1].Publishing()})
	golden(t, "wire/pack.txt", envelope(p)+hex.Dump(p.Body))
	parts, err := wire.Unpack(delivered(p))
	wantRead(t, "the count", len(parts), len(sent), err)
	for i := range parts {
		read, err := wire.ReadMessage(first.Topic, "", &parts[i])
		wantRead(t, sent[i].Key, read, sent[i], err)
	}
}

func TestDeadLetters(t *testing.T) {
	t.Parallel()
	const cause = "order 1042 has no address"
	rejected := func(reason string) amqp.Publishing {
		d := delivered(first.Publishing())
		d.Headers["x-death"] = []any{amqp.Table{"queue": wire.GroupQueue(first.Topic, "billing"), "reason": reason}}
		p := wire.Republishing(d)
		p.Headers["backstop-cause"] = cause // Backstop's own wording is not promised
		return p
	}
	letters := map[string]wire.DeadLetter{
		"failed":    {Message: resent(), Group: "billing", Failure: wire.Failed, Cause: cause},
		"permanent": {Message: first, Group: "billing", Failure: wire.Permanent, Cause: cause},
		"put-off":   {Message: first, Group: "billing", Failure: wire.Postponed, Cause: cause, RetryAt: sentAt.Add(time.Hour)},
		"blocked":   {Message: ordered(true, false), Group: "billing", Failure: wire.Blocked, Cause: cause},
		"partial":   {Message: first, Group: "billing", Failure: wire.Failed, Cause: cause, Partial: true},
		"adopted":   {Message: first, Queue: "legacy.billing", Failure: wire.Failed, Cause: cause},
		"rejected":  {Message: first, Group: "billing", Failure: wire.Failed, Cause: cause},
		"expired":   {Message: first, Group: "billing", Failure: wire.Expired, Cause: cause},
	}
	for name, l := range letters {
		p := l.Publishing()
		if name == "rejected" || name == "expired" { // the broker makes these
			p = rejected(name)
		}
		golden(t, "wire/dead-letter-"+name+".txt", envelope(p)+string(p.Body)+"\n")
		read, ok := wire.ReadDeadLetter(delivered(p))
		if !ok {
			t.Errorf("%s is not read as a dead letter", name)
		}
		err := read.Open(l.Topic, "", delivered(p))
		wantRead(t, name, read, l, err)
	}
}
