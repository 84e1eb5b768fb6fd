package topology

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// Only one message DB may use a domain at a time. So each replica keeps an exclusive queue bound to the domain's
// deployment exchange, and that exchange has the message DB's id in an argument. The broker refuses to declare the
// exchange with a different id, and deletes it when the last replica disconnects. Nothing is stored, so a restored
// or moved message DB can start as soon as the old replicas have stopped.

// Claim reserves domains in the broker for one replica's message DB.
type Claim struct {
	Link *broker.Link
	// Replica is unique to the process.
	Replica string
}

// Take claims a domain for as long as the link's connection lasts, and is safe to repeat. It returns an
// [IncidentError] if a different message DB is using the domain, or if the broker does not allow the claim.
func (c Claim) Take(ctx context.Context, d wire.Domain, dbID string) error {
	queue := d.Replica(c.Replica)
	declare := func(ch *amqp.Channel) error { return declareDeployment(ch, d, dbID) }
	err := c.Link.Do(ctx, declare)
	if broker.IsMismatch(err) {
		// The exchange may be unused, or this replica may have claimed it under an earlier id.
		err = c.Link.Do(ctx, func(ch *amqp.Channel) error {
			if err := deleteQueue(ch, queue); err != nil {
				return err
			}
			if err := deleteUnusedDeployment(ch, d); err != nil {
				return err
			}
			return declare(ch)
		})
	}
	if err == nil {
		err = c.Link.Do(ctx, func(ch *amqp.Channel) error {
			const durable, autoDelete, exclusive = false, false, true
			args := amqp.Table{"x-queue-type": "classic"}
			if _, err := ch.QueueDeclare(queue, durable, autoDelete, exclusive, false, args); err != nil {
				return err
			}
			if err := ch.QueueBind(queue, "", d.Deployment(), false, nil); err != nil {
				return err
			}
			return declare(ch) // another deployment may have replaced the exchange before the binding was made
		})
	}
	switch {
	case err == nil, broker.IsLocked(err): // this replica's previous connection still has the queue
		return nil
	case broker.IsInequivalent(err), broker.IsInUse(err):
		return otherDeployment(d)
	case broker.IsForbidden(err), broker.IsMismatch(err): // a mismatch here means that the vhost has reached its queue limit
		return IncidentError{msgdb.Incident{Kind: msgdb.NoPermission, Name: d.Deployment(), Domain: d}}
	}
	return fmt.Errorf("claim domain %s: %w", d, err)
}

func declareDeployment(ch *amqp.Channel, d wire.Domain, dbID string) error {
	const durable, autoDelete = true, true
	// This is the only argument of an exchange that the broker compares. Nothing is published to the exchange.
	args := amqp.Table{"alternate-exchange": d.Deployment() + "." + dbID}
	return ch.ExchangeDeclare(d.Deployment(), amqp.ExchangeFanout, durable, autoDelete, false, false, args)
}

func deleteUnusedDeployment(ch *amqp.Channel, d wire.Domain) error {
	const ifUnused = true
	return ch.ExchangeDelete(d.Deployment(), ifUnused, false)
}

func otherDeployment(d wire.Domain) error {
	return IncidentError{msgdb.Incident{Kind: msgdb.OtherDeployment, Name: string(d), Domain: d}}
}

// CheckClaim returns an [IncidentError] if replicas with a different message DB are using a domain. It claims
// nothing.
func CheckClaim(ctx context.Context, link *broker.Link, db *msgdb.DB, d wire.Domain) error {
	dbID, err := db.ID(ctx)
	if err != nil {
		return err
	}
	err = link.Do(ctx, func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclarePassive(d.Deployment(), amqp.ExchangeFanout, true, true, false, false, nil); err != nil {
			return err
		}
		return declareDeployment(ch, d, dbID)
	})
	if broker.IsMismatch(err) { // the exchange can outlast its replicas, if the broker crashes
		err = link.Do(ctx, func(ch *amqp.Channel) error { return deleteUnusedDeployment(ch, d) })
	}
	switch {
	case broker.IsInUse(err):
		return otherDeployment(d)
	case broker.IsNotFound(err), broker.IsForbidden(err):
		return nil
	}
	return err
}
