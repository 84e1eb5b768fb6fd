package upstream_test

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/upstream"
)

// childConfig is the one argument of a child.
type childConfig struct {
	BrokerURL, DatabaseURL, Topic, Key     string
	Way                                    way
	GuardTimeout, DrainTimeout, SweepEvery time.Duration
}

// runChild runs an upstream until ctx ends, and calls work once that is ready.
func runChild(ctx context.Context, arg string, work func(*replica, childConfig) error) error {
	var cfg childConfig
	if err := json.Unmarshal([]byte(arg), &cfg); err != nil {
		return err
	}
	db, err := sql.Open("pgx", cfg.DatabaseURL)
	if err != nil {
		return err
	}
	up, err := upstream.New(upstream.Config{
		BrokerURL: cfg.BrokerURL, DB: db, GuardTimeout: cfg.GuardTimeout, DrainTimeout: cfg.DrainTimeout,
		Outbox: upstream.OutboxConfig{SweepEvery: cmp.Or(cfg.SweepEvery, never)},
	})
	if err != nil {
		return err
	}
	p, err := newReplica(up, db, cfg.Topic, cfg.Way)
	if err != nil {
		return err
	}
	stopped := background(func() error { return up.Run(ctx) })
	for up.Ready() != nil && lifecycle.Sleep(ctx, 10*time.Millisecond) {
	}
	if err := work(p, cfg); err != nil {
		return err
	}
	return stopped()
}

// runPay commits one order.
func runPay(ctx context.Context, args []string) error {
	return runChild(ctx, args[0], func(p *replica, cfg childConfig) error {
		err := p.pay(ctx, cfg.Key)
		if err == nil {
			fmt.Println("committed")
		}
		return err
	})
}

// runFlood sends more than the socket and the buffer hold, then commits one order.
func runFlood(ctx context.Context, args []string) error {
	return runChild(ctx, args[0], func(p *replica, cfg childConfig) error {
		noise, err := upstream.NewTopic(p.Upstream, upstream.TopicConfig[[]byte]{Name: cfg.Topic + "-noise", Rapid: true})
		if err != nil {
			return err
		}
		body := make([]byte, 1<<20)
		for _, key := range numbered("noise", 70) {
			if err := noise.Send(ctx, backstop.Message[[]byte]{Key: key, Body: body}); err != nil {
				return err
			}
		}
		if err := p.pay(ctx, cfg.Key); err != nil {
			return err
		}
		fmt.Printf("committed with %+v\n", p.Stats())
		for p.Ready() == nil && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		fmt.Println("not ready:", p.Ready())
		if err := p.pay(ctx, cfg.Key+"-2"); err != nil {
			return err
		}
		fmt.Println("done")
		return nil
	})
}
