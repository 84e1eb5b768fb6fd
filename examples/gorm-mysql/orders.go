package main

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"gorm.io/gorm"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/backstopgorm"
)

// Order is a paid order. It is both a row and the body of a message.
type Order struct {
	ID     string `gorm:"primaryKey;type:varbinary(255)" json:"id"`
	Cents  int    `json:"cents"`
	PaidAt int64  `gorm:"autoCreateTime:milli;index" json:"paid_at"`
}

func (o Order) message() backstop.Message[Order] { return backstop.Message[Order]{Key: o.ID, Body: o} }

// pay commits the order and its message together, even if the broker is down.
func (s *service) pay(ctx context.Context, order Order) error {
	return backstopgorm.InTx(ctx, s.orm, func(tx *gorm.DB) error {
		if err := tx.Create(&order).Error; err != nil {
			return err
		}
		return s.paid.SendTx(ctx, backstopgorm.Join(tx), order.message())
	})
}

// paidOrders is the loader, which Backstop calls to resend a lost message.
func (s *service) paidOrders(ctx context.Context, keys []string) ([]backstop.Message[Order], error) {
	var orders []Order
	err := s.orm.WithContext(ctx).Where("id IN ?", keys).Find(&orders).Error
	msgs := make([]backstop.Message[Order], len(orders))
	for i, order := range orders {
		msgs[i] = order.message()
	}
	return msgs, err
}

// paidBetween lets Backstop find a message that the broker has lost together with its check.
func (s *service) paidBetween(ctx context.Context, since, until time.Time) (keys []string, err error) {
	err = s.orm.WithContext(ctx).Model(&Order{}).
		Where("paid_at >= ? AND paid_at < ?", since.UnixMilli(), until.UnixMilli()).Pluck("id", &keys).Error
	return keys, err
}

func (s *service) postOrder(w http.ResponseWriter, r *http.Request) {
	var order Order
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&order); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if err := s.pay(r.Context(), Order{ID: order.ID, Cents: order.Cents}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
}
