package bizdb

import (
	"context"
	"database/sql"
	"fmt"
)

// These are the states of a guard's transaction. Any other state means that the transaction may have committed.
const (
	InProgress = "in progress"
	// Aborted means that nothing shows a commit. On MySQL a guard cannot show one, so a second check does.
	Aborted = "aborted"
)

// GuardStatus returns the state of each guard's transaction, and fails on a read-only server. The loader must run
// afterwards, in a new snapshot, because an older snapshot could miss a commit that GuardStatus has seen.
func GuardStatus(ctx context.Context, db *sql.DB, guards []string) (map[string]string, error) {
	d := knownDialect(db)
	if d == nil {
		err := inspect(ctx, db, func(_ context.Context, tx *Tx) error {
			d = tx.dialect
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("reach the upstream's database: %w", err)
		}
	}
	return d.guardStatus(ctx, db, guards)
}
