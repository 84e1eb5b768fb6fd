package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/backstopmq/backstop/internal/cli/bizurl"
	imsgdb "github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/relay"
	"github.com/backstopmq/backstop/upstream"
)

// startSQL sends with the one statement that any language can use. The code of "backstop serve" publishes the rows,
// on its own connections, and nothing tells it of a commit.
func startSQL(r *rig) (contender, error) {
	address, statement := r.BusinessURL, `SELECT backstop_send($1, $2, $3)`
	if r.Workload.MySQL {
		cfg, err := mysql.ParseDSN(r.MySQLDSN)
		if err != nil {
			return contender{}, err
		}
		cfg.DBName = r.ID
		address, statement = cfg.FormatDSN(), "INSERT INTO backstop_outbox (topic, `key`, body) VALUES (?, ?, ?)"
	}
	if err := upstream.Migrate(r.ctx, r.db); err != nil {
		return contender{}, err
	}
	b, err := r.openMessageDB()
	if err != nil {
		return contender{}, err
	}
	if err := b.serve(r.spec()); err != nil {
		return contender{}, err
	}
	settings := relay.Settings{Outboxes: []relay.Outbox{{Name: "shop", URL: address}}}
	if r.Contender == "sql-http" {
		settings.Endpoints = []relay.Endpoint{r.startEndpoint()}
	} else if err := r.startConsumer(); err != nil {
		return contender{}, err
	}
	service := relay.New(relay.Config{BrokerURL: r.BrokerURL, DB: imsgdb.From(b.store), Open: bizurl.Open, Log: r.log}, settings)
	r.start(func(ctx context.Context) error {
		service.Run(ctx)
		return nil
	})
	return contender{
		send: func(ctx context.Context, o order) error {
			return r.commit(ctx, o, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, statement, r.topic, o.key(), string(r.Workload.body(o)))
				return err
			})
		},
		settle: b.settleOutbox,
	}, nil
}

// startEndpoint serves the handler over HTTP, and returns its group with the default settings.
func (r *rig) startEndpoint() relay.Endpoint {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if err := r.load.handle(req.Header.Get("Backstop-Key")); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}))
	r.onClose(func() error {
		server.Close()
		return nil
	})
	secret := rand.Text() + rand.Text()
	return relay.Endpoint{Topic: r.topic, Group: group, URL: server.URL, Secrets: secret, Concurrency: 8, Timeout: 30 * time.Second}
}
