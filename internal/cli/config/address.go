package config

import (
	"net"
	"strconv"
	"strings"

	"github.com/backstopmq/backstop/internal/settings"
)

// httpURL reads a URL. Its errors never quote the value, because a malformed URL may contain a password anywhere.
func (v value) httpURL(example string) string {
	text, ok := v.text()
	switch u := settings.HTTPURL(text); {
	case !ok:
	case strings.Contains(text, ","):
		v.errorf("contains a comma; write one URL, or a list in [brackets] for several admins")
	case u == nil:
		v.errorf("not an HTTP URL; write one such as %s", example)
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		v.errorf("a user, query or fragment is not allowed here; give the secret through token_env")
	}
	return text
}

// outboundURL allows a query string, which third-party URLs often have. Its errors never quote the value.
func (v value) outboundURL(example, insteadOfUser string) string {
	text, ok := v.text()
	switch u := settings.HTTPURL(text); {
	case !ok:
	case u == nil || strings.Contains(text, " "):
		v.errorf("not an HTTP URL; write one such as %s", example)
	case u.User != nil || u.Fragment != "":
		v.errorf("a user or fragment is not allowed here; %s", insteadOfUser)
	}
	return text
}

func (v value) listenAddress() string {
	text, ok := v.text()
	if !ok {
		return ""
	}
	_, port, _ := net.SplitHostPort(text) // an error leaves no port
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		v.errorf("not an address to listen on; write a host and a port, such as 127.0.0.1:9999")
		return ""
	}
	return text
}
