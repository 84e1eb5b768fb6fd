package callback

import (
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
)

const (
	// A queue that does not change is measured again after a quarter of the time that it has been unchanged, up to
	// longestLookWait.
	lookWaitDivisor = 4
	longestLookWait = 2 * time.Second
	// quietLooks limits how many unchanged queues are measured in one round. So the load on the broker does not
	// grow with the number of groups that have no consumer.
	quietLooks = 25
)

// looks decides which queues a replica measures in each round. Its zero value is ready to use.
type looks struct {
	mu sync.Mutex
	// last has the last look at the queue of each gated group, by group id.
	last map[int]look
}

type look struct {
	at, changedAt time.Time
	newest        time.Time
	depth         broker.Depth
}

// due returns the gates whose queues should be measured now, and forgets the groups that are no longer gated.
func (l *looks) due(gates []msgdb.Gate) []msgdb.Gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	var busy, quiet []msgdb.Gate
	kept := make(map[int]look, len(gates))
	for _, gate := range gates {
		if gate.Newest.IsZero() {
			continue
		}
		last, ok := l.last[gate.GroupID]
		if ok {
			kept[gate.GroupID] = last
		}
		switch unchanged := last.at.Sub(last.changedAt); {
		case !ok, unchanged == 0, gate.Newest.After(last.newest):
			busy = append(busy, gate)
		case gate.Now.Sub(last.at).Abs() >= min(unchanged/lookWaitDivisor, longestLookWait):
			quiet = append(quiet, gate)
		}
	}
	l.last = kept
	slices.SortFunc(quiet, func(a, b msgdb.Gate) int { return kept[a.GroupID].at.Compare(kept[b.GroupID].at) })
	return append(busy, quiet[:min(len(quiet), quietLooks)]...)
}

// record stores the result of a look, and reports whether the queue or the gate has changed since the last one.
func (l *looks) record(gate msgdb.Gate, depth broker.Depth) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, ok := l.last[gate.GroupID]
	if changed = !ok || depth != last.depth || gate.Newest.After(last.newest); changed {
		last.changedAt = gate.Now
	}
	l.last[gate.GroupID] = look{at: gate.Now, changedAt: last.changedAt, newest: gate.Newest, depth: depth}
	return changed
}

// hurry makes the next round measure a group's queue. It is called when the group has settled a delivery.
func (l *looks) hurry(groupID int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.last, groupID)
}
