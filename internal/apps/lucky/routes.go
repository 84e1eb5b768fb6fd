package lucky

import (
	"net/http"
	"strings"
)

// The policy lists ws: and wss: because older phones do not treat a WebSocket to the page's own host as 'self'.
const contentPolicy = "default-src 'self'; connect-src 'self' ws: wss:; " +
	"base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

type route struct {
	pattern string
	access  access
	steps   []step
}

type access int

const (
	guests access = iota
	screens
	hosts
)

func (a *app) table() []route {
	const event = "/api/host/activities/{activity}"
	on := func(who access, pattern string, steps ...step) route { return route{pattern, who, steps} }
	return []route{
		on(guests, "GET /{$}", a.home),
		on(guests, "GET /join/{activity}", a.knownActivity, a.giveCookie, page("phone.html")),
		on(guests, "GET /pages/{file}", func(c *call) error { return page(c.r.PathValue("file"))(c) }),
		on(guests, "POST /api/activities/{activity}/join", limited(20, 1000), takes(a.join)),
		on(guests, "GET /api/activities/{activity}/phone", a.knownActivity, a.watchAsPhone),
		on(guests, "POST /api/danmaku/send", takes(a.send)),
		on(guests, "GET /api/ready", answers(func(*call) (done, error) { return done{}, a.ready() })),
		on(guests, "GET /host", page("host.html")),
		on(guests, "POST /api/host/login", limited(0.5, 5), takes(a.logIn)),

		on(screens, "GET /screen/{activity}", a.knownActivity, page("screen.html")),
		on(screens, "GET /api/activities/{activity}/screen", a.knownActivity, a.watchAsScreen),
		on(screens, "GET /api/activities/{activity}/qr.png", a.qrCode),
		on(screens, "POST /api/activities/{activity}/draws/{id}/shown", answers(a.shown)),

		on(hosts, "POST /api/host/logout", answers(a.logOut)),
		on(hosts, "PUT /api/host/password", takes(a.setPassword)),
		on(hosts, "GET /api/host/words", answers(a.words)),
		on(hosts, "PUT /api/host/words", takes(a.setWords)),
		on(hosts, "POST /api/host/notices", takes(a.notice)),
		on(hosts, "GET /api/host/activities", answers(a.activities)),
		on(hosts, "POST /api/host/activities", takes(a.saveActivity)),
		on(hosts, "GET "+event, answers(a.overview)),
		on(hosts, "PUT "+event, takes(a.saveActivity)),
		on(hosts, "DELETE "+event, answers(a.deleteActivity)),
		on(hosts, "POST "+event+"/current", answers(a.makeCurrent)),
		on(hosts, "POST "+event+"/prizes", takes(a.savePrize)),
		on(hosts, "PUT "+event+"/prizes/{id}", takes(a.savePrize)),
		on(hosts, "DELETE "+event+"/prizes/{id}", answers(a.deletePrize)),
		on(hosts, "POST "+event+"/roster/preview", a.knownActivity, answers(a.previewRoster)),
		on(hosts, "PUT "+event+"/roster", answers(a.importRoster)),
		on(hosts, "DELETE "+event+"/roster", answers(a.deleteRoster)),
		on(hosts, "GET "+event+"/participants", a.knownActivity, answers(a.participants)),
		on(hosts, "POST "+event+"/participants", takes(a.addParticipant)),
		on(hosts, "PATCH "+event+"/participants/{id}", takes(a.amendParticipant)),
		on(hosts, "POST "+event+"/draws", takes(a.draw)),
		on(hosts, "POST "+event+"/draws/{id}/shown", answers(a.shown)),
		on(hosts, "POST "+event+"/winners/{id}/void", answers(a.void)),
		on(hosts, "GET "+event+"/winners.xlsx", a.export),
		on(hosts, "POST "+event+"/clear", answers(a.clear)),
		on(hosts, "POST "+event+"/reset", takes(a.reset)),
	}
}

func (a *app) routes() http.Handler {
	mux := http.NewServeMux()
	for _, r := range a.table() {
		switch r.access {
		case guests:
			mux.Handle(r.pattern, a.handler(maxGuestBody, r.steps...))
		case screens:
			mux.Handle(r.pattern, a.handler(maxGuestBody, append([]step{a.screenOnly}, r.steps...)...))
		case hosts:
			mux.Handle(r.pattern, a.handler(maxHostBody, append([]step{a.hostOnly}, r.steps...)...))
		}
	}
	sameOrigin := http.NewCrossOriginProtection()
	_ = sameOrigin.AddTrustedOrigin(a.guestURL) // the URL has already been validated
	return sameOrigin.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		if r.Method == http.MethodGet && !strings.HasPrefix(r.URL.Path, "/api/") {
			if _, pattern := mux.Handler(r); pattern == "" { // such as a mistyped link
				(&call{w: w, r: r}).refuse(errNoRoute)
				return
			}
		}
		mux.ServeHTTP(w, r)
	}))
}
