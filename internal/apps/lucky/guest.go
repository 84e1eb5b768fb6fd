package lucky

import (
	"bytes"
	"fmt"
	"image/png"
	"net/http"

	"github.com/boombuler/barcode"
	"github.com/boombuler/barcode/qr"

	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

// home redirects a guest who typed only the server's address to the current activity.
func (a *app) home(c *call) error {
	current, err := a.lottery.Current(c.ctx)
	if err != nil {
		return err
	}
	to := "/host"
	if current != 0 {
		to = fmt.Sprintf("/join/%d", current)
	}
	http.Redirect(c.w, c.r, to, http.StatusFound)
	return nil
}

func (a *app) knownActivity(c *call) error {
	_, err := a.lottery.Activity(c.ctx, c.activity)
	return err
}

func (a *app) giveCookie(c *call) error {
	_, _, err := a.browser(c)
	return err
}

func (a *app) join(c *call, who roster.Entry) (lottery.Participant, error) {
	browser, _, err := a.browser(c)
	if err != nil {
		return lottery.Participant{}, err
	}
	return a.lottery.Join(c.ctx, c.activity, browser, who)
}

func (a *app) send(c *call, req danmaku.Request) (danmaku.Danmaku, error) {
	browser, fresh, err := a.browser(c)
	if err != nil {
		return danmaku.Danmaku{}, err
	}
	from := danmaku.Sender{Browser: browser}
	if fresh {
		from.Address = c.address()
	}
	return a.danmaku.Send(c.ctx, from, req)
}

// qrCode serves the QR code without a margin, because the pages show it on a white background.
func (a *app) qrCode(c *call) error {
	const pixelsPerModule = 12
	code, err := qr.Encode(a.joinURL(c.activity), qr.M, qr.Auto)
	if err != nil {
		return err
	}
	side := code.Bounds().Dx() * pixelsPerModule
	if code, err = barcode.Scale(code, side, side); err != nil {
		return err
	}
	var file bytes.Buffer
	if err := png.Encode(&file, code); err != nil {
		return err
	}
	return c.write("image/png", file.Bytes())
}
