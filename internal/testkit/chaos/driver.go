package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstopgorm"
	"github.com/backstopmq/backstop/backstoppgx"
	"github.com/backstopmq/backstop/consumer"
)

// The names of the drivers.
const (
	withSQL  = "database/sql"
	withGORM = "GORM"
	withPgx  = "pgx"
)

// driver is one of the libraries in which the shop and the groups write their transactions.
type driver struct {
	name string
	// Backstop commits the transaction of inTx, and the library commits that of inOwnTx.
	inTx, inOwnTx runner
	handleTx      func(*consumer.Consumer, consumer.Subscription[order], handler) error
}

type (
	runner  func(context.Context, func(transaction) error) error
	handler func(context.Context, transaction, consumer.Delivery[order]) error
)

// transaction is a transaction of any driver. Its statements have the form that [businessDB.sql] takes.
type transaction struct {
	*backstop.Tx
	exec     func(statement string, args ...any) error
	queryRow func(query string, args ...any) pgx.Row
}

// drivers returns the drivers that work on db. pool is nil on MySQL.
func drivers(db businessDB, pool *pgxpool.Pool) ([]driver, error) {
	dialect := gormmysql.New(gormmysql.Config{Conn: db.DB, SkipInitializeWithVersion: true})
	if !db.mysql {
		dialect = gormpostgres.New(gormpostgres.Config{Conn: db.DB})
	}
	// A process may start while its database is down.
	orm, err := gorm.Open(dialect, &gorm.Config{DisableAutomaticPing: true, Logger: logger.Discard})
	if err != nil {
		return nil, fmt.Errorf("open GORM: %w", err)
	}
	all := []driver{sqlDriver(db), gormDriver(db, orm)}
	if pool != nil {
		all = append(all, pgxDriver(db, pool))
	}
	return all, nil
}

func sqlDriver(db businessDB) driver {
	wrap := func(ctx context.Context, tx *backstop.Tx) transaction {
		return transaction{
			Tx: tx,
			exec: func(statement string, args ...any) error {
				_, err := tx.ExecContext(ctx, db.sql(statement), args...)
				return err
			},
			queryRow: func(query string, args ...any) pgx.Row { return tx.QueryRowContext(ctx, db.sql(query), args...) },
		}
	}
	return driver{
		name: withSQL,
		inTx: func(ctx context.Context, fn func(transaction) error) error {
			return backstop.InTx(ctx, db.DB, func(tx *backstop.Tx) error { return fn(wrap(ctx, tx)) })
		},
		inOwnTx: func(ctx context.Context, fn func(transaction) error) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if err := fn(wrap(ctx, backstop.Join(tx))); err != nil {
				return err
			}
			return tx.Commit()
		},
		handleTx: func(c *consumer.Consumer, sub consumer.Subscription[order], h handler) error {
			return consumer.HandleTx(c, sub, func(ctx context.Context, tx *backstop.Tx, d consumer.Delivery[order]) error {
				return h(ctx, wrap(ctx, tx), d)
			})
		},
	}
}

func gormDriver(db businessDB, orm *gorm.DB) driver {
	wrap := func(tx *gorm.DB) transaction {
		return transaction{
			Tx:       backstopgorm.Join(tx),
			exec:     func(statement string, args ...any) error { return tx.Exec(db.words(statement), args...).Error },
			queryRow: func(query string, args ...any) pgx.Row { return gormRow{tx.Raw(db.words(query), args...)} },
		}
	}
	return driver{
		name: withGORM,
		inTx: func(ctx context.Context, fn func(transaction) error) error {
			return backstopgorm.InTx(ctx, orm, func(tx *gorm.DB) error { return fn(wrap(tx)) })
		},
		inOwnTx: func(ctx context.Context, fn func(transaction) error) error {
			return orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return fn(wrap(tx)) })
		},
		handleTx: func(c *consumer.Consumer, sub consumer.Subscription[order], h handler) error {
			return backstopgorm.HandleTx(c, orm, sub, func(ctx context.Context, tx *gorm.DB, d consumer.Delivery[order]) error {
				return h(ctx, wrap(tx), d)
			})
		},
	}
}

// gormRow is a query's first row. GORM's own Row is nil after an error.
type gormRow struct{ query *gorm.DB }

func (r gormRow) Scan(into ...any) error {
	rows, err := r.query.Rows()
	if err != nil {
		return err
	}
	defer rows.Close()
	if !rows.Next() {
		return errors.Join(sql.ErrNoRows, rows.Err())
	}
	return rows.Scan(into...)
}

func pgxDriver(db businessDB, pool *pgxpool.Pool) driver {
	wrap := func(ctx context.Context, tx pgx.Tx) transaction {
		return transaction{
			Tx: backstoppgx.Join(tx),
			exec: func(statement string, args ...any) error {
				_, err := tx.Exec(ctx, db.sql(statement), args...)
				return err
			},
			queryRow: func(query string, args ...any) pgx.Row { return tx.QueryRow(ctx, db.sql(query), args...) },
		}
	}
	return driver{
		name: withPgx,
		inTx: func(ctx context.Context, fn func(transaction) error) error {
			return backstoppgx.InTx(ctx, pool, func(tx pgx.Tx) error { return fn(wrap(ctx, tx)) })
		},
		inOwnTx: func(ctx context.Context, fn func(transaction) error) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return fn(wrap(ctx, tx)) })
		},
		handleTx: func(c *consumer.Consumer, sub consumer.Subscription[order], h handler) error {
			return backstoppgx.HandleTx(c, pool, sub, func(ctx context.Context, tx pgx.Tx, d consumer.Delivery[order]) error {
				return h(ctx, wrap(ctx, tx), d)
			})
		},
	}
}
