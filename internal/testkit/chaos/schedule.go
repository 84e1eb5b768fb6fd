package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// kind is a kind of fault.
type kind string

const (
	kill            kind = "kill -9"
	freeze          kind = "SIGSTOP"
	brokerRestart   kind = "broker restart"
	brokerCrash     kind = "broker crash"
	leaderCrash     kind = "leader crash"
	memoryAlarm     kind = "memory alarm"
	purgeQueue      kind = "purged queue"
	deleteQueue     kind = "deleted queue"
	databaseRestart kind = "database restart"
	databaseCrash   kind = "database crash"
	cutLink         kind = "cut link"
	stallLink       kind = "stalled link"
	halfOpenLink    kind = "half-open link"

	messageFailover  kind = "message DB failover"
	businessFailover kind = "business DB failover"
)

// odds sets how often a kind of fault is injected, and how long it lasts.
type odds struct {
	kind              kind
	perMinute         float64
	shortest, longest time.Duration
}

func faultKinds(o options) []odds {
	const s = time.Second
	all := []odds{
		{kill, 6, 0, 3 * s},
		{freeze, 2, 16 * s, 20 * s}, // the longest lease, on a delayed message, is 15 s
		{brokerRestart, 1, 0, 0},
		{brokerCrash, 1, 0, 0},
		{memoryAlarm, 1, 3 * s, 7 * s},
		{purgeQueue, 2, s, 2 * s},
		{deleteQueue, 1, 0, 0},
		{databaseRestart, 2, 0, s},
		{databaseCrash, 2, 0, s},
		{cutLink, 3, 0, 4 * s},
		{stallLink, 3, 2 * s, 8 * s},
		{halfOpenLink, 3, 0, 0},
		{messageFailover, 0.5, s, 3 * s},
	}
	if o.cluster {
		all = append(all, odds{leaderCrash, 2, 2 * s, 6 * s})
	}
	if o.db == onPostgres {
		all = append(all, odds{businessFailover, 0.5, s, 3 * s})
	}
	return all
}

// everyReplica in [fault.replica] selects all replicas of a role.
const everyReplica = 0

// fault is one entry of a schedule. Its kind determines which of the other fields apply.
type fault struct {
	kind kind
	// The fault starts at time at, or later if the previous fault in its lane is still active. It lasts for
	// hold.
	at, hold time.Duration

	role    string
	replica int // from 1
	server  string
	queue   string
	node    int // from 0
}

// lane returns a name shared by faults that must not overlap, or "" if this fault may overlap any other.
func (f fault) lane() string {
	switch f.kind {
	case kill, freeze:
		return fmt.Sprint(f.role, f.replica)
	case databaseRestart, databaseCrash, messageFailover, businessFailover:
		return f.server
	case cutLink, stallLink, halfOpenLink:
		return ""
	}
	return toBroker
}

func (f fault) String() string {
	who := fmt.Sprint(f.role, "-", f.replica)
	if f.replica == everyReplica {
		who = "every " + f.role
	}
	switch f.kind {
	case kill, freeze:
		return fmt.Sprintf("%s: %s", f.kind, who)
	case cutLink, stallLink, halfOpenLink:
		return fmt.Sprintf("%s: %s to the %s", f.kind, who, f.server)
	case databaseRestart, databaseCrash:
		return fmt.Sprintf("%s: %s", f.kind, f.server)
	case purgeQueue, deleteQueue, leaderCrash:
		return fmt.Sprintf("%s: %s", f.kind, f.queue)
	}
	return string(f.kind)
}

// plan returns the schedule of a run, sorted by time. It depends only on the options, and contains every kind
// of fault even if the run is short.
func plan(o options) []fault {
	random := rand.New(rand.NewPCG(o.seed, 1))
	if o.alone {
		return planAlone(random, o)
	}
	var faults []fault
	for _, odds := range faultKinds(o) {
		for range max(1, int(math.Round(odds.perMinute*o.duration.Minutes()))) {
			f := odds.draw(random, o)
			f.at = between(random, 0, max(o.duration-odds.longest, o.duration/2))
			faults = append(faults, f)
		}
	}
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(a.at, b.at) })
	return faults
}

// planAlone returns rounds that each contain every kind of fault once. There are more than the run has time
// for.
func planAlone(random *rand.Rand, o options) []fault {
	var faults []fault
	for range 1 + int(o.duration.Minutes()) {
		all := faultKinds(o)
		for _, i := range random.Perm(len(all)) {
			faults = append(faults, all[i].draw(random, o))
		}
	}
	return faults
}

func (odds odds) draw(random *rand.Rand, o options) fault {
	f := fault{kind: odds.kind, hold: between(random, odds.shortest, odds.longest)}
	switch f.kind {
	case kill, freeze, cutLink, stallLink, halfOpenLink:
		present := roles()
		if o.noCallback {
			present = slices.DeleteFunc(present, func(role string) bool { return role == serveRole })
		}
		f.role, f.replica = pick(random, present), 1+random.IntN(replicas)
		if f.lane() == "" {
			f.server, f.replica = pick(random, serversOf(f.role)), random.IntN(replicas+1)
		} else if o.soak && f.kind == kill { // never kill a role's first replica, so that a leak can build up
			f.replica = replicas
		}
	case databaseRestart, databaseCrash:
		f.server = pick(random, []string{toBusinessDB, toMessageDB})
	case messageFailover:
		f.server = toMessageDB
	case businessFailover:
		f.server = toBusinessDB
	case purgeQueue, deleteQueue:
		group := pick(random, o.judged())
		f.role, f.queue = consumersOf(group), pick(random, groupQueues(group))
	case leaderCrash: // choose the domain's own queues as often as the groups' queues
		f.queue = pick(random, pick(random, [][]string{ownQueues(), groupQueues(everyGroup()...)}))
	default:
		if o.cluster {
			f.node = random.IntN(3)
		}
	}
	return f
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func between(random *rand.Rand, shortest, longest time.Duration) time.Duration {
	return (shortest + time.Duration(random.Int64N(int64(longest-shortest)+1))).Truncate(time.Millisecond)
}
