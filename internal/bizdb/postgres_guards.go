package bizdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

var errStandby = errors.New("the upstream's DB is a standby or read-only, so it may lack recent events; " +
	"point DB and the loaders at the primary, and check that default_transaction_read_only is off")

func (postgres) guardStatus(ctx context.Context, db *sql.DB, guards []string) (map[string]string, error) {
	// Use one connection for all queries: after a failover, a pool can hold connections to both servers.
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("reach the upstream's database: %w", err)
	}
	defer conn.Close()
	var standby bool // or a demoted primary, which is not in recovery
	if err := conn.QueryRowContext(ctx, `SELECT current_setting('transaction_read_only')::boolean`).Scan(&standby); err != nil {
		return nil, fmt.Errorf("reach the upstream's database: %w", err)
	}
	if standby {
		dropReadOnly(ctx, db, conn)
		return nil, errStandby
	}
	status := map[string]string{}
	if err := readStatus(ctx, conn, guards, status); err != nil {
		return nil, fmt.Errorf("read the status of the guarded sends' transactions: %w", err)
	}
	return status, nil
}

// readStatus adds the status of each guard to status. One ID that the server has not issued fails the whole
// statement, so readStatus halves the list until it has isolated those IDs. Such a transaction was lost in a crash
// before its commit, or ran on the server from whose backup this one was restored.
func readStatus(ctx context.Context, conn *sql.Conn, guards []string, status map[string]string) error {
	if len(guards) == 0 {
		return nil
	}
	err := sqlQuerier{conn}.QueryEach(ctx, func(row Row) error {
		var id, s string
		err := row.Scan(&id, &s)
		status[id] = s
		return err
	}, `SELECT id, coalesce(pg_xact_status(id::xid8), 'too old') FROM json_array_elements_text($1::text::json) AS id`,
		jsonText(guards))
	switch half := len(guards) / 2; {
	case outage.SQLState(err) != invalidParameter:
		return err
	case half == 0:
		status[guards[0]] = Aborted
		return nil
	default:
		return errors.Join(readStatus(ctx, conn, guards[:half], status), readStatus(ctx, conn, guards[half:], status))
	}
}
