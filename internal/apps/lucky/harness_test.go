package lucky

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/apps/lucky/roster"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/upstream"
)

func TestMain(m *testing.M) {
	testproc.Serve(testproc.Roles{"lucky": func(ctx context.Context, args []string) error {
		if status := Main(ctx, args, os.Getenv, os.Stdout, os.Stderr); status != 0 {
			return fmt.Errorf("status %d", status)
		}
		return nil
	}})
	m.Run()
}

// must is for setup steps. On an error it panics, which fails the test and shows the line.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// site is one Lucky, in a namespace that is removed when the test ends.
type site struct {
	config
	t    testing.TB
	db   *sql.DB
	link *broker.Link
}

func newSite(t testing.TB) *site {
	s := &site{t: t, db: dbtest.SQL(t), config: config{namespace: strings.ToLower(rand.Text()[:10]), brokerURL: os.Getenv("BACKSTOP_AMQP_URL")}}
	s.link = must(broker.NewDialer(s.brokerURL, nil)).Link("test")
	messageDB := dbtest.Open(t, msgdb.Config{URL: dbtest.URL(t), Schema: s.named("lucky") + "_backstop"})
	t.Cleanup(func() {
		defer s.link.Close()
		topics, err := messageDB.Topics(context.Background())
		for _, l := range topology.Of(topics) {
			err = errors.Join(err, l.Remove(context.Background(), s.link))
		}
		_, dropErr := s.db.Exec(s.sql(`DROP SCHEMA IF EXISTS lucky, lucky_backstop CASCADE`))
		if err = errors.Join(err, dropErr); err != nil {
			t.Logf("clean up: %v", err)
		}
	})
	return s
}

// sql rewrites the schema names in a statement for the site's namespace.
func (s *site) sql(statement string) string {
	return strings.ReplaceAll(statement, "lucky", s.named("lucky"))
}

func (s *site) count(statement string, args ...any) (n int) {
	if err := s.db.QueryRow(s.sql(statement), args...).Scan(&n); err != nil {
		panic(err)
	}
	return n
}

func (s *site) waitForCount(t testing.TB, want int, statement string, args ...any) {
	t.Helper()
	dbtest.Wait(t, fmt.Sprintf("%d from %s", want, statement), func() (bool, any) {
		n := s.count(statement, args...)
		return n == want, n
	})
}

// lock blocks all other users of the tables until unlock is called.
func (s *site) lock(tablesAndMode string) (unlock func()) {
	tx := must(s.db.BeginTx(s.t.Context(), nil))
	must(tx.Exec(s.sql(`LOCK ` + tablesAndMode)))
	return func() { _ = tx.Rollback() }
}

// sender publishes danmaku directly, bypassing the HTTP routes.
func (s *site) sender() *upstream.Topic[danmaku.Danmaku] {
	up := must(upstream.New(upstream.Config{BrokerURL: s.brokerURL, SendTimeout: time.Minute}))
	var running sync.WaitGroup
	running.Go(func() { _ = up.Run(s.t.Context()) })
	s.t.Cleanup(running.Wait)
	return must(upstream.NewTopic(up, upstream.TopicConfig[danmaku.Danmaku]{Name: danmaku.SentTopic(s.named("danmaku"))}))
}

// replica is a process of the real program.
type replica struct {
	*testproc.Process
	url string
}

// start starts replicas, all at the same moment.
func (s *site) start(n int, flags ...string) []*replica {
	replicas := make([]*replica, n)
	for i := range replicas {
		replicas[i] = &replica{Process: testproc.Start(s.t, "lucky", append([]string{"--port=0", "--namespace=" + s.namespace}, flags...)...)}
	}
	for _, r := range replicas {
		r.WaitForLine("  Host  ")
		r.url = strings.TrimSuffix(r.printed("Host"), "/host")
		(&client{t: s.t, url: r.url}).call("GET /api/ready", nil).want(http.StatusOK) // a ready replica has printed all its links
	}
	return replicas
}

// printed returns what the replica printed after a label, or "".
func (r *replica) printed(label string) string {
	match := regexp.MustCompile(`(?m)^  ` + label + ` +(\S+)`).FindStringSubmatch(strings.Join(r.Lines(), "\n"))
	if match == nil {
		return ""
	}
	return match[1]
}

