package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const (
	sessionCookie = "backstop_session"
	sessionLife   = 12 * time.Hour
)

// SignOuts stores the sessions that have ended, for all replicas.
type SignOuts interface {
	SignOut(ctx context.Context, session string, expiresAt time.Time) error
	SignedOut(ctx context.Context, session string) (bool, error)
}

// WithSessions makes a accept session cookies as well as tokens, and returns a. Call it before serving requests.
func (a *Authorizer) WithSessions(signOuts SignOuts) *Authorizer {
	a.signOuts = signOuts
	return a
}

// SignIn gives the browser a session cookie if secret is a valid token. The cookie is signed with the token but
// does not contain it. Every replica accepts the cookie until it expires, it is signed out or the token changes.
func (a *Authorizer) SignIn(w http.ResponseWriter, r *http.Request, secret string) bool {
	token, ok := a.find(secret)
	if !ok {
		return false
	}
	claims := jwt.RegisteredClaims{ID: rand.Text(), Subject: token.Name, ExpiresAt: jwt.NewNumericDate(time.Now().Add(sessionLife))}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(token.Secret))
	setSession(w, r, signed, int(sessionLife.Seconds()))
	return err == nil
}

// SignOut deletes the browser's session cookie, and ends the session, so that a copy of the cookie is refused too.
// After an error, only the cookie is deleted.
func (a *Authorizer) SignOut(w http.ResponseWriter, r *http.Request) error {
	setSession(w, r, "", -1)
	s, ok := a.session(r)
	if !ok {
		return nil
	}
	return a.signOuts.SignOut(context.WithoutCancel(r.Context()), s.id, s.expiresAt)
}

func setSession(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: sessionCookie, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true,
		SameSite: http.SameSiteLaxMode, // so that a link from an alert opens without a new sign-in
		Secure:   strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

type session struct {
	caller Caller
	// id is a hash of the decoded signature. The cookie's text would not do, because base64 has several spellings.
	id        string
	expiresAt time.Time
}

// session returns the session of a cookie that is valid and has not expired. It may have been signed out.
func (a *Authorizer) session(r *http.Request) (session, bool) {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil || a.signOuts == nil {
		return session{}, false
	}
	for _, token := range a.tokens {
		var claims jwt.RegisteredClaims
		parsed, err := jwt.ParseWithClaims(cookie.Value, &claims, func(*jwt.Token) (any, error) { return []byte(token.Secret), nil },
			jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithExpirationRequired(), jwt.WithSubject(token.Name))
		if err == nil {
			return session{token.Caller, fmt.Sprintf("%x", sha256.Sum256(parsed.Signature)), claims.ExpiresAt.Time}, true
		}
	}
	return session{}, false
}
