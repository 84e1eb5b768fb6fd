//go:build slow

package txtest

import (
	"errors"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/upstream"
)

func TestCommitsGoOnWhileTheBrokerIsDownWithEveryDatabaseAndDriver(t *testing.T) {
	eachPair(t, func(t *testing.T, pair pair) {
		s := startShop(t, pair)
		link := testlink.New(t, s.BrokerURL)
		p := s.startSender(upstream.Config{
			BrokerURL: link.URL, GuardTimeout: 50 * time.Millisecond,
			Outbox: upstream.OutboxConfig{SweepEvery: 200 * time.Millisecond},
		})

		// First the broker is silent, so each check times out. Then the sender knows that it is down.
		link.Lose(testlink.ToServer)
		committed := s.payEveryWay(p.pay)
		link.Cut()
		s.WaitFor("the upstream to notice", func() error {
			if p.Ready() == nil {
				return errors.New("it is still ready")
			}
			return nil
		})
		for _, key := range s.payEveryWay(func(t tx, key string) error { return p.pay(t, key+"-down") }) {
			committed = append(committed, key+"-down")
		}
		s.await(`SELECT o.key FROM backstop_outbox o WHERE state = 'pending'`, committed...)

		link.Restore()
		s.consume("orders.paid", insertInto("invoices"))
		s.billing.WaitForReceipt(committed...)
		s.await(`SELECT o.key FROM backstop_outbox o WHERE state = 'published'`, committed...)
		s.WaitUntilSettled()
		s.awaitClosedCases()
		s.expectRows("invoices", committed...)
	})
}
