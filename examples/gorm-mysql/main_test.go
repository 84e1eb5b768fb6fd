package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/backstoptest"
	"github.com/backstopmq/backstop/topology"
)

func TestALostOrderIsInvoicedOnce(t *testing.T) {
	sys := backstoptest.New(t, backstoptest.Config{MySQL: true, Grace: time.Second, Topics: []topology.Topic{
		{Name: "orders.paid", Upstream: "shop", Groups: []topology.Group{{Name: "billing"}}},
	}})
	s, err := newService(t.Context(), sys.BrokerURL, sys.DatabaseURL, sys.Topic("orders.paid"))
	if err != nil {
		t.Fatal(err)
	}
	sys.ServeResend(s.routes)
	sys.Go(s.up.Run)
	call := func(method, path, body string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		s.routes.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
		return w
	}

	if w := call(http.MethodPost, "/orders", `{"id": "1042", "cents": 1999}`); w.Code != http.StatusCreated {
		t.Fatalf("the answer is %d %s", w.Code, w.Body)
	}
	billing := sys.Group("orders.paid", "billing")
	sys.WaitFor("a message to lose", func() error {
		if billing.PurgeQueue() == 0 {
			return errors.New("the queue is empty")
		}
		return nil
	})
	sys.Go(s.billing.Run)

	billing.WaitForReceipt("1042")
	if got := call(http.MethodGet, "/invoices", "").Body.String(); got != `[{"id":1,"order_id":"1042","cents":1999}]`+"\n" {
		t.Errorf("the invoices are %s", got)
	}
}
