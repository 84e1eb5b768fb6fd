//go:build slow

package bizdb_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
)

func TestBothEndsGiveUpHousekeepingOnAHalfOpenConnection(t *testing.T) {
	t.Parallel()
	link := testlink.New(t, dbtest.URL(t))
	db, err := sql.Open("pgx", link.URL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	patience, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	id := rand.Int64()
	lock := func(ctx context.Context, tx *bizdb.Tx) error {
		_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, id)
		return err
	}

	err = bizdb.Housekeep(patience, db, func(ctx context.Context, tx *bizdb.Tx) error {
		if err := lock(ctx, tx); err != nil {
			t.Error(err)
		}
		link.HalfOpen()
		return lock(ctx, tx)
	})
	if err == nil || patience.Err() != nil {
		t.Fatalf("Housekeep = %v, want it to fail before its caller gives up", err)
	}
	if err := bizdb.Housekeep(patience, db, lock); err != nil {
		t.Errorf("the server still holds the lock: %v", err)
	}
}
