package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/upstream"
)

const (
	// A transaction has 1 to maxBasket orders. At most maxSales transactions run at a time.
	maxBasket = 9
	maxSales  = 8
	// saleTimeout limits a transaction, in both the client and the database.
	saleTimeout = 10 * time.Second
	maxDelay    = 8 * time.Second
)

var errRollBack = errors.New("rolled back on purpose")

// shop is the upstream, and generates its own load. It does not list its keys, so reconciling cannot hide a
// lost check.
type shop struct {
	db                      businessDB
	drivers                 []driver
	loaded, stored, shipped *upstream.Topic[order]
}

// sale is one transaction.
type sale struct {
	orders    []order
	way       string
	driver    driver
	notBefore time.Time
	// holdOpen is the time to wait between the send and the end of the transaction.
	holdOpen time.Duration
	rollBack bool
}

func runShop(ctx context.Context, r role, db businessDB, drivers []driver) error {
	up, err := upstream.New(upstream.Config{
		BrokerURL: r.BrokerURL, DB: db.DB, Token: r.Token,
		Outbox: upstream.OutboxConfig{SweepEvery: sweepEvery, Retention: r.OutboxRetention},
	})
	if err != nil {
		return err
	}
	s := &shop{db: db, drivers: drivers}
	if s.loaded, err = upstream.NewTopic(up, upstream.TopicConfig[order]{Name: loadedTopic, Load: s.load}); err != nil {
		return err
	}
	if s.stored, err = upstream.NewTopic(up, upstream.TopicConfig[order]{Name: storedTopic}); err != nil {
		return err
	}
	if s.shipped, err = upstream.NewTopic(up, upstream.TopicConfig[order]{Name: shippedTopic}); err != nil {
		return err
	}

	selling, stop := context.WithCancel(ctx)
	defer stop()
	var sales sync.WaitGroup
	sales.Go(func() { s.sell(selling, r) })

	mux := http.NewServeMux()
	mux.Handle(up.ResendHandler())
	mux.HandleFunc("POST /close", func(http.ResponseWriter, *http.Request) {
		stop()
		sales.Wait()
	})
	if err := listen(mux, up.Ready); err != nil {
		return err
	}
	return up.Run(ctx)
}

// sell takes orders at the role's rate until ctx ends, and finishes the orders in progress.
func (s *shop) sell(ctx context.Context, r role) {
	var (
		random  = rand.New(rand.NewPCG(r.Seed, 0))
		limiter = rate.NewLimiter(rate.Limit(r.Rate), maxBasket+int(r.Rate))
		free    = semaphore.NewWeighted(maxSales)
		running sync.WaitGroup
		failed  atomic.Int64
		logging = rate.Sometimes{Interval: time.Second}
	)
	defer running.Wait()
	for taken := 0; ; {
		size := 1 + random.IntN(maxBasket)
		if limiter.WaitN(ctx, size) != nil || free.Acquire(ctx, 1) != nil {
			return
		}
		next := newSale(random)
		next.driver = pick(random, s.drivers)
		if next.way == bySQL && r.NoSQLSends {
			next.way = stored
		}
		for range size {
			taken++
			next.orders = append(next.orders, order{ID: fmt.Sprintf("%s-%07d", r.Life, taken), Trouble: newTrouble(random)})
		}
		running.Go(func() {
			defer free.Release(1)
			if err := s.runSale(context.WithoutCancel(ctx), next); err != nil {
				total := failed.Add(1)
				logging.Do(func() { slog.Warn("sale failed", "error", err, "failures", total) })
			}
		})
	}
}

func newSale(random *rand.Rand) sale {
	s := sale{way: guarded, rollBack: random.IntN(20) == 0}
	switch n := random.IntN(100); {
	case n < 10:
		s.way = stored
	case n < 20:
		s.way = joined
	case n < 30:
		s.way, s.notBefore = delayed, time.Now().Add(time.Duration(random.Int64N(int64(maxDelay))))
	case n < 50:
		s.way = ordered
	case n >= 85:
		s.way = bySQL
	}
	if random.IntN(200) == 0 { // make the case come due while the transaction is still open
		s.holdOpen = checkAfter + grace + 2*time.Second
	}
	return s
}

func newTrouble(random *rand.Rand) trouble {
	switch n := random.IntN(1000); {
	case n < 10:
		return flaky
	case n < 15:
		return failsOnce
	case n < 17:
		return failsTwice
	case n < 19:
		return postpones
	case n < 20:
		return panics
	}
	return troubleFree
}

// runSale runs a sale's transaction and does not retry it. A failed transaction may still have committed; only
// the orders table shows whether it did.
func (s *shop) runSale(ctx context.Context, sale sale) error {
	ctx, cancel := context.WithTimeout(ctx, saleTimeout)
	defer cancel()
	if sale.way == ordered {
		return s.runEvents(ctx, sale)
	}
	var (
		ids, rows []any
		msgs      []backstop.Message[order]
	)
	for _, o := range sale.orders {
		ids = append(ids, o.ID)
		// The order's timestamp includes holdOpen, so that this wait does not count as a slow recovery.
		rows = append(rows, o.ID, string(o.Trouble), time.Now().Add(sale.holdOpen), sale.way,
			sql.NullTime{Time: sale.notBefore, Valid: sale.way == delayed}, sale.driver.name)
		msgs = append(msgs, backstop.Message[order]{Key: o.ID, Body: o, NotBefore: sale.notBefore})
	}
	topic, inTx := s.loaded, sale.driver.inTx
	switch sale.way {
	case stored:
		topic = s.stored
	case joined:
		topic, inTx = s.stored, sale.driver.inOwnTx
	}
	send := func(tx transaction) error { return topic.SendTx(ctx, tx.Tx, msgs...) }
	if sale.way == bySQL {
		inTx, send = sale.driver.inOwnTx, func(tx transaction) error { return s.db.sendBySQL(tx, sale.orders) }
	}
	err := inTx(ctx, func(tx transaction) error {
		insert := `INSERT INTO orders (id, trouble, at, way, not_before, driver) VALUES ` + repeated(`(?, ?, ?, ?, ?, ?)`, len(ids))
		if err := tx.exec(insert, rows...); err != nil {
			return err
		}
		if err := send(tx); err != nil {
			return err
		}
		time.Sleep(sale.holdOpen)
		if sale.rollBack {
			return errRollBack
		}
		return nil
	})
	if errors.Is(err, errRollBack) {
		_, err = s.db.ExecContext(ctx, s.db.sql(`INSERT INTO rollbacks (id) VALUES `+repeated(`(?)`, len(ids))), ids...)
	}
	return err
}

func (s *shop) load(ctx context.Context, keys []string) ([]backstop.Message[order], error) {
	var (
		found []backstop.Message[order]
		ids   []any
	)
	for _, key := range keys {
		ids = append(ids, key)
	}
	err := s.db.each(ctx, `SELECT id, trouble FROM orders WHERE id IN (`+repeated(`?`, len(ids))+`)`, ids, func(rows *sql.Rows) error {
		var o order
		err := rows.Scan(&o.ID, &o.Trouble)
		found = append(found, backstop.Message[order]{Key: o.ID, Body: o})
		return err
	})
	return found, err
}
