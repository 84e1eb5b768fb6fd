package lucky

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
)

const (
	// maxPhones is the limit per replica. Screens do not count, so a screen can connect even when it is reached.
	maxPhones = 10_000
	// maxTabs is the limit per browser and activity.
	maxTabs = 8
	// backlog is how many frames a viewer may fall behind before it is dropped.
	backlog = 128
	// heartbeat is the longest time between two frames to a viewer.
	heartbeat = 10 * time.Second
)

var (
	errCrowded = input.Refuse(http.StatusServiceUnavailable,
		"Too many guests are online. This page keeps trying.", "在线人数过多，本页面会继续重试。")
	errTabs = input.Refuse(http.StatusServiceUnavailable,
		"This event is open in %d other tabs. Close one, and this page will connect.",
		"本活动已在另外 %d 个页面中打开，关闭其中一个后本页面即可连接。", maxTabs)
)

// frame is one WebSocket message. Only one of its fields is set.
type frame struct {
	Danmaku []danmaku.Danmaku `json:"danmaku,omitempty"`
	Revised []danmaku.Danmaku `json:"revised,omitempty"`
	Recent  *danmaku.Recent   `json:"recent,omitempty"`
	Clear   bool              `json:"clear,omitempty"`
	Online  *int              `json:"online,omitempty"`
	View    *lottery.View     `json:"view,omitempty"`
	JoinURL string            `json:"joinUrl,omitempty"`
}

func (f frame) encode() []byte {
	encoded, _ := json.Marshal(f) // nothing in a frame can fail to encode
	return encoded
}

// viewer is a screen or a phone that is connected to this replica.
type viewer struct {
	activity int64
	browser  string // empty for a screen
	frames   chan []byte
	drop     func()
}

// offer queues a frame without blocking. A viewer that is too far behind is disconnected, and then reconnects.
func (v *viewer) offer(encoded []byte) {
	select {
	case v.frames <- encoded:
	default:
		v.drop()
	}
}

// hub tracks this replica's viewers. It implements the Audience of packages danmaku and presence.
type hub struct {
	mu     sync.Mutex
	rooms  map[int64]*room
	phones int
	closed bool
}

// room holds the viewers of one activity.
type room struct {
	viewers map[*viewer]bool
	tabs    map[string]int // by browser
	screens int
	online  int
	sentAt  time.Time
}

func newHub() *hub { return &hub{rooms: map[int64]*room{}} }

func (h *hub) enter(v *viewer) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.rooms[v.activity]
	if r == nil {
		r = &room{viewers: map[*viewer]bool{}, tabs: map[string]int{}}
	}
	switch {
	case h.closed:
		return errUnavailable
	case v.browser == "":
		r.screens++
	case r.tabs[v.browser] >= maxTabs:
		return errTabs
	case h.phones >= maxPhones:
		return errCrowded
	default:
		h.phones++
		r.tabs[v.browser]++
	}
	h.rooms[v.activity], r.viewers[v] = r, true
	if !r.sentAt.IsZero() {
		v.offer(frame{Online: &r.online}.encode())
	}
	return nil
}

func (h *hub) leave(v *viewer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.rooms[v.activity]
	if v.browser == "" {
		r.screens--
	} else {
		h.phones--
		if r.tabs[v.browser]--; r.tabs[v.browser] == 0 {
			delete(r.tabs, v.browser)
		}
	}
	if delete(r.viewers, v); len(r.viewers) == 0 {
		delete(h.rooms, v.activity)
	}
}

// close disconnects every viewer and rejects new viewers.
func (h *hub) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for _, r := range h.rooms {
		for v := range r.viewers {
			v.drop()
		}
	}
}

// broadcast offers one frame to a room's screens and another to its phones. A nil frame is not sent.
func (r *room) broadcast(screens, phones []byte) {
	if r == nil {
		return
	}
	for v := range r.viewers {
		encoded := phones
		if v.browser == "" {
			encoded = screens
		}
		if encoded != nil {
			v.offer(encoded)
		}
	}
}

func (h *hub) Watched() []int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.rooms))
}

func (h *hub) Show(activity int64, screens, phones []danmaku.Danmaku) {
	encode := func(batch []danmaku.Danmaku) []byte {
		if len(batch) == 0 {
			return nil
		}
		return frame{Danmaku: batch}.encode()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rooms[activity].broadcast(encode(screens), encode(phones))
}

func (h *hub) Revise(activity int64, revised []danmaku.Danmaku) {
	h.sendToAll(activity, frame{Revised: revised})
}

func (h *hub) Clear(activity int64) { h.sendToAll(activity, frame{Clear: true}) }

func (h *hub) sendToAll(activity int64, f frame) {
	encoded := f.encode()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rooms[activity].broadcast(encoded, encoded)
}

func (h *hub) Viewers() (guests, screens map[int64]int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	guests, screens = map[int64]int{}, map[int64]int{}
	for activity, r := range h.rooms {
		guests[activity], screens[activity] = len(r.tabs), r.screens
	}
	return guests, screens
}

// Online sends the number of online guests when it changes, and repeats it as the heartbeat.
func (h *hub) Online(activity int64, count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r := h.rooms[activity]; r != nil && (count != r.online || time.Since(r.sentAt) >= heartbeat) {
		r.online, r.sentAt = count, time.Now()
		encoded := frame{Online: &count}.encode()
		r.broadcast(encoded, encoded)
	}
}
