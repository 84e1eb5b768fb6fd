package lucky

import (
	"context"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
)

const (
	// Pings detect phones that have left without closing their connection.
	pingEvery    = 20 * time.Second
	writeTimeout = 10 * time.Second
)

func (a *app) watchAsPhone(c *call) error {
	browser, _, err := a.browser(c)
	if err != nil {
		return err
	}
	return a.watch(c, browser)
}

func (a *app) watchAsScreen(c *call) error {
	if err := a.lottery.ScreenConnected(c.ctx, c.activity, c.r.URL.Query().Has("confirms")); err != nil {
		return err
	}
	return a.watch(c, "")
}

// watch writes a viewer's frames to its WebSocket until either side closes it.
func (a *app) watch(c *call, browser string) error {
	ctx, drop := context.WithCancel(context.WithoutCancel(c.ctx))
	defer drop()
	v := &viewer{activity: c.activity, browser: browser, frames: make(chan []byte, backlog), drop: drop}
	if err := a.hub.enter(v); err != nil {
		return err
	}
	defer a.hub.leave(v)
	// The viewer is already collecting frames, so it misses nothing that happens after this.
	recent, err := a.danmaku.Recent(c.ctx, c.activity)
	if err != nil {
		return err
	}

	_, publicHost, _ := strings.Cut(a.guestURL, "://")
	conn, err := websocket.Accept(c.w, c.r, &websocket.AcceptOptions{OriginPatterns: []string{publicHost}})
	if err != nil {
		return nil // Accept has already written the error response
	}
	defer func() { _ = conn.CloseNow() }()
	ctx = conn.CloseRead(ctx)

	if browser == "" {
		v.offer(frame{JoinURL: a.joinURL(c.activity)}.encode())
	}
	defer a.lottery.Follow(c.activity, browser, func(view lottery.View) { v.offer(frame{View: &view}.encode()) }, drop)()

	inTime := func(send func(context.Context) error) {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		if send(ctx) != nil {
			drop()
		}
	}
	write := func(encoded []byte) {
		inTime(func(ctx context.Context) error { return conn.Write(ctx, websocket.MessageText, encoded) })
	}
	write(frame{Recent: &recent}.encode())
	for ping := time.Tick(pingEvery); ; {
		select {
		case encoded := <-v.frames:
			write(encoded)
		case <-ping:
			go inTime(conn.Ping) // frames do not wait for the pong
		case <-ctx.Done():
			return nil
		}
	}
}
