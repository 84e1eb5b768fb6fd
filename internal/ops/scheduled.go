package ops

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// scheduledExcerpt is the maximum number of body bytes in a listed message.
const scheduledExcerpt = 200

// ScheduledRequest asks for a page of delayed messages.
type ScheduledRequest struct {
	Topic string `query:"topic"`
	After string `query:"after" doc:"The value of next from the previous page."`
	Limit int    `query:"limit" doc:"Up to 1000. The default is 100."`
}

// ScheduledPage is one page of delayed messages, earliest due time first.
type ScheduledPage struct {
	Messages []ScheduledMessage `json:"messages"`
	// Next is the cursor for the next page. It is empty on the last page.
	Next string `json:"next,omitempty"`
}

// ScheduledMessage is a delayed message that is still to be sent.
type ScheduledMessage struct {
	Topic string `json:"topic"`
	Key   string `json:"key"`
	// State is waiting, or sending if it is too late to cancel the message.
	State string    `json:"state"`
	DueAt time.Time `json:"due_at"`
	// Size is the length of the whole body. Payload has only the start of it.
	Size int `json:"size"`
	Payload
}

// scheduledCursor identifies the last message of a page.
type scheduledCursor struct {
	DueAt      time.Time
	Topic, Key string
}

// Scheduled lists the delayed messages that are still to be sent.
func (a *Admin) Scheduled(ctx context.Context, req ScheduledRequest) (ScheduledPage, error) {
	page := ScheduledPage{Messages: []ScheduledMessage{}}
	limit, err := input.PageSize(req.Limit)
	if err != nil {
		return page, err
	}
	var after scheduledCursor
	text, err := base64.RawURLEncoding.DecodeString(req.After)
	if req.After != "" && (err != nil || json.Unmarshal(text, &after) != nil) {
		return page, input.Invalidf("%.40q is not a valid page cursor; start again from the first page", req.After)
	}
	topics, err := input.TopicsNamed(ctx, a.db, req.Topic)
	if err != nil {
		return page, err
	}
	names := make([]string, len(topics))
	for i, t := range topics {
		names[i] = t.Name
	}
	from := msgdb.Scheduled{DueAt: after.DueAt, Topic: after.Topic, Key: after.Key}
	rows, err := a.db.UnsentAfter(ctx, names, from, limit+1, scheduledExcerpt)
	if err != nil {
		return page, err
	}
	for _, row := range rows[:min(len(rows), limit)] {
		page.Messages = append(page.Messages, ScheduledMessage{
			Topic: row.Topic, Key: row.Key, State: row.State, DueAt: row.DueAt, Size: row.Size,
			Payload: newPayload(row.ContentType, row.Body).Start(scheduledExcerpt, row.Size),
		})
	}
	if len(rows) <= limit {
		return page, nil
	}
	last := rows[limit-1]
	place, err := json.Marshal(scheduledCursor{last.DueAt, last.Topic, last.Key})
	page.Next = base64.RawURLEncoding.EncodeToString(place)
	return page, err
}