func (r *replica) password() string {
	r.WaitForLine("  Password  ")
	return r.printed("Password")
}

var transport = &http.Transport{MaxIdleConns: 2000, MaxIdleConnsPerHost: 2000}

// client acts as a browser, or as a script if it has no cookie jar.
type client struct {
	t      testing.TB
	url    string
	jar    http.CookieJar
	header http.Header
}

// on returns a copy of the client that calls another replica.
func (c *client) on(r *replica) *client {
	moved := *c
	moved.url = r.url
	return &moved
}

func (c *client) with(name, value string) *client {
	changed := *c
	if changed.header = c.header.Clone(); changed.header == nil {
		changed.header = http.Header{}
	}
	changed.header.Set(name, value)
	return &changed
}

type reply struct {
	t       testing.TB
	request string
	status  int // 0 if there was no answer
	body    []byte
	header  http.Header
}

// call sends a string body unchanged, and any other body as JSON.
func (c *client) call(request string, body any) reply {
	method, path, _ := strings.Cut(request, " ")
	text, raw := body.(string)
	if !raw && body != nil {
		text = string(must(json.Marshal(body)))
	}
	req := must(http.NewRequest(method, c.url+path, strings.NewReader(text)))
	if c.header != nil {
		req.Header = c.header.Clone()
	}
	res, err := (&http.Client{Transport: transport, Jar: c.jar, Timeout: time.Minute}).Do(req)
	if err != nil {
		return reply{c.t, request, 0, []byte(err.Error()), nil}
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	if err != nil {
		return reply{c.t, request, 0, []byte(err.Error()), nil}
	}
	return reply{c.t, request, res.StatusCode, answer, res.Header}
}

func (r reply) want(status int, says ...string) reply {
	r.t.Helper()
	if r.status != status || slices.ContainsFunc(says, func(s string) bool { return !bytes.Contains(r.body, []byte(s)) }) {
		r.t.Fatalf("%s: got %d %.300s, want %d %q", r.request, r.status, r.body, status, says)
	}
	return r
}

func decoded[T any](r reply) (v T) {
	r.t.Helper()
	if err := json.Unmarshal(r.want(http.StatusOK).body, &v); err != nil {
		r.t.Fatalf("%s: %v", r.request, err)
	}
	return v
}

func logIn(t testing.TB, r *replica, password string) *client {
	c := &client{t: t, url: r.url}
	return c.with("Authorization", "Bearer "+decoded[login](c.call("POST /api/host/login", passwordBody{password})).Token)
}

// event is an activity, with its host's client.
type event struct {
	*client
	id int64
}

func newEvent(t testing.TB, host *client) *event {
	own := *host
	own.t = t
	return &event{&own, decoded[lottery.Activity](own.call("POST /api/host/activities", lottery.Activity{Name: "Party", AllowAnonymous: true})).ID}
}

// host calls a route under the activity's own path.
func (e *event) host(method, path string, body any) reply {
	return e.call(fmt.Sprintf("%s /api/host/activities/%d%s", method, e.id, path), body)
}

func (e *event) overview() overview { return decoded[overview](e.host("GET", "", nil)) }

func (e *event) prize(name string, quantity int) int64 {
	return decoded[lottery.Prize](e.host("POST", "/prizes", lottery.Prize{Name: name, Quantity: quantity})).ID
}

func (e *event) draw(prize int64, count int) reply {
	return e.host("POST", "/draws", lottery.DrawRequest{RequestID: rand.Text(), PrizeID: prize, Count: count})
}

func (e *event) moderate(g *guest, change string) {
	e.host("PATCH", fmt.Sprintf("/participants/%d", g.id), change).want(http.StatusOK)
}

// guest is a browser that has opened an activity's page.
type guest struct {
	*client
	activity, id int64
}

func (e *event) visitor() *guest {
	g := &guest{client: &client{t: e.t, url: e.url, jar: must(cookiejar.New(nil))}, activity: e.id}
	g.call(fmt.Sprintf("GET /join/%d", e.id), nil).want(http.StatusOK)
	return g
}

func (e *event) guests(n int) []*guest {
	all := make([]*guest, n)
	for i := range all {
		all[i] = e.visitor()
		all[i].id = decoded[lottery.Participant](all[i].join(fmt.Sprintf("Guest %d", i+1), "")).ID
	}
	return all
}

func (g *guest) at(r *replica) *guest { return &guest{g.on(r), g.activity, g.id} }

func (g *guest) join(name, number string) reply {
	return g.call(fmt.Sprintf("POST /api/activities/%d/join", g.activity), roster.Entry{Name: name, StaffNumber: number})
}

func (g *guest) send(content string) reply {
	return g.call("POST /api/danmaku/send", danmaku.Request{ActivityID: g.activity, ParticipantID: g.id, Content: content})
}

func (c *client) dial(path string) *websocket.Conn {
	c.t.Helper()
	conn, _, err := websocket.Dial(c.t.Context(), c.url+path, &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport, Jar: c.jar}}) //nolint:bodyclose // Dial owns the body
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return conn
}

