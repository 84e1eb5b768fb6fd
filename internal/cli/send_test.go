package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/topology"
)

func TestASentFileIsResentByteForByte(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "billing"})
	bodies := []string{`{ "id": 9007199254740993, "price": 1.50, "note": "<é>\u00e9" }`, `{"id":"b"}`}

	r.check(r.start("send --topic TOPIC --file -", `{"id":"early"}`+"\n\n{oops}\n"), 1, "nothing was sent: stdin: line 3: not valid JSON")
	r.check(r.start("send --topic TOPIC --file - --key-field id", "\ufeff"+bodies[0]+"\r\n\r\n"+bodies[1]+"\r\n"), 0, "Sent 2 to TOPIC.")
	r.waitForQueue("billing", 2, 0)
	r.Group("orders.paid", "billing").PurgeQueue()

	r.want(0, "consume --topic TOPIC --group billing --count 2", `"key":"9007199254740993"`, `"attempt":1,"body":`+bodies[0]+"}\n", `"attempt":1,"body":`+bodies[1]+"}\n")
	r.Group("orders.paid", "billing").WaitForReceipt("9007199254740993", "b")
}

func TestAFileThatChangesAfterItsValidationIsSentAsItWas(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "billing"})
	path, padding := filepath.Join(t.TempDir(), "orders.jsonl"), strings.Repeat("x", 1<<20)
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Error(err)
		}
	}
	write(`{"id":"skipped"}` + "\n" + `{"id":"a","note":"` + padding + `"}` + "\n" + `{"id":"a"}`)

	// The warning about repeated keys comes after the validation and before the first send.
	var stdout, warning strings.Builder
	stderr := writerFunc(func(line []byte) (int, error) {
		write(strings.Repeat(`{"id":"changed"}`+"\n", 5))
		return warning.Write(line)
	})
	status := r.exec(t.Context(), "send --topic TOPIC --from-line 2 --file "+path, nil, &stdout, stderr)
	if status != 0 || !strings.Contains(stdout.String(), "Sent 2") || !strings.Contains(warning.String(), "first_key=a line=3") {
		t.Fatalf("status %d: %s%s", status, &stdout, &warning)
	}
	r.want(0, "consume --topic TOPIC --group billing --count 1", `"key":"a"`)
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// sendInterrupter is a context that counts as cancelled as soon as a condition is true.
type sendInterrupter struct {
	context.Context
	when func() bool
}

func (s *sendInterrupter) Err() error {
	if s.when() {
		return context.Canceled
	}
	return nil
}

func TestSendConsumeAndCancelRefuseAWrongLineBeforeTheyConnect(t *testing.T) {
	t.Parallel()
	const one = "send --topic t --key k --body b "
	for line, want := range map[string]string{
		"send --topic t":                          "either --file, or --key and --body",
		"send --topic t --key k":                  "either --file",
		"send --topic t --key= --body b":          "the key is empty",
		"send --topic a:b --file -":               "not a topic name",
		one + "--file f":                          "either --file",
		one + "--key-field id":                    "require --file",
		one + "--delay 5":                         "is not a duration",
		one + "--delay 400d":                      "more than a year",
		one + "--delay 5s --at x":                 "not both",
		one + "--at 2031-01-31T09:00:00":          "with a time zone",
		one + "--at 2001-01-31T09:00:00Z":         "is in the past",
		one + "--at 2999-01-31T09:00:00Z":         "more than a year",
		"consume --topic t":                       "use --group",
		"consume --topic t --group g --count 0":   "set it to 1 or more",
		"consume --topic t --group a:b --count 1": "not a group name",
		"cancel --topic t":                        "specify the keys",
		"schema receipts":                         "outbox, inbox or ordering",
	} {
		if got := runLine(t, rootCommand(), nil, strings.Fields(line)...); got.status != statusUsage || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: got %+v, want %q", line, got, want)
		}
	}
}

func TestSchemaPrintsSQLThatRunsTwice(t *testing.T) {
	t.Parallel()
	schema, sql := dbtest.Schema(t), runLine(t, rootCommand(), nil, "schema").stdout
	_, err := dbtest.SQL(t).ExecContext(t.Context(),
		"CREATE SCHEMA "+schema+"; SET search_path = "+schema+";"+sql+sql+"SELECT FROM backstop_outbox, backstop_inbox")
	if err != nil {
		t.Errorf("%v:\n%s", err, sql)
	}
	tables := liveLines[map[string]string](t, runLine(t, rootCommand(), nil, "schema", "inbox", "--json").stdout)
	if len(tables) != 1 || tables[0]["table"] != "backstop_inbox" || !strings.Contains(sql, tables[0]["sql"]) {
		t.Errorf("got %q", tables)
	}
}
