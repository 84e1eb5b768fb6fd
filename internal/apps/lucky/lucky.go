// Package lucky is a live-event app built on Backstop. Guests scan a QR code and send danmaku (comments that fly
// across the big screen), and a host draws prizes.
//
// The three domains (packages danmaku, lottery and presence) do not import each other. This package provides
// their database, routes, pages and viewers, and runs the callback service and its jobs. Replicas share only
// PostgreSQL and RabbitMQ.
package lucky

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop/callback"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/apps/lucky/danmaku"
	"github.com/backstopmq/backstop/internal/apps/lucky/lottery"
	"github.com/backstopmq/backstop/internal/apps/lucky/presence"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/scheduler"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

const (
	sendTimeout  = 5 * time.Second
	drainTimeout = 5 * time.Second
)

// app is one replica.
type app struct {
	cfg config
	log *slog.Logger
	// localURL works on this machine. guestURL is the address in the QR code.
	localURL, guestURL string

	// Danmaku have their own connection pool, so that a flood of danmaku cannot delay a draw.
	db, danmakuDB *sql.DB
	messageDB     *msgdb.DB
	keys          keys
	hub           *hub

	upstream  *upstream.Upstream
	consumer  *consumer.Consumer
	callback  *callback.Service
	scheduler *scheduler.Scheduler

	danmaku  *danmaku.Service
	lottery  *lottery.Service
	presence *presence.Service
}

func run(ctx context.Context, cfg config, log *slog.Logger, stdout io.Writer) error {
	a := &app{cfg: cfg, log: log, hub: newHub()}
	public, err := a.listen()
	if err != nil {
		return err
	}
	defer public.Close()
	// Each replica's callback service calls its own resend endpoint, which no guest can reach.
	resend, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer resend.Close()

	closeDatabases, err := a.openDatabases(ctx)
	if err != nil {
		return err
	}
	defer closeDatabases()
	if err := a.assemble("http://" + resend.Addr().String()); err != nil {
		return err
	}

	// Backstop's parts stop after the routes, so that the last requests can send and the last batch is stored.
	g, serving := errgroup.WithContext(ctx)
	backing, stopBacking := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBacking()
	start := func(ctx context.Context, parts ...func(context.Context) error) {
		for _, part := range parts {
			g.Go(func() error { return part(ctx) })
		}
	}
	g.Go(func() error {
		defer stopBacking()
		resends := http.NewServeMux()
		resends.Handle(a.upstream.ResendHandler())
		start(backing, a.callback.Run, a.upstream.Run, func(ctx context.Context) error { return a.serve(ctx, resend, resends) })
		if err := await(serving, a.callback.Ready); err != nil {
			return err
		}
		start(backing, a.consumer.Run, a.scheduler.Run)
		if err := await(serving, a.ready); err != nil {
			return err
		}
		start(serving, a.danmaku.Run, a.lottery.Run, a.presence.Run)
		if err := a.printLinks(serving, stdout); err != nil {
			return err
		}
		defer a.hub.close()
		return a.serve(serving, public, a.routes())
	})
	return g.Wait()
}

