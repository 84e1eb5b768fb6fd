package upstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
	"github.com/backstopmq/backstop/internal/wire"
)

// maxDelay is the longest delay of a message: a leap year.
const maxDelay = 366 * 24 * time.Hour

// TopicConfig configures a [Topic]. Only Name is required.
type TopicConfig[T any] struct {
	// Name is the topic's name in backstop.yaml.
	Name string
	// Load is the loader, which reads messages for a resend. It must return a message for each key whose event
	// happened, and omit the other keys. It receives at most 1,000 keys, and must read from the primary database.
	// A resend keeps the first send's headers unless the loader sets them, so set any that describe the body.
	// Without a loader, each check carries a copy of the message body.
	Load func(ctx context.Context, keys []string) ([]backstop.Message[T], error)
	// ListKeys enables reconciling, and requires Load. It returns the keys of the events that happened between
	// since (inclusive) and until (exclusive).
	ListKeys func(ctx context.Context, since, until time.Time) ([]string, error)
	// Codec encodes the bodies. See [backstop.Codec] for the default.
	Codec backstop.Codec[T]
	// Stored makes [Topic.SendTx] write to the outbox even if the topic has a loader. The transaction then never
	// waits for the broker, which helps if it locks a frequently updated row.
	Stored bool
	// Rapid sends messages without a check and never waits, so a lost message is not resent. Failures are reported
	// to [Config.OnFailure].
	Rapid bool
	// Exchange and RoutingKey must match backstop.yaml if the topic adopts an existing exchange. Without them, a
	// message reaches the topic's groups but not the other queues that are bound to that exchange.
	Exchange, RoutingKey string
}

func (c TopicConfig[T]) via() wire.Via {
	return wire.Via{Exchange: c.Exchange, RoutingKey: c.RoutingKey}
}

// Topic sends one kind of message, and is safe for concurrent use.
type Topic[T any] struct {
	u         *Upstream
	cfg       TopicConfig[T]
	publisher *broker.Publisher
	signals   *topicSignals
	guards    guardRoute
}

// NewTopic adds a topic to u. You may call it before or during [Upstream.Run].
func NewTopic[T any](u *Upstream, cfg TopicConfig[T]) (*Topic[T], error) {
	var errs settings.Errors
	errs.Add(wire.CheckTopic(cfg.Name))
	errs.Add(wire.CheckAdopted(cfg.Exchange))
	errs.Add(cfg.via().CheckRoute())
	if cfg.ListKeys != nil && cfg.Load == nil {
		errs.Add(errors.New("ListKeys requires a loader to resend the listed keys; set Load too"))
	}
	if cfg.Rapid && (cfg.Stored || cfg.Load != nil) {
		errs.Add(errors.New("a rapid topic is never resent; leave out Load and Stored, or turn Rapid off"))
	}
	if cfg.Stored && u.outbox == nil {
		errs.Add(errors.New("a stored topic needs the outbox; set DB in the upstream's Config"))
	}
	if err := errs.Err(fmt.Sprintf("topic %.120q", cfg.Name)); err != nil {
		return nil, err
	}
	cfg.Codec = wire.CodecOrDefault(cfg.Codec)

	u.mu.Lock()
	defer u.mu.Unlock()
	if _, taken := u.sources[cfg.Name]; taken {
		return nil, fmt.Errorf("topic %q was already added to this upstream; reuse the existing Topic", cfg.Name)
	}
	t := &Topic[T]{u: u, cfg: cfg, publisher: u.publishers.For(cfg.Name), signals: u.signalsOf(cfg.Name, cfg.Rapid)}
	u.sources[cfg.Name] = source{}
	if cfg.Load != nil {
		u.sources[cfg.Name] = source{load: t.load, listKeys: cfg.ListKeys}
	}
	return t, nil
}

