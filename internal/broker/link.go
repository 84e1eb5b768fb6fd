package broker

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Link is a connection that is opened on first use, and reopened after it is lost. Use separate links to publish
// and to consume: during an alarm the broker stops reading from a connection that publishes, including its acks.
type Link struct {
	dialer  *Dialer
	name    string
	dialing sync.Mutex
	current atomic.Pointer[conn]
}

// Link returns an unconnected link. The broker shows its name to operators.
func (d *Dialer) Link(name string) *Link { return &Link{dialer: d, name: "backstop " + name} }

func (l *Link) connect(ctx context.Context) (*conn, error) {
	l.dialing.Lock()
	defer l.dialing.Unlock()
	if c := l.current.Load(); c != nil && !c.IsClosed() {
		return c, nil
	}
	c, err := l.dialer.dial(ctx, l.name)
	if err != nil {
		return nil, err
	}
	l.current.Store(c)
	return c, nil
}

// Close closes the connection within a second, and unblocks all calls that are waiting on it.
func (l *Link) Close() {
	if c := l.current.Swap(nil); c != nil {
		defer time.AfterFunc(closeTimeout, c.abort).Stop()
		_ = c.Close() // abort closes the socket even if this fails
		c.abort()
	}
}

// Channel is an AMQP channel whose calls can have a time limit.
type Channel struct {
	*amqp.Channel
	conn   *conn
	closed chan *amqp.Error
}

// Open opens a channel and calls prepare to set it up. Both steps have a time limit.
func (l *Link) Open(ctx context.Context, prepare func(*amqp.Channel) error) (*Channel, error) {
	c, err := l.connect(ctx)
	if err != nil {
		return nil, err
	}
	ch := &Channel{conn: c}
	err = c.bounded(ctx, func() (err error) {
		if ch.Channel, err = c.Channel(); err != nil {
			return err
		}
		ch.closed = ch.NotifyClose(make(chan *amqp.Error, 1))
		if err = prepare(ch.Channel); err != nil {
			ch.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return ch, nil
}

// Do runs a few calls on a new channel, because the broker closes a channel when it refuses a call.
func (l *Link) Do(ctx context.Context, calls func(*amqp.Channel) error) error {
	ch, err := l.Open(ctx, calls)
	if err == nil {
		ch.Close()
	}
	return err
}

// Close closes the channel, with a time limit. The broker then requeues the deliveries that were not settled.
func (ch *Channel) Close() {
	defer time.AfterFunc(3*closeTimeout, ch.conn.abort).Stop()
	_ = ch.Channel.Close() // it fails only if the connection is gone too
}

// Depth is the state that a queue reports. If both fields are zero, the queue may be idle, or it may be a quorum
// queue that has no leader or was slow to answer.
type Depth struct {
	// Ready excludes the messages that consumers have prefetched.
	Ready     int
	Consumers int
}

// Depth returns the state of a queue, without changing the queue.
func (l *Link) Depth(ctx context.Context, queue string) (depth Depth, err error) {
	err = l.Do(ctx, func(ch *amqp.Channel) (err error) {
		depth, err = DepthOn(ch, queue)
		return err
	})
	return depth, err
}

// DepthOn is [Link.Depth] on an open channel. The broker closes the channel if the queue does not exist.
func DepthOn(ch *amqp.Channel, queue string) (Depth, error) {
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	return Depth{Ready: q.Messages, Consumers: q.Consumers}, err
}

// Publish publishes one message and waits for the broker's answer. It is for rare test messages. Unlike a
// [Publisher], it never publishes a message twice, and stops waiting when the connection fails.
func (l *Link) Publish(ctx context.Context, out Outgoing) error {
	return l.Do(ctx, func(ch *amqp.Channel) error {
		closed, returned := ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyReturn(make(chan amqp.Return, 1))
		if err := ch.Confirm(false); err != nil {
			return err
		}
		const mandatory, immediate = true, false
		confirm, err := ch.PublishWithDeferredConfirm(out.Exchange, out.Route, mandatory, immediate, out.Publishing)
		if err != nil {
			return err
		}
		switch acked := confirm.Wait(); {
		case len(returned) > 0:
			return ErrUnroutable
		case acked:
			return nil
		case ch.IsClosed():
			return cmp.Or(<-closed, amqp.ErrClosed)
		}
		return errNacked
	})
}

// IsNotFound reports whether the broker answered that a queue or an exchange does not exist.
func IsNotFound(err error) bool { return hasCode(err, amqp.NotFound) }

// IsMismatch reports whether a declare failed because the queue or exchange exists with different arguments.
func IsMismatch(err error) bool { return hasCode(err, amqp.PreconditionFailed) }

// IsInequivalent is like [IsMismatch], but false for other failed preconditions, such as a limit on queues.
func IsInequivalent(err error) bool {
	return IsMismatch(err) && strings.Contains(err.Error(), "inequivalent arg")
}

// IsInUse reports whether the broker did not delete an exchange because it has bindings.
func IsInUse(err error) bool { return IsMismatch(err) && strings.Contains(err.Error(), " in use") }

// IsLocked reports whether a queue is exclusive to a different connection.
func IsLocked(err error) bool { return hasCode(err, amqp.ResourceLocked) }

// IsForbidden reports whether the user lacks a permission for a call. RabbitMQ 4.2.6 and 4.3.0 require configure
// permission even for a passive declare, and later releases require any permission on the name.
func IsForbidden(err error) bool { return hasCode(err, amqp.AccessRefused) && !IsBadLogin(err) }

func hasCode(err error, code int) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Code == code
}
