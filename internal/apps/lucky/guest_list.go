package lucky

import (
	"encoding/json"
	"errors"
	"strconv"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
)

// readRoster reads the file in the request body, with the layouts that the host has chosen.
func (c *call) readRoster() (roster.Reading, error) {
	var chosen map[int]*roster.Layout
	if text := c.r.URL.Query().Get("layouts"); text != "" && json.Unmarshal([]byte(text), &chosen) != nil {
		return roster.Reading{}, input.Bad(`layouts must be JSON such as %s.`, `layouts 必须是形如 %s 的 JSON。`,
			`{"0": {"headingRow": 1, "blocks": [{"name": 2}]}}`)
	}
	file, err := c.body(roster.MaxBytes)
	if err != nil {
		return roster.Reading{}, err
	}
	return roster.Read(file, chosen)
}

type preview struct {
	roster.Reading
	Guests int           `json:"guests"`
	Plan   *lottery.Plan `json:"plan,omitempty"`
	// Either Problem says why the file cannot be imported, or Confirm is the value with which to import it.
	Problem string `json:"problem,omitempty"`
	Confirm string `json:"confirm,omitempty"`
}

// previewRoster saves nothing. If other columns might solve a problem, it reports the problem with the file's sheets.
func (a *app) previewRoster(c *call) (p preview, err error) {
	p.Reading, err = c.readRoster()
	if err == nil {
		p.Guests, p.Plan = len(p.Entries), new(lottery.Plan)
		if *p.Plan, err = a.lottery.PlanRoster(c.ctx, c.activity, p.Entries); err == nil {
			err = p.Plan.Check()
		}
	}
	if refusal, ok := errors.AsType[*input.RefusalError](err); ok && len(p.Sheets) > 0 {
		p.Problem = c.text(refusal)
		return p, nil
	} else if err != nil {
		return p, err
	}
	p.Confirm = p.Plan.Confirmation()
	return p, nil
}

// importRoster imports the file in the request body, and returns the entries that it read.
func (a *app) importRoster(c *call) ([]roster.Entry, error) {
	reading, err := c.readRoster()
	if err != nil {
		return nil, err
	}
	return reading.Entries, a.lottery.SetRoster(c.ctx, c.activity, reading.Entries, c.r.URL.Query().Get("confirm"))
}

func (a *app) deleteRoster(c *call) (done, error) {
	return done{}, a.lottery.SetRoster(c.ctx, c.activity, nil, "")
}

func (a *app) participants(c *call) ([]lottery.Participant, error) {
	params := c.r.URL.Query()
	filter := lottery.Filter{Search: params.Get("search")}
	if text := params.Get("checkedIn"); text != "" {
		checkedIn, err := strconv.ParseBool(text)
		if err != nil {
			return nil, input.Bad("checkedIn must be true or false.", "checkedIn 必须是 true 或 false。")
		}
		filter.CheckedIn = &checkedIn
	}
	if text := params.Get("offset"); text != "" {
		var err error
		if filter.Offset, err = strconv.Atoi(text); err != nil || filter.Offset < 0 {
			return nil, input.Bad("offset must be a whole number, 0 or more.", "offset 必须是不小于 0 的整数。")
		}
	}
	page, total, err := a.lottery.Participants(c.ctx, c.activity, filter)
	c.w.Header().Set("X-Total-Count", strconv.Itoa(total))
	return page, err
}

func (a *app) addParticipant(c *call, who roster.Entry) (lottery.Participant, error) {
	return a.lottery.AddParticipant(c.ctx, c.activity, who)
}

func (a *app) amendParticipant(c *call, change lottery.Amendment) (done, error) {
	return done{}, a.lottery.Amend(c.ctx, c.activity, c.id, change)
}
