// Package input validates an operator's request, and finds the topics, groups and keys that it selects.
package input

import (
	"errors"
	"fmt"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/msgdb"
)

var (
	// ErrInvalid matches the errors that the user can fix only by changing the input.
	ErrInvalid = errors.New("invalid input")
	// ErrNotFound matches the errors about something that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict matches the errors about a request that changed nothing, because of an earlier request.
	ErrConflict = errors.New("conflict")
	// ErrUnavailable matches the errors that name a server that is down. The request may succeed later.
	ErrUnavailable = errors.New("unavailable")
)

// refusalError matches kind in [errors.Is], but does not include the text of kind in its message.
type refusalError struct {
	error
	kind error
}

func (e refusalError) Unwrap() []error { return []error{e.error, e.kind} }

// Invalidf returns an error that matches [ErrInvalid].
func Invalidf(format string, args ...any) error {
	return refusalError{fmt.Errorf(format, args...), ErrInvalid}
}

// NotFoundf returns an error that matches [ErrNotFound].
func NotFoundf(format string, args ...any) error {
	return refusalError{fmt.Errorf(format, args...), ErrNotFound}
}

// Conflictf returns an error that matches [ErrConflict].
func Conflictf(format string, args ...any) error {
	return refusalError{fmt.Errorf(format, args...), ErrConflict}
}

// Unavailablef returns an error that matches [ErrUnavailable].
func Unavailablef(format string, args ...any) error {
	return refusalError{fmt.Errorf(format, args...), ErrUnavailable}
}

// NameOutage replaces an error that is caused by an outage of db with one that names the server. It returns other
// errors unchanged, and also those that already name a server.
func NameOutage(db *msgdb.DB, err error) error {
	const remedy = `check PostgreSQL, or run "backstop doctor"`
	switch {
	case !outage.Is(err) || errors.Is(err, ErrUnavailable):
		return err
	case outage.SQLState(err) != "": // the server has said why
		return Unavailablef("the message DB at %s is unavailable: %w; %s", db.Address(), err, remedy)
	}
	return Unavailablef("the message DB at %s is unavailable: it is down or cannot be reached; %s", db.Address(), remedy)
}
