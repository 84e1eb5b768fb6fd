package consumer

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	pingTimeout     = 3 * time.Second
	purgeEvery      = time.Minute
	checkInboxEvery = 2 * time.Second
)

var errTooOld = errors.New("the message was first sent before the inbox's last purge, so it may have been handled already; " +
	"if it was not, replay it with --force, naming its topic, group and key")

func init() {
	bizdb.InboxOf = func(consumer any, topic, group string) *bizdb.GroupInbox {
		c := consumer.(*Consumer)
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.inboxes[slices.IndexFunc(c.inboxes, func(in *bizdb.GroupInbox) bool {
			return in.Topic == topic && in.Group == group
		})]
	}
}

// Migrate creates the table backstop_inbox if it does not exist. Replicas may call it at the same time.
func Migrate(ctx context.Context, db *sql.DB) error { return bizdb.Inbox.Create(ctx, db) }

// handleOnce runs handle in a transaction that records m in the inbox. It skips handle if m is already recorded,
// and reports that in duplicate.
func handleOnce(ctx context.Context, in *bizdb.GroupInbox, m wire.Message,
	handle func(*backstop.Tx) error,
) (duplicate bool, err error) {
	reached := false // true once a failure could be caused by the message, not only by the database
	err = in.Begin(ctx, func(tx *bizdb.Tx) error {
		fresh, tooOld, err := in.Record(ctx, tx, m)
		reached = err == nil || outage.BadData(err)
		switch {
		case err != nil:
			return fmt.Errorf("write to the inbox: %w", err)
		case !fresh:
			duplicate = true
			return nil
		case tooOld && m.Generation == 0: // with a forced replay, a person has accepted the risk
			return Permanent(errTooOld)
		}
		return handle((*backstop.Tx)(tx))
	})
	if in.CommittedInPart(ctx, m, err) {
		// Another try would find the inbox row, and report a success.
		return false, Permanent(fmt.Errorf("the handler's work is committed only in part; undo or finish it by hand, "+
			"then replay the message with --force or discard it: %w", err))
	}
	if err != nil && (!reached || outage.RefusesWrites(err) || !answersPing(ctx, in.DB)) {
		return false, inboxUnavailableError{err}
	}
	return duplicate, err
}

func answersPing(ctx context.Context, db *sql.DB) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	return db.PingContext(ctx) == nil
}

// maintainInboxes checks that the table exists. Until ctx ends, it then purges the table and checks that it is
// writable.
func (c *Consumer) maintainInboxes(ctx context.Context) error {
	if err := bizdb.Inbox.Require(ctx, c.cfg.DB, c.cfg.Log); err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { c.watchInbox(ctx) })
	lifecycle.NewLoop("purge the inbox", c.cfg.Log).Every(ctx, min(purgeEvery, c.cfg.InboxRetention), func(ctx context.Context) error {
		for _, in := range c.inboxes {
			if err := in.Purge(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return nil
}

// watchInbox checks until ctx ends that the inbox can be written.
func (c *Consumer) watchInbox(ctx context.Context) {
	var last error
	c.inboxWritable.Every(ctx, checkInboxEvery, func(ctx context.Context) error {
		began, err := bizdb.CheckInbox(ctx, c.cfg.DB)
		// If slow handlers hold every connection, a timeout says nothing about the inbox, so keep the last result.
		pool := c.cfg.DB.Stats()
		poolIsFull := pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections
		if began || !poolIsFull || !errors.Is(err, context.DeadlineExceeded) {
			last = err
		}
		return last
	})
}
