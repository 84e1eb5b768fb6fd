package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Version is the frame format that this code writes and reads. Adding a field does not change it.
const Version = 1

// Kind says what a frame's items are.
type Kind string

// The kinds of frame.
const (
	Check    Kind = "check"
	Success  Kind = "success"
	Hold     Kind = "hold"
	Schedule Kind = "schedule"
	Cancel   Kind = "cancel"
	// Gate reports the depth of a group's queue. The callback service sends it to itself, so that it is read after
	// all earlier events.
	Gate Kind = "gate"
)

// Head has the fields that all items of a frame share.
type Head struct {
	Kind  Kind   `json:"kind"`
	Topic string `json:"topic"`
	// Group is optional in a check. If it is set, the check applies only to that group.
	Group string `json:"group,omitempty"`
	// Guarded is set by a sender for checks that carry a guard. It only selects the routing key.
	Guarded bool `json:"-"`
	// Refused is set by a sender for checks of messages that a queue has refused. It too only selects the routing key.
	Refused bool `json:"-"`
}

// Frame is many checks or events in one broker message.
type Frame struct {
	Version int `json:"v"`
	Head
	Items []Item `json:"items"`
}

// Item is one check or event. Times are Unix milliseconds.
type Item struct {
	Key        string `json:"key,omitempty"`
	Generation int    `json:"generation,omitempty"`
	SentAt     int64  `json:"sent_at,omitempty"`
	// Attempt is set in the check that follows a resend.
	Attempt int `json:"attempt,omitempty"`
	// Priority is set in the success event of a message that has an AMQP priority.
	Priority int `json:"priority,omitempty"`
	// Partial is set in a success event that does not finish an AMQP delivery, such as all but the last of a pack.
	Partial bool `json:"partial,omitempty"`
	// Guard is the id of the sender's PostgreSQL transaction, or of the lock that its MySQL transaction holds.
	Guard   string            `json:"guard,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Copy    *Copy             `json:"copy,omitempty"`
	Order   *Order            `json:"order,omitempty"`
	// DueAt is when a delayed message is to be sent.
	DueAt int64 `json:"due_at,omitempty"`
	// Depth is how many messages were ready in a group's queue at the time At, on the message DB's clock.
	At    int64 `json:"at,omitempty"`
	Depth int   `json:"depth,omitempty"`
}

// Copy is a message's body inside a frame.
type Copy struct {
	ContentType string `json:"content_type,omitempty"`
	Body        []byte `json:"body"`
}

// Event returns the item that identifies m in a success or hold event.
func (m Message) Event() Item {
	return Item{Key: m.Key, Generation: m.Generation, SentAt: Millis(m.SentAt)}
}

// Check returns the check for m. It includes the body if m is resent from a copy.
func (m Message) Check() Item {
	it := m.Event()
	it.Attempt, it.Headers, it.Order = m.Attempt, m.Headers, m.Order
	if m.Source == FromCopy {
		it.Copy = &Copy{ContentType: m.ContentType, Body: m.Body}
	}
	return it
}

// Content returns the item's headers and order, and its copy of the body if it has one.
func (it Item) Content() Content {
	if it.Copy == nil {
		return Content{Headers: it.Headers, Order: it.Order}
	}
	return Content{Headers: it.Headers, ContentType: it.Copy.ContentType, Body: it.Copy.Body, Order: it.Order}
}

// Encode returns the item as JSON, for [Head.Publishing].
func (it Item) Encode() []byte {
	b, _ := json.Marshal(it) // strings, numbers and bytes cannot fail
	return b
}

// Route returns the frame's routing key.
func (h Head) Route() string {
	switch {
	case h.Guarded:
		return GuardedRoute(h.Topic)
	case h.Refused:
		return RefusedRoute(h.Topic)
	}
	return h.Topic
}

// Exchange returns the exchange to which frames of this kind go.
func (h Head) Exchange() string {
	if h.Kind == Check {
		return DomainOf(h.Topic).Checks()
	}
	return DomainOf(h.Topic).Callback()
}

// Publishing joins encoded items into a frame. Senders encode each item once and in advance, so that they know its
// size when they choose a frame for it.
func (h Head) Publishing(items [][]byte) amqp.Publishing {
	empty, _ := json.Marshal(Frame{Version: Version, Head: h, Items: []Item{}})
	const end = "]}"
	body := slices.Concat(empty[:len(empty)-len(end)], bytes.Join(items, []byte(",")), []byte(end))
	return amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body}
}

// ReadFrame parses a frame. If only some items are invalid, it returns the valid ones together with the error, so
// that one sender's mistake does not affect other keys.
func ReadFrame(body []byte) (Frame, error) {
	var f Frame
	if !utf8.Valid(body) { // the decoder would replace invalid bytes, so different keys could become equal
		return Frame{}, errors.New("not a frame: it is not UTF-8")
	}
	if err := json.Unmarshal(replaceLoneSurrogates(body), &f); err != nil {
		return Frame{}, fmt.Errorf("not a frame: %w", err)
	}
	if err := f.validate(); err != nil {
		return Frame{}, err
	}
	var first error
	f.Items = slices.DeleteFunc(f.Items, func(it Item) bool {
		err := it.validate(f.Kind)
		if err != nil && first == nil {
			first = fmt.Errorf("%s item with key %.60q: %w", f.Kind, it.Key, err)
		}
		return err != nil
	})
	return f, first
}

// jsonEscape matches an escaped backslash, a surrogate pair, or half of one.
var jsonEscape = regexp.MustCompile(`\\\\|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|\\u(?i:d[89a-f][0-9a-f]{2})`)

// replaceLoneSurrogates replaces each unpaired surrogate with a NUL, so that its item fails validation. Otherwise
// the decoder would replace it with U+FFFD, and different keys could become equal.
func replaceLoneSurrogates(body []byte) []byte {
	if !bytes.Contains(body, []byte(`\ud`)) && !bytes.Contains(body, []byte(`\uD`)) {
		return body
	}
	nul := []byte(`\u0000`)
	return jsonEscape.ReplaceAllFunc(body, func(escape []byte) []byte {
		if len(escape) == len(nul) {
			return nul
		}
		return escape
	})
}

func (f Frame) validate() error {
	if f.Version != Version {
		return fmt.Errorf(`unsupported frame version: "v" is %d and must be %d`, f.Version, Version)
	}
	if len(f.Items) > MaxFrameItems {
		return fmt.Errorf("the frame has %d items and the limit is %d; its sender must start a new frame after %d bytes",
			len(f.Items), MaxFrameItems, FrameBytes)
	}
	switch f.Kind {
	case Success, Hold, Gate:
		return cmp.Or(CheckTopic(f.Topic), CheckGroup(f.Group))
	case Check, Schedule, Cancel:
		if f.Group != "" {
			return cmp.Or(CheckTopic(f.Topic), CheckGroup(f.Group))
		}
		return CheckTopic(f.Topic)
	}
	return fmt.Errorf("frame kind %.40q is unknown; send check, success, hold, schedule or cancel", f.Kind)
}

// IsGuard reports whether s has the form of a transaction id.
var IsGuard = regexp.MustCompile(`^[0-9]{1,19}$`).MatchString

func (it Item) validate(kind Kind) error {
	switch {
	case min(it.SentAt, it.DueAt, it.At) < 0 || max(it.SentAt, it.DueAt, it.At) > MaxMillis:
		return errors.New("a time is out of range; write Unix milliseconds")
	case min(it.Generation, it.Attempt, it.Depth) < 0 || max(it.Generation, it.Attempt, it.Depth) > MaxCount:
		return fmt.Errorf("a count is out of range; write 0 to %d", MaxCount)
	case it.Guard != "" && !IsGuard(it.Guard):
		return errors.New("the guard is not a transaction id; write the digits of pg_current_xact_id()")
	case kind == Schedule && (it.DueAt == 0 || it.Copy == nil):
		return errors.New(`a delayed message needs "due_at" and "copy"`)
	case kind == Gate:
		return nil
	}
	return cmp.Or(Message{Key: it.Key, Content: it.Content()}.Validate(), it.Order.validate())
}
