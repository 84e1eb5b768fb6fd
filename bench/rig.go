package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

const (
	group = "billing"
	// prefetch is that of the baselines' consumer. Backstop's consumer has its default.
	prefetch = 512
	// spareConns are added to the one connection for each sender.
	spareConns = 8
	// checkAfter is short because the measured time includes waiting for the last check. It must still be long
	// enough for the receipt to arrive first, or every check would open a case.
	checkAfter = 250 * time.Millisecond
)

// contender is one way to deliver a message for each committed order.
type contender struct {
	send func(context.Context, order) error
	// settle returns when the bookkeeping is done. All orders have been handled by then.
	settle func(context.Context) error
	// verify, unless nil, runs after the clock has stopped.
	verify func(context.Context) error
}

type namedContender struct {
	name  string
	start func(*rig) (contender, error)
}

var contenders = []namedContender{
	{"limit", startLimit},
	{"after-commit", afterCommit.start},
	{"guarded", guarded.start},
	{"guarded-pgx", guardedPgx.start},
	{"stored", stored.start},
	{"joined", joined.start},
	{"after-commit-packed", afterCommit.start},
	{"guarded-packed", guarded.start},
	{"sql", startSQL},
	{"sql-packed", startSQL},
	{"sql-http", startSQL},
	{"outbox", startOutbox},
	{"river", startRiver},
	{"watermill", startWatermill},
	{unordered, startOrdering},
	{ordered, startOrdering},
	{orderedStuck, startOrdering},
}

func contenderNames() (names []string) {
	for _, c := range contenders {
		names = append(names, c.name)
	}
	return names
}

// rig is the setup that all contenders share: new business tables, and the queue that Backstop would declare.
type rig struct {
	trial
	// ctx ends when the rig closes or one of its workers fails.
	ctx     context.Context
	workers *errgroup.Group
	stop    func()
	undo    []func() error

	log        *slog.Logger
	load       *load
	db         *sql.DB
	consumerDB *sql.DB // nil unless the workload has an inbox
	dialer     *broker.Dialer
	publishers *broker.Publishers
	topic      string
}

func newRig(ctx context.Context, t trial) (r *rig, err error) {
	r = &rig{trial: t, load: newLoad(t.Workload), topic: t.ID + ".paid"}
	r.log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	ctx, r.stop = context.WithCancel(ctx)
	r.workers, r.ctx = errgroup.WithContext(ctx)
	open := r.openBusiness
	if t.Workload.MySQL {
		open = r.openMySQL
	}
	if err := open(); err != nil {
		return nil, err
	}
	r.db.SetMaxOpenConns(r.Workload.Senders + spareConns)
	r.db.SetMaxIdleConns(r.Workload.Senders + spareConns)
	if t.Workload.Inbox {
		if err := r.openConsumerDB(); err != nil {
			return nil, err
		}
	}
	return r, r.openBroker()
}

func (r *rig) openBusiness() (err error) {
	r.BusinessURL += "&search_path=" + r.ID
	if r.db, err = sql.Open("pgx", r.BusinessURL); err != nil {
		return err
	}
	r.onClose(func() error { return errors.Join(dropSchema(r.db, r.ID), r.db.Close()) })
	_, err = r.db.ExecContext(r.ctx, `CREATE SCHEMA `+r.ID+`;`+businessTables)
	return err
}

// openPgx returns a pool of native pgx on the business database, as large as that of database/sql.
func (r *rig) openPgx() (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(r.BusinessURL)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = int32(r.Workload.Senders + spareConns)
	pool, err := pgxpool.NewWithConfig(r.ctx, cfg)
	if err != nil {
		return nil, err
	}
	r.onClose(func() error {
		pool.Close()
		return nil
	})
	return pool, nil
}

// dropSchema ends with a checkpoint, so that no run is slowed by the writes of the previous run.
func dropSchema(db *sql.DB, name string) error {
	_, dropped := db.Exec(`DROP SCHEMA IF EXISTS ` + name + ` CASCADE`)
	_, err := db.Exec(`CHECKPOINT`)
	return cmp.Or(dropped, err)
}

func (r *rig) openBroker() (err error) {
	if r.dialer, err = broker.NewDialer(r.BrokerURL, nil); err != nil {
		return err
	}
	link := r.dialer.Link("bench")
	l := itopology.Of(msgdb.NewTopics(r.spec()))[0]
	r.onClose(func() error {
		defer link.Close()
		return l.Remove(context.Background(), link)
	})
	r.publishers = r.dialer.Publishers("bench", r.log)
	stop := r.publishers.Start()
	r.onClose(func() error {
		stop(0)
		return nil
	})
	_, err = l.Declare(r.ctx, link)
	return err
}

func (r *rig) spec(upstreams ...topology.Upstream) topology.Spec {
	t := topology.Topic{Name: r.topic, CheckAfter: checkAfter, Groups: []topology.Group{{Name: group}}}
	t.Pack = strings.HasSuffix(r.Contender, "-packed")
	if r.Workload.Sustained {
		t.CheckAfter = 0 // the default
	}
	if slices.Contains(orderingContenders, r.Contender) {
		t.CheckAfter = orderingCheckAfter
	}
	for _, u := range upstreams {
		t.Upstream = u.Name
	}
	return topology.Spec{Upstreams: upstreams, Topics: []topology.Topic{t}}.WithDefaults()
}

func (r *rig) queue() string { return wire.GroupQueue(r.topic, group) }

// start runs a worker until the rig closes.
func (r *rig) start(worker func(context.Context) error) {
	r.workers.Go(func() error {
		if err := worker(r.ctx); r.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

func (r *rig) onClose(undo func() error) { r.undo = append(r.undo, undo) }

func (r *rig) close() error {
	r.stop()
	err := r.workers.Wait()
	for _, undo := range slices.Backward(r.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// commit runs an order's transaction on database/sql.
func (r *rig) commit(ctx context.Context, o order, emit func(*sql.Tx) error) error {
	tx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := write(ctx, r.Workload, o, tx.ExecContext, func() error { return emit(tx) }); err != nil {
		return err
	}
	return tx.Commit()
}

// commitAlone runs an order's transaction with no message in it, unless the workload has no transactions.
func (r *rig) commitAlone(ctx context.Context, o order) error {
	if r.Workload.NoDB {
		return nil
	}
	return r.commit(ctx, o, func(*sql.Tx) error { return nil })
}

// untilTrue waits until a query returns true.
func untilTrue(ctx context.Context, db *sql.DB, query string, args ...any) error {
	return until(ctx, func() (yes bool, err error) {
		err = db.QueryRowContext(ctx, query, args...).Scan(&yes)
		return yes, err
	})
}
