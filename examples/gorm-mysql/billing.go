package main

import (
	"context"
	"encoding/json"
	"net/http"

	"gorm.io/gorm"

	"github.com/backstopmq/backstop/backstopgorm"
	"github.com/backstopmq/backstop/consumer"
)

// Invoice needs no unique key on OrderID, because the inbox skips duplicates.
type Invoice struct {
	ID      int64  `json:"id"`
	OrderID string `json:"order_id"`
	Cents   int    `json:"cents"`
}

func (s *service) subscribe(topic string) error {
	sub := consumer.Subscription[Order]{Topic: topic, Group: "billing"}
	return backstopgorm.HandleTx(s.billing, s.orm, sub, func(_ context.Context, tx *gorm.DB, d consumer.Delivery[Order]) error {
		return tx.Create(&Invoice{OrderID: d.Body.ID, Cents: d.Body.Cents}).Error
	})
}

func (s *service) getInvoices(w http.ResponseWriter, r *http.Request) {
	var newest []Invoice
	if err := s.orm.WithContext(r.Context()).Order("id DESC").Limit(100).Find(&newest).Error; err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(newest) // it fails only if the client has left
}
