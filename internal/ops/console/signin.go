package console

import (
	"net/http"
	"regexp"

	"github.com/backstopmq/backstop/internal/ops/access"
)

// ownPath matches only paths that no browser would interpret as the address of another site.
var ownPath = regexp.MustCompile(`^/[a-z0-9]+(/[a-z0-9]+)*(\?[!-~]*)?$|^/\?[!-~]*$`)

func ownPathOrRoot(path string) string {
	if !ownPath.MatchString(path) {
		return "/"
	}
	return path
}

// signInForm is the data of the sign-in page. Next is where to redirect after signing in.
type signInForm struct {
	Next string
	// Wrong is set after a wrong token, and Refused after a form that was sent without a session.
	Wrong, Refused bool
}

func (c *console) refuse(w http.ResponseWriter, r *http.Request, refusal access.Refusal) {
	form := signInForm{Next: r.URL.RequestURI()}
	if r.Method == http.MethodPost {
		form, refusal.Why = signInForm{Next: referrer(r), Refused: true}, "nothing was done: "+refusal.Why
	}
	if refusal.Status != http.StatusUnauthorized {
		c.fail(w, r, refusal.Status, refusal.Why)
		return
	}
	render(w, r, refusal.Status, page[signInForm]{view: c.signInPage, Data: form})
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request) {
	next := ownPathOrRoot(r.PostFormValue("next"))
	if !c.Auth.SignIn(w, r, r.PostFormValue("token")) {
		render(w, r, http.StatusUnauthorized, page[signInForm]{view: c.signInPage, Data: signInForm{Next: next, Wrong: true}})
		return
	}
	http.Redirect(w, r, next, http.StatusSeeOther)
}

func (c *console) signOut(w http.ResponseWriter, r *http.Request) {
	if err := c.Auth.SignOut(w, r); err != nil {
		c.fail(w, r, http.StatusServiceUnavailable,
			"this browser is signed out, but a copy of its cookie would work until it expires, because "+err.Error())
		return
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
