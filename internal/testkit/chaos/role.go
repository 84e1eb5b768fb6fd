package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// roleVariable holds a [role] as JSON.
const roleVariable = "BACKSTOP_CHAOS_ROLE"

const (
	shopRole  = "shop"
	serveRole = "serve"

	// The first topic has a loader and packs, and the others have neither. The third has only ordered events.
	loadedTopic  = "orders.paid"
	storedTopic  = "orders.booked"
	shippedTopic = "orders.shipped"
)

var (
	topics = []string{loadedTopic, storedTopic, shippedTopic}
	// Each group is also a role, and has a table with the same name.
	groups = []string{"billing", "shipping"}
)

// The ways in which an order is sent.
const (
	guarded = "guarded"
	stored  = "stored"
	delayed = "delayed"
	joined  = "joined"  // stored, in a transaction that the shop commits
	ordered = "ordered" // with an ordering key
)

// trouble is the way in which an order makes its handlers fail.
type trouble string

const (
	flaky       trouble = "flaky"       // half of all tries fail
	panics      trouble = "panics"      // until it is resent
	failsOnce   trouble = "fails once"  // until it is resent
	failsTwice  trouble = "fails twice" // until the job for stuck cases resends it
	postpones   trouble = "postpones"   // until shortly after its first send
	troubleFree trouble = ""
)

// order is the body of a message.
type order struct {
	ID      string  `json:"id"`
	Trouble trouble `json:"trouble"`
}

// role is the configuration of a shop or consumer process. Both use only Backstop's public API.
type role struct {
	Role string
	// Life identifies this start of this replica.
	Life                   string
	BrokerURL, DatabaseURL string
	Token                  string
	Seed                   uint64
	Rate                   float64
	NoInbox, NoOrdering    bool
	NoSQLSends             bool
	// OnePool makes database/sql borrow its connections from the pool of pgx.
	OnePool bool
	// Zero means the default retention.
	InboxRetention, OutboxRetention time.Duration
}

// playRole returns at once unless this process was started in a role. A role runs until it is killed.
func playRole() {
	text := os.Getenv(roleVariable)
	if text == "" {
		return
	}
	slog.Error("ended", "error", play(context.Background(), text))
	os.Exit(1)
}

func play(ctx context.Context, text string) error {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	var r role
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return fmt.Errorf("read %s: %w", roleVariable, err)
	}
	var idle time.Duration
	if r.Role == shopRole { // it is the sender's job to limit its own transactions
		idle = saleTimeout
	}
	db, err := openBusiness(r.DatabaseURL, idle)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(16)
	if r.Role == partnerRole {
		return runPartner(r, db)
	}
	var pool *pgxpool.Pool
	if !db.mysql {
		if pool, err = pgxpool.New(ctx, db.url+"&pool_max_conns=32"); err != nil {
			return err
		}
		if r.OnePool {
			db.DB = stdlib.OpenDBFromPool(pool)
		}
	}
	all, err := drivers(db, pool)
	if err != nil {
		return err
	}
	if r.Role == shopRole {
		return runShop(ctx, r, db, all)
	}
	return runGroup(ctx, r, db, all)
}

// listen serves mux and /readyz, and logs its address as "backstop serve" does.
func listen(mux *http.ServeMux, ready func() error) error {
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	slog.Info("listening", "address", listener.Addr().String())
	go func() { _ = http.Serve(listener, mux) }() // it ends with the process
	return nil
}
