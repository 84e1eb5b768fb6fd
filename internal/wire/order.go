package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	// HeaderOrder holds an [Order] as JSON, in an AMQP message and in the headers of an outbox row.
	HeaderOrder = "backstop-order"
	// MaxOrderedTopics limits the topics on which one ordering key is used.
	MaxOrderedTopics = 32
	// maxLatest limits the JSON of an entity's latest messages. The rest of an order then fits in [MaxHeaders].
	maxLatest = 13 << 10
	// An order with at most fewPredecessors always fits in [MaxHeaders], so its size is not checked.
	fewPredecessors = 7
	// maxPosition is the largest whole number that every JSON library reads exactly.
	maxPosition = 1 << 53
)

// Order is a message's place among the messages of its domain that have the same ordering key.
type Order struct {
	Key string `json:"key"`
	// Position counts from 1, in commit order.
	Position int64 `json:"position"`
	// After has the message's predecessors: the latest earlier message on each topic.
	After []Predecessor `json:"after,omitempty"`
	// ReleasedAt is when the callback service last ended the message's wait for its predecessors.
	ReleasedAt int64 `json:"released_at,omitempty"`
}

// Predecessor is an earlier message with the same ordering key.
type Predecessor struct {
	MessageID
	Position int64 `json:"position"`
	SentAt   int64 `json:"sent_at"`
	// Missing is set by a consumer that has given up waiting for this predecessor.
	Missing bool `json:"missing,omitempty"`
	// Waived is set by the callback service if the consumer must not wait for this predecessor.
	Waived bool `json:"waived,omitempty"`
}

// MessageID identifies a message, in any generation.
type MessageID struct {
	Topic string `json:"topic"`
	Key   string `json:"key"`
}

// ID returns the topic and key of m.
func (m Message) ID() MessageID { return MessageID{m.Topic, m.Key} }

// CheckOrderingKey validates an ordering key, which has the same limits as a key.
func CheckOrderingKey(key string) error { return checkID("ordering key", "entity", key) }

// Latest is a sender's record of one ordering key: the latest message on each topic.
type Latest []Predecessor

// Append returns the order of m as the next message, and the record that includes m.
func (l Latest) Append(m Message) (Order, Latest) {
	order := Order{Key: m.Order.Key, Position: 1, After: l}
	for _, p := range l {
		order.Position = max(order.Position, p.Position+1)
	}
	next := slices.DeleteFunc(slices.Clone(l), func(p Predecessor) bool { return p.Topic == m.Topic })
	return order, append(next, Predecessor{MessageID: m.ID(), Position: order.Position, SentAt: Millis(m.SentAt)})
}

// Encode returns l as JSON.
func (l Latest) Encode() string {
	text, _ := json.Marshal(l) // strings and numbers cannot fail
	return string(text)
}

// Check returns an error if l is too large to be sent with the next message.
func (l Latest) Check() error {
	if len(l) > MaxOrderedTopics {
		return fmt.Errorf("an ordering key can be used on at most %d topics; put several kinds of event on one topic",
			MaxOrderedTopics)
	}
	if size := len(l.Encode()); size > maxLatest {
		return fmt.Errorf("the latest keys of this ordering key need %d bytes of JSON and the limit is %d; use shorter keys",
			size, maxLatest)
	}
	return nil
}

// Encode returns o as JSON.
func (o Order) Encode() string {
	text, _ := json.Marshal(o) // strings and numbers cannot fail
	return string(text)
}

// Clone returns a copy of o whose predecessors can be changed.
func (o Order) Clone() *Order {
	o.After = slices.Clone(o.After)
	return &o
}

// ReadOrder parses and validates the value of [HeaderOrder].
func ReadOrder(text string) (*Order, error) {
	var o Order
	err := errors.New("it is not UTF-8")
	if isText(text) {
		err = cmp.Or(json.Unmarshal(replaceLoneSurrogates([]byte(text)), &o), o.validate())
	}
	if err != nil {
		return nil, fmt.Errorf("header %s is invalid; correct its sender: %w", HeaderOrder, err)
	}
	return &o, nil
}

// validate accepts a nil order. It requires positions that decrease, so that a message cannot wait for itself.
func (o *Order) validate() error {
	switch {
	case o == nil:
		return nil
	case o.Position < 1 || o.Position > maxPosition || o.ReleasedAt < 0 || o.ReleasedAt > MaxMillis:
		return errors.New("the order's position or time is out of range; count from 1, and write Unix milliseconds")
	case len(o.After) > MaxOrderedTopics:
		return fmt.Errorf("the order has more than %d predecessors; list only the latest on each topic", MaxOrderedTopics)
	}
	// Measure the JSON that Encode writes, not the sender's, because a resend carries the former.
	if len(o.After) > fewPredecessors && len(o.Encode()) > MaxHeaders {
		return fmt.Errorf("the order has more than %d bytes of JSON; use shorter keys", MaxHeaders)
	}
	for _, p := range o.After {
		if err := cmp.Or(CheckTopic(p.Topic), CheckKey(p.Key)); err != nil {
			return fmt.Errorf("a predecessor is invalid: %w", err)
		}
		if p.Position < 1 || p.Position >= o.Position || p.SentAt < 0 || p.SentAt > MaxMillis {
			return fmt.Errorf("predecessor %q needs a lower position than the message, and a time in Unix milliseconds", p.Key)
		}
	}
	return CheckOrderingKey(o.Key)
}

// Awaited returns the predecessors that a group must handle first. reads reports whether the group reads a topic in order.
func (o Order) Awaited(reads func(topic string) bool) []Predecessor {
	return slices.DeleteFunc(slices.Clone(o.After), func(p Predecessor) bool { return p.Waived || !reads(p.Topic) })
}

// WithMissing returns a copy of o in which exactly the given predecessors are marked as missing.
func (o Order) WithMissing(missing []Predecessor) *Order {
	marked := o.Clone()
	for i, p := range marked.After {
		marked.After[i].Missing = slices.Contains(missing, p)
	}
	return marked
}
