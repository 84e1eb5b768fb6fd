package callback_test

import (
	"testing"
	"time"

	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

func TestACaseThatOpensDuringAPruneIsClosedAsRemoved(t *testing.T) {
	t.Parallel()
	sys := backstoptest.New(t, backstoptest.Config{Topics: []topology.Topic{
		{Name: "orders.paid", Groups: []topology.Group{{Name: "billing"}}},
	}})
	db := dbtest.Open(t, sys.MessageDB)
	dialer, err := broker.NewDialer(sys.BrokerURL, nil)
	check(t, err)
	link := dialer.Link("prune")
	defer link.Close()

	// The test takes the part of a replica that reads the group before the prune, and stores a check after it.
	topics, err := db.Topics(t.Context())
	check(t, err)
	billing := topics[0].Group("billing")

	manager := itopology.Manager{DB: db, Dialer: dialer, Link: link, Log: sys.Log}
	plan, err := manager.Plan(t.Context(), topology.Spec{}, itopology.Options{Prune: true})
	check(t, err)
	check(t, manager.Apply(t.Context(), plan, "ann", "", func(int, int) {}))

	late := msgdb.CheckChange(billing, billing.Policy(time.Second, time.Hour), wire.Item{Key: "a"})
	results, err := db.Apply(t.Context(), []msgdb.Change{late})
	check(t, err)
	if results[0].GateAt.IsZero() {
		t.Fatalf("the check gave %+v, want a gated case", results[0])
	}

	if got := sys.Group("orders.paid", "billing").WaitForCase("a", "closed"); got.Outcome != "removed" || got.Attempts != 0 {
		t.Errorf("the case is %+v, want it removed without a resend", got)
	}
}
