// Package access decides who may use the console, the admin API and /metrics.
package access

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"

	"github.com/backstopmq/backstop/internal/settings"
)

// MinSecret is the minimum length of a token, so that it cannot be guessed by brute force.
const MinSecret = 16

// Level is what a caller is allowed to do. Each level includes the lower ones.
type Level int

const (
	// Metrics may read /metrics.
	Metrics Level = iota + 1
	// Read may read everything, including payloads.
	Read
	// Write may also make changes.
	Write
)

func (l Level) String() string { return [...]string{"none", "metrics", "read", "write"}[l] }

// LevelFor returns the level that a console or API request needs. A GET never changes anything.
func LevelFor(r *http.Request) Level {
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return Read
	}
	return Write
}

// Caller identifies who makes a request. Name is empty if no token was needed.
type Caller struct {
	Name  string
	Level Level
}

// Token is a caller's secret.
type Token struct {
	Caller
	Secret string
}

// Refusal describes why a request is refused.
type Refusal struct {
	// Status is 401 if a valid token is missing, 503 if a session cannot be checked, and otherwise 403.
	Status int
	Why    string
}

// Refuse writes the response to a refused request.
type Refuse func(http.ResponseWriter, *http.Request, Refusal)

// Authorizer authenticates callers by token. If no tokens are configured, it accepts only callers on this machine.
type Authorizer struct {
	tokens      []Token
	onLoopback  bool
	crossOrigin http.CrossOriginProtection
	// signOuts is nil if the server accepts no session cookies.
	signOuts SignOuts
}

// NewAuthorizer returns an Authorizer for a server that listens on address.
func NewAuthorizer(tokens []Token, address string) *Authorizer {
	return &Authorizer{tokens: tokens, onLoopback: settings.IsLoopback(address)}
}

// RefusesAll reports whether every caller is refused, because the server has no tokens and is not on loopback.
func (a *Authorizer) RefusesAll() bool { return len(a.tokens) == 0 && !a.onLoopback }

// TokenRequired tells the user what to do when [Authorizer.RefusesAll] is true.
const TokenRequired = "the console, the admin API and /metrics need a token except on loopback; " +
	"add one under admin.tokens in backstop.yaml"

type callerKey struct{}

// CallerOf returns the authenticated caller of the request that ctx belongs to.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// Require passes a request to next only if its caller has at least the level that need returns.
func (a *Authorizer) Require(need func(*http.Request) Level, refuse Refuse, next http.Handler) http.Handler {
	return a.SameOrigin(refuse, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, refusal := a.identify(r)
		if level := need(r); refusal == nil && caller.Level < level {
			why := fmt.Sprintf("the token %s has %s access, but this request needs %s access", caller.Name, caller.Level, level)
			refusal = &Refusal{http.StatusForbidden, why}
		}
		r = r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
		if refusal == nil {
			next.ServeHTTP(w, r)
			return
		}
		if refusal.Status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Bearer realm="backstop"`)
		}
		refuse(w, r, *refusal)
	}))
}

// SameOrigin refuses changes that a browser requests on behalf of another site (cross-site request forgery).
func (a *Authorizer) SameOrigin(refuse Refuse, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if a.crossOrigin.Check(r) != nil {
			why := "this request comes from a page of another site; if you use a proxy, make it forward the Host header"
			refuse(w, r, Refusal{http.StatusForbidden, why})
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (a *Authorizer) identify(r *http.Request) (Caller, *Refusal) {
	if len(a.tokens) == 0 {
		// The Host header reveals DNS rebinding, and the forwarding headers reveal a proxy.
		if a.RefusesAll() || !settings.IsLoopback(r.Host) || r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != "" {
			return Caller{}, &Refusal{http.StatusForbidden, TokenRequired}
		}
		return Caller{Level: Write}, nil
	}
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		if token, ok := a.find(secret); ok {
			return token.Caller, nil
		}
		return Caller{}, &Refusal{http.StatusUnauthorized, "the token is not one of admin.tokens in this replica's backstop.yaml"}
	}
	if s, ok := a.session(r); ok {
		switch ended, err := a.signOuts.SignedOut(r.Context(), s.id); {
		case err != nil:
			return s.caller, &Refusal{http.StatusServiceUnavailable, err.Error()}
		case !ended:
			return s.caller, nil
		}
	}
	return Caller{}, &Refusal{http.StatusUnauthorized, `this request needs a token; send it as "Authorization: Bearer TOKEN"`}
}

// find returns the token with this secret. It compares in constant time, so timing reveals nothing.
func (a *Authorizer) find(secret string) (found Token, ok bool) {
	given := sha256.Sum256([]byte(strings.TrimSpace(secret)))
	for _, token := range a.tokens {
		if want := sha256.Sum256([]byte(token.Secret)); subtle.ConstantTimeCompare(given[:], want[:]) == 1 {
			found, ok = token, true
		}
	}
	return found, ok
}
