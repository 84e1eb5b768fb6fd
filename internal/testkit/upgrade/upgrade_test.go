//go:build slow

package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

// This follows "Upgrade" in docs/production.md.
func TestARollingUpgradeUnderLoadLosesAndDoublesNothing(t *testing.T) {
	old, today := buildReleases(t)
	s := newSystem(t)
	for _, slot := range slices.Concat(replicas, consumersOf["billing"], consumersOf["shipping"], senders) {
		s.start(slot, old)
	}
	s.stage("the first release")
	s.awaitSome("a dead case for the new release to replay", `SELECT key FROM msgdb.cases WHERE state = 'dead'`)
	s.wantMaxResends("5")

	s.deadlockWithTheMigration()
	s.start("serve-1", today)
	s.wantMaxResends("30")
	s.stage("an old replica on the migrated message DB", s.loss("billing"))
	s.start("serve-2", old)
	s.wantMaxResends("5")
	s.stage("an old replica that has restarted after the migration")
	s.start("serve-2", today)
	s.backstop(today, "topology", "apply")
	s.wantMaxResends("30")

	stopSQLSends := s.beginSQLSends(today)
	s.stage("new replicas with old services")
	s.start("send-1", today)
	s.stage("an old and a new sender", s.loss("shipping"))
	s.start("billing-1", today)
	s.start("shipping-1", today)
	s.stage("old and new senders and consumers", s.loss("billing"), func() { s.packTooEarly(today) })

	for _, slot := range []string{"send-2", "billing-2", "shipping-2"} {
		s.start(slot, today)
	}
	s.stage("the new release")

	stopSQLSends()
	s.exec(`LOCK TABLE shop; UPDATE shop SET open = false`) // the lock waits for the orders that are being taken
	s.WaitFor("every order to be handled or replayed", func() error {
		s.backstop(today, "replay", "--state", "dead", "--cause-contains", "has no address")
		if left := s.some(missingIn("billing") + ` UNION ` + missingIn("shipping")); left != "" {
			return fmt.Errorf("lost: %s", left)
		}
		return nil
	})
	s.judge()
	if parked := s.backstop(today, "parked", "--json"); parked != "" {
		t.Errorf("a replica could not read these frames:\n%s", parked)
	}
}

// deadlockWithTheMigration does what an old replica does when it claims cases: it locks the table cases, and then reads
// groups. The migration locks them in the opposite order. Here it is the first to wait, so PostgreSQL aborts it.
func (s *system) deadlockWithTheMigration() {
	s.t.Helper()
	cases, groups := s.MessageDB.Schema+".cases", s.MessageDB.Schema+".groups"
	tx, err := s.DB.BeginTx(s.t.Context(), nil)
	check(s.t, err)
	_, err = tx.Exec(`LOCK TABLE ` + cases + ` IN ROW EXCLUSIVE MODE`)
	check(s.t, err)
	s.Go(func(ctx context.Context) error {
		defer tx.Rollback()
		for waits := false; !waits && lifecycle.Sleep(ctx, 50*time.Millisecond); {
			err := s.DB.QueryRow(`SELECT count(*) > 0 FROM pg_locks WHERE relation = $1::regclass AND NOT granted`, cases).Scan(&waits)
			if err != nil {
				return err
			}
		}
		lifecycle.Sleep(ctx, 200*time.Millisecond)
		_, _ = tx.Exec(`SELECT FROM ` + groups) // on a stalled machine, this is aborted instead
		return nil
	})
}

func (s *system) wantMaxResends(want string) {
	s.t.Helper()
	if got := s.text(`SELECT string_agg(DISTINCT max_resends::text, ', ') FROM msgdb.topics`); got != want {
		s.t.Errorf("the topics have max_resends %s, want %s", got, want)
	}
}

const outboxes = "outboxes: {shop: {url_env: SHOP_DATABASE_URL}}\n"

// beginSQLSends adds SQL sends to the outbox that the old senders sweep, and goes on sending until stop is called.
func (s *system) beginSQLSends(today release) (stop func()) {
	s.t.Helper()
	s.exec(s.backstop(today, "schema", "outbox"))
	send := func(ctx context.Context, n int) error {
		_, err := s.DB.ExecContext(ctx, `
			WITH taken AS (INSERT INTO orders VALUES ('sql:' || $2, $2, '', 'SQL', 'a script') RETURNING key, cents)
			SELECT backstop_send($1, key, json_build_object('cents', cents)::text) FROM taken`, s.domain+".stored", n)
		return err
	}

	// No replica publishes the outbox yet. So only an old sender can take these rows, or the ordinary one after them.
	const waiting = 5
	for n := range waiting {
		check(s.t, send(s.t.Context(), n))
	}
	const sqlSends = `SELECT coalesce(jsonb_agg(o ORDER BY id), '[]') FROM backstop_outbox o WHERE key LIKE 'sql:%'`
	before := s.text(sqlSends)
	ordinary := s.text(`
		UPDATE backstop_outbox SET state = 'pending', due_at = now()
		WHERE id = (SELECT min(id) FROM backstop_outbox WHERE state = 'published') RETURNING id`)
	s.awaitSome("a sweep", `SELECT key FROM backstop_outbox WHERE id = $1 AND state = 'published'`, ordinary)
	if after := s.text(sqlSends); after != before {
		s.t.Errorf("an old sweep changed the SQL sends from\n%s\nto\n%s", before, after)
	}

	s.deploy(firstFile + outboxes)
	stop = s.Go(func(ctx context.Context) error {
		for n := waiting; lifecycle.Sleep(ctx, 100*time.Millisecond); n++ {
			if err := send(context.WithoutCancel(ctx), n); err != nil {
				return err
			}
		}
		return nil
	})
	since := s.now()
	for _, group := range groups {
		s.awaitNone("the waiting SQL sends in "+group, missingIn(group)+` AND way = 'SQL' AND at < $1`, since)
	}
	return stop
}

// packTooEarly turns on pack while old consumers run, against the advice. They must get the messages, only late.
func (s *system) packTooEarly(today release) {
	s.t.Helper()
	s.deploy(strings.Replace(firstFile, "imported: {", "imported: {pack: true, ", 1) + outboxes)
	s.backstop(today, "topology", "apply")
	for _, group := range groups {
		s.awaitSome("an old consumer to handle a message whose pack it could not read", `
			SELECT c.key FROM msgdb.cases c JOIN msgdb.case_events e ON case_id = c.id JOIN msgdb.groups g ON g.id = group_id
			JOIN `+group+` effect ON effect.key = c.key
			WHERE g.name = $1 AND e.cause LIKE 'its pack was dead-lettered%' AND handled_by LIKE 'old-%'`, group)
	}
}
