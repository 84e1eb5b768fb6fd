package doctor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/cli/bizurl"
	"github.com/backstopmq/backstop/internal/relay"
)

// lateRow is how long an outbox row may be pending before the doctor reports it.
const lateRow = time.Minute

// checkOutboxes reports nothing for a file without outboxes, or with chosen domains, since an outbox has no domain.
func (d *doctor) checkOutboxes(ctx context.Context, e *findings) (string, error) {
	if d.cfg == nil || len(d.cfg.Relay.Outboxes) == 0 || len(d.Domains) > 0 {
		return "", nil
	}
	if !d.hasTokens {
		return "", needError("a valid file, with its tokens")
	}
	found := make([]findings, len(d.cfg.Relay.Outboxes))
	var checks sync.WaitGroup
	for i, o := range d.cfg.Relay.Outboxes {
		checks.Go(func() { found[i] = checkOutbox(ctx, o) })
	}
	checks.Wait()
	*e = slices.Concat(found...)
	return "", nil
}

func checkOutbox(ctx context.Context, o relay.Outbox) (e findings) {
	const unreadable = "check the variable in its url_env, and that the database is running and reachable from this machine"
	db, err := bizurl.Open(o.URL)
	if err != nil {
		e.add(problem, unreadable, "outbox %s: %v", o.Name, err)
		return e
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	state := relay.Inspect(ctx, o.Name, db)
	if state.Error != "" {
		e.add(problem, unreadable, "outbox %s cannot be read: %s", o.Name, state.Error)
		return e
	}
	if state.NeedsUpgrade {
		e.add(warning, `apply the SQL that "backstop schema outbox" prints, with --dialect mysql for MySQL`,
			"outbox %s does not accept SQL sends yet", o.Name)
	}
	if age := time.Duration(state.Pending.AgeSeconds) * time.Second; age >= lateRow {
		e.add(problem, `check that "backstop serve" is running with this outbox, and read its log`,
			"outbox %s has pending rows: %d, the oldest for %v", o.Name, state.Pending.Rows, age)
	}
	if len(state.Failures) > 0 {
		first := state.Failures[0]
		e.add(problem, `see "backstop outbox list --state failed", then correct and requeue the rows, or delete them`,
			"outbox %s has failed rows: %d, such as row %d: %s", o.Name, state.Failed.Rows, first.ID, first.Cause)
	}
	if len(e) == 0 {
		e.add(healthy, "", "outbox %s has no failed row (pending rows: %d)", o.Name, state.Pending.Rows)
	}
	return e
}