func (g *guest) dialPhone() *websocket.Conn {
	return g.dial(fmt.Sprintf("/api/activities/%d/phone", g.activity))
}

func (e *event) dialScreen(r *replica) *websocket.Conn {
	_, key, _ := strings.Cut(e.overview().ScreenPath, "?")
	return e.on(r).dial(fmt.Sprintf("/api/activities/%d/screen?%s", e.id, key))
}

func (e *event) participants(query string) []lottery.Participant {
	return decoded[[]lottery.Participant](e.host("GET", "/participants?"+query, nil))
}

func (g *guest) phone() *display            { return watch(g.t, g.dialPhone()) }
func (e *event) screen(r *replica) *display { return watch(e.t, e.dialScreen(r)) }

// display collects the messages that a viewer receives.
type display struct {
	t    testing.TB
	conn *websocket.Conn

	mu sync.Mutex
	shown
}

type shown struct {
	flown, recent  []string
	withdrawn      []string
	clears, online int
	view           lottery.View
	wonAt          time.Time
}

// watch returns once the viewer has its first view.
func watch(t testing.TB, conn *websocket.Conn) *display {
	d := &display{t: t, conn: conn}
	go readFrames(conn, func(f frame) {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, flying := range f.Danmaku {
			d.flown = append(d.flown, flying.Content)
		}
		for _, revised := range f.Revised {
			if revised.Status == danmaku.Rejected {
				d.withdrawn = append(d.withdrawn, revised.Content)
			}
		}
		switch {
		case f.Recent != nil:
			for _, earlier := range f.Recent.Danmaku {
				if earlier.Content != noticeToAll {
					d.recent = append(d.recent, earlier.Content)
				}
			}
		case f.Clear:
			d.clears++
		case f.Online != nil:
			d.online = *f.Online
		case f.View != nil:
			if d.view = *f.View; d.view.Won != "" && d.wonAt.IsZero() {
				d.wonAt = time.Now()
			}
		}
	})
	d.until("a view", func(s shown) bool { return s.view.ID != 0 })
	return d
}

func readFrames(conn *websocket.Conn, each func(frame)) {
	for {
		var f frame
		_, data, err := conn.Read(context.Background())
		if err != nil || json.Unmarshal(data, &f) != nil {
			return
		}
		each(f)
	}
}

func (d *display) until(what string, ok func(shown) bool) (s shown) {
	d.t.Helper()
	dbtest.Wait(d.t, what, func() (bool, any) {
		d.mu.Lock()
		defer d.mu.Unlock()
		s = d.shown
		return ok(s), fmt.Sprintf("%d flown, %d online, %+v", len(s.flown), s.online, s.view)
	})
	return s
}

// sees waits for a danmaku, and returns all danmaku shown so far, except other tests' notices to all activities.
func (d *display) sees(content string) []string {
	d.t.Helper()
	flown := d.until(content, func(s shown) bool { return slices.Contains(s.flown, content) }).flown
	return slices.DeleteFunc(slices.Clone(flown), func(c string) bool { return c == noticeToAll })
}

const noticeToAll = "Dinner is served"

func equal[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (d *display) now() shown { return d.until("nothing", func(shown) bool { return true }) }
