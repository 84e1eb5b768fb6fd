package cli

import (
	"net/url"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/bizdb"
)

// newOutboxRig has more failed rows than one statement takes, and a few other rows. No service sweeps them.
func newOutboxRig(t *testing.T) *liveRig {
	t.Helper()
	r := newLiveRig(t)
	r.env[envBusinessDatabaseURL] = r.DatabaseURL
	_, err := r.DB.ExecContext(t.Context(), `
		INSERT INTO backstop_outbox (topic, key, state, cause, refusals, due_at, sent_at, resend, headers, content_type, body)
		SELECT *, 10, now(), now(), 'copy', '{"token":"private"}', 'text/plain', 'private' FROM (
			VALUES ($1, $2, 'failed', $2), ($1, 'waits', 'pending', ''), ($1, 'done', 'published', ''),
				('other.topic', 'other', 'failed', 'unknown topic')
			UNION ALL SELECT $1, 'order-' || n, 'failed', 'unknown topic' FROM generate_series(1, 2100) n) rows`,
		r.topic, "it's\x1b[2J\n订单")
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOutboxRowsAreListedAndRequeued(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	wantRows := func(flags string, want int) []bizdb.OutboxRow {
		t.Helper()
		rows := liveLines[bizdb.OutboxRow](t, r.want(0, "outbox list --json "+flags))
		if len(rows) != want {
			t.Fatalf("%q lists %d rows, want %d", flags, len(rows), want)
		}
		return rows
	}
	if first := wantRows("", 2103)[0]; first.Key != "it's\x1b[2J\n订单" || first.State != "failed" || first.Refusals != 10 {
		t.Errorf("the first row is %+v", first)
	}
	wantRows("--state failed --topic TOPIC", 2101)
	wantRows("--limit 2001", 2001)
	wantRows("waits done other", 2)
	text := r.want(0, "outbox list --limit 3", "REFUSALS", `"it's\x1b[2J\n订单"`, "unknown topic")
	if text += r.want(0, "outbox list --limit 3 --json"); strings.Contains(text, "private") || strings.Contains(text, "\x1b") {
		t.Errorf("the output has a body, a header or a control character: %q", text)
	}
	r.want(0, "outbox list absent", "No pending or failed row matches.")

	r.want(0, "outbox requeue --topic TOPIC order-7 waits done other", "Requeued: 1.")
	if row := wantRows("order-7", 1)[0]; row.State != "pending" || row.Refusals != 0 {
		t.Errorf("the requeued row is %+v", row)
	}
	r.want(0, "outbox requeue --topic TOPIC --json", `{"topic":"TOPIC","requeued":2100}`)
	r.want(0, "outbox requeue --topic TOPIC", "No failed row matches.")
	wantRows("--state failed", 1)
	wantRows("--state pending", 2102)
}

func TestOutboxCommandsRefuseWithTheRemedyAndShowNoPassword(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	r.want(2, "outbox requeue", "--topic is required")
	r.want(2, "outbox requeue --topic=", "--topic is empty")
	r.want(2, "outbox list --state published", "write pending or failed")
	r.want(2, "outbox list --limit 0", "1 or more")
	r.want(2, "outbox list "+strings.Repeat("k", 256), "key")

	u, err := url.Parse(r.DatabaseURL)
	if err != nil {
		t.Fatal(err)
	}
	password, _ := u.User.Password()
	refuse := func(status int, address, flags, text string) {
		t.Helper()
		r.env[envBusinessDatabaseURL] = address
		for _, command := range []string{"outbox list ", "outbox requeue --topic TOPIC "} {
			run := r.start(command+flags, "")
			r.check(run, status, text)
			if got := run.wait(); strings.Contains(got.stdout+got.stderr, password) {
				t.Errorf("%s shows the password", command)
			}
		}
	}
	refuse(1, "", "", envBusinessDatabaseURL+" is not set")
	refuse(2, "", "--database "+r.DatabaseURL, "put the URL in "+envBusinessDatabaseURL)
	refuse(1, r.DatabaseURL, "--database redis://127.0.0.1/shop", "check --database: the URL does not start with postgres://")
	refuse(1, strings.Replace(r.DatabaseURL, password, password+"%zz", 1), "", "the URL is malformed")
	refuse(1, strings.Replace(r.DatabaseURL, password, password+"x", 1), "", "password authentication failed")
	refuse(1, r.MessageDB.URL, "", "this is the message DB")
	refuse(1, r.MessageDB.URL, "", "add that schema to the URL as search_path")

	r.env[envDatabaseSchema] = "elsewhere"
	if _, err := r.DB.ExecContext(t.Context(), `DROP TABLE backstop_outbox`); err != nil {
		t.Fatal(err)
	}
	refuse(1, r.DatabaseURL, "", "this database has no table backstop_outbox")
}
