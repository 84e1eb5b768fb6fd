package input

import (
	"context"
	"strings"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
)

// By says who performs an operation, and why. Reason may be empty.
type By struct {
	// Actor is not part of a request's JSON. The server sets it from the authenticated caller.
	Actor  string `json:"-"`
	Reason string `json:"reason,omitempty"`
}

// Check validates the name and the reason.
func (b By) Check() error {
	switch {
	case strings.TrimSpace(b.Actor) == "":
		return Invalidf("the name for the audit log is empty; give your name")
	case wire.CleanCause(b.Actor) != b.Actor || wire.CleanCause(b.Reason) != b.Reason:
		return Invalidf("the name and the reason must each be UTF-8 text of at most %d bytes", wire.MaxCause)
	}
	return nil
}

// Action returns an entry for the audit log, with a count of 0.
func (b By) Action(kind, subject string) msgdb.Action {
	return msgdb.Action{Kind: kind, Subject: subject, Actor: b.Actor, Reason: b.Reason}
}

type byKey struct{}

// WithBy returns a context for a job run that a person started.
func WithBy(ctx context.Context, by By) context.Context { return context.WithValue(ctx, byKey{}, by) }

// ByOf returns who started the job run that ctx belongs to. It returns the zero value unless a person did.
func ByOf(ctx context.Context) By {
	by, _ := ctx.Value(byKey{}).(By)
	return by
}
