package access_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

var tokens = []access.Token{
	{Caller: access.Caller{Name: "ann", Level: access.Write}, Secret: "ann-0123456789abcdef"},
	{Caller: access.Caller{Name: "bob", Level: access.Read}, Secret: "bob-0123456789abcdef"},
	{Caller: access.Caller{Name: "scraper", Level: access.Metrics}, Secret: "scraper-0123456789abcdef"},
}

// ask returns the status, and the caller's name if the request was accepted. Headers are "Name: value".
func ask(t *testing.T, g *access.Authorizer, method, host string, headers ...string) string {
	request, response := httptest.NewRequestWithContext(t.Context(), method, "/", nil), httptest.NewRecorder()
	request.Host = host
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	g.Require(access.LevelFor, func(w http.ResponseWriter, _ *http.Request, r access.Refusal) { w.WriteHeader(r.Status) },
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, access.CallerOf(r.Context()).Name) }),
	).ServeHTTP(response, request)
	return strings.TrimSpace(fmt.Sprint(response.Code, " ", response.Body))
}

func TestWhoIsAdmitted(t *testing.T) {
	t.Parallel()
	const here, get, post = "127.0.0.1:8080", http.MethodGet, http.MethodPost
	open, refusing, locked := access.NewAuthorizer(nil, here), access.NewAuthorizer(nil, "[::]:8080"), access.NewAuthorizer(tokens, here)
	bearer := func(i int) string { return "Authorization: Bearer " + tokens[i].Secret }
	for name, tc := range map[string]struct{ got, want string }{
		"this machine":                {ask(t, open, post, here), "200"},
		"localhost, through a tunnel": {ask(t, open, post, "localhost:9000", "Sec-Fetch-Site: same-origin"), "200"},
		"a rebound name":              {ask(t, open, get, "rebound.example:8080"), "403"},
		"a name like localhost":       {ask(t, open, get, "localhost.example"), "403"},
		"a proxy on this machine":     {ask(t, open, get, here, "X-Forwarded-For: 192.0.2.1"), "403"},
		"another site's form":         {ask(t, open, post, here, "Sec-Fetch-Site: cross-site"), "403"},
		"another port's form":         {ask(t, open, post, here, "Sec-Fetch-Site: same-site"), "403"},
		"an old browser's form":       {ask(t, open, post, here, "Origin: http://other.example"), "403"},
		"a link from another site":    {ask(t, open, get, here, "Sec-Fetch-Site: cross-site"), "200"},
		"off loopback with no tokens": {ask(t, refusing, get, here), "403"},
		"no token on loopback":        {ask(t, locked, get, here), "401"},
		"an empty token":              {ask(t, locked, get, here, "Authorization: Bearer "), "401"},
		"a wrong token":               {ask(t, locked, get, here, bearer(0)+"x"), "401"},
		"a writer":                    {ask(t, locked, post, "backstop.example", bearer(0)), "200 ann"},
		"a writer on another site":    {ask(t, locked, post, here, bearer(0), "Sec-Fetch-Site: cross-site"), "403"},
		"a reader that reads":         {ask(t, locked, get, here, strings.ToLower(bearer(1))), "200 bob"},
		"a reader that writes":        {ask(t, locked, post, here, bearer(1)), "403"},
		"a scraper that reads":        {ask(t, locked, get, here, bearer(2)), "403"},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: got %q, want %q", name, tc.got, tc.want)
		}
	}
}

func TestASessionHoldsOnEveryReplicaUntilItEndsOrItsTokenChanges(t *testing.T) {
	t.Parallel()
	const host = "backstop.example"
	admin := ops.New(ops.Config{DB: dbtest.New(t)})
	replica := func(tokens ...access.Token) *access.Authorizer {
		return access.NewAuthorizer(tokens, ":8080").WithSessions(admin)
	}
	first, second := replica(tokens...), replica(tokens...)
	signIn := func(ago time.Duration) (session *http.Cookie) {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil), httptest.NewRecorder()
		request.Header.Set("Origin", "https://"+host)
		then := time.Now().Add(-ago)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(then))
			if first.SignIn(response, request, "") || !first.SignIn(response, request, " "+tokens[1].Secret+"\n") {
				t.Fatal("want the pasted token alone to sign in")
			}
		})
		session, err := http.ParseSetCookie(response.Header().Get("Set-Cookie"))
		if err != nil || !session.HttpOnly || !session.Secure || strings.Contains(session.Value, tokens[1].Secret) {
			t.Fatalf("got %+v and %v", session, err)
		}
		return session
	}
	get := func(on *access.Authorizer, session *http.Cookie) string {
		return ask(t, on, http.MethodGet, host, "Cookie: "+session.Name+"="+session.Value)
	}

	session, signedOut := signIn(0), signIn(0)
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
	request.AddCookie(signedOut)
	if err := first.SignOut(httptest.NewRecorder(), request); err != nil {
		t.Fatal(err)
	}
	// The last character of the signature has two unused bits, so this is the same cookie in another spelling.
	respelled, last := *signedOut, len(signedOut.Value)-1
	respelled.Value = signedOut.Value[:last] + string(signedOut.Value[last]+1)

	for name, tc := range map[string]struct{ got, want string }{
		"another replica":       {get(second, session), "200 bob"},
		"a change":              {ask(t, second, http.MethodPost, host, "Cookie: "+session.Name+"="+session.Value), "403"},
		"after 11 hours":        {get(second, signIn(11*time.Hour)), "200 bob"},
		"after 12 hours":        {get(second, signIn(12*time.Hour+time.Second)), "401"},
		"a changed token":       {get(replica(access.Token{Caller: tokens[1].Caller, Secret: "new-0123456789abcdef"}), session), "401"},
		"signed out":            {get(second, signedOut), "401"},
		"signed out, respelled": {get(second, &respelled), "401"},
		"without a console":     {get(access.NewAuthorizer(tokens, ":8080"), session), "401"},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: got %q, want %q", name, tc.got, tc.want)
		}
	}
}
