package upstream_test

import (
	"context"
	"errors"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

var errUndo = errors.New("undo")

// gormSetup is one way in which a team may have configured GORM.
type gormSetup struct {
	name                                   string
	resolver, prepareAlways, prepareInside bool
}

var gormSetups = []gormSetup{
	{name: "plain"},
	{name: "resolver", resolver: true},
	{name: "prepared-session", prepareInside: true},
	{name: "prepared-always", prepareAlways: true},
	{name: "everything", resolver: true, prepareAlways: true, prepareInside: true},
}

// open returns a function that uses the Tx as a connection pool, as programs without backstopgorm do.
func (g gormSetup) open(s *shop) func(context.Context, *backstop.Tx) *gorm.DB {
	s.t.Helper()
	dialector := func() gorm.Dialector { return postgres.New(postgres.Config{Conn: s.pgx}) }
	orm, err := gorm.Open(dialector(), &gorm.Config{PrepareStmt: g.prepareAlways, Logger: logger.Discard})
	must(s.t, err)
	if g.resolver {
		must(s.t, orm.Use(dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{dialector()}})))
	}
	return func(ctx context.Context, tx *backstop.Tx) *gorm.DB {
		session := orm.WithContext(ctx)
		session.Statement.ConnPool = tx
		return session.Session(&gorm.Session{PrepareStmt: g.prepareInside})
	}
}

func createRow(session *gorm.DB, table, key string) error {
	return session.Table(table).Create(&struct {
		Key   string
		Cents int
	}{key, 250}).Error
}

func TestGORMReadsAndWritesInsideTheTransactionHoweverItIsConfigured(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	ctx, p := t.Context(), s.replica(guarded, upstream.Config{})
	var committed []string
	for _, setup := range gormSetups {
		join := setup.open(s)
		pay := func(key string, then func(*gorm.DB, *backstop.Tx) error) error {
			return backstop.InTx(ctx, s.pgx, func(tx *backstop.Tx) error {
				session := join(ctx, tx)
				must(t, createRow(session, "orders", key))
				var seen int64
				if must(t, session.Table("orders").Where("key = ?", key).Count(&seen).Error); seen != 1 {
					t.Errorf("%s: the transaction does not see its own row", key)
				}
				must(t, p.paid.SendTx(ctx, tx, order(key)))
				return then(session, tx)
			})
		}
		expectError(t, pay(setup.name+"-failed", func(*gorm.DB, *backstop.Tx) error { return errUndo }), "undo")
		expectError(t, pay(setup.name+"-commit", func(g *gorm.DB, _ *backstop.Tx) error { return g.Commit().Error }), "only Backstop commits")
		expectError(t, pay(setup.name+"-rollback", func(g *gorm.DB, _ *backstop.Tx) error { return g.Rollback().Error }), "Rollback was called")

		// GORM turns a transaction inside a transaction into a savepoint.
		must(t, pay(setup.name, func(g *gorm.DB, _ *backstop.Tx) error {
			expectError(t, g.Transaction(func(g *gorm.DB) error {
				return errors.Join(createRow(g, "orders", setup.name+"-nested"), errUndo)
			}), "undo")
			return nil
		}))
		committed = append(committed, setup.name)
	}
	s.expect(`SELECT key FROM orders`, committed...)
	s.startBilling()
	s.WaitUntilSettled()
	s.expectBilled(committed...)
}

func TestGORMWriteOfAFailedHandlerIsRolledBackHoweverGORMIsConfigured(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	var keys []string
	joins := map[string]func(context.Context, *backstop.Tx) *gorm.DB{}
	for _, setup := range gormSetups {
		keys, joins[setup.name] = append(keys, setup.name), setup.open(s)
	}
	must(t, s.replica(stored, upstream.Config{}).pay(t.Context(), keys...))

	c, err := consumer.New(consumer.Config{BrokerURL: s.BrokerURL, DB: s.pgx, Log: s.Log})
	must(t, err)
	must(t, consumer.HandleTx(c, consumer.Subscription[Order]{Topic: s.topic, Group: "billing"},
		func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[Order]) error {
			session := joins[d.Key](ctx, tx)
			err := createRow(session, "invoices", d.Key)
			switch {
			case err != nil || d.Attempt > 0:
				return err
			case d.Key == "plain":
				return session.Rollback().Error
			}
			return errUndo
		}))
	s.Go(c.Run)
	s.expectBilled(keys...)
}
