package bizdb

import (
	"strings"
	"testing"
)

// A sweep accepts some of Backstop's own headers in a row. None may come from a SQL send.
func FuzzHeadersOfASQLSend(f *testing.F) {
	for _, seed := range []string{
		`{"a": "1"}`, `null`, `[]`, `{"a": null}`, `{"a": 1}`, "{\"a\": \"\xff\"}", `{"backstop-order": "{}"}`, `{"\u0062ackstop-x": ""}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, headers []byte) {
		if len(headers) == 0 || (sqlSend{headers: headers}).check() != nil {
			return
		}
		var o Outgoing
		o.Topic, o.Key = "orders.paid", "1"
		if o.validate(headers); o.Err != nil || o.Order != nil {
			t.Fatalf("%q was accepted, and gives %+v", headers, o)
		}
		if value, ok := o.Headers["a"]; ok && value == "" && !strings.Contains(string(headers), `""`) {
			t.Fatalf("%q was read as an empty string", headers)
		}
	})
}
