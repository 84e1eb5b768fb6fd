package topology

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
)

// sinkTimeout is how long the classic sink may take to answer.
const sinkTimeout = 5 * time.Second

// errSinkDown means that the broker knows the classic sink, but cannot reach it.
var errSinkDown = errors.New("the node that has the sink is down")

// addSink binds a topic to a queue that discards its messages, or unbinds it. The classic sink writes nothing to
// disk, but it lives on one node. The quorum sink replaces it permanently once it has failed.
func (l *Layout) addSink(t *msgdb.Topic, wanted bool) {
	d := l.Domain
	classic := Queue{d.Sink(), amqp.Table{"x-queue-type": "classic", "x-max-length": int64(0)}}
	if !t.QuorumSink {
		l.route(wanted, classic, d.Messages(), t.Name)
		if wanted {
			include(&l.Bindings, Binding{d.Messages(), sinkRoute, classic.Name})
		}
		return
	}
	l.route(false, classic, d.Messages(), t.Name)
	quorum := Queue{d.QuorumSink(), amqp.Table{"x-queue-type": "quorum", "x-message-ttl": int64(0)}}
	l.route(wanted, quorum, d.Messages(), t.Name)
}

// isDown declares a classic queue, and reports whether its node is down. RabbitMQ 3 then answers "not found", and
// RabbitMQ 4 keeps trying for a minute.
func isDown(ctx context.Context, link *broker.Link, q Queue) bool {
	wait, cancel := context.WithTimeout(ctx, sinkTimeout)
	defer cancel()
	err := link.Do(wait, q.Declare)
	return broker.IsNotFound(err) || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
}

// SinkRefuses reports whether the layout uses the classic sink, and that refuses messages. A policy with "overflow"
// has this effect.
func (l *Layout) SinkRefuses(ctx context.Context, link *broker.Link) (bool, error) {
	if !l.Declares(l.Domain.Sink()) {
		return false, nil
	}
	err := link.Publish(ctx, broker.Outgoing{Exchange: l.Domain.Messages(), Route: sinkRoute})
	if broker.IsRefusal(err) {
		return errors.Is(err, broker.ErrRefused), nil
	}
	return false, err
}

// replaceSink changes the layout and the stored topics to use the quorum sink, and declares the result.
func (l *Layout) replaceSink(ctx context.Context, link *broker.Link, db *msgdb.DB, lost []string) (Problems, error) {
	var topics []*msgdb.Topic
	err := db.UseQuorumSink(ctx, l.Domain)
	if err == nil {
		topics, err = db.Topics(ctx, l.topics...)
	}
	if err != nil || len(topics) == 0 {
		return Problems{Lost: lost}, err
	}
	*l = *Of(topics)[0]
	problems, err := l.DeclareStored(ctx, link, db)
	problems.Lost = append(lost, problems.Lost...)
	return problems, err
}
