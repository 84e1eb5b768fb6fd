package backstoptest

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/topology"
)

// Group lets a test inspect what one group has handled, and make the group lose messages.
type Group struct {
	s   *System
	row *msgdb.Group
}

// Case tracks a message that a group has not reported as handled. The values are those of "backstop cases".
type Case struct {
	Key string
	// State is waiting, stuck, dead or closed. A closed case has an Outcome: handled, void, expired, discarded,
	// removed, resent or superseded.
	State, Outcome string
	Attempts       int
	Cause          string
}

// Group returns a group of a topic. Pass the topic's name from [Config], not the name from [System.Topic].
func (s *System) Group(topic, group string) *Group {
	s.t.Helper()
	topics, err := s.db.Topics(s.t.Context(), s.Topic(topic))
	s.must(err)
	if len(topics) == 0 || topics[0].Group(group) == nil {
		s.t.Fatalf("there is no topic %q with a group %q; add it to the system's Config", topic, group)
	}
	return &Group{s: s, row: topics[0].Group(group)}
}

// WaitForReceipt waits until the group has handled each of the keys.
func (g *Group) WaitForReceipt(keys ...string) {
	g.s.t.Helper()
	missing := make([]msgdb.Identity, len(keys))
	for i, key := range keys {
		missing[i] = msgdb.Identity{GroupID: g.row.ID, Key: key}
	}
	g.s.WaitFor("receipts of group "+g.row.Name, func() error {
		for len(missing) > 0 {
			some := missing[:min(len(missing), 500)]
			handled, err := g.s.db.Receipts(g.s.t.Context(), some)
			if err != nil {
				return err
			}
			for _, id := range some {
				if _, ok := handled[id]; !ok {
					found, err := g.cases(id.Key)
					return errors.Join(fmt.Errorf("key %q has no receipt; its cases are %+v", id.Key, found), err)
				}
				missing = missing[1:]
			}
		}
		return nil
	})
}

// WaitForCase waits until the key's newest case is in the given state, and returns it.
func (g *Group) WaitForCase(key, state string) (c Case) {
	g.s.t.Helper()
	g.s.WaitFor(fmt.Sprintf("a %s case for key %q", state, key), func() error {
		found, err := g.cases(key)
		if err != nil || len(found) == 0 || found[len(found)-1].State != state {
			return errors.Join(fmt.Errorf("its cases are %+v", found), err)
		}
		c = found[len(found)-1]
		return nil
	})
	return c
}

// Cases returns all of the group's cases, closed ones too, oldest first.
func (g *Group) Cases() []Case {
	g.s.t.Helper()
	found, err := g.cases("")
	g.s.must(err)
	return found
}

// PurgeQueue deletes the messages that are waiting in the group's queue, as an operator might by mistake, and
// returns their number. Stop the consumers first, because prefetched messages are not purged.
func (g *Group) PurgeQueue() (lost int) {
	g.s.t.Helper()
	g.s.must(g.s.link.Do(g.s.t.Context(), func(ch *amqp.Channel) (err error) {
		lost, err = ch.QueuePurge(g.row.Queue(), false)
		return err
	}))
	return lost
}

// DeleteQueue deletes the group's queue with its messages. The callback service recreates the queue.
func (g *Group) DeleteQueue() {
	g.s.t.Helper()
	g.s.must(topology.RemoveQueues(g.s.t.Context(), g.s.link, g.row.Queue()))
}

// cases returns the group's cases with one key, or all of them if key is empty.
func (g *Group) cases(key string) ([]Case, error) {
	rows, err := g.s.db.GroupCases(g.s.t.Context(), g.row, key, false)
	found := make([]Case, len(rows))
	for i, row := range rows {
		found[i] = publicCase(row)
	}
	return found, err
}

func publicCase(c msgdb.Case) Case {
	return Case{Key: c.Key, State: string(c.State), Outcome: string(c.Outcome), Attempts: c.Attempts, Cause: c.Cause}
}