func (a *app) listen() (net.Listener, error) {
	host := "127.0.0.1"
	if a.cfg.lan {
		host = ""
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(a.cfg.port)))
	if err != nil {
		return nil, fmt.Errorf("%w; choose a different port with --port", err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	a.localURL = "http://127.0.0.1:" + port
	switch {
	case a.cfg.publicURL != "":
		a.guestURL = a.cfg.publicURL
	case !a.cfg.lan:
		a.guestURL = a.localURL
	default:
		all, err := adapters()
		found := lanAddresses(all)
		if len(found) == 0 {
			none := errors.New("--lan found no address that phones could reach; join the venue's network, or set --public-url")
			return nil, errors.Join(none, err, listener.Close())
		}
		a.guestURL = "http://" + found[0] + ":" + port
		if len(found) > 1 {
			a.log.Warn("this machine has several addresses and the QR code uses the first; set --public-url to change it", "addresses", found)
		}
	}
	return listener, nil
}

// assemble creates Backstop's parts and the three domains, but does not start them.
func (a *app) assemble(resendURL string) (err error) {
	const upstreamName = "lucky"
	brokerURL, token := a.cfg.brokerURL, rand.Text()
	danmakuDomain, lotteryDomain, presenceDomain := a.cfg.named("danmaku"), a.cfg.named("lottery"), a.cfg.named("presence")

	a.upstream, err = upstream.New(upstream.Config{
		BrokerURL: brokerURL, DB: a.db, Token: token, SendTimeout: sendTimeout, DrainTimeout: drainTimeout, Log: a.log,
	})
	if err != nil {
		return err
	}
	a.consumer, err = consumer.New(consumer.Config{BrokerURL: brokerURL, DB: a.db, DrainTimeout: drainTimeout, Log: a.log})
	if err != nil {
		return err
	}

	a.danmaku, err = danmaku.New(danmaku.Config{
		Domain: danmakuDomain, DB: a.danmakuDB, Upstream: a.upstream, Consumer: a.consumer, Audience: a.hub, Log: a.log,
	})
	if err != nil {
		return err
	}
	a.lottery, err = lottery.New(lottery.Config{
		Domain: lotteryDomain, DB: a.db, Upstream: a.upstream, Consumer: a.consumer,
		Suspense: a.cfg.suspense, Blocked: a.danmaku.Blocked, Log: a.log,
	})
	if err != nil {
		return err
	}
	a.presence, err = presence.New(presence.Config{Domain: presenceDomain, Upstream: a.upstream, Consumer: a.consumer, Audience: a.hub})
	if err != nil {
		return err
	}

	a.callback, err = callback.New(callback.Config{BrokerURL: brokerURL, DB: a.messageDB, Grace: time.Second, Log: a.log, Spec: topology.Spec{
		Upstreams: []topology.Upstream{{Name: upstreamName, URL: resendURL, Token: token}},
		Topics:    slices.Concat(danmaku.Topics(danmakuDomain), lottery.Topics(lotteryDomain, upstreamName), presence.Topics(presenceDomain)),
	}})
	if err != nil {
		return err
	}
	a.scheduler, err = scheduler.New(scheduler.Config{DB: a.messageDB, Jobs: a.jobs(), Lease: 5 * time.Second, Log: a.log})
	return err
}

func (a *app) jobs() []scheduler.Job {
	jobs := a.callback.Jobs()
	for i := range jobs {
		if jobs[i].Name == "reconcile" {
			jobs[i].Schedule = "5s" // guests cannot wait the default five minutes for a draw's result
		}
	}
	return append(jobs, scheduler.Job{Name: "forget-turns", Schedule: "1m", Func: func(ctx context.Context, _ *scheduler.Run) error {
		return a.danmaku.ForgetTurns(ctx)
	}})
}

func (a *app) ready() error {
	return errors.Join(a.callback.Ready(), a.upstream.Ready(), a.consumer.Ready())
}

// badLogin is in the error of a part that the broker has refused. Backstop's public API has no value for that error.
const badLogin = "check the user, password and vhost"

// await waits until a part is ready. The part itself logs what it is waiting for. Waiting does not fix a wrong
// login, so that is an error.
func await(ctx context.Context, ready func() error) error {
	for tick := time.Tick(50 * time.Millisecond); ; {
		err := ready()
		if err == nil {
			return nil
		}
		if strings.Contains(err.Error(), badLogin) {
			return fmt.Errorf("BACKSTOP_AMQP_URL: %w", err)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// serve handles requests until ctx ends, then lets the requests in progress finish.
func (a *app) serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn), MaxHeaderBytes: 32 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(draining) != nil {
		return server.Close()
	}
	return nil
}

// printLinks prints the links of the current activity.
func (a *app) printLinks(ctx context.Context, w io.Writer) error {
	current, err := a.lottery.Current(ctx)
	if err != nil {
		return err
	}
	p, err := a.readPassword(ctx)
	if err != nil {
		return err
	}
	text := "\nLucky is running. Ctrl-C stops it.\n\n"
	if current != 0 {
		text += "  Big screen  " + a.localURL + a.screenPath(current) + "\n  Guests      " + a.joinURL(current) + "\n"
	}
	text += "  Host        " + a.localURL + "/host\n"
	if p.hash == nil {
		text += "  Password    " + a.keys.firstPassword(p.version) + "  (shown until the host changes it)\n"
	}
	if a.guestURL == a.localURL {
		text += "\nOnly this machine can connect. For phones, start with --lan: make lucky LUCKYFLAGS=--lan\n"
	}
	_, err = fmt.Fprintln(w, text)
	return err
}

func (a *app) joinURL(activity int64) string { return fmt.Sprintf("%s/join/%d", a.guestURL, activity) }

func (a *app) screenPath(activity int64) string {
	return fmt.Sprintf("/screen/%d?key=%s", activity, a.keys.screenKey(activity))
}
