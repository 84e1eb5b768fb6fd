// Package console serves the operations of package ops as server-rendered HTML pages that work without
// JavaScript.
package console

import (
	"cmp"
	"embed"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	// maxForm is large enough for the largest case set. It applies only to callers who may make changes.
	maxForm = 8 << 20
	// maxSignIn is the limit of the forms that anybody can send.
	maxSignIn = 256 << 10
	// policy lets a page load from and connect to this server only, and forbids showing the page in a frame.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed pages assets
var files embed.FS

// Config holds the console's dependencies.
type Config struct {
	Admin    *ops.Admin
	Launcher *ops.Launcher
	Auth     *access.Authorizer
}

type console struct {
	Config
	// message is the page that has only a heading and an error.
	message, signInPage view
}

// Handler serves the console at /.
func Handler(cfg Config) http.Handler {
	c := &console{Config: cfg, message: newView("message", "", "").fixed(), signInPage: newView("signin", "Sign in", "")}
	pages := http.NewServeMux()
	pages.Handle("GET /{$}", show(c, newView("overview", "Overview", "/"), c.overview))
	pages.Handle("POST /pause", c.change(c.pause))
	pages.Handle("POST /resume", c.change(c.resume))
	pages.Handle("GET /key", show(c, newView("key", "Key", ""), c.key))
	pages.Handle("GET /causes", show(c, newView("causes", "Causes", "/causes"), c.causes))
	pages.Handle("GET /cases", show(c, newView("cases", "Cases", "/cases"), c.cases))
	pages.Handle("GET /cases/{id}", show(c, newView("case", "Case", "/cases"), c.oneCase))
	pages.HandleFunc("GET /cases/{id}/body", c.body)
	for _, verb := range []verb{replay, discard} {
		pages.Handle("GET "+verb.Path, show(c, newView("confirm", verb.Name, "/cases").fixed(), c.confirm(verb)))
		pages.Handle("POST "+verb.Path, noWriteDeadline(show(c, newView("report", verb.Name, "/cases"), c.runBulk(verb))))
	}
	pages.Handle("GET /scheduled", show(c, newView("scheduled", "Scheduled", "/scheduled"), c.scheduled))
	pages.Handle("POST /cancel", c.change(c.cancel))
	pages.Handle("GET /jobs", show(c, newView("jobs", "Jobs", "/jobs"), c.jobs))
	pages.Handle("POST /runs", c.change(c.startRun))
	pages.Handle("GET /runs/{id}", show(c, newView("run", "Run", "/jobs"), c.run))
	pages.Handle("GET /audit", show(c, newView("audit", "Audit", "/audit"), c.audit))
	// After an error, a form's address stays in the address bar, and the user may open it.
	for path, page := range map[string]string{
		"/signin": "/", "/signout": "/", "/pause": "/", "/resume": "/", "/cancel": "/scheduled", "/runs": "/jobs",
	} {
		pages.Handle("GET "+path, http.RedirectHandler(page, http.StatusSeeOther))
	}
	pages.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		c.fail(w, r, http.StatusNotFound, "there is no such page")
	})

	mux := http.NewServeMux()
	mux.Handle("/", c.Auth.Require(access.LevelFor, c.refuse, c.withForm(maxForm, pages.ServeHTTP)))
	mux.Handle("POST /signin", c.Auth.SameOrigin(c.refuse, c.withForm(maxSignIn, c.signIn)))
	mux.Handle("POST /signout", c.Auth.SameOrigin(c.refuse, http.HandlerFunc(c.signOut)))
	mux.Handle("GET /assets/{file}", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Referrer-Policy", "same-origin")
		mux.ServeHTTP(w, r)
	})
}

// withForm parses a form of at most limit bytes, and then calls next.
func (c *console) withForm(limit int64, next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		// FormValue would treat an unreadable form as an empty one, and an empty filter selects more cases.
		if err := r.ParseForm(); err != nil {
			c.fail(w, r, http.StatusBadRequest, "the request cannot be read: "+err.Error())
			return
		}
		next(w, r)
	})
}

// change returns a handler for a form. It calls do, then redirects to the path that do returns.
func (c *console) change(do func(*http.Request) (string, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next, err := do(r)
		if err != nil {
			status, why := api.Explain(c.Admin, err)
			c.fail(w, r, status, why)
			return
		}
		http.Redirect(w, r, next, http.StatusSeeOther)
	})
}

// by returns the user who submitted a form and the reason they gave, for the audit.
func by(r *http.Request) input.By {
	return input.By{Actor: cmp.Or(access.CallerOf(r.Context()).Name, "console"), Reason: strings.TrimSpace(r.PostFormValue("reason"))}
}

// once returns the id that a form got when it was shown. It is the same for a double click and for a reload.
func once(r *http.Request) input.Once { return input.Once{RequestID: r.PostFormValue("request_id")} }

// inputError is an error in the user's input. Retrying the same request does not help.
type inputError string

func (e inputError) Error() string { return string(e) }

func (inputError) Unwrap() error { return input.ErrInvalid }

// wholeNumber parses a field as a positive integer. It returns 0 for an empty field.
func wholeNumber[N int | int64](name, text string) (N, error) {
	if text = strings.TrimSpace(text); text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 {
		return 0, inputError(fmt.Sprintf("the %s is %.40q; write a whole number of 1 or more, using only digits", name, text))
	}
	return N(n), nil
}

// timeField parses a field as a time. It returns the zero time for an empty field. A time without an offset is in
// UTC, as the pages show it without the script. The script adds the browser's offset to such a time.
func timeField(name, text string) (time.Time, error) {
	if strings.TrimSpace(text) == "" {
		return time.Time{}, nil
	}
	at, err := input.ParseTime(text, time.Now(), time.UTC)
	if err != nil {
		return at, inputError(fmt.Sprintf("the %s is %.60q; %v", name, text, err))
	}
	return at, nil
}
