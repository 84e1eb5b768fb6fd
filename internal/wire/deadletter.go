package wire

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	headerGroup   = "backstop-group"
	headerFailure = "backstop-failure"
	headerCause   = "backstop-cause"
	headerRetryAt = "backstop-retry-at"
	headerPartial = "backstop-partial"
	// headerQueue replaces the topic and group headers in a dead letter from an adopted queue.
	headerQueue = "backstop-queue"
	// headerKey holds the key that a consumer found in a message, because the message id may be something else.
	headerKey = "backstop-key"
	// HeaderParked holds the reason why a message was parked.
	HeaderParked = "backstop-parked"
)

// Failure is the kind of a dead letter. It decides what happens to the case.
type Failure string

const (
	// Failed asks for a resend after a back-off.
	Failed Failure = "failed"
	// Permanent makes the case dead, so that a person must act.
	Permanent Failure = "permanent"
	// Postponed asks for a resend at a given time. That resend does not count as an attempt.
	Postponed Failure = "put-off"
	// Blocked asks for a resend when the missing predecessors are settled. That resend does not count as an attempt.
	Blocked Failure = "blocked"
	// Expired means that the broker dead-lettered the message because the queue's TTL ran out.
	Expired Failure = "expired"
)

// DeadLetter is a message that one group did not handle.
type DeadLetter struct {
	Message
	Group string
	// Queue is set instead of Topic and Group if the message came from a queue that Backstop did not create.
	Queue   string
	Failure Failure
	Cause   string
	RetryAt time.Time
	// Partial means that the message was in a pack, and did not finish that delivery.
	Partial bool
}

// Publishing converts l to an AMQP message.
func (l DeadLetter) Publishing() amqp.Publishing {
	p := l.Message.Publishing()
	l.describe(p.Headers)
	if l.Original != nil && CheckKey(l.Key) == nil {
		p.Headers[headerKey] = l.Key
	}
	return p
}

func (l DeadLetter) describe(h amqp.Table) {
	if l.Queue != "" {
		h[headerQueue] = l.Queue
	} else {
		h[headerTopic], h[headerGroup] = l.Topic, l.Group
	}
	h[headerFailure] = string(l.Failure)
	h[headerCause] = CleanCause(l.Cause)
	if l.Partial {
		h[headerPartial] = true
	}
	if l.Failure == Postponed {
		h[headerRetryAt] = min(max(Millis(l.RetryAt), 0), MaxMillis)
	}
}

// ReadDeadLetter reads where and why a message failed. The dead letter can come from a consumer or from the broker.
// It returns false for anything else, such as a frame. [DeadLetter.Open] reads the message itself.
func ReadDeadLetter(d *amqp.Delivery) (DeadLetter, bool) {
	if l, ok := rejection(d); ok {
		return l, true
	}
	h := headers{table: d.Headers}
	l := DeadLetter{
		Message: Message{Topic: h.text(headerTopic)},
		Group:   h.text(headerGroup),
		Failure: Failure(h.text(headerFailure)),
		Cause:   CleanCause(cmp.Or(h.text(headerCause), "the consumer gave no cause")),
		RetryAt: Time(h.number(headerRetryAt, MaxMillis)),
		Partial: h.text(headerPartial) == "true",
	}
	if !slices.Contains([]Failure{Permanent, Postponed, Blocked, Expired}, l.Failure) {
		l.Failure = Failed
	}
	if d.Headers[headerGroup] != nil {
		return l, true
	}
	l.Queue = h.text(headerQueue)
	return l, l.Queue != ""
}

// CheckOrigin validates the names that identify the group of l: its queue, or its topic and group.
func (l *DeadLetter) CheckOrigin() error {
	if l.Queue != "" {
		return CheckBrokerName(l.Queue)
	}
	return cmp.Or(CheckTopic(l.Topic), CheckGroup(l.Group))
}

// Open reads the message in l, once its topic is known. It fails only if no case could be stored. A message with a
// valid key and body but invalid headers is read without those headers, as a permanent failure.
func (l *DeadLetter) Open(topic string, rule KeyRule, d *amqp.Delivery) (err error) {
	if d.Headers[headerKey] != nil && d.Headers[headerFailure] != nil {
		rule = "header:" + headerKey
	}
	l.Message, err = ReadMessage(topic, rule, d)
	if CheckHeaders(l.Headers) != nil {
		// A copy is resent with the headers in Original. Only a resend from the loader needs the text ones.
		if tooLarge := dropLargest(l.Headers, MaxHeaders); l.Source == FromLoader {
			err = cmp.Or(err, tooLarge)
		}
	}
	isMissing := func(p Predecessor) bool { return p.Missing }
	if l.Failure == Blocked && (l.Order == nil || !slices.ContainsFunc(l.Order.After, isMissing)) {
		l.Failure = Failed // it would be released at once, again and again
	}
	if err != nil {
		if l.Validate() != nil {
			return err
		}
		l.Failure, l.Cause = Permanent, CleanCause(err.Error())
	}
	return nil
}

// rejection reads from the broker's x-death header why a message last left a consumer's queue. It skips a domain's
// own queues, such as the delay queues.
func rejection(d *amqp.Delivery) (DeadLetter, bool) {
	entries, _ := d.Headers["x-death"].([]any)
	for _, entry := range entries {
		death := readDeath(entry)
		if death.Queue == "" || strings.HasPrefix(death.Queue, domainPrefix) {
			continue
		}
		l := rejected(death.Reason)
		if topic, group, ok := splitGroupQueue(death.Queue); ok {
			l.Topic, l.Group = topic, group
			return l, true
		}
		l.Queue = death.Queue
		return l, d.Headers[headerGroup] == nil // with a group header, a consumer published it and x-death is old
	}
	return DeadLetter{}, false
}

func rejected(reason string) DeadLetter {
	l := DeadLetter{Failure: Failed}
	switch reason {
	case "rejected":
		l.Cause = "the consumer rejected it"
	case DiedDeliveryLimit:
		l.Cause = "it was delivered too often without an answer; it may be crashing the consumer"
	case DiedExpired:
		l.Failure, l.Cause = Expired, "it expired in the group's queue"
	default:
		l.Cause = fmt.Sprintf("the broker dead-lettered it as %.40q", reason)
	}
	return l
}

// Republishing converts a delivery from the callback queue or the parked queue to a message that is safe to publish
// again. It removes the broker's headers, and moves their dead-letter information to Backstop's headers. It also
// removes the largest headers if all of them might not fit in one AMQP frame.
func Republishing(d *amqp.Delivery) amqp.Publishing {
	p := properties(d)
	p.Headers, p.Body = amqp.Table{}, d.Body
	for name, value := range d.Headers {
		if !isBrokerHeader(name) && name != HeaderParked {
			p.Headers[name] = value
		}
	}
	if dropLargest(p.Headers, MaxReceivedHeaders+ownHeaders) != nil { // the message must move, with or without them
		p.Headers[HeaderDropped] = true
	}
	if l, ok := rejection(d); ok {
		l.describe(p.Headers)
	}
	return p
}
