// Package danmaku handles the comments that fly across the big screen. A send only publishes to the broker. One
// group then stores the danmaku, and each replica shows it to its own viewers. Neither waits for the other.
package danmaku

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// StoreGroup is the group that writes danmaku to the database.
const StoreGroup = "store"

// Status is the result of the word filter.
type Status int16

// A rejected danmaku is stored and never shown.
const (
	Accepted Status = 1
	Rejected Status = 2
)

// Danmaku is a guest's comment or a host's notice.
type Danmaku struct {
	ID string `json:"id"`
	// ActivityID is 0 in a notice to all activities.
	ActivityID int64 `json:"activityId,omitempty"`
	// ParticipantID is 0 and Name is empty if the sender is anonymous.
	ParticipantID int64     `json:"participantId,omitempty"`
	Name          string    `json:"name,omitempty"`
	Content       string    `json:"content"`
	Status        Status    `json:"status"`
	Notice        bool      `json:"notice,omitempty"`
	SentAt        time.Time `json:"sentAt"`
	// RequestID lets the sender's phone recognize its danmaku if the response is slow or lost. It is not stored.
	RequestID string `json:"requestId,omitempty"`
}

// Audience is this replica's viewers. Its methods must not block.
type Audience interface {
	// Watched lists the activities that have viewers.
	Watched() []int64
	// Show sends one batch to an activity's screens and another to its phones. Either batch may be empty.
	Show(activity int64, screens, phones []Danmaku)
	// Revise replaces danmaku that were shown. The rejected ones must disappear.
	Revise(activity int64, revised []Danmaku)
	Clear(activity int64)
}

// Config sets up a [Service]. Every field is required.
type Config struct {
	Domain   string
	DB       *sql.DB
	Upstream *upstream.Upstream
	Consumer *consumer.Consumer
	Audience Audience
	Log      *slog.Logger
}

// Service is one replica's part of the domain.
type Service struct {
	db      *sql.DB
	log     *slog.Logger
	sent    *upstream.Topic[Danmaku]
	cleared *upstream.Topic[int64]
	stage   *stage
	words   words
	storing *rate.Limiter
}

// SentTopic is the topic of every danmaku, accepted or rejected.
func SentTopic(domain string) string { return domain + ".sent" }

func clearedTopic(domain string) string { return domain + ".cleared" }

// Topics returns the domain's topics. An unstored danmaku has no row for a loader, so its check carries the body.
func Topics(domain string) []topology.Topic {
	return []topology.Topic{
		{Name: SentTopic(domain), Groups: []topology.Group{{Name: StoreGroup}}, MaxResends: new(20)},
		{Name: clearedTopic(domain)},
	}
}

// New adds the domain's topics and handlers to the upstream and the consumer.
func New(cfg Config) (*Service, error) {
	s := &Service{db: cfg.DB, log: cfg.Log, stage: newStage(cfg.Audience), storing: rate.NewLimiter(storeRate, batchSize)}
	sent, cleared := SentTopic(cfg.Domain), clearedTopic(cfg.Domain)
	var sentErr, clearedErr error
	s.sent, sentErr = upstream.NewTopic(cfg.Upstream, upstream.TopicConfig[Danmaku]{Name: sent})
	s.cleared, clearedErr = upstream.NewTopic(cfg.Upstream, upstream.TopicConfig[int64]{Name: cleared})

	store := consumer.Subscription[Danmaku]{Topic: sent, Group: StoreGroup, Concurrency: 2, BatchSize: batchSize, BatchWait: batchWait}
	return s, errors.Join(sentErr, clearedErr,
		consumer.HandleBatch(cfg.Consumer, store, s.store),
		consumer.Watch(cfg.Consumer, consumer.Subscription[Danmaku]{Topic: sent, Concurrency: 1, Prefetch: 500},
			func(_ context.Context, d consumer.Delivery[Danmaku]) error {
				s.stage.add(d.Body, time.Now())
				return nil
			}),
		consumer.Watch(cfg.Consumer, consumer.Subscription[int64]{Topic: cleared, Concurrency: 1},
			func(_ context.Context, d consumer.Delivery[int64]) error {
				s.stage.clear(d.Body)
				return nil
			}),
	)
}

// Run shows danmaku to the audience, and revises those that it has shown, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	var reviewing sync.WaitGroup // separate, so that danmaku fly while the database is slow
	defer reviewing.Wait()
	sometimes := rate.Sometimes{Interval: 10 * time.Second}
	reviewing.Go(func() {
		every(ctx, reviewEvery, func() {
			for _, activity := range s.stage.audience.Watched() {
				if err := s.review(ctx, activity); err != nil && ctx.Err() == nil && !errors.Is(err, input.ErrNoActivity) {
					sometimes.Do(func() { s.log.Warn("cannot review the danmaku that viewers have", "error", err) })
				}
			}
		})
	})
	every(ctx, showEvery, func() { s.stage.flush(time.Now()) })
	return nil
}

func every(ctx context.Context, period time.Duration, step func()) {
	for tick := time.Tick(period); ; {
		select {
		case <-tick:
			step()
		case <-ctx.Done():
			return
		}
	}
}
