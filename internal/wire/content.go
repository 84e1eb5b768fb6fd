package wire

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Content is the headers and the body of a message.
type Content struct {
	// Headers are the user headers that can be read as text.
	Headers     map[string]string
	ContentType string
	Body        []byte
	// Original has the AMQP properties and the typed user headers, so that a resend looks the same to its consumers
	// as the first delivery. It is nil if Backstop sent the message and the fields above describe all of it.
	Original *amqp.Publishing
	// Order is nil unless the message has an ordering key.
	Order *Order
}

// Size returns the bytes of the body and the user headers, and about those of the order.
func (c Content) Size() int {
	size := len(c.Body)
	for name, value := range c.Headers {
		size += len(name) + len(value)
	}
	if c.Original != nil {
		size += valueSize(c.Original.Headers)
	}
	if c.Order != nil {
		size += len(c.Order.After) * (MaxName + MaxKey)
	}
	return size
}

// readContent reads the content of a delivery. If the headers are too large, it returns the content without the
// largest ones, and an error that names them.
func readContent(d *amqp.Delivery) (Content, error) {
	c := Content{Body: d.Body}
	if isText(d.ContentType) {
		c.ContentType = d.ContentType
	}
	p, plain := properties(d), sentByBackstop(d)
	for name, value := range d.Headers {
		if !reserved(name) {
			if p.Headers == nil {
				p.Headers = amqp.Table{}
			}
			p.Headers[name] = value
		}
	}
	err := dropLargest(p.Headers, MaxReceivedHeaders)
	if LostHeaders(d) {
		err = errLostHeaders
	}
	for name, value := range p.Headers {
		text, ok := scalar(value)
		if ok = ok && name != "" && isText(name) && isText(text); ok {
			if c.Headers == nil {
				c.Headers = map[string]string{}
			}
			c.Headers[name] = text
		}
		_, isString := value.(string)
		plain = plain && ok && isString
	}
	if plain && !hasOwnProperties(d) && CheckHeaders(c.Headers) == nil {
		return c, err
	}
	if sentByBackstop(d) {
		if p.Headers == nil {
			p.Headers = amqp.Table{}
		}
		p.Headers[headerResend] = string(FromCopy) // [Message.Publishing] writes the real source
	}
	c.Original = new(p)
	return c, err
}

// properties returns the properties of d that can be published again, without the headers and the body. It omits
// the user id, which the broker would compare with ours, and the expiration, which would restart.
func properties(d *amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{
		MessageId: d.MessageId, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Type: d.Type, AppId: d.AppId,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Priority: d.Priority, Timestamp: d.Timestamp,
		DeliveryMode: amqp.Persistent,
	}
}

// hasOwnProperties reports whether d has a property that Backstop's Go sender could not have set.
func hasOwnProperties(d *amqp.Delivery) bool {
	return cmp.Or(d.CorrelationId, d.ReplyTo, d.Type, d.AppId, d.ContentEncoding) != "" ||
		d.Priority != 0 || !d.Timestamp.IsZero() || !isText(d.ContentType)
}

// dropLargest deletes the largest headers until the others fit in limit bytes. The error names the deleted ones.
func dropLargest[Map ~map[string]Value, Value any](h Map, limit int) error {
	size := func(name string) int { return len(name) + valueSize(h[name]) }
	total := 0
	for name := range h {
		total += size(name)
	}
	if total <= limit {
		return nil
	}
	sizes := make(map[string]int, len(h))
	for name := range h {
		sizes[name] = size(name)
	}
	names := slices.SortedFunc(maps.Keys(h), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), strings.Compare(a, b))
	})
	dropped := 0
	for rest := total; rest > limit; dropped++ {
		rest -= sizes[names[dropped]]
		delete(h, names[dropped])
	}
	return fmt.Errorf("the headers have %d bytes and the limit is %d; move data into the body. "+
		"A replay sends the message without the headers %.60q", total, limit, names[:dropped])
}

// PublishingSize returns an upper bound on the bytes of a message's body and headers.
func PublishingSize(p amqp.Publishing) int { return len(p.Body) + valueSize(p.Headers) }

// valueSize returns an upper bound on the bytes that a header's value takes in AMQP. The client library reads at
// most 32 levels of tables and arrays, which bounds the recursion.
func valueSize(value any) int {
	size := valueOverhead
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += valueSize(item)
		}
	case amqp.Table:
		for name, item := range v {
			size += len(name) + valueSize(item)
		}
	}
	return size
}
