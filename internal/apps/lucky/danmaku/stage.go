package danmaku

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// ScreenCap and PhoneCap limit how many danmaku a viewer gets, both per second and in one burst.
const (
	ScreenCap = 20
	PhoneCap  = 10
)

const (
	showEvery = 50 * time.Millisecond
	maxAge    = 30 * time.Second
	// phoneRefill is how often the phones' rate limiter gets new tokens. In a flood, each phone then gets two
	// writes per second instead of ten. Writes are most of the work.
	phoneRefill = 500 * time.Millisecond
	// maxShown is more danmaku than can be flying, waiting for a lane or in a phone's feed.
	maxShown = 600
)

// stage decides which danmaku are shown. Its memory is limited by the broker's delivery rate: it holds one batch,
// the ids from two periods of maxAge, and the latest shown danmaku of each activity that has viewers or danmaku.
type stage struct {
	audience Audience

	mu      sync.Mutex
	waiting map[int64][]Danmaku
	rooms   map[int64]*room
	// An id moves from seen to seenBefore and is then dropped. By then its danmaku is too old to be shown.
	seen, seenBefore map[string]bool
	rotatedAt        time.Time
}

// room is the stage of one activity.
type room struct {
	screens, phones *rate.Limiter
	shown           []shown // oldest first
	usedAt          time.Time
}

type shown struct {
	Danmaku
	reviewed version
}

func newStage(audience Audience) *stage {
	return &stage{audience: audience, waiting: map[int64][]Danmaku{}, rooms: map[int64]*room{}, seen: map[string]bool{}}
}

func (s *stage) add(d Danmaku, now time.Time) {
	if d.Status != Accepted || now.Sub(d.SentAt) > maxAge {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.rotatedAt) > maxAge {
		s.seen, s.seenBefore, s.rotatedAt = map[string]bool{}, s.seen, now
	}
	if !s.seen[d.ID] && !s.seenBefore[d.ID] {
		s.waiting[d.ActivityID] = append(s.waiting[d.ActivityID], d)
	}
	s.seen[d.ID] = true // again for a repeated request, which has a new SentAt
}

func (s *stage) clear(activity int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, activity)
	if r := s.rooms[activity]; r != nil {
		r.shown = nil
	}
	s.audience.Clear(activity)
}

func (s *stage) flush(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) == 0 {
		return
	}
	// An activity without viewers has a room too, for a viewer that connects before its danmaku are stored.
	for _, activity := range slices.AppendSeq(s.audience.Watched(), maps.Keys(s.waiting)) {
		if s.rooms[activity] == nil {
			s.rooms[activity] = &room{screens: rate.NewLimiter(ScreenCap, ScreenCap), phones: rate.NewLimiter(PhoneCap, PhoneCap)}
		}
		s.rooms[activity].usedAt = now
	}
	maps.DeleteFunc(s.rooms, func(activity int64, r *room) bool { return activity == 0 || now.Sub(r.usedAt) > maxAge })
	for activity, r := range s.rooms {
		if batch := slices.Concat(s.waiting[0], s.waiting[activity]); len(batch) > 0 {
			screens, phones := r.admit(batch, now)
			s.audience.Show(activity, screens, phones)
		}
	}
	clear(s.waiting)
}

// admit returns the danmaku that the caps allow, in arrival order. Each danmaku has the same chance.
func (r *room) admit(batch []Danmaku, now time.Time) (screens, phones []Danmaku) {
	onScreens, onPhones := make([]bool, len(batch)), make([]bool, len(batch))
	for _, i := range rand.Perm(len(batch)) {
		onScreens[i] = batch[i].Notice || r.screens.AllowN(now, 1)
		onPhones[i] = batch[i].Notice || r.phones.AllowN(now.Truncate(phoneRefill), 1)
	}
	for i, d := range batch {
		if onScreens[i] {
			screens = append(screens, d)
		}
		if onPhones[i] {
			phones = append(phones, d)
		}
		if onScreens[i] || onPhones[i] {
			r.shown = append(r.shown, shown{Danmaku: d})
		}
	}
	r.shown = r.shown[max(0, len(r.shown)-maxShown):]
	return screens, phones
}

// shown returns the danmaku that an activity's viewers may have.
func (s *stage) shown(activity int64) []Danmaku { return s.unreviewed(activity, version{-1, -1}) }

// unreviewed returns the shown danmaku that have not been reviewed with version v.
func (s *stage) unreviewed(activity int64, v version) (list []Danmaku) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.rooms[activity]; r != nil {
		for _, d := range r.shown {
			if d.reviewed != v {
				list = append(list, d.Danmaku)
			}
		}
	}
	return list
}

// revise stores the result of a review with version v, and sends the changes to the viewers.
func (s *stage) revise(activity int64, v version, reviewed []Danmaku) {
	byID := map[string]Danmaku{}
	for _, d := range reviewed {
		byID[d.ID] = d
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.rooms[activity]
	if r == nil {
		return
	}
	var changed []Danmaku
	for i, old := range r.shown {
		if d, ok := byID[old.ID]; ok {
			r.shown[i] = shown{d, v}
			if d.Name != old.Name || d.Status != old.Status {
				changed = append(changed, d)
			}
		}
	}
	r.shown = slices.DeleteFunc(r.shown, func(d shown) bool { return d.Status != Accepted })
	if len(changed) > 0 {
		s.audience.Revise(activity, changed)
	}
}
