package broker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/wire"
)

// window is how many confirms may be outstanding on one channel.
const window = 1024

// confirmPatience is how long a publisher waits for one confirm before it tries a new connection.
const confirmPatience = time.Minute

// session is the state of a publisher for the lifetime of one channel.
type session struct {
	ch      *Channel
	returns chan amqp.Return
	written chan *publish

	mu     sync.Mutex
	flight []*publish // oldest first; a publish is listed before it is written
}

// session writes queued publishes until the channel or ctx ends.
func (p *Publisher) session(ctx context.Context) error {
	ch, err := p.link.Open(ctx, func(ch *amqp.Channel) error { return ch.Confirm(false) })
	if err != nil {
		return err
	}
	s := &session{
		ch: ch,
		// The library drops a return if this buffer is full, and the publish would then look successful. Besides
		// the window, one publish can be in the writer and one in the confirm loop.
		returns: ch.NotifyReturn(make(chan amqp.Return, window+2)),
		written: make(chan *publish, window),
	}
	p.loop.Up()

	var (
		confirming sync.WaitGroup
		gaveUp     bool
	)
	confirming.Go(func() { gaveUp = s.confirm(p) })
	err = s.write(ctx, p)
	ch.Close()
	close(s.written)
	confirming.Wait()

	if cause, ok := <-ch.closed; ok {
		err = cause
	}
	if gaveUp {
		err = errGaveUp
	}
	if IsNotFound(err) || IsMismatch(err) || hasCode(err, amqp.AccessRefused) {
		// The broker closed the channel because of one publish, and does not say which. The connection is fine.
		if len(s.flight) == 1 {
			p.reject(s.flight[0], err)
			return nil
		}
		for _, pub := range s.flight {
			pub.alone = true
		}
		err = nil
	}
	p.mu.Lock()
	p.queue = append(s.flight, p.queue...)
	p.mu.Unlock()
	return err
}

// reject fails the publish that made the broker close the channel. Queued publishes that would fail for the same
// reason fail with it, since each would cost a new channel.
func (p *Publisher) reject(bad *publish, cause error) {
	err := fmt.Errorf("%w: %w", ErrRefused, cause)
	if IsMismatch(cause) { // the problem is in the message itself, for example its size
		p.finish(bad, err)
		return
	}
	missing := IsNotFound(cause)
	if missing {
		err = ErrUnroutable
	}
	p.trusted[bad.Exchange] = false
	p.finish(bad, err)
	p.failQueued(err, func(pub *publish) bool { return pub.Exchange == bad.Exchange && (missing || pub.Route == bad.Route) })
}

// mayCloseChannel reports whether the exchange is likely to be missing or forbidden: its last publish failed, or it
// is adopted and has not been used yet. A publish to it goes alone. Otherwise the other publishes in flight would
// lose their confirms with the channel, and would have to be published twice.
func (p *Publisher) mayCloseChannel(exchange string) bool {
	if trusted, known := p.trusted[exchange]; known {
		return !trusted
	}
	return !wire.IsOwn(exchange)
}

// awaitFlight waits until the broker has answered every publish in flight, or the channel is closed.
func (s *session) awaitFlight() {
	s.ch.conn.socket.uncork()
	s.mu.Lock()
	flight := slices.Clone(s.flight)
	s.mu.Unlock()
	for _, pub := range flight {
		pub.confirm.Wait()
	}
}

func (s *session) write(ctx context.Context, p *Publisher) error {
	socket := s.ch.conn.socket
	defer socket.uncork()
	for {
		pub := p.dequeue()
		if pub == nil {
			socket.uncork()
			select {
			case <-p.wake:
				continue
			case cause, ok := <-s.ch.closed:
				if !ok {
					return amqp.ErrClosed
				}
				return cause
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		alone := pub.alone || p.mayCloseChannel(pub.Exchange)
		if alone {
			s.awaitFlight()
		}
		s.mu.Lock()
		pub.returned = false
		s.flight = append(s.flight, pub)
		s.mu.Unlock()

		socket.cork()
		var err error
		const mandatory, immediate = true, false
		if pub.confirm, err = s.ch.PublishWithDeferredConfirm(pub.Exchange, pub.Route, mandatory, immediate, pub.Publishing); err != nil {
			return err
		}
		if alone || len(s.written) == window { // the next step waits for a confirm
			socket.uncork()
		}
		s.written <- pub
		if alone {
			if !pub.confirm.Wait() && s.ch.IsClosed() {
				return amqp.ErrClosed
			}
			p.trusted[pub.Exchange] = true
		}
	}
}

// confirm reports the result of each publish, in order. Publishes that have no answer when the channel closes stay
// in s.flight. It reports whether it closed the connection itself.
func (s *session) confirm(p *Publisher) (gaveUp bool) {
	lost := false
	for pub := range s.written {
		p.awaited.CompareAndSwap(nil, new(time.Now()))
		if !lost {
			gaveUp = !s.awaitAnswer(p, pub)
		}
		if !gaveUp { // otherwise the wait goes on in the next session
			p.awaited.Store(nil)
		}
		acked := !lost && pub.confirm.Acked()
		lost = !acked && s.ch.IsClosed()
		if lost {
			continue
		}
		switch returned := s.popOldest(); {
		case returned:
			p.finish(pub, ErrUnroutable)
		case acked:
			p.finish(pub, nil)
		default:
			p.finish(pub, errNacked)
		}
	}
	return gaveUp
}

// awaitAnswer waits until the broker has answered pub or the channel is closed. If that takes too long, it closes the
// connection and returns false. RabbitMQ can stop reading a connection for good if a queue is deleted while it is
// slowing that connection down, and heartbeats do not show that.
//
// The cause can also be a queue with no leader. Then each new connection sends duplicates to the other queues, so the
// wait doubles each time. An alarm ends by itself, so it does not count.
func (s *session) awaitAnswer(p *Publisher, pub *publish) bool {
	select {
	case <-pub.confirm.Done():
		return true
	default:
	}
	patience := time.NewTimer(confirmPatience + time.Since(*p.awaited.Load()))
	defer patience.Stop()
	for {
		select {
		case <-pub.confirm.Done():
			return true
		case <-patience.C:
		}
		if !p.blocked() {
			s.ch.conn.abort()
			<-pub.confirm.Done()
			return pub.confirm.Acked()
		}
		patience.Reset(confirmPatience)
	}
}

// popOldest removes the oldest publish from s.flight, and reports whether the broker returned it. A return arrives
// before its confirm but has no delivery tag, so it is applied to every publish in flight with the same id,
// exchange and route. This can fail a successful publish, but never reports a lost one as successful.
func (s *session) popOldest() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range len(s.returns) {
		r := <-s.returns
		for _, pub := range s.flight {
			if pub.MessageId == r.MessageId && pub.Route == r.RoutingKey && pub.Exchange == r.Exchange {
				pub.returned = true
			}
		}
	}
	oldest := s.flight[0]
	s.flight[0] = nil
	s.flight = s.flight[1:]
	return oldest.returned
}
