package wire

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	headerTopic      = "backstop-topic"
	headerSentAt     = "backstop-sent-at"
	headerAttempt    = "backstop-attempt"
	headerGeneration = "backstop-generation"
	headerReplayed   = "backstop-replayed"
	headerResend     = "backstop-resend"
	headerResentBy   = "backstop-resent-by"
)

// Source says where a message is resent from.
type Source string

// The sources of a resend.
const (
	FromLoader Source = "loader"
	FromCopy   Source = "copy"
	// FromNowhere is the source of a rapid message, which is sent again only by a replay.
	FromNowhere Source = "none"
)

// Message is one business message.
type Message struct {
	Topic, Key string
	// Generation is raised by a forced replay, and is part of the identity.
	Generation int
	// Attempt is 0 for the first send and n for the nth resend.
	Attempt  int
	Replayed bool
	// SentAt is the time of the first send, or zero if the sender gave none.
	SentAt time.Time
	Source Source
	Via    Via
	// ResentBy is the W3C traceparent of the span that resent the message. It is empty without tracing.
	ResentBy string
	Content
}

// Now returns the current time, truncated to milliseconds as in the wire format.
func Now() time.Time { return time.UnixMilli(time.Now().UnixMilli()) }

// Millis returns t in Unix milliseconds, and 0 for the zero time.
func Millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// Time is the inverse of [Millis].
func Time(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// Validate returns an error if the key, the headers or the body of m break a limit.
func (m Message) Validate() error {
	return cmp.Or(CheckKey(m.Key), CheckHeaders(m.Headers), checkContent(m.ContentType, m.Body))
}

// Publishing converts m to an AMQP message.
func (m Message) Publishing() amqp.Publishing {
	p, h := amqp.Publishing{MessageId: m.Key, ContentType: m.ContentType}, make(amqp.Table, len(m.Headers)+4)
	if m.Original != nil { // its key stays where the topic's rule finds it
		p = *m.Original
		maps.Copy(h, p.Headers)
	} else {
		for name, value := range m.Headers {
			h[name] = value
		}
	}
	if m.Original == nil || h[headerResend] != nil {
		h[headerResend] = string(m.Source)
	}
	h[headerTopic] = m.Topic
	numbers := map[string]int64{headerSentAt: Millis(m.SentAt), headerAttempt: int64(m.Attempt), headerGeneration: int64(m.Generation)}
	for name, n := range numbers {
		if n != 0 {
			h[name] = n
		}
	}
	if m.ResentBy != "" {
		h[headerResentBy] = m.ResentBy
	}
	if m.Replayed {
		h[headerReplayed] = true
	}
	if m.Order != nil {
		h[HeaderOrder] = m.Order.Encode()
	}
	p.DeliveryMode, p.Headers, p.Body = amqp.Persistent, h, m.Body
	return p
}

// ReadMessage reads a delivery from a queue of the given topic. Only the key is required. After an error it still
// returns all that it could read, so that the caller can publish a dead letter.
func ReadMessage(topic string, rule KeyRule, d *amqp.Delivery) (Message, error) {
	key, keyErr := rule.find(d)
	content, contentErr := readContent(d)
	h := headers{table: d.Headers}
	m := Message{
		Topic:      topic,
		Key:        key,
		Generation: int(h.number(headerGeneration, MaxCount)),
		Attempt:    int(h.number(headerAttempt, MaxCount)),
		Replayed:   h.text(headerReplayed) == "true",
		SentAt:     Time(h.number(headerSentAt, MaxMillis)),
		Source:     FromCopy,
		Content:    content,
	}
	if s := Source(h.text(headerResend)); s == FromLoader || s == FromNowhere {
		m.Source = s
	}
	if by := h.text(headerResentBy); len(by) <= maxShortString {
		m.ResentBy = by
	}
	var orderErr error
	if d.Headers[HeaderOrder] != nil {
		m.Order, orderErr = ReadOrder(h.text(HeaderOrder))
	}
	return m, cmp.Or(keyErr, CheckKey(key), checkContent(m.ContentType, m.Body), contentErr, h.err, orderErr)
}

// headers reads an AMQP table in which other clients may have used any type. It remembers the first invalid value.
type headers struct {
	table amqp.Table
	err   error
}

func (h *headers) text(name string) string {
	s, _ := scalar(h.table[name])
	return s
}

// scalar converts a string, bytes, a boolean or a number to a string.
func scalar(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	case int64:
		return strconv.FormatInt(v, 10), true
	case bool, int8, int16, int32, uint8, uint16, uint32, float32:
		return fmt.Sprint(v), true
	case float64: // some languages have only floats, and a time with an exponent could not be parsed
		return strconv.FormatFloat(v, 'f', -1, 64), true
	}
	return "", false
}

func (h *headers) number(name string, limit int64) int64 {
	if h.table[name] == nil {
		return 0
	}
	if n, ok := h.table[name].(int64); ok && n >= 0 && n <= limit {
		return n
	}
	n, err := strconv.ParseInt(h.text(name), 10, 64)
	if err != nil || n < 0 || n > limit {
		err = fmt.Errorf("header %s is %.40q; its sender must write a whole number from 0 to %d", name, h.text(name), limit)
		h.err = cmp.Or(h.err, err)
		return 0
	}
	return n
}
