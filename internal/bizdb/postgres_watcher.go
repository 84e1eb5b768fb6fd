package bizdb

// Watcher receives the user's statements from the adapter for pgx, because they do not pass through [Tx].
type Watcher struct{ s *postgresSession }

// Watcher returns the watcher of a transaction of [RunNative].
func (tx *Tx) Watcher() Watcher { return Watcher{tx.session.(*postgresSession)} }

// Exec is called before a statement whose error will be reported with [Watcher.Failed].
func (w Watcher) Exec(query string) { w.s.observe(query, execCall) }

// Failed reports that the last statement has failed.
func (w Watcher) Failed() { w.s.statementFailed() }

// Query is called before any other statement.
func (w Watcher) Query(query string) { w.s.observe(query, queryRowCall) }

// Stop reports that the user may from now on run statements that the adapter does not see.
func (w Watcher) Stop() { w.s.tx.shared = true }

// GuardQuery begins the first step ahead of any send, so that a send needs no statement of its own. The transaction may
// never send. So the query returns no row, and does nothing, if it would have to assign a transaction ID or make the
// COMMIT slower.
const GuardQuery = `SELECT ` + firstStep + `, pg_current_xact_id()::text
	WHERE pg_current_xact_id_if_assigned() IS NOT NULL AND current_setting('synchronous_commit') <> 'off'`

// CanReadGuard reports whether [GuardQuery] may follow the statement that was just passed to [Watcher.Exec].
func (w Watcher) CanReadGuard() bool { return len(w.s.previous) == 0 && w.s.known && !w.s.tx.shared }

// ScanGuard takes the row of [GuardQuery].
func (w Watcher) ScanGuard(row Row) error {
	err := row.Scan(new(string), &w.s.guard)
	if err == nil {
		w.s.previous = append(w.s.previous, 0)
	}
	return err
}
