package wire

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func FuzzReadOrder(f *testing.F) {
	for _, text := range []string{
		`{"key":"7","position":1}`,
		`{"key":"7","position":3,"released_at":5,"after":[{"topic":"a.b","key":"k","position":2,"sent_at":1,"missing":true,"waived":true}]}`,
		`{"key":"7","position":2,"after":[{"topic":"a","key":"k","position":2}]}`,
		`{"key":"\ud800","position":1}`, `{"key":"7","position":2,"after":[null]}`, `null`, `{"key":"7","position":1e3}`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o, err := ReadOrder(text)
		if err != nil {
			return
		}
		if CheckKey(o.Key) != nil || o.Position < 1 || !isMillis(o.ReleasedAt) {
			t.Fatalf("let %+v through", o)
		}
		for _, p := range o.After {
			if CheckKey(p.Key) != nil || CheckTopic(p.Topic) != nil || p.Position >= o.Position || !isMillis(p.SentAt) {
				t.Fatalf("let %+v through", p)
			}
		}
		if again, err := ReadOrder(o.Encode()); err != nil || again.Encode() != o.Encode() {
			t.Fatalf("%s was read again as %+v, %v", o.Encode(), again, err)
		}
	})
}

func TestTheLargestOrderThatASenderAcceptsCanBeReadAfterItsRelease(t *testing.T) {
	t.Parallel()
	for _, letter := range []string{"k", "<"} { // JSON escapes the second in six bytes
		m := Message{SentAt: Time(MaxMillis), Content: Content{Order: &Order{Key: strings.Repeat(letter, MaxKey)}}}
		var latest Latest
		for i := 0; ; i++ {
			m.Topic, m.Key = fmt.Sprintf("%0*d", MaxName, i), strings.Repeat(letter, MaxKey-i)
			order, next := latest.Append(m)
			if latest = next; next.Check() != nil {
				m.Order = &order
				break
			}
		}
		m.Order.ReleasedAt = MaxMillis
		for i := range m.Order.After {
			m.Order.After[i].Missing, m.Order.After[i].Waived = true, true
		}
		parts, err := Unpack(deliver(Pack([]amqp.Publishing{m.Publishing()})))
		if err != nil {
			t.Fatal(err)
		}
		if read, err := ReadMessage(m.Topic, "", &parts[0]); err != nil || read.Order.Encode() != m.Order.Encode() {
			t.Errorf("an order of %d bytes was read as %+v, %v", len(m.Order.Encode()), read.Order, err)
		}
	}
}

func TestADeadLetterWithAnInvalidOrderIsKeptAsAPermanentFailure(t *testing.T) {
	t.Parallel()
	p := DeadLetter{Message: Message{Topic: "a.b", Key: "k"}, Group: "g", Failure: Blocked}.Publishing()
	p.Headers[HeaderOrder] = `{"key":"7","position":0}`
	if l, err := openDeadLetter(deliver(p)); err != nil || l.Failure != Permanent || !strings.Contains(l.Cause, "count from 1") {
		t.Errorf("got %+v, %v", l, err)
	}
}
