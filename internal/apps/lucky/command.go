package lucky

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"time"
)

const usage = `Lucky runs danmaku (on-screen comments) and a lottery at a live event.

Usage: lucky [flags]

Set BACKSTOP_AMQP_URL and BACKSTOP_DATABASE_URL to the URLs of RabbitMQ and PostgreSQL,
or run "make lucky", which starts private servers.

`

var namespacePattern = regexp.MustCompile(`^[a-z0-9_]{0,30}$`)

type config struct {
	brokerURL, databaseURL string
	port                   int
	lan                    bool
	publicURL              string
	namespace              string
	suspense               time.Duration
	sample, resetPassword  bool
}

// Main runs the program until ctx ends, and returns its exit status.
func Main(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
	cfg := config{brokerURL: getenv("BACKSTOP_AMQP_URL"), databaseURL: getenv("BACKSTOP_DATABASE_URL")}
	flags := cfg.flags()
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return 0
	}
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	}
	if err == nil {
		err = cfg.check()
	}
	if err != nil {
		fmt.Fprintf(stderr, "lucky: %v\nRun \"lucky --help\" for the flags.\n", err)
		return 2
	}

	log := slog.New(slog.NewTextHandler(stderr, nil))
	if err := run(ctx, cfg, log, stdout); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintf(stderr, "lucky: %v\n", err)
		return 1
	}
	return 0
}

func (c *config) flags() *flag.FlagSet {
	f := flag.NewFlagSet("lucky", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.IntVar(&c.port, "port", 8090, "listen on this `port`; 0 picks a free port")
	f.BoolVar(&c.lan, "lan", false, "listen on every interface, and put this machine's address in the QR code")
	f.StringVar(&c.publicURL, "public-url", "", "put this `URL` in the QR code, such as https://party.example.com")
	f.BoolVar(&c.sample, "sample", false, "add a sample event if there is no event yet")
	f.DurationVar(&c.suspense, "suspense", 4*time.Second, "the `duration` for which names roll on the screen before the winners appear, up to 1m")
	f.BoolVar(&c.resetPassword, "reset-password", false, "generate a new initial password for the host, and end all host logins")
	f.StringVar(&c.namespace, "namespace", "", "add this `name` to the schemas and domains, to share servers with another Lucky")
	return f
}

func (c *config) check() error {
	switch {
	case c.port < 0 || c.port > 65535:
		return fmt.Errorf("--port is %d; use a port from 0 to 65535", c.port)
	case c.suspense < 0 || c.suspense > time.Minute:
		return fmt.Errorf("--suspense is %v; use a duration from 0s to 1m", c.suspense)
	case !namespacePattern.MatchString(c.namespace):
		return fmt.Errorf("--namespace is %.40q; use up to 30 characters from a-z, 0-9 and _", c.namespace)
	case c.brokerURL == "" || c.databaseURL == "":
		return errors.New(`BACKSTOP_AMQP_URL or BACKSTOP_DATABASE_URL is not set; set both, or run "make lucky"`)
	case c.publicURL == "":
		return nil
	}
	c.publicURL = strings.TrimSuffix(c.publicURL, "/")
	u, err := url.Parse(c.publicURL)
	if err != nil || u.Hostname() == "" || len(c.publicURL) > 200 ||
		c.publicURL != "http://"+u.Host && c.publicURL != "https://"+u.Host {
		return errors.New("--public-url must be a scheme and a host with no path, such as http://192.168.1.20:8090")
	}
	return nil
}

// named returns the name of a schema or a domain in this namespace.
func (c *config) named(name string) string {
	if c.namespace == "" {
		return name
	}
	return name + "_" + c.namespace
}