// Send sends msgs. Call it after you have committed their events. Each message is sent with a check, which the
// callback service uses to detect a loss. If Send returns nil, the broker has confirmed all messages, and every
// group receives them at least once. If the process crashes before that, the messages are lost unless the topic is
// reconciled. [Topic.SendTx] does not have this risk.
//
// Send waits at most [Config.SendTimeout]. After an error other than [backstop.ErrInvalidMessage], some messages
// may still arrive, and it is safe to send all of them again. On a rapid topic, Send is the same as
// [Topic.SendAsync].
func (t *Topic[T]) Send(ctx context.Context, msgs ...backstop.Message[T]) error {
	if t.cfg.Rapid {
		return t.SendAsync(ctx, msgs...)
	}
	if err := t.refuseOrdering(msgs, false); err != nil {
		return err
	}
	return t.traced(ctx, msgs, t.send)
}

// traced starts a span, encodes msgs with the span's context in their headers, and passes them to send.
func (t *Topic[T]) traced(ctx context.Context, msgs []backstop.Message[T], send func(context.Context, []outgoing) error) error {
	if len(msgs) == 0 {
		return nil
	}
	ctx, span := t.signals.send.Start(ctx, len(msgs), msgs[0].Key)
	batch, err := t.encodeAll(ctx, msgs)
	if err == nil {
		err = send(ctx, batch)
	}
	tracing.End(span, err)
	return err
}

func (t *Topic[T]) send(ctx context.Context, batch []outgoing) (first error) {
	ctx, cancel := context.WithTimeout(ctx, t.u.cfg.SendTimeout)
	defer cancel()
	results := t.publisher.Expect(len(batch))
	publish(ctx, t.publisher, batch, false, results.Done)
	for i, err := range results.Wait(ctx) {
		if err == nil {
			t.signals.sent.Add(1)
			continue
		}
		t.signals.failures.Add(1)
		if first == nil {
			first = sendError(t.cfg.Name, batch[i].Key, err)
		}
	}
	return first
}

// SendAsync is like [Topic.Send], but does not wait for the broker's confirms. It returns an error only for an
// invalid message, and reports other failures to [Config.OnFailure]. During an outage, messages wait in the buffer
// and are lost if the process dies. If the buffer is full, SendAsync waits for space, unless the topic is rapid.
func (t *Topic[T]) SendAsync(ctx context.Context, msgs ...backstop.Message[T]) error {
	if err := t.refuseOrdering(msgs, false); err != nil {
		return err
	}
	return t.traced(ctx, msgs, t.sendAsync)
}

func (t *Topic[T]) sendAsync(ctx context.Context, batch []outgoing) error {
	ctx, cancel := context.WithTimeout(ctx, t.u.cfg.SendTimeout)
	defer cancel()
	if t.cfg.Rapid {
		ctx = broker.NoWait()
	}
	publish(ctx, t.publisher, batch, false, func(i int, err error) {
		if err == nil {
			t.signals.sent.Add(1)
		} else {
			t.signals.failures.Add(1)
			t.u.fail(Failure{Topic: t.cfg.Name, Key: batch[i].Key, Err: sendError(t.cfg.Name, batch[i].Key, err)})
		}
	})
	return nil
}

// Cancel cancels delayed messages, and waits for the broker as [Topic.Send] does. It works even if the cancellation
// arrives before the message. If the message is already due and sent, Cancel has no effect and returns no error. A
// cancelled key cannot be used for another delayed message.
func (t *Topic[T]) Cancel(ctx context.Context, keys ...string) error {
	items := make([]wire.Item, len(keys))
	for i, key := range keys {
		if err := wire.CheckKey(key); err != nil {
			return t.invalid("cancel", key, err)
		}
		items[i].Key = key
	}
	ctx, cancel := context.WithTimeout(ctx, t.u.cfg.SendTimeout)
	defer cancel()
	results := t.publisher.Expect(len(items))
	t.publisher.Frame(ctx, wire.Head{Kind: wire.Cancel, Topic: t.cfg.Name}, items, results.Done)
	for i, err := range results.Wait(ctx) {
		if err != nil {
			return fmt.Errorf("cancel %q key %q: %w", t.cfg.Name, keys[i], remedy(err))
		}
	}
	return nil
}

