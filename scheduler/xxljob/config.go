package xxljob

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/scheduler"
)

// The sizes of the columns in the admin's database.
const (
	maxAppName = 64
	maxAddress = 255
)

// Config configures an [Executor].
type Config struct {
	// Scheduler provides the jobs, the message DB and the logger. In the admin, a job's name is its JobHandler.
	Scheduler *scheduler.Scheduler
	// Admins are the base URLs of one or more admins that share a database. Include the context path, as in
	// http://127.0.0.1:8080/xxl-job-admin.
	Admins []string
	// AppName is the executor's AppName in the admin. The default is "backstop".
	AppName string
	// Token is the admin's access token. The executor sends it with every call and requires it from every
	// caller. It may be empty only if Listen is a loopback address.
	Token string
	// Listen is the host and port to listen on. The default is "127.0.0.1:9999".
	Listen string
	// Address is the URL at which the admins reach this replica. It must not be shared with other replicas. The
	// default is built from Listen, which must then include a specific host.
	//
	// An admin that has no token configured does not send one. For such an admin, choose a Token and add it to
	// the end of Address, as in http://10.0.0.7:9999/TOKEN.
	Address string
}

func (c Config) withDefaults() Config {
	c.AppName = cmp.Or(c.AppName, "backstop")
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:9999")
	return c
}

// check validates c. Its errors never quote a URL, because a URL may contain a secret.
func (c Config) check() error {
	var errs []error
	invalid := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }

	if c.Scheduler == nil {
		invalid("there is no scheduler; pass one from scheduler.New")
	}
	if len(c.Admins) == 0 {
		invalid("there is no admin; give a URL such as http://127.0.0.1:8080/xxl-job-admin")
	}
	for i, admin := range c.Admins {
		if !isBaseURL(admin) {
			invalid("admin %d must be a single HTTP URL with no user or query, such as http://127.0.0.1:8080/xxl-job-admin", i+1)
		}
	}
	if !settings.IsToken(c.AppName) || len(c.AppName) > maxAppName {
		invalid("the app name %q must be at most %d ASCII characters with no spaces; "+
			"copy the executor's AppName from the admin", c.AppName, maxAppName)
	}
	if !settings.IsToken(c.Token) {
		invalid("the token contains a space or a character that is not printable ASCII; copy the admin's xxl.job.accessToken")
	}
	host, _, err := net.SplitHostPort(c.Listen)
	switch {
	case err != nil:
		invalid("cannot listen on %q; write a host and a port, such as 127.0.0.1:9999", c.Listen)
	case c.Token == "" && !settings.IsLoopback(host):
		invalid("other machines could run jobs through %q; set a token, or listen on 127.0.0.1", c.Listen)
	}
	switch {
	case c.Address == "" && err == nil && (host == "" || net.ParseIP(host).IsUnspecified()):
		invalid("%q does not tell the admin where this replica is; set an address such as http://10.0.0.7:9999", c.Listen)
	case c.Address != "" && (!isBaseURL(c.Address) || utf8.RuneCountInString(c.Address) > maxAddress):
		invalid("the address must be a single HTTP URL of at most %d characters, such as http://10.0.0.7:9999", maxAddress)
	}
	return errors.Join(errs...)
}

func isBaseURL(s string) bool {
	u := settings.HTTPURL(s)
	return u != nil && u.User == nil && !strings.ContainsAny(s, ",?# ") // the admin uses commas to separate addresses
}
