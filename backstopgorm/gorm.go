// Package backstopgorm sends and handles messages in the transactions of GORM, on PostgreSQL, MySQL or MariaDB.
//
// The DB in the Config of the upstream and the consumer is the one that [gorm.DB.DB] returns. With dbresolver, that
// must be the primary, and a loader must read with the clause dbresolver.Write.
package backstopgorm

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/bizdb"
)

// InTx is [backstop.InTx] for GORM, and replaces [gorm.DB.Transaction]. It takes at most one opts. To send in fn, pass
// tx to [Join].
//
// Only InTx commits tx, so tx.Commit sets an error. tx.Transaction makes a savepoint, as usual. So does InTx if db is
// already in a transaction.
func InTx(ctx context.Context, db *gorm.DB, fn func(tx *gorm.DB) error, opts ...*sql.TxOptions) error {
	if len(opts) > 1 {
		return errors.New("backstopgorm.InTx takes at most one TxOptions")
	}
	if db.Error != nil {
		return db.Error
	}
	if _, inTransaction := db.Statement.ConnPool.(gorm.TxCommitter); inTransaction {
		return db.WithContext(ctx).Transaction(fn)
	}
	pool, err := db.DB()
	if err != nil {
		return fmt.Errorf("backstopgorm.InTx needs a gorm.DB that has a *sql.DB: %w", err)
	}
	return bizdb.Begin(ctx, pool, append(opts, nil)[0], func(tx *bizdb.Tx) error {
		return fn(session(ctx, db, (*backstop.Tx)(tx)))
	})
}

// Join returns the handle for sending in tx, whoever began it. In a transaction of [InTx] or [HandleTx], a send can be
// guarded. In any other transaction it is stored, as with [backstop.Join]. That includes the transaction that GORM
// passes to a hook such as AfterCreate.
//
// If tx is not in a transaction, SendTx returns an error.
func Join(tx *gorm.DB) *backstop.Tx {
	var pool gorm.ConnPool
	if tx != nil && tx.Statement != nil {
		pool = tx.Statement.ConnPool
	}
	return join(pool)
}

func join(pool gorm.ConnPool) *backstop.Tx {
	switch pool := pool.(type) {
	case *managedTx:
		return pool.Tx
	case *backstop.Tx:
		return pool
	case *gorm.PreparedStmtTX:
		return join(pool.Tx)
	case *sql.Tx: // nil if Begin has failed
		return backstop.Join(pool)
	case gorm.Tx:
		return (*backstop.Tx)(bizdb.Join(pool))
	}
	return (*backstop.Tx)(bizdb.Invalid(fmt.Errorf("the gorm.DB that was passed to backstopgorm.Join is not in a "+
		"transaction (its ConnPool is %T); pass the one that InTx, Transaction or Begin gives you", pool)))
}

// HandleTx is [consumer.HandleTx] for GORM. The handler gets a session of db that runs in the inbox's transaction, on
// the consumer's DB.
func HandleTx[T any](c *consumer.Consumer, db *gorm.DB, sub consumer.Subscription[T],
	handler func(context.Context, *gorm.DB, consumer.Delivery[T]) error,
) error {
	if db == nil || handler == nil {
		return errors.New("backstopgorm.HandleTx needs a gorm.DB and a handler")
	}
	return consumer.HandleTx(c, sub, func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[T]) error {
		return handler(ctx, session(ctx, db, tx), d)
	})
}

// session returns a session of db that runs its statements in tx.
func session(ctx context.Context, db *gorm.DB, tx *backstop.Tx) *gorm.DB {
	s := db.WithContext(ctx) // this copies the Statement
	s.Statement.ConnPool = &managedTx{Tx: tx, db: db}
	return s
}

// managedTx is a transaction that Backstop commits, as GORM's connection pool.
type managedTx struct {
	*backstop.Tx
	db *gorm.DB
}

// GetDBConn lets [gorm.DB.DB] work in the transaction.
func (tx *managedTx) GetDBConn() (*sql.DB, error) { return tx.db.DB() }
