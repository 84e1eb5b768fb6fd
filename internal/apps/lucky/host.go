package lucky

import (
	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
)

type wordList struct {
	Words []string `json:"words"`
	// Previous is the list that the host started to edit. With it, a request keeps what others have changed since.
	Previous []string `json:"previous,omitempty"`
}

func (a *app) words(c *call) (wordList, error) {
	words, err := a.danmaku.Words(c.ctx)
	return wordList{Words: words}, err
}

func (a *app) setWords(c *call, list wordList) (wordList, error) {
	if err := a.danmaku.SetWords(c.ctx, list.Words, list.Previous); err != nil {
		return list, err
	}
	return a.words(c)
}

func (a *app) notice(c *call, req danmaku.Request) (danmaku.Danmaku, error) {
	return a.danmaku.Notice(c.ctx, req)
}

func (a *app) activities(c *call) ([]lottery.Listed, error) { return a.lottery.Activities(c.ctx) }

func (a *app) saveActivity(c *call, activity lottery.Activity) (lottery.Activity, error) {
	activity.ID = c.activity
	return a.lottery.SaveActivity(c.ctx, activity)
}

func (a *app) makeCurrent(c *call) (done, error) {
	return done{}, a.lottery.MakeCurrent(c.ctx, c.activity)
}

// deleteActivity deletes the danmaku first, so that it is safe to repeat if it fails partway.
func (a *app) deleteActivity(c *call) (done, error) {
	if err := a.danmaku.Reset(c.ctx, c.activity); err != nil {
		return done{}, err
	}
	return done{}, a.lottery.DeleteActivity(c.ctx, c.activity)
}

type overview struct {
	lottery.Overview
	Online     int             `json:"online"`
	Danmaku    danmaku.Summary `json:"danmaku"`
	JoinURL    string          `json:"joinUrl"`
	ScreenPath string          `json:"screenPath"`
	Screens    int             `json:"screens"`
}

func (a *app) overview(c *call) (o overview, err error) {
	o = overview{JoinURL: a.joinURL(c.activity), ScreenPath: a.screenPath(c.activity)}
	o.Online, o.Screens = a.presence.Online(c.activity)
	if o.Overview, err = a.lottery.Overview(c.ctx, c.activity); err != nil {
		return o, err
	}
	o.Danmaku, err = a.danmaku.Summary(c.ctx, c.activity)
	return o, err
}

func (a *app) savePrize(c *call, prize lottery.Prize) (lottery.Prize, error) {
	prize.ID = c.id
	return a.lottery.SavePrize(c.ctx, c.activity, prize)
}

func (a *app) deletePrize(c *call) (done, error) {
	return done{}, a.lottery.DeletePrize(c.ctx, c.activity, c.id)
}

func (a *app) draw(c *call, req lottery.DrawRequest) (lottery.Draw, error) {
	return a.lottery.Draw(c.ctx, c.activity, req)
}

func (a *app) shown(c *call) (done, error) { return done{}, a.lottery.Shown(c.ctx, c.activity, c.id) }

func (a *app) void(c *call) (done, error) { return done{}, a.lottery.Void(c.ctx, c.activity, c.id) }

func (a *app) export(c *call) error {
	file, err := a.lottery.Export(c.ctx, c.activity, c.chinese())
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Disposition", `attachment; filename="winners.xlsx"`)
	return c.write("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", file)
}

func (a *app) clear(c *call) (done, error) {
	if err := a.lottery.Dismiss(c.ctx, c.activity); err != nil {
		return done{}, err
	}
	return done{}, a.danmaku.Clear(c.ctx, c.activity)
}

type resetBody struct {
	// Guests also checks everyone out.
	Guests bool `json:"guests"`
}

// reset is safe to repeat if it fails partway.
func (a *app) reset(c *call, body resetBody) (done, error) {
	if err := a.lottery.Reset(c.ctx, c.activity, body.Guests); err != nil {
		return done{}, err
	}
	if err := a.danmaku.Reset(c.ctx, c.activity); err != nil {
		return done{}, err
	}
	return done{}, a.danmaku.Clear(c.ctx, c.activity)
}