type outgoing = bizdb.Outgoing

func (t *Topic[T]) encodeAll(ctx context.Context, msgs []backstop.Message[T]) ([]outgoing, error) {
	now := wire.Now()
	batch := make([]outgoing, len(msgs))
	for i, msg := range msgs {
		m, err := t.encode(msg)
		if err == nil && time.Until(msg.NotBefore) > maxDelay {
			err = fmt.Errorf("NotBefore is %s, more than a year from now; send it later", msg.NotBefore.Format(time.RFC3339))
		}
		if err != nil {
			return nil, t.invalid("send", msg.Key, err)
		}
		m.SentAt, m.Headers = now, tracing.Inject(ctx, m.Headers)
		if msg.OrderingKey != "" {
			m.Order = &wire.Order{Key: msg.OrderingKey} // the transaction fills in the rest
		}
		batch[i] = outgoing{Message: m}
		if !msg.NotBefore.IsZero() {
			// The wire format has milliseconds. Round up, so that the message is never early.
			batch[i].NotBefore = time.UnixMilli(max(msg.NotBefore.Add(time.Millisecond-1).UnixMilli(), 1))
		}
	}
	return batch, nil
}

func (t *Topic[T]) encode(msg backstop.Message[T]) (wire.Message, error) {
	body, err := t.cfg.Codec.Encode(msg.Body)
	if err != nil {
		return wire.Message{}, fmt.Errorf("encode the body: %w", err)
	}
	m := wire.Message{
		Topic: t.cfg.Name, Key: msg.Key, Source: wire.FromCopy, Via: t.cfg.via(),
		Content: wire.Content{Headers: maps.Clone(msg.Headers), ContentType: t.cfg.Codec.ContentType(), Body: body},
	}
	switch {
	case t.cfg.Rapid:
		m.Source = wire.FromNowhere
	case t.cfg.Load != nil:
		m.Source = wire.FromLoader
	}
	return m, m.Validate()
}

// publish sends a batch of messages of one topic, each with its check. For a delayed message it instead asks the
// callback service to send the message and the check later. If safe is true, each message already has an outbox row or
// an earlier check.
func publish(ctx context.Context, p *broker.Publisher, batch []outgoing, safe bool, done func(i int, err error)) {
	var (
		msgs          []wire.Message
		items         []wire.Item
		msgAt, itemAt []int
	)
	for i, o := range batch {
		if !o.Delayed() {
			msgs, msgAt = append(msgs, o.Message), append(msgAt, i)
			continue
		}
		o.Source = wire.FromCopy
		item := o.Check()
		item.DueAt = o.NotBefore.UnixMilli()
		items, itemAt = append(items, item), append(itemAt, i)
	}
	sent := func(i int, err error) { done(msgAt[i], err) }
	if safe {
		p.SendStored(ctx, msgs, sent)
	} else {
		p.Send(ctx, "", msgs, sent)
	}
	if len(items) > 0 {
		p.Frame(ctx, wire.Head{Kind: wire.Schedule, Topic: batch[0].Topic}, items, func(i int, err error) { done(itemAt[i], err) })
	}
}

// invalid returns a [backstop.ErrInvalidMessage] for a send or a cancellation.
func (t *Topic[T]) invalid(action, key string, err error) error {
	return fmt.Errorf("%s %q key %.60q: %w: %w", action, t.cfg.Name, key, backstop.ErrInvalidMessage, err)
}

func sendError(topic, key string, err error) error {
	return fmt.Errorf("send %q key %q: %w", topic, key, remedy(err))
}

// remedy replaces the error for a message that has no route with one that says how to fix that.
func remedy(err error) error {
	if errors.Is(err, broker.ErrUnroutable) {
		return fmt.Errorf(`%w: add it to backstop.yaml and run "backstop topology apply", or start "backstop serve", `+
			`which recreates deleted queues; an adopted exchange must exist and have a matching binding`, backstop.ErrUnknownTopic)
	}
	return err
}
