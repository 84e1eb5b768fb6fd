//go:build slow

// Command shop is the user's service in the upgrade test. The test builds this source against the first release and
// against today's library, so it may use only the first release's public API.
//
//	shop NAME DOMAIN send
//	shop NAME DOMAIN GROUP
//
// It writes its NAME into every row, so that the test can see which process did the work.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/uptrace/bun/driver/pgdriver"
)

type shop struct {
	name, domain, brokerURL string
	db                      *sql.DB
}

// order is a message's body.
type order struct {
	Cents int `json:"cents"`
	// Trouble is how the handlers fail at first, if they do.
	Trouble string `json:"trouble"`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	s := &shop{
		name: os.Args[1], domain: os.Args[2], brokerURL: os.Getenv("BACKSTOP_AMQP_URL"),
		db: sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(os.Getenv("SHOP_DATABASE_URL")), pgdriver.WithReadTimeout(0))),
	}
	s.db.SetMaxOpenConns(4)
	s.db.SetMaxIdleConns(4)
	var err error
	if role := os.Args[3]; role == "send" {
		err = s.send(ctx)
	} else {
		err = s.consume(ctx, role)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// announce prints the line for which the test waits, as soon as ready returns nil.
func announce(ready func() error) {
	for ready() != nil {
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Println("msg=ready")
}
