package bizdb_test

import (
	"context"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

func TestHousekeepingPlansNoScanOfATableThatIsStillEmpty(t *testing.T) {
	t.Parallel()
	var plan string
	err := bizdb.Housekeep(t.Context(), dbtest.SQL(t), func(ctx context.Context, tx *bizdb.Tx) error {
		if _, err := tx.Exec(ctx, `CREATE TEMP TABLE young (id bigint PRIMARY KEY, body text) ON COMMIT DROP; ANALYZE young`); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `EXPLAIN (FORMAT JSON) SELECT body FROM young WHERE id = ANY('{1, 2, 3}')`).Scan(&plan)
	})
	if err != nil || !strings.Contains(plan, "young_pkey") {
		t.Errorf("the plan is %s, with error %v; want one that uses the index", plan, err)
	}
}
