package lottery

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/apps/lucky/query"
)

const (
	// pollEvery limits the delay when a change notification is lost or was never sent.
	pollEvery = time.Second
	// pollRate limits the polls per second while many guests connect at once.
	pollRate    = 20
	pollTimeout = 10 * time.Second
)

// boards tracks the viewers that follow each activity on this replica.
type boards struct {
	wake chan struct{}

	mu        sync.Mutex
	followers map[*follower]bool
}

type follower struct {
	activity int64
	browser  string // empty for a screen
	show     func(View)
	gone     func()

	// The version and view that this follower was last shown. Only Run uses them.
	version version
	view    View
}

func (b *boards) wakeUp() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Follow calls show with the view for a guest's phone, or for a screen if browser is empty. It does so soon after
// it is called, and then after every change, until stop is called. It calls gone if the activity is
// deleted. Neither function may block.
func (s *Service) Follow(activity int64, browser string, show func(View), gone func()) (stop func()) {
	b, f := &s.boards, &follower{activity: activity, browser: browser, show: show, gone: gone}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.followers[f] = true
	b.wakeUp()
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.followers, f)
	}
}

// Run keeps this replica's followers up to date until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	known := map[int64]*board{}
	pace, sometimes := rate.NewLimiter(pollRate, 5), rate.Sometimes{Interval: 10 * time.Second}
	for pace.Wait(ctx) == nil {
		s.boards.mu.Lock()
		followers := slices.Collect(maps.Keys(s.boards.followers))
		s.boards.mu.Unlock()

		err := s.refresh(ctx, known, followers)
		if err != nil && ctx.Err() == nil {
			sometimes.Do(func() { s.cfg.Log.Warn("cannot read the lottery; viewers keep their last view", "error", err) })
		}
		now := time.Now()
		for _, f := range followers {
			if b := known[f.activity]; b != nil {
				f.update(b, s.cfg.Suspense, now)
			} else if err == nil {
				f.gone()
			}
		}
		select {
		case <-time.After(untilNextPoll(known, now)):
		case <-s.boards.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

// refresh updates known to hold the current board of each followed activity that exists, and no other boards.
func (s *Service) refresh(ctx context.Context, known map[int64]*board, followers []*follower) error {
	followed := map[int64]bool{}
	for _, f := range followers {
		followed[f.activity] = true
	}
	maps.DeleteFunc(known, func(activity int64, _ *board) bool { return !followed[activity] })
	if len(followed) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	type stamp struct {
		activity int64
		version  version
	}
	stamps, err := query.All(ctx, s.db, func(st *stamp) []any { return []any{&st.activity, &st.version.activity, &st.version.words} },
		`SELECT id, version, words_version FROM activities, settings WHERE id = ANY($1)`, slices.Collect(maps.Keys(followed)))
	if err != nil {
		return err
	}
	for _, st := range stamps {
		delete(followed, st.activity)
		if b := known[st.activity]; b == nil || b.version != st.version {
			fresh, err := s.readBoard(ctx, st.activity, st.version)
			if err != nil {
				return err
			}
			known[st.activity] = fresh
		}
	}
	for deleted := range followed {
		delete(known, deleted)
	}
	return nil
}

func (f *follower) update(b *board, suspense time.Duration, now time.Time) {
	if f.browser == "" {
		if f.version != b.version {
			f.version = b.version
			f.show(b.screen(suspense, now))
		}
	} else if view := b.phone(f.browser, now); !reflect.DeepEqual(view, f.view) {
		f.view = view
		f.show(view)
	}
}

// untilNextPoll returns how long Run may sleep. Run must wake at each reveal to notify the winners' phones.
func untilNextPoll(known map[int64]*board, now time.Time) time.Duration {
	wait := pollEvery
	for _, b := range known {
		for _, a := range b.draws {
			if a.at.After(now) {
				wait = min(wait, a.at.Sub(now))
			}
		}
	}
	return wait
}
