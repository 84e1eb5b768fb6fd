package input

import (
	"context"
	"fmt"
	"strings"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

const maxRequestID = 200

// Once makes it safe to send a request again, if a second run would otherwise do more than the first.
type Once struct {
	// RequestID is optional. It is used up by the first request that changes something, on any replica.
	RequestID string `json:"request_id,omitempty" minLength:"1" doc:"Any unique text. A second request with it changes nothing."`
}

// CheckUnused validates the id, and returns a [RepeatedError] if an action has used it.
func (o Once) CheckUnused(ctx context.Context, db *msgdb.DB) error {
	switch {
	case o.RequestID == "":
		return nil
	case len(o.RequestID) > maxRequestID || wire.CleanCause(o.RequestID) != o.RequestID:
		return Invalidf("the request id must be UTF-8 text of at most %d bytes; use a UUID, for example", maxRequestID)
	}
	earlier, err := db.Actions(ctx, msgdb.ActionFilter{RequestID: o.RequestID}, 1)
	if err != nil || len(earlier) == 0 {
		return err
	}
	return RepeatedError{earlier[0]}
}

// RepeatedError says that a request changed nothing, because Earlier has the same request id.
type RepeatedError struct{ Earlier msgdb.Action }

func (e RepeatedError) Error() string {
	a := e.Earlier
	return fmt.Sprintf("nothing more was done, because %s already sent this request at %s (action: %s, count: %d); "+
		"to do more, start a new request", a.Actor, LocalTime(a.At), strings.ReplaceAll(a.Kind, "_", " "), a.Count)
}

func (RepeatedError) Unwrap() error { return ErrConflict }
