package txtest

import (
	"cmp"
	"database/sql"
	"os/exec"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/gorm"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstopgorm"
	"github.com/backstopmq/backstop/backstoppgx"
	"github.com/backstopmq/backstop/upstream"
)

// hookedOrder sends its message from a hook, in the transaction that GORM begins for Create.
type hookedOrder struct {
	ID   int64
	Item string
	send func(*backstop.Tx) error `gorm:"-"`
}

func (hookedOrder) TableName() string { return "orders" }

func (o *hookedOrder) AfterCreate(g *gorm.DB) error { return o.send(backstopgorm.Join(g)) }

func TestAdaptersSendFromHooksAndRefuseMistakesByName(t *testing.T) {
	t.Parallel()
	s := startShop(t, pairs[0])
	ctx, p, orm := t.Context(), s.startSender(upstream.Config{}), openGORM(s, false)
	send := func(h *backstop.Tx, key string) error { return p.unchecked.SendTx(ctx, h, message(key)) }

	expectError(t, send(backstopgorm.Join(orm), "outside"), "is not in a transaction")
	expectError(t, send(backstopgorm.Join(nil), "nil"), "is not in a transaction")
	expectError(t, send(backstoppgx.Join(nil), "nil"), "is nil")
	expectError(t, send(backstop.Join(nil), "nil"), "is nil")
	expectError(t, backstopgorm.InTx(ctx, orm, func(g *gorm.DB) error {
		return cmp.Or(send(backstopgorm.Join(g), "commit"), g.Commit().Error)
	}), "only Backstop commits")

	// InTx inside another transaction is a savepoint, and commits nothing.
	expectError(t, orm.Transaction(func(g *gorm.DB) error {
		return cmp.Or(backstopgorm.InTx(ctx, g, func(g *gorm.DB) error { return p.pay(gormTx(g, false), "inner") }), errUndo)
	}), "undo")
	must(t, backstopgorm.InTx(ctx, orm, func(g *gorm.DB) error {
		var level string
		if must(t, g.Raw(`SHOW transaction_isolation`).Scan(&level).Error); level != "serializable" {
			t.Errorf("the isolation level is %s", level)
		}
		_, err := g.DB()
		return err
	}, &sql.TxOptions{Isolation: sql.LevelSerializable}))
	must(t, orm.Create(&hookedOrder{Item: hexKey("hook"), send: func(h *backstop.Tx) error { return send(h, "hook") }}).Error)

	conn, err := pgx.Connect(ctx, s.DatabaseURL)
	must(t, err)
	defer conn.Close(ctx)
	for text, fn := range map[string]func(pgx.Tx) error{
		"only Backstop commits": func(tx pgx.Tx) error { return tx.Commit(ctx) },
		"Rollback was called":   func(tx pgx.Tx) error { return tx.Rollback(ctx) },
		"serves only SendTx":    func(tx pgx.Tx) error { return backstoppgx.Join(tx).QueryRowContext(ctx, `SELECT 1`).Scan() },
		"its error was ignored": func(tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, `SELECT 1/0`)
			return nil
		},
	} {
		expectError(t, backstoppgx.InTx(ctx, conn, func(tx pgx.Tx) error {
			return cmp.Or(send(backstoppgx.Join(tx), text), fn(tx))
		}), text)
	}

	// A repository may call Join inside RunTx, and a released program may begin RunTx with SET TRANSACTION.
	begun, err := s.DB.BeginTx(ctx, nil)
	must(t, err)
	must(t, backstop.RunTx(ctx, begun, func(h *backstop.Tx) error {
		_, err := h.ExecContext(ctx, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`)
		return cmp.Or(err, send(h, "first"), send(h, "second"), send(backstop.Join(begun), "joined"))
	}))

	s.consume("orders.unchecked", insertInto("copies"))
	s.Group("orders.unchecked", "billing").WaitForReceipt("hook", "first", "second", "joined")
	s.expectRows("copies", "hook", "first", "second", "joined")
	s.expectRows("orders", "hook")
}

func TestAPgxPoolDropsAConnectionThatHasBecomeReadOnly(t *testing.T) {
	t.Parallel()
	s := startShop(t, pairs[0])
	ctx := t.Context()
	pool, err := pgxpool.New(ctx, s.DatabaseURL+"&pool_max_conns=1")
	must(t, err)
	defer pool.Close()
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	for _, write := range []func() error{
		func() error { return sqlClient(s, db).managed(func(x tx) error { return x.insert("orders", "sql") }) },
		func() error {
			return backstoppgx.InTx(ctx, pool, func(p pgx.Tx) error { return pgxTx(ctx, p).insert("orders", "pgx") })
		},
	} {
		_, err := pool.Exec(ctx, `SET default_transaction_read_only = on`)
		must(t, err)
		expectError(t, write(), "read-only")
		must(t, write())
	}
}

func TestAServiceLinksOnlyTheDriversThatItUses(t *testing.T) {
	t.Parallel()
	const module = "github.com/backstopmq/backstop/"
	for pkg, forbidden := range map[string]string{
		"upstream": "jackc|gorm|go-sql-driver|uptrace", "consumer": "jackc|gorm|go-sql-driver|uptrace",
		"backstoppgx": "gorm|go-sql-driver|uptrace", "backstopgorm": "jackc|go-sql-driver|uptrace",
	} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+pkg).Output()
		must(t, err)
		if found := regexp.MustCompile(`.*(` + forbidden + `).*`).Find(deps); found != nil {
			t.Errorf("%s links %s", pkg, found)
		}
	}
}
