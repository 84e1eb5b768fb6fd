package txtest

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/mysqldialect"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/schema"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstopgorm"
	"github.com/backstopmq/backstop/backstoppgx"
	"github.com/backstopmq/backstop/consumer"
)

// pair is a business database with a driver.
type pair struct {
	name  string
	mysql bool
	// settings is added to the DSN.
	settings string
	// alwaysStored says that no send can be guarded.
	alwaysStored bool
	open         func(*shop) client
}

// oddSettings are as far from the defaults as a working service could have them.
const oddSettings = "parseTime=true&loc=Asia%2FShanghai&time_zone=%27-09%3A30%27&charset=latin1&interpolateParams=true" +
	"&clientFoundRows=true&multiStatements=true&maxAllowedPacket=1048576&sql_safe_updates=1&auto_increment_increment=7" +
	"&sql_mode=%27ANSI%2CNO_BACKSLASH_ESCAPES%2CPAD_CHAR_TO_FULL_LENGTH%27"

var pairs = []pair{
	{name: "postgres/pgdriver", open: func(s *shop) client { return sqlClient(s, s.DB) }},
	{name: "postgres/pgx-stdlib", open: func(s *shop) client { return sqlClient(s, s.open("pgx", s.DatabaseURL)) }},
	{name: "postgres/pgxpool", open: pgxClient},
	{name: "postgres/gorm", open: gormClient(false)},
	{name: "postgres/gorm-prepared-resolver", open: gormClient(true)},
	{name: "postgres/bun", open: bunClient},
	{name: "mysql/sql", mysql: true, open: func(s *shop) client { return sqlClient(s, s.DB) }},
	{name: "mysql/sql-odd-settings", mysql: true, settings: oddSettings, open: func(s *shop) client { return sqlClient(s, s.DB) }},
	{
		name: "mysql/sql-no-autocommit", mysql: true, settings: "autocommit=0", alwaysStored: true,
		open: func(s *shop) client { return sqlClient(s, s.DB) },
	},
	{name: "mysql/gorm", mysql: true, open: gormClient(false)},
	{name: "mysql/gorm-prepared-resolver", mysql: true, open: gormClient(true)},
	{name: "mysql/bun", mysql: true, alwaysStored: true, open: bunClient},
}

// row is a row of the tables orders and invoices. Its key is in hexadecimal, so that the tests' own tables do not
// depend on a character set.
type row struct {
	ID   int64 `bun:",pk,autoincrement"`
	Item string
}

// tx is a transaction, as a repository uses it.
type tx struct {
	insert func(table, key string) error
	handle *backstop.Tx
	nested func(func(tx) error) error
}

// client is a service's way to use its database.
type client struct {
	db *sql.DB
	// Backstop commits the transaction of managed, and the driver commits that of own.
	managed, own func(func(tx) error) error
	handle       func(*consumer.Consumer, consumer.Subscription[string], handler) error
}

type handler func(tx, consumer.Delivery[string]) error

// insertSQL has the comment that sqlc generates.
func insertSQL(table, key string) string {
	return "-- name: Insert :exec\nINSERT INTO " + table + " (item) VALUES ('" + hexKey(key) + "')\n"
}

// sqlcDBTX is the interface that sqlc's code needs.
type sqlcDBTX interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func sqlTx(ctx context.Context, h *backstop.Tx) tx {
	return tx{
		handle: h,
		insert: func(table, key string) error {
			_, err := sqlcDBTX(h).ExecContext(ctx, insertSQL(table, key))
			return err
		},
		nested: func(fn func(tx) error) error {
			return h.Nested(ctx, func(h *backstop.Tx) error { return fn(sqlTx(ctx, h)) })
		},
	}
}

func sqlClient(s *shop, db *sql.DB) client {
	ctx := s.t.Context()
	return client{
		db: db,
		managed: func(fn func(tx) error) error {
			return backstop.InTx(ctx, db, func(h *backstop.Tx) error { return fn(sqlTx(ctx, h)) })
		},
		own: func(fn func(tx) error) error {
			begun, err := db.BeginTx(ctx, nil)
			must(s.t, err)
			defer begun.Rollback()
			if err := fn(sqlTx(ctx, backstop.Join(begun))); err != nil {
				return err
			}
			return begun.Commit()
		},
		handle: func(c *consumer.Consumer, sub consumer.Subscription[string], fn handler) error {
			return consumer.HandleTx(c, sub, func(ctx context.Context, h *backstop.Tx, d consumer.Delivery[string]) error {
				return fn(sqlTx(ctx, h), d)
			})
		},
	}
}

func pgxTx(ctx context.Context, p pgx.Tx) tx {
	return tx{
		handle: backstoppgx.Join(p),
		insert: func(table, key string) error {
			_, err := p.Exec(ctx, insertSQL(table, key))
			return err
		},
		nested: func(fn func(tx) error) error {
			return pgx.BeginFunc(ctx, p, func(p pgx.Tx) error { return fn(pgxTx(ctx, p)) })
		},
	}
}

