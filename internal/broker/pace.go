package broker

import "time"

const (
	// A subscription may hold as many messages as it settles in paceAhead. That hides the round trip of an ack. It is
	// too short to need hold events, and another replica would not handle those messages much sooner.
	paceAhead = 250 * time.Millisecond
	// pacePeriod is the shortest time over which the rate is measured.
	pacePeriod = 100 * time.Millisecond
)

// pace chooses how many messages a subscription may hold, from the rate at which it settles them. The limit changes
// only by factors of two, because each change replaces the AMQP consumer.
type pace struct {
	limit, least, most int

	since   time.Time
	settled int
}

// count records that a message was settled at the time now. The limit rises at once, but falls by only one step at
// a time, so that a pause between two bursts does not undo it.
func (p *pace) count(now time.Time) {
	p.settled++
	elapsed := now.Sub(p.since)
	if elapsed < pacePeriod {
		return
	}
	wanted := int(time.Duration(p.settled) * paceAhead / elapsed)
	p.since, p.settled = now, 0
	if wanted < p.limit/2 {
		p.limit = max(p.limit/2, p.least)
	}
	for wanted >= 2*p.limit && p.limit < p.most {
		p.limit = min(2*p.limit, p.most)
	}
}
