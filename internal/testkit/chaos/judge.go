package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// violation is a way in which the delivery guarantee can be broken.
type violation string

const (
	lost       violation = "lost"         // a committed order has no effect in a group
	phantom    violation = "phantom"      // an order that never committed has an effect
	doubled    violation = "doubled"      // an order has more than one effect in a group
	early      violation = "early"        // a delayed order took effect before its time
	outOfOrder violation = "out of order" // an event took effect before an earlier one of its entity
	open       violation = "left open"    // a case is waiting or stuck
	dead       violation = "wrongly dead" // a case is dead, unless it is "not found" for an order that never committed
)

var violations = []violation{lost, phantom, doubled, early, outOfOrder, open, dead}

type finding struct {
	slot
	violation violation
	at        time.Time
}

// verdict is what the judge found.
type verdict struct {
	// findings are in order of time.
	findings []finding
	// ways and drivers count committed orders by how they were sent.
	ways, drivers                          map[string]int
	orders, entities, rolledBack, fellBack int
	cases, void, notFound, packs           int
	// A resend is needless if the effect came from an earlier send.
	resends, needless int
}

func judge(e evidence) *verdict {
	v := &verdict{
		ways: map[string]int{}, drivers: map[string]int{},
		orders: len(e.orders), rolledBack: e.rolledBack, fellBack: len(e.fellBack), cases: len(e.cases),
		packs: e.packs, entities: len(e.entities), findings: judgeOrder(e),
	}
	find := func(s slot, o violation, at time.Time) { v.findings = append(v.findings, finding{s, o, at}) }

	for key, o := range e.orders {
		v.ways[o.way]++
		v.drivers[o.driver]++
		for _, group := range e.groups {
			if s := (slot{key, group}); len(e.effects[s]) == 0 {
				find(s, lost, o.at)
			}
		}
	}
	for s, effects := range e.effects {
		o, isCommitted := e.orders[s.key]
		if !isCommitted {
			find(s, phantom, effects[0].at)
		}
		if len(effects) > 1 {
			find(s, doubled, effects[1].at)
		}
		if effects[0].at.Before(o.notBefore) {
			find(s, early, effects[0].at)
		}
	}
	for s, c := range e.cases {
		_, isCommitted := e.orders[s.key]
		switch {
		case c.outcome == "void":
			v.void++
		case c.state == "closed":
		case c.state != "dead":
			find(s, open, c.opened)
		case c.lastEvent == "not_found" && !isCommitted:
			v.notFound++
		default:
			find(s, dead, c.opened)
		}
		v.resends += c.attempts
		if effects := e.effects[s]; len(effects) > 0 {
			v.needless += max(c.attempts-effects[0].attempt, 0)
		}
	}
	slices.SortFunc(v.findings, func(a, b finding) int {
		return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.key, b.key), cmp.Compare(a.group, b.group))
	})
	return v
}

func (v *verdict) count(o violation) int {
	n := 0
	for _, f := range v.findings {
		if f.violation == o {
			n++
		}
	}
	return n
}

// firstBad returns the key of the first finding, or "".
func (v *verdict) firstBad() string {
	if len(v.findings) == 0 {
		return ""
	}
	return v.findings[0].key
}

func (v *verdict) err() error {
	if len(v.findings) > 0 {
		first := v.findings[0]
		return fmt.Errorf("%d findings; the first is %s, %s in %s", len(v.findings), first.key, first.violation, first.group)
	}
	if v.orders == 0 {
		return errors.New("no order was committed, so the run proves nothing")
	}
	return nil
}

func (v *verdict) print(out io.Writer, applied []outcome) {
	row := func(name string, n int, format string, args ...any) {
		fmt.Fprintln(out, strings.TrimRight(fmt.Sprintf("%-22s %7d  ", name, n)+fmt.Sprintf(format, args...), " "))
	}
	fmt.Fprintln(out)
	row("faults applied", len(applied), "")
	for _, odds := range faultKinds(options{cluster: true, db: onPostgres}) {
		n, recoveries := 0, []time.Duration(nil)
		for _, o := range applied {
			if o.kind == odds.kind {
				n++
				if o.timed {
					recoveries = append(recoveries, o.recovery)
				}
			}
		}
		if len(recoveries) > 0 {
			row("  "+string(odds.kind), n, "recovered in %.1f to %.1f s", slices.Min(recoveries).Seconds(), slices.Max(recoveries).Seconds())
		} else if n > 0 {
			row("  "+string(odds.kind), n, "")
		}
	}
	row("orders", v.orders, "committed: %d guarded (%d of them through the outbox), %d stored, %d joined, %d delayed, %d by SQL",
		v.ways[guarded], v.fellBack, v.ways[stored], v.ways[joined], v.ways[delayed], v.ways[bySQL])
	row("ordered events", v.ways[ordered], "of these orders, for %d entities", v.entities)
	if adapted := v.drivers[withGORM] + v.drivers[withPgx]; adapted > 0 {
		row("through an adapter", adapted, "of these orders: %d with GORM, %d with pgx", v.drivers[withGORM], v.drivers[withPgx])
	}
	if v.ways[nested] > 0 {
		row("nested", v.ways[nested], "of these orders, from sales with nested transactions")
	}
	row("rolled back", v.rolledBack, "on purpose")
	row("packs", v.packs, "delivered to the groups")
	row("cases", v.cases, "%d void, %d dead as not found for an order that never committed", v.void, v.notFound)
	row("resends", v.resends, "")
	row("needless resends", v.needless, "")
	for _, o := range violations {
		row(string(o), v.count(o), "")
	}
}