// pgxClient has one pool of two connections for everything.
func pgxClient(s *shop) client {
	ctx := s.t.Context()
	pool, err := pgxpool.New(context.Background(), s.DatabaseURL+"&pool_max_conns=2")
	must(s.t, err)
	s.t.Cleanup(pool.Close)
	db := stdlib.OpenDBFromPool(pool)
	s.t.Cleanup(func() { _ = db.Close() })
	return client{
		db: db,
		managed: func(fn func(tx) error) error {
			return backstoppgx.InTx(ctx, pool, func(p pgx.Tx) error { return fn(pgxTx(ctx, p)) })
		},
		own: func(fn func(tx) error) error {
			return pgx.BeginFunc(ctx, pool, func(p pgx.Tx) error { return fn(pgxTx(ctx, p)) })
		},
		handle: func(c *consumer.Consumer, sub consumer.Subscription[string], fn handler) error {
			return backstoppgx.HandleTx(c, pool, sub, func(ctx context.Context, p pgx.Tx, d consumer.Delivery[string]) error {
				return fn(pgxTx(ctx, p), d)
			})
		},
	}
}

func gormTx(g *gorm.DB, prepared bool) tx {
	// GORM cannot set a savepoint on MySQL in a session that was made a prepared one twice.
	_, already := g.Statement.ConnPool.(*gorm.PreparedStmtTX)
	session := g.Session(&gorm.Session{PrepareStmt: prepared && !already})
	return tx{
		handle: backstopgorm.Join(session),
		insert: func(table, key string) error {
			if err := session.Table(table).Create(&row{Item: hexKey(key)}).Error; err != nil {
				return err
			}
			// With dbresolver, a read outside the transaction would not find the row.
			return session.Table(table).Where("item = ?", hexKey(key)).Take(&row{}).Error
		},
		nested: func(fn func(tx) error) error {
			return session.Transaction(func(g *gorm.DB) error { return fn(gormTx(g, prepared)) })
		},
	}
}

func openGORM(s *shop, everything bool) *gorm.DB {
	s.t.Helper()
	dialector := func() gorm.Dialector {
		if s.mysql {
			return gormmysql.New(gormmysql.Config{Conn: s.open("mysql", s.DatabaseURL)})
		}
		return postgres.New(postgres.Config{Conn: s.open("pgx", s.DatabaseURL)})
	}
	orm, err := gorm.Open(dialector(), &gorm.Config{PrepareStmt: everything, Logger: logger.Discard})
	must(s.t, err)
	if everything {
		must(s.t, orm.Use(dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{dialector()}})))
	}
	return orm
}

func gormClient(everything bool) func(*shop) client {
	return func(s *shop) client {
		orm := openGORM(s, everything)
		db, err := orm.DB()
		must(s.t, err)
		return client{
			db: db,
			managed: func(fn func(tx) error) error {
				return backstopgorm.InTx(s.t.Context(), orm, func(g *gorm.DB) error { return fn(gormTx(g, everything)) })
			},
			own: func(fn func(tx) error) error {
				return orm.Transaction(func(g *gorm.DB) error { return fn(gormTx(g, everything)) })
			},
			handle: func(c *consumer.Consumer, sub consumer.Subscription[string], fn handler) error {
				return backstopgorm.HandleTx(c, orm, sub, func(_ context.Context, g *gorm.DB, d consumer.Delivery[string]) error {
					return fn(gormTx(g, everything), d)
				})
			},
		}
	}
}

func bunTx(ctx context.Context, b bun.Tx, h *backstop.Tx) tx {
	return tx{
		handle: h,
		insert: func(table, key string) error {
			_, err := b.NewInsert().Model(&row{Item: hexKey(key)}).ModelTableExpr(table).Exec(ctx)
			return err
		},
		nested: func(fn func(tx) error) error {
			return b.RunInTx(ctx, nil, func(ctx context.Context, b bun.Tx) error { return fn(bunTx(ctx, b, h)) })
		},
	}
}

func bunClient(s *shop) client {
	var dialect schema.Dialect = pgdialect.New()
	if s.mysql {
		dialect = mysqldialect.New()
	}
	ctx, db := s.t.Context(), bun.NewDB(s.DB, dialect)
	return client{
		db: s.DB,
		managed: func(fn func(tx) error) error {
			b, err := db.BeginTx(ctx, nil)
			must(s.t, err)
			return backstop.RunTx(ctx, b.Tx, func(h *backstop.Tx) error { return fn(bunTx(ctx, b, h)) })
		},
		own: func(fn func(tx) error) error {
			return db.RunInTx(ctx, nil, func(ctx context.Context, b bun.Tx) error { return fn(bunTx(ctx, b, backstop.Join(b.Tx))) })
		},
		handle: func(c *consumer.Consumer, sub consumer.Subscription[string], fn handler) error {
			return consumer.HandleTx(c, sub, func(ctx context.Context, h *backstop.Tx, d consumer.Delivery[string]) error {
				t := sqlTx(ctx, h)
				t.insert = func(table, key string) error {
					_, err := db.NewInsert().Conn(h).Model(&row{Item: hexKey(key)}).ModelTableExpr(table).Exec(ctx)
					return err
				}
				return fn(t, d)
			})
		},
	}
}

// eachPair runs test for every pair, in parallel.
func eachPair(t *testing.T, test func(*testing.T, pair)) {
	t.Parallel()
	for _, p := range pairs {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}
