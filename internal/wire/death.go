package wire

import amqp "github.com/rabbitmq/amqp091-go"

// The broker's reasons for dead-lettering a message, other than a rejection.
const (
	DiedExpired       = "expired"
	DiedMaxLength     = "maxlen"
	DiedDeliveryLimit = "delivery_limit"
)

// Death says why the broker dead-lettered a message. It is zero for a message that was not dead-lettered.
type Death struct {
	Queue, Reason string
	// OwnExpiration means that the sender gave the message an expiration.
	OwnExpiration bool
}

// LastDeath returns the newest entry of a delivery's x-death header.
func LastDeath(d *amqp.Delivery) Death {
	entries, _ := d.Headers["x-death"].([]any)
	if len(entries) == 0 {
		return Death{}
	}
	return readDeath(entries[0])
}

func readDeath(entry any) Death {
	table, _ := entry.(amqp.Table)
	h := headers{table: table}
	return Death{Queue: h.text("queue"), Reason: h.text("reason"), OwnExpiration: table["original-expiration"] != nil}
}

// ParkedCause says why a delivery is in a parked queue.
func ParkedCause(d *amqp.Delivery) string {
	if cause, _ := d.Headers[HeaderParked].(string); cause != "" {
		return CleanCause(cause)
	}
	switch LastDeath(d).Reason {
	case DiedExpired:
		return `the broker parked it, because a policy with "message-ttl" applies to the callback queue`
	case DiedMaxLength:
		return `the broker parked it, because a policy with "max-length" or "max-length-bytes" applies to the callback queue`
	}
	return `the broker parked it after too many deliveries; look for a policy with "delivery-limit"`
}
