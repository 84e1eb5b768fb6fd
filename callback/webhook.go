package callback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/outbound"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/telemetry"
)

const (
	webhookTimeout = 10 * time.Second
	// webhookGather is how long notices are collected, so that a burst becomes one call. It is also the wait before
	// a failed call is retried.
	webhookGather = 10 * time.Second
	webhookPoll   = time.Second
	// textLines limits the summary, for chat apps that show only the text.
	textLines = 20
)

// Webhook is an HTTP endpoint that is notified of dead cases and of paused and resumed groups. One replica makes
// each call on behalf of all. The zero value means no webhook.
type Webhook struct {
	// URL receives a POST with a JSON body. It is never logged, because it may contain a secret.
	URL string
	// Token, if set, is sent as a bearer token.
	Token string
	// Every is the minimum time between two calls. The default is 1 min, and the range is 1 s to 24 h.
	Every time.Duration
}

func (w *Webhook) setDefaults(errs *settings.Errors) {
	if *w == (Webhook{}) {
		return
	}
	if settings.HTTPURL(w.URL) == nil {
		errs.Add(errors.New("Webhook.URL is not an HTTP URL; use one such as https://chat.example/hooks/KEY"))
	}
	settings.Default(errs, "Webhook.Every", &w.Every, time.Minute, time.Second, day)
}

// webhookCall is the JSON body of a call.
type webhookCall struct {
	ID     int64          `json:"id"`
	Text   string         `json:"text"`
	Dead   []webhookDead  `json:"dead"`
	Pauses []webhookPause `json:"pauses"`
}

type webhookDead struct {
	Topic  string         `json:"topic"`
	Group  string         `json:"group"`
	Count  int            `json:"count"`
	Causes []webhookCause `json:"causes"`
}

type webhookCause struct {
	Cause string `json:"cause"`
	Count int    `json:"count"`
	Key   string `json:"example_key"`
}

type webhookPause struct {
	Topic  string    `json:"topic"`
	Group  string    `json:"group"`
	Paused bool      `json:"paused"`
	At     time.Time `json:"at"`
	Actor  string    `json:"actor"`
	Reason string    `json:"reason"`
}

func newWebhookCall(n msgdb.Notices) webhookCall {
	call := webhookCall{ID: n.ID, Dead: []webhookDead{}, Pauses: []webhookPause{}}
	// Chat apps parse markup, so the text contains only validated names and counts.
	var lines []string
	for _, p := range n.Pauses {
		call.Pauses = append(call.Pauses, webhookPause{p.Topic, p.Name, p.Paused, p.At.UTC(), p.Actor, p.Cause})
		who, did := "A person", "resumed"
		if p.Actor == cases.BreakerActor {
			who = "The breaker"
		}
		if p.Paused {
			did = "paused"
		}
		lines = append(lines, fmt.Sprintf("%s %s the resends of group %s of %s.", who, did, p.Name, p.Topic))
	}
	for i, d := range n.Deaths {
		if i == 0 || d.Topic != n.Deaths[i-1].Topic || d.Name != n.Deaths[i-1].Name {
			call.Dead = append(call.Dead, webhookDead{Topic: d.Topic, Group: d.Name, Count: d.Total})
			lines = append(lines, fmt.Sprintf("New dead cases in group %s of %s: %d.", d.Name, d.Topic, d.Total))
		}
		group := &call.Dead[len(call.Dead)-1]
		group.Causes = append(group.Causes, webhookCause{d.Cause, d.Count, d.Key})
	}
	if more := len(lines) - textLines; more > 0 {
		lines = append(lines[:textLines], fmt.Sprintf("And %d more.", more))
	}
	call.Text = "Backstop: " + strings.Join(lines, "\n")
	return call
}

// callWebhook sends pending notices to the webhook until ctx ends.
func (s *Service) callWebhook(ctx, work context.Context) {
	hook := s.cfg.Webhook
	if hook.URL == "" {
		return
	}
	client := outbound.NewClient()
	defer client.CloseIdleConnections()
	delivered := telemetry.NewSeries(s.counters.webhook, "result", "delivered")
	failed := telemetry.NewSeries(s.counters.webhook, "result", "failed")
	gather, receiver := min(hook.Every, webhookGather), lifecycle.NewLoop("call the webhook", s.log)
	lifecycle.NewLoop("read the webhook's notices", s.log).Every(ctx, webhookPoll, func(ctx context.Context) error {
		notices, err := s.db.ClaimNotices(ctx, gather, webhookTimeout+2*leaseMargin)
		if err != nil || notices.ID == 0 {
			return err
		}
		if err := hook.post(work, client, newWebhookCall(notices)); err != nil {
			failed.Add(1)
			receiver.Down(err)
			return s.db.EndNotices(work, notices, false, gather)
		}
		delivered.Add(1)
		receiver.Up()
		return s.db.EndNotices(work, notices, true, hook.Every)
	})
}

func (w Webhook) post(ctx context.Context, client *outbound.Client, call webhookCall) error {
	body, _ := json.Marshal(call) // cannot fail for strings, numbers and the database's times
	header := http.Header{"Content-Type": {"application/json"}}
	if w.Token != "" {
		header.Set("Authorization", "Bearer "+w.Token)
	}
	a := client.Post(ctx, outbound.Request{
		URL: w.URL, Header: header, Body: body, Timeout: webhookTimeout, Secrets: []string{w.Token},
	})
	if a.Err != nil || a.OK() {
		return a.Err
	}
	return fmt.Errorf("the webhook responded with status %d; check the webhook's URL and token", a.Status)
}
