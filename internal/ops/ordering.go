package ops

import (
	"context"
	"fmt"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
)

// shownBehind is how many of the cases behind a case are named.
const shownBehind = 10

// Ordering says how a case relates to the others with its ordering key. It is empty for a case that has none.
type Ordering struct {
	OrderingKey string `json:"ordering_key,omitempty"`
	// BlockedBy is set for a blocked case. It is the earliest message that the group still has to handle.
	BlockedBy *ChainedCase `json:"blocked_by,omitempty"`
	// Blocks counts the blocked cases that wait for this one, and Behind has the first of them, in order.
	Blocks int           `json:"blocks,omitempty"`
	Behind []ChainedCase `json:"behind,omitempty"`
}

// ChainedCase is another case with the same ordering key, in a group of the same name.
type ChainedCase struct {
	CaseID int64  `json:"case_id"`
	Topic  string `json:"topic"`
	Key    string `json:"key"`
	State  string `json:"state"`
}

func newChainedCase(c msgdb.ChainedCase) ChainedCase {
	return ChainedCase{CaseID: c.ID, Topic: c.Topic, Key: c.Key, State: string(c.State)}
}

func (a *Admin) orderingOf(ctx context.Context, g *msgdb.Group, c cases.Case) (Ordering, error) {
	o := Ordering{OrderingKey: c.OrderingKey}
	if !c.Ordered() || c.State == cases.Closed {
		return o, nil
	}
	if c.Blocked() {
		holder, err := a.db.HeldUpBy(ctx, msgdb.Entity{GroupID: g.ID, OrderingKey: c.OrderingKey})
		if err != nil {
			return o, err
		}
		if holder != nil {
			o.BlockedBy = new(newChainedCase(*holder))
		}
	}
	behind, total, err := a.db.Behind(ctx, g, c, shownBehind)
	o.Blocks = total
	for _, one := range behind {
		o.Behind = append(o.Behind, newChainedCase(one))
	}
	return o, err
}

// blockedWaitsFor is [Admin.waitsFor] for a blocked case.
func (o Ordering) blockedWaitsFor() string {
	if by := o.BlockedBy; by != nil {
		return fmt.Sprintf("key %q of %s (case %d, %s), which is earlier in ordering key %q",
			by.Key, by.Topic, by.CaseID, by.State, o.OrderingKey)
	}
	return fmt.Sprintf("the callback service to check the earlier messages of ordering key %q", o.OrderingKey)
}
