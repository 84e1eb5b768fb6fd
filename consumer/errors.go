package consumer

import (
	"cmp"
	"errors"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// Permanent wraps a handler's error to say that retrying cannot help. The message immediately becomes a dead case
// (a dead letter) with err as its cause, and stays dead until a person replays it.
func Permanent(err error) error {
	return &verdictError{failure: wire.Permanent, err: cmp.Or(err, errors.New("the handler reported a permanent failure"))}
}

// RetryAt postpones a message, with err as the reason. The message is delivered again, unchanged, at or soon after
// t. This does not count as an attempt. A case that is still postponed at the callback service's horizon becomes
// dead.
func RetryAt(t time.Time, err error) error {
	return &verdictError{failure: wire.Postponed, at: t, err: cmp.Or(err, errors.New("the handler postponed the message"))}
}

// verdictError is a handler's error that decides what happens to its message.
type verdictError struct {
	failure wire.Failure
	at      time.Time
	// missing has the predecessors that a blocked message waits for.
	missing []wire.Predecessor
	err     error
}

func (v *verdictError) Error() string { return v.err.Error() }
func (v *verdictError) Unwrap() error { return v.err }

// ErrorType is the error.type of the handler's span.
func (v *verdictError) ErrorType() string { return string(v.failure) }

// inboxUnavailableError means that the failure was caused by the inbox's database, not by the message.
type inboxUnavailableError struct{ error }
