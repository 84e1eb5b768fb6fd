// Package presence counts each activity's online guests and screens across all replicas. Each replica reports its own count
// every second in a rapid message. A lost report needs no resend, because the next report replaces it.
package presence

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const (
	reportEvery = time.Second
	expiry      = 5 * time.Second
)

// Audience is this replica's viewers. Its methods must not block.
type Audience interface {
	// Viewers returns the numbers of connected guests and screens for each activity that has either.
	Viewers() (guests, screens map[int64]int)
	// Online is called every second with an activity's total across all replicas.
	Online(activity int64, count int)
}

// Config sets up a [Service]. Every field is required.
type Config struct {
	Domain   string
	Upstream *upstream.Upstream
	Consumer *consumer.Consumer
	Audience Audience
}

// Service is one replica's part of the domain.
type Service struct {
	replica  string
	audience Audience
	counted  *upstream.Topic[share]

	mu     sync.Mutex
	shares map[string]share
}

type share struct {
	Replica  string        `json:"replica"`
	Guests   map[int64]int `json:"guests"`
	Screens  map[int64]int `json:"screens"`
	received time.Time     // by the receiving replica's clock
}

func countedTopic(domain string) string { return domain + ".counted" }

// Topics returns the domain's topics.
func Topics(domain string) []topology.Topic { return []topology.Topic{{Name: countedTopic(domain)}} }

// New adds the domain's topic and watcher to the upstream and the consumer.
func New(cfg Config) (*Service, error) {
	s := &Service{replica: rand.Text(), audience: cfg.Audience, shares: map[string]share{}}
	topic := countedTopic(cfg.Domain)
	var err error
	s.counted, err = upstream.NewTopic(cfg.Upstream, upstream.TopicConfig[share]{Name: topic, Rapid: true})
	return s, errors.Join(err, consumer.Watch(cfg.Consumer, consumer.Subscription[share]{Topic: topic, Concurrency: 1},
		func(_ context.Context, d consumer.Delivery[share]) error {
			if d.Body.Replica != s.replica {
				s.record(d.Body, time.Now())
			}
			return nil
		}))
}

// Run publishes this replica's counts and passes the totals to the audience, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	for tick := time.Tick(reportEvery); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
		own := share{Replica: s.replica}
		own.Guests, own.Screens = s.audience.Viewers()
		s.record(own, time.Now()) // so that this replica's guests count even while the broker is down
		if err := s.counted.Send(ctx, backstop.Message[share]{Key: rand.Text(), Body: own}); err != nil {
			return err
		}
		for activity := range own.Guests {
			guests, _ := s.Online(activity)
			s.audience.Online(activity, guests)
		}
	}
}

// Online returns the sums of the counts that replicas have reported in the last five seconds.
func (s *Service) Online(activity int64) (guests, screens int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.shares, func(_ string, sh share) bool { return time.Since(sh.received) > expiry })
	for _, sh := range s.shares {
		guests += sh.Guests[activity]
		screens += sh.Screens[activity]
	}
	return guests, screens
}

func (s *Service) record(sh share, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sh.received = now
	s.shares[sh.Replica] = sh
}
