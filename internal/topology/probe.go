package topology

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// AMQP cannot read policies. The functions in this file find them by their effects.

// The routing keys of test messages. A topic's name cannot begin with a colon.
const (
	unboundRoute = ":unbound"
	canaryRoute  = ":canary"
	sinkRoute    = ":sink"
)

// FindAlternateExchanges returns an incident for each exchange of a domain that accepts a message with no route.
func FindAlternateExchanges(ctx context.Context, link *broker.Link, d wire.Domain) (found []msgdb.Incident, err error) {
	for _, exchange := range []string{d.Messages(), d.Checks()} {
		err := link.Publish(ctx, broker.Outgoing{
			Exchange: exchange, Route: unboundRoute, Publishing: amqp.Publishing{Type: "backstop-probe", Expiration: "0"},
		})
		switch {
		case errors.Is(err, broker.ErrUnroutable), broker.IsNotFound(err):
		case err == nil, errors.Is(err, broker.ErrRefused):
			found = append(found, msgdb.Incident{Kind: msgdb.AlternateExchange, Name: exchange, Domain: d})
		default:
			return nil, err
		}
	}
	return found, nil
}

// canaryRenewal is how long a message stays in the canary. A policy with "message-ttl" applies only to new messages,
// so a longer time finds longer values, and a shorter one finds a new policy sooner.
const canaryRenewal = 7 * 24 * time.Hour

// FreshCanaries returns the layouts' domains whose canary is recorded, and not due to be renewed. While such a canary
// has its message, [KeepCanary] would do nothing.
func FreshCanaries(ctx context.Context, db *msgdb.DB, layouts []*Layout) ([]wire.Domain, error) {
	var domains []wire.Domain
	for _, l := range layouts {
		domains = append(domains, l.Domain)
	}
	return db.FreshCanaries(ctx, domains, canaryRenewal)
}

// KeepCanary keeps one message in a domain's canary, a queue that nothing reads. A policy with "expires" deletes
// that queue, and KeepCanary then returns true. A policy with "message-ttl" sends the message to the callback queue.
// So both policies can be found before they lose a real message.
func KeepCanary(ctx context.Context, link *broker.Link, db *msgdb.DB, d wire.Domain) (deleted bool, err error) {
	depth, err := link.Depth(ctx, d.Canary())
	if broker.IsNotFound(err) {
		deleted, err = db.ForgetCanary(ctx, d)
	}
	if err == nil && depth.Ready == 0 {
		canary := &Layout{
			Queues:   []Queue{{d.Canary(), deadLettering(d.Callback(), ownDeliveryLimit)}},
			Bindings: []Binding{{d.Checks(), canaryRoute, d.Canary()}},
		}
		_, err = canary.Declare(ctx, link)
	}
	if err != nil {
		return deleted, err
	}
	renew, err := db.RecordCanary(ctx, d, canaryRenewal)
	switch {
	case err != nil:
	case depth.Ready == 0:
		empty := wire.Head{Kind: wire.Check, Topic: string(d)}.Publishing(nil)
		err = link.Publish(ctx, broker.Outgoing{Exchange: d.Checks(), Route: canaryRoute, Publishing: empty})
	case renew: // the next call publishes a new message
		err = purgeQueue(ctx, link, d.Canary())
	}
	return deleted, err
}
