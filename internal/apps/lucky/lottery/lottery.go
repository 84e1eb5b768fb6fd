// Package lottery stores activities, prizes and participants, and draws winners. A draw's result is a guarded
// send, so once the draw commits, one group always records the awards and another always announces the result.
package lottery

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// The groups of [DrawnTopic].
const (
	AwardGroup    = "award"
	AnnounceGroup = "announce"
)

// CheckAfter is how long Backstop waits before it checks that each group has handled a result.
const CheckAfter = 2 * time.Second

// Config sets up a [Service]. Every field is required.
type Config struct {
	Domain string
	// DB must be the database that Upstream and Consumer use.
	DB       *sql.DB
	Upstream *upstream.Upstream
	Consumer *consumer.Consumer
	// Suspense is the time from an announcement to its reveal.
	Suspense time.Duration
	// Blocked returns a function that reports whether a name that a guest chose contains a blocked word.
	Blocked func(context.Context) (func(name string) bool, error)
	Log     *slog.Logger
}

// Service is one replica's part of the domain.
type Service struct {
	cfg     Config
	db      *sql.DB
	drawn   *upstream.Topic[Draw]
	changed *upstream.Topic[int64]
	boards  boards
}

// DrawnTopic is the topic of results. Its key is the draw's id.
func DrawnTopic(domain string) string { return domain + ".drawn" }

func changedTopic(domain string) string { return domain + ".changed" }

// Topics returns the domain's topics. upstreamName is the upstream that serves the loader. Guests are waiting for
// each result, so resends start quickly and continue for a long time.
func Topics(domain, upstreamName string) []topology.Topic {
	return []topology.Topic{
		{
			Name: DrawnTopic(domain), Upstream: upstreamName, CheckAfter: CheckAfter,
			Groups:     []topology.Group{{Name: AwardGroup}, {Name: AnnounceGroup}},
			MaxResends: new(1000), Backoff: topology.Backoff{First: time.Second, Factor: 2, Max: 10 * time.Second},
		},
		{Name: changedTopic(domain), CheckAfter: CheckAfter},
	}
}

// New adds the domain's topics and handlers to the upstream and the consumer.
func New(cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, db: cfg.DB, boards: boards{followers: map[*follower]bool{}, wake: make(chan struct{}, 1)}}
	drawn, changed := DrawnTopic(cfg.Domain), changedTopic(cfg.Domain)
	var drawnErr, changedErr error
	s.drawn, drawnErr = upstream.NewTopic(cfg.Upstream, upstream.TopicConfig[Draw]{Name: drawn, Load: s.load, ListKeys: s.listKeys})
	s.changed, changedErr = upstream.NewTopic(cfg.Upstream, upstream.TopicConfig[int64]{Name: changed, Rapid: true})

	// With a prefetch of 1, a replica that hangs delays only one result.
	group := func(name string) consumer.Subscription[Draw] {
		return consumer.Subscription[Draw]{Topic: drawn, Group: name, Concurrency: 1, Prefetch: 1}
	}
	return s, errors.Join(drawnErr, changedErr,
		consumer.HandleTx(cfg.Consumer, group(AwardGroup), s.award),
		consumer.Handle(cfg.Consumer, group(AnnounceGroup), s.announce),
		consumer.Watch(cfg.Consumer, consumer.Subscription[int64]{Topic: changed}, func(context.Context, consumer.Delivery[int64]) error {
			s.boards.wakeUp()
			return nil
		}),
	)
}

// change runs fn in a transaction that locks the activity, then notifies every replica to reload the activity. A
// replica that misses the notification reloads it within a second.
func (s *Service) change(ctx context.Context, activity int64, fn func(*backstop.Tx) error) error {
	if err := s.changeWithoutNotify(ctx, activity, fn); err != nil {
		return err
	}
	s.boards.wakeUp()
	return s.changed.Send(ctx, backstop.Message[int64]{Key: strconv.FormatInt(activity, 10), Body: activity})
}

func (s *Service) changeWithoutNotify(ctx context.Context, activity int64, fn func(*backstop.Tx) error) error {
	// Each statement must see what the previous holder of the lock wrote.
	begun, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	return backstop.RunTx(ctx, begun, func(tx *backstop.Tx) error {
		err := execOne(ctx, tx, input.ErrNoActivity, `UPDATE activities SET version = version + 1 WHERE id = $1`, activity)
		if err != nil {
			return err
		}
		return fn(tx)
	})
}

// execOne runs a statement, and returns missing if that changed no row.
func execOne(ctx context.Context, tx *backstop.Tx, missing error, statement string, args ...any) error {
	res, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	if n, err := res.RowsAffected(); err != nil || n > 0 {
		return err
	}
	return missing
}

// orMissing returns missing if err is [sql.ErrNoRows], and err otherwise.
func orMissing(err, missing error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return missing
	}
	return err
}
