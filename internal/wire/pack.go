package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A pack is one AMQP message that carries several messages of a topic. Its body is a count, and then that many
// messages. Each message is its key, its content type, a count of headers, the name and value of each header, and its
// body. A count has four bytes, big-endian. Every other field is such a count of bytes, followed by the bytes.

const (
	// PackType is the content type of a pack.
	PackType = "application/vnd.backstop.pack"
	// MaxPack limits the number of messages in a pack.
	MaxPack = 100
	// PackBytes limits the size of the packs that a sender makes.
	PackBytes = 256 << 10

	countBytes = 4
)

// IsPack reports whether d is a pack. A pack has no message id, so a consumer that does not know packs finds no key
// in it and runs no handler.
func IsPack(d *amqp.Delivery) bool { return d.MessageId == "" && d.ContentType == PackType }

// PackedSize returns an upper bound on the bytes that a message adds to a pack.
func PackedSize(p amqp.Publishing) int {
	return len(p.MessageId) + len(p.ContentType) + PublishingSize(p) + 4*countBytes
}

// Pack joins messages of one topic, which come from [Message.Publishing] and have no [Content.Original].
func Pack(messages []amqp.Publishing) amqp.Publishing {
	size := 0
	for _, m := range messages {
		size += PackedSize(m)
	}
	body := appendCount(make([]byte, 0, size), len(messages))
	var names []string
	for _, m := range messages {
		names = slices.AppendSeq(names[:0], maps.Keys(m.Headers))
		names = slices.DeleteFunc(names, func(name string) bool { return name == headerTopic }) // the reader knows the topic from its queue
		slices.Sort(names)
		body = appendCount(appendField(appendField(body, m.MessageId), m.ContentType), len(names))
		for _, name := range names {
			value, _ := scalar(m.Headers[name])
			body = appendField(appendField(body, name), value)
		}
		body = appendField(body, m.Body)
	}
	return amqp.Publishing{ContentType: PackType, DeliveryMode: amqp.Persistent, Body: body}
}

func appendCount(b []byte, n int) []byte { return binary.BigEndian.AppendUint32(b, uint32(n)) }

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(appendCount(b, len(field)), field...)
}

// MessagesIn returns how many messages a pack says that it carries, from 1 to [MaxPack].
func MessagesIn(d *amqp.Delivery) int {
	r := packReader{rest: d.Body}
	return max(r.count(MaxPack), 1)
}

// Unpack returns each message of a pack as it would have been delivered alone. Their bodies share the pack's memory.
// If any part of the pack is invalid, it returns no messages.
func Unpack(d *amqp.Delivery) ([]amqp.Delivery, error) {
	r := packReader{rest: d.Body}
	messages := make([]amqp.Delivery, r.count(MaxPack))
	for i := range messages {
		m := &messages[i]
		m.MessageId, m.ContentType = string(r.field(MaxKey)), string(r.field(maxShortString))
		m.Headers = amqp.Table{}
		for n := r.count(MaxReceivedHeaders / valueOverhead); n > 0 && r.err == nil; n-- {
			name := string(r.field(maxShortString))
			m.Headers[name] = string(r.field(MaxHeaders))
		}
		m.Body = r.field(MaxBody)
		if r.err == nil {
			r.err = CheckKey(m.MessageId)
		}
		if r.err != nil {
			return nil, fmt.Errorf("message %d of a pack is invalid: %w", i+1, r.err)
		}
	}
	if len(messages) == 0 || len(r.rest) > 0 {
		return nil, fmt.Errorf("a pack must begin with a count from 1 to %d, and end after that many messages", MaxPack)
	}
	return messages, nil
}

// packReader reads the body of a pack. After the first error, it returns only zero values.
type packReader struct {
	rest []byte
	err  error
}

func (r *packReader) take(n int) []byte {
	if r.err == nil && n > len(r.rest) {
		r.err = errors.New("the pack ends too early; check the lengths that its sender writes")
	}
	if r.err != nil {
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *packReader) count(limit int) int {
	b := r.take(countBytes)
	if b == nil {
		return 0
	}
	n := binary.BigEndian.Uint32(b)
	if n > uint32(limit) {
		r.err = fmt.Errorf("a count or a length is %d and its limit is %d; check the lengths that its sender writes", n, limit)
		return 0
	}
	return int(n)
}

func (r *packReader) field(limit int) []byte { return r.take(r.count(limit)) }
