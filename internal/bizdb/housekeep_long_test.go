//go:build slow

package bizdb_test

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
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

func TestMySQLTransactionEndsSoonAfterItsContextOnAHalfOpenConnection(t *testing.T) {
	t.Parallel()
	errUnwanted := errors.New("not wanted")
	for name, c := range map[string]struct {
		last func(context.Context) error
		want error
	}{
		"during the commit":      {func(context.Context) error { return nil }, context.Canceled},
		"during the rollback":    {func(context.Context) error { return errUnwanted }, errUnwanted},
		"between two statements": {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, dsn := dbtest.MySQL(t, "")
			cfg, err := mysql.ParseDSN(dsn)
			if err != nil {
				t.Fatal(err)
			}
			link := testlink.New(t, "//"+cfg.Addr)
			cfg.Addr = strings.TrimPrefix(link.URL, "//")
			db, err := sql.Open("mysql", cfg.FormatDSN())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = db.Close() })

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := make(chan error, 1)
			go func() {
				ended <- bizdb.Begin(ctx, db, nil, func(*bizdb.Tx) error {
					link.HalfOpen()
					time.AfterFunc(time.Second, cancel)
					return c.last(ctx)
				})
			}()
			select {
			case err := <-ended:
				if !errors.Is(err, c.want) {
					t.Errorf("Begin = %v, want %v", err, c.want)
				}
			case <-time.After(time.Minute):
				t.Fatal("the transaction is still waiting")
			}
			if err := bizdb.Begin(t.Context(), db, nil, func(*bizdb.Tx) error { return nil }); err != nil {
				t.Errorf("the next transaction failed: %v", err)
			}
		})
	}
}
