package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/backstopmq/backstop/consumer"
)

const (
	// partnerRole is also the name of an HTTP group, and of its table.
	partnerRole   = "partner"
	partnerSecret = "whsec_dGhlIHNlY3JldCBvZiB0aGUgZmF1bHQgc3VpdGU="
	// bySQL is the way of an order that is sent without the library.
	bySQL = "sql"
)

// everyGroup returns the groups that use the library, and the HTTP group.
func everyGroup() []string { return append([]string{partnerRole}, groups...) }

// judged returns the groups that must have an effect for each order. Without serve, nothing delivers to the partner.
func (o options) judged() []string {
	if o.noCallback {
		return groups
	}
	return everyGroup()
}

// consumersOf returns the role that reads a group's queues.
func consumersOf(group string) string {
	if group == partnerRole {
		return serveRole
	}
	return group
}

// sendBySQL sends orders as a program in another language would.
func (db businessDB) sendBySQL(tx transaction, orders []order) error {
	statement := `SELECT backstop_send(?, ?, ?)`
	if db.mysql {
		statement = "INSERT INTO backstop_outbox (topic, `key`, body) VALUES (?, ?, ?)"
	}
	for _, o := range orders {
		body, _ := json.Marshal(o) // strings cannot fail
		if err := tx.exec(statement, storedTopic, o.ID, string(body)); err != nil {
			return err
		}
	}
	return nil
}

// runPartner is the endpoint of the HTTP group. It writes one row for each order, and uses only the request's id to
// recognise a duplicate.
func runPartner(r role, db businessDB) error {
	verifier, err := standardwebhooks.NewWebhook(partnerSecret)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{$}", func(w http.ResponseWriter, req *http.Request) {
		var d consumer.Delivery[order]
		body, err := io.ReadAll(req.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		if err := errors.Join(verifier.Verify(body, req.Header), json.Unmarshal(body, &d.Body)); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest) // the case is then dead, and the run fails
			return
		}
		d.Attempt, _ = strconv.Atoi(req.Header.Get("Backstop-Attempt"))
		sentAt, _ := strconv.ParseInt(req.Header.Get("Backstop-Sent-At"), 10, 64)
		switch t := d.Body.Trouble; {
		case t == failsOnce && d.Attempt < 1, t == failsTwice && d.Attempt < 2:
			w.WriteHeader(http.StatusInternalServerError)
		case t == panics && time.Since(time.UnixMilli(sentAt)) < postponeFor:
			panic(http.ErrAbortHandler)
		case t == postpones && time.Since(time.UnixMilli(sentAt)) < postponeFor:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case db.recordOnce(req.Context(), req.Header.Get("Webhook-Id"), d, r.Life) != nil:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	if err := listen(mux, func() error { return nil }); err != nil {
		return err
	}
	select {}
}

func (db businessDB) recordOnce(ctx context.Context, id string, d consumer.Delivery[order], life string) error {
	ctx, cancel := context.WithTimeout(ctx, handlerTimeout)
	defer cancel()
	// One statement, so that a frozen replica holds no lock.
	statement := `INSERT INTO partner (webhook_id, order_id, attempt, replica) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`
	if db.mysql {
		statement = `INSERT IGNORE INTO partner (webhook_id, order_id, attempt, replica) VALUES (?, ?, ?, ?)`
	}
	_, err := db.ExecContext(ctx, db.sql(statement), id, d.Body.ID, d.Attempt, life)
	return err
}
