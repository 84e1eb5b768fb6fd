package settings

import (
	"net"
	"net/netip"
	"net/url"
	"strings"
)

// HTTPURL returns nil unless text is an http or https URL with a host.
func HTTPURL(text string) *url.URL {
	if u, err := url.Parse(text); err == nil && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https") {
		return u
	}
	return nil
}

// IsToken reports whether text has only printable ASCII characters, and no space.
func IsToken(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// IsLoopback reports whether a host, with or without a port, is a loopback address or "localhost". An empty host,
// as in ":8080", means every interface, so it is not loopback.
func IsLoopback(host string) bool {
	if h, _, err := net.SplitHostPort(host); err == nil {
		host = h
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}
