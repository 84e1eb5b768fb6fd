//go:build slow

package upgrade

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
)

// stage causes the faults, and waits until every running process has done its part for the orders of this stage.
func (s *system) stage(name string, faults ...func()) {
	s.t.Helper()
	s.t.Log("stage:", name)
	since := s.now()
	before := map[string]work{}
	for _, slot := range replicas {
		before[slot] = s.workOf(slot)
	}
	for _, fault := range faults {
		fault()
	}

	for _, slot := range senders {
		s.awaitOrdersOf(s.slots[slot].name, since)
	}
	for _, slot := range replicas {
		s.WaitFor(s.slots[slot].name+" to store receipts and dead letters, and to resend", func() error {
			now := s.workOf(slot)
			for _, counter := range counters {
				if now[counter] <= before[slot][counter] {
					return fmt.Errorf("its counters went from %v to %v", before[slot], now)
				}
			}
			return nil
		})
	}
}

func (s *system) awaitOrdersOf(sender, since string) {
	s.t.Helper()
	s.awaitSome("a rollback", `SELECT key FROM rollbacks WHERE at > $1 AND sent_by = $2`, since, sender)
	for _, group := range groups {
		handled := `SELECT key FROM orders JOIN ` + group + ` USING (key) WHERE at > $1 AND `
		for _, way := range []string{"guarded", "stored", "after commit", "delayed", "batch"} {
			// A guarded send that has used the outbox does not count.
			s.awaitSome("an order in "+group, handled+`sent_by = $2 AND way = $3
				AND (way <> 'guarded' OR key NOT IN (SELECT key FROM backstop_outbox))`, since, sender, way)
		}
		for _, trouble := range []string{"fails", "postponed"} {
			s.awaitSome("a retried order in "+group, handled+`sent_by = $2 AND trouble = $3`, since, sender, trouble)
		}
		for _, slot := range consumersOf[group] {
			s.awaitSome("an order in "+group, handled+`sent_by = $2 AND handled_by = $3`, since, sender, s.slots[slot].name)
		}
	}
	s.awaitSome("a resend from the loader", `
		SELECT key FROM orders JOIN (TABLE billing UNION ALL TABLE shipping) effects USING (key)
		WHERE at > $1 AND loaded_by = $2`, since, sender)
}

// work has the sum of each of a replica's counters.
type work map[string]float64

var (
	counters    = []string{"checks", "receipts", "dead_letters", "resends"}
	counterLine = regexp.MustCompile(`(?m)^backstop_(\w+)_total\{.*\} (\S+)$`)
)

func (s *system) workOf(replica string) work {
	s.t.Helper()
	res, err := http.Get("http://" + s.slots[replica].address + "/metrics")
	check(s.t, err)
	defer res.Body.Close()
	page, err := io.ReadAll(res.Body)
	check(s.t, err)
	sums := work{}
	for _, found := range counterLine.FindAllStringSubmatch(string(page), -1) {
		if slices.Contains(counters, found[1]) {
			value, err := strconv.ParseFloat(found[2], 64)
			check(s.t, err)
			sums[found[1]] += value
		}
	}
	return sums
}

// missingIn returns a query for the orders that have had no effect in a group. A condition can follow it.
func missingIn(group string) string {
	return `SELECT key FROM orders WHERE key NOT IN (SELECT key FROM ` + group + `)`
}

// loss returns a fault that purges messages from a group's queues, and waits until they have been resent.
func (s *system) loss(group string) func() {
	return func() {
		s.t.Helper()
		since := s.now()
		// The lock holds up the group's handlers, so that messages wait in the queues.
		tx, err := s.DB.BeginTx(s.t.Context(), nil)
		check(s.t, err)
		defer tx.Rollback()
		_, err = tx.Exec(`LOCK TABLE ` + group + ` IN EXCLUSIVE MODE`)
		check(s.t, err)
		// The first topic is resent from the loader, and the second from copies.
		for topic, enough := range map[string]int{"orders.paid": 30, "orders.stored": 12} {
			queue, lost := s.Group(topic, group), 0
			s.WaitFor("messages to purge", func() error {
				if lost += queue.PurgeQueue(); lost < enough {
					return fmt.Errorf("only %d of %s so far", lost, topic)
				}
				return nil
			})
			s.t.Logf("%s lost %d messages of %s", group, lost, topic)
		}
		check(s.t, tx.Rollback())

		s.awaitNone("the lost orders in "+group, missingIn(group)+` AND trouble <> 'refused' AND at < $1`, s.now())
		resent := `SELECT key FROM orders JOIN ` + group + ` USING (key) WHERE at > $1 AND trouble = '' AND attempt > 0`
		for _, source := range []string{`loaded_by <> ''`, `way IN ('stored', 'SQL')`} {
			if s.some(resent+` AND `+source, since) == "" {
				s.t.Errorf("after the purge, %s handled no resend with %s", group, source)
			}
		}
	}
}

// judge waits until Backstop has no work left, and compares the groups' tables with the orders.
func (s *system) judge() {
	s.t.Helper()
	s.WaitUntilSettled()
	s.awaitNone("open or dead cases", `SELECT key || ': ' || cause FROM msgdb.cases WHERE state <> 'closed'`)
	s.awaitNone("unpublished outbox rows", `SELECT key || ': ' || cause FROM backstop_outbox WHERE state <> 'published'`)
	wrong := map[string]string{}
	for _, group := range groups {
		wrong["lost in "+group] = missingIn(group)
		wrong["phantom in "+group] = `SELECT key FROM ` + group + ` WHERE key NOT IN (SELECT key FROM orders)`
		wrong["doubled in "+group] = `SELECT key FROM ` + group + ` GROUP BY key HAVING count(*) > 1`
		wrong["changed in "+group] = `SELECT key FROM orders o JOIN ` + group + ` g USING (key) WHERE o.cents <> g.cents`
	}
	for what, query := range wrong {
		if found := s.some(query); found != "" {
			s.t.Errorf("%s: %s", what, found)
		}
	}
	s.t.Logf("%s orders and %s rollbacks", s.text(`SELECT count(*) FROM orders`), s.text(`SELECT count(*) FROM rollbacks`))
}
