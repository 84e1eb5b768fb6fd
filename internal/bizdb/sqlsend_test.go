package bizdb

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// A sweep accepts some of Backstop's own headers in a row. None may come from a SQL send.
func FuzzHeadersOfASQLSend(f *testing.F) {
	for _, seed := range []string{
		`{"a": "1"}`, `null`, `[]`, `{"a": null}`, `{"a": 1}`, "{\"a\": \"\xff\"}", `{"backstop-order": "{}"}`, `{"\u0062ackstop-x": ""}`,
		`{"backstop-order": "{\"key\": \"7\", \"position\": 1}"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, headers []byte) {
		var o Outgoing
		o.Topic, o.Key = "orders.paid", "1"
		o.validate(headers)
		o.route(Routes{o.Topic: {}})
		if o.Err != nil {
			return
		}
		if o.Order != nil || !utf8.Valid(headers) {
			t.Fatalf("%q was accepted, and gives %+v", headers, o)
		}
		if value, ok := o.Headers["a"]; ok && value == "" && !strings.Contains(string(headers), `""`) {
			t.Fatalf("%q was read as an empty string", headers)
		}
	})
}
