// Package backstop holds the types that senders and consumers share: [Message], [Codec] and the transaction [Tx].
//
// To send messages, import package upstream. To consume them, import package consumer. Package callback is the
// service that detects lost messages and has them resent; most users run it as "backstop serve".
package backstop

import (
	"errors"
	"time"
)

// Message is one business event.
type Message[T any] struct {
	// Key is the business ID of the event: 1 to 255 bytes of UTF-8 with no NUL. A second message with the same key
	// counts as a duplicate, so a second event needs its own key, such as "4711:v3".
	Key string
	// Body must be at most 8 MiB after encoding.
	Body T
	// Headers are sent with the message and with every resend. They must be UTF-8 text of at most 16 KiB in total,
	// and no name may begin with "backstop-".
	Headers map[string]string
	// NotBefore delays the message until this time, at most a year from now. The zero time means no delay.
	NotBefore time.Time
	// OrderingKey names the entity that the event belongs to, such as "order-4711", and has the same limits as Key.
	// In an ordered group, the messages of one domain that have the same ordering key take effect in commit order.
	// Only SendTx accepts it, and only without NotBefore. It is empty for a message that needs no order.
	OrderingKey string
}

// Codec encodes and decodes message bodies. The default codec sends a []byte or a json.RawMessage unchanged, and
// encodes any other type as JSON.
type Codec[T any] interface {
	// ContentType is the media type of the bytes, such as "application/protobuf".
	ContentType() string
	Encode(T) ([]byte, error)
	Decode([]byte) (T, error)
}

var (
	// ErrUnknownTopic means that the broker has no route for the topic.
	ErrUnknownTopic = errors.New("unknown topic")
	// ErrInvalidMessage means that a message exceeds a limit or cannot be encoded. A call that returns this error
	// has sent none of its messages.
	ErrInvalidMessage = errors.New("invalid message")
)
