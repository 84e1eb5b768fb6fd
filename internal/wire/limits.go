// Package wire defines the data that goes through the broker: names, messages, dead letters and frames, and their
// limits. It does no I/O. docs/wire-format.md describes the same format for other languages.
package wire

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// MaxKey is the maximum length of an AMQP message id.
	MaxKey = 255
	// MaxBody is small enough that a check with the body in base64 fits in the 16 MiB that RabbitMQ 4 accepts.
	MaxBody = 8 << 20
	// MaxHeaders limits the total size of the user headers in a send, a frame or a call to the resend endpoint.
	MaxHeaders = 16 << 10
	// MaxReceivedHeaders limits the user headers that are kept from a delivery, which any program may have sent. All
	// headers must fit in one 128 KiB AMQP frame, and both Backstop and the broker add their own.
	MaxReceivedHeaders = 96 << 10
	// MaxCause limits the length of the text that says why a message failed.
	MaxCause = 2 << 10
	// MaxResendKeys limits the number of keys in one call to the resend endpoint.
	MaxResendKeys = 1000
	// FrameBytes is the size at which a sender starts a new frame. A larger item gets a frame of its own.
	FrameBytes = 256 << 10
	// MaxFrameItems is more items than fit in FrameBytes. A reader refuses a frame with more, because it keeps each
	// item in memory once for every group.
	MaxFrameItems = 25_000
	// MaxCount limits an attempt or a generation, so that it can still be increased in a 32-bit column.
	MaxCount = math.MaxInt32 / 2
	// MaxMillis is the latest valid time: the last millisecond of the year 9999.
	MaxMillis = 253402300799999
	// HoldEvery is how often a consumer reports the messages that it still holds.
	HoldEvery = 500 * time.Millisecond

	maxShortString = 255
	// headerOverhead is what AMQP adds to a string header: two lengths and a type.
	headerOverhead = 6
	// valueOverhead is more than AMQP needs for the type and lengths of any value, or for a whole number or time. It
	// also keeps the number of headers below 8,192, the most that the client library reads.
	valueOverhead = 16
	// ownHeaders is enough room for all of Backstop's headers in a dead letter.
	ownHeaders = 8 << 10
)

// CheckKey validates a key. It refuses text that PostgreSQL or JSON would alter, because two different keys could
// then become equal.
func CheckKey(key string) error { return checkID("key", "event", key) }

func checkID(name, of, key string) error {
	switch {
	case key == "":
		return fmt.Errorf("the %s is empty; use the business id of the %s", name, of)
	case len(key) > MaxKey:
		return fmt.Errorf("the %s has %d bytes and the limit is %d; use a shorter id or a hash of it", name, len(key), MaxKey)
	case !isText(key):
		return fmt.Errorf("the %s contains a NUL or is not UTF-8; write a binary id in hex", name)
	}
	return nil
}

// CheckHeaders validates a message's user headers.
func CheckHeaders(h map[string]string) error {
	size := 0
	for name, value := range h {
		switch {
		case name == "" || len(name) > maxShortString:
			return fmt.Errorf("a header's name has %d bytes; use 1 to %d", len(name), maxShortString)
		case !isText(name) || !isText(value):
			return fmt.Errorf("header %q contains a NUL or is not UTF-8; write binary values in hex", name)
		case reserved(name):
			return fmt.Errorf("header %q is reserved for Backstop or the broker; choose another name", name)
		}
		size += len(name) + len(value) + headerOverhead
	}
	if size > MaxHeaders {
		return fmt.Errorf("the headers have %d bytes and the limit is %d; move data into the body", size, MaxHeaders)
	}
	return nil
}

func checkContent(contentType string, body []byte) error {
	if len(body) > MaxBody {
		return fmt.Errorf("the body has %d bytes and the limit is %d; store it elsewhere and send a reference", len(body), MaxBody)
	}
	if len(contentType) > maxShortString || !isText(contentType) {
		return fmt.Errorf("the content type is not text of at most %d bytes; use one such as application/json", maxShortString)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// CleanCause makes any text safe for a header and a database column. The result is valid UTF-8, has no NUL, and is
// cut between characters to at most [MaxCause] bytes.
func CleanCause(s string) string {
	const replacement, ellipsis = "\uFFFD", "…"
	s = strings.ReplaceAll(strings.ToValidUTF8(s, replacement), "\x00", replacement)
	if len(s) <= MaxCause {
		return s
	}
	return strings.ToValidUTF8(s[:MaxCause-len(ellipsis)], "") + ellipsis
}

// reserved reports whether a header belongs to Backstop or to the broker.
func reserved(name string) bool { return strings.HasPrefix(name, "backstop-") || isBrokerHeader(name) }

// isBrokerHeader reports whether a header belongs to the broker. Such headers must never be published again: an old
// x-death makes the broker drop the message as a dead-letter cycle, and CC and BCC add routes.
func isBrokerHeader(name string) bool {
	switch name {
	case "x-death", "x-delivery-count", "x-acquired-count", "CC", "BCC":
		return true
	}
	return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}
