package upstream

import (
	"context"
	"errors"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/internal/wire/rpc"
)

const causeOrdered = "it was sent with an ordering key, so only its copy can be resent; " +
	"wait for its check, or send it again with the same key"

// refuseOrdering returns an error if one of msgs has an ordering key that the send could not keep.
func (t *Topic[T]) refuseOrdering(msgs []backstop.Message[T], inTx bool) error {
	for _, msg := range msgs {
		if msg.OrderingKey == "" {
			continue
		}
		err := wire.CheckOrderingKey(msg.OrderingKey)
		switch {
		case t.cfg.Rapid:
			err = errors.New("a rapid topic cannot keep an order; turn Rapid off and use SendTx, or leave OrderingKey out")
		case !inTx:
			err = errors.New("a send after the commit cannot keep an order; use SendTx, or leave OrderingKey out")
		case !msg.NotBefore.IsZero():
			err = errors.New("a delayed message would hold up all later ones; leave out NotBefore or OrderingKey")
		case t.cfg.ListKeys != nil:
			err = errors.New("reconciling would resend this message without its order; " +
				"remove ListKeys from the topic, or leave OrderingKey out")
		}
		if err != nil {
			return t.invalid("send", msg.Key, err)
		}
	}
	return nil
}

// purgeOrderedKeys deletes old keys until ctx ends. A process that never sends with an ordering key runs no statement,
// so it does not need the table.
func (o *outbox) purgeOrderedKeys(ctx context.Context) {
	retention := o.u.cfg.Outbox.OrderingRetention
	lifecycle.NewLoop("purge the ordered keys", o.u.cfg.Log).Every(ctx, min(purgeEvery, retention), func(ctx context.Context) error {
		if !o.ordering.Load() {
			return nil
		}
		return bizdb.PurgeOrderedKeys(ctx, o.DB, retention)
	})
}

// orderedKeys returns the keys of a request that the loader must not resend, because it knows neither their old data
// nor their predecessors. The callback service asks for such a key only if a person replays it before it has a case.
// A forced replay is allowed, since that is outside the promise of ordering.
func (e endpoint) orderedKeys(ctx context.Context, req *rpc.ResendRequest) ([]string, error) {
	var keys []string
	for _, item := range req.Items {
		if item.Replayed && item.Generation == 0 {
			keys = append(keys, item.Key)
		}
	}
	if len(keys) == 0 || e.u.cfg.DB == nil {
		return nil, nil
	}
	return bizdb.OrderedKeys(ctx, e.u.cfg.DB, req.Topic, keys)
}
