package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"

	"github.com/backstopmq/backstop/internal/wire"
)

// Proxies use ports above the private servers' range and below the range for outgoing connections, so that
// nothing takes a proxy's port while its link is cut.
const (
	firstProxyPort = 25000
	proxyPorts     = 7000
	portAttempts   = 100
)

// link connects one process to a server, through a toxiproxy for each node. Faults on a link may overlap.
type link struct {
	// url is the server's URL with the hosts replaced by the proxies.
	url     string
	proxies []*toxiproxy.Proxy

	// epoch counts the times that the link's connections were left half-open.
	epoch atomic.Int64
	// connections counts the connections that the process has not closed.
	connections atomic.Int64
	// packs counts the packs that the server has sent to the process. It misses one that begins in two reads.
	packs atomic.Int64

	mu           sync.Mutex
	resumed      *sync.Cond
	cuts, stalls int
}

// newLink returns a link to one URL, or to several URLs separated by commas.
func newLink(urls string) (*link, error) {
	l := &link{}
	l.resumed = sync.NewCond(&l.mu)
	var proxied []string
	for raw := range strings.SplitSeq(urls, ",") {
		u, err := url.Parse(raw)
		if err == nil {
			u.Host, err = l.addProxy(u.Host)
		}
		if err != nil {
			l.close()
			return nil, fmt.Errorf("start a proxy: %w", err)
		}
		proxied = append(proxied, u.String())
	}
	l.url = strings.Join(proxied, ",")
	return l, nil
}

func (l *link) addProxy(target string) (listen string, err error) {
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), target, "", target)
	for _, stream := range []string{"upstream", "downstream"} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "link", "stream": "` + stream + `"}`))
		if err != nil {
			return "", err
		}
		added.Toxic = &linkToxic{link: l, fromProcess: stream == "upstream"}
	}
	for range portAttempts {
		listen = fmt.Sprint("127.0.0.1:", firstProxyPort+rand.IntN(proxyPorts))
		proxy.Listen = listen
		if err = proxy.Start(); err == nil {
			l.proxies = append(l.proxies, proxy)
			break
		}
	}
	return listen, err
}

// cut closes all connections and refuses new ones, until restore is called.
func (l *link) cut() (restore func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cuts++
	l.close()
	return func() (err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.cuts--; l.cuts == 0 {
			for _, proxy := range l.proxies {
				err = errors.Join(err, proxy.Start())
			}
		}
		return err
	}
}

// moveTo cuts the link to a server with one node, and connects it to another address.
func (l *link) moveTo(address string) error {
	restore := l.cut()
	l.mu.Lock()
	l.proxies[0].Upstream = address
	l.mu.Unlock()
	return restore()
}

// stall holds back all bytes, including those of new connections, until resume is called. They then arrive
// late.
func (l *link) stall() (resume func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stalls++
	return func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.stalls--
		l.resumed.Broadcast()
		return nil
	}
}

// halfOpen drops all further traffic on the current connections, like a firewall that has forgotten them.
// Neither end receives anything again, not even a close. New connections work.
func (l *link) halfOpen() { l.epoch.Add(1) }

func (l *link) awaitFlow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.stalls > 0 {
		l.resumed.Wait()
	}
}

func (l *link) close() {
	for _, proxy := range l.proxies {
		proxy.Stop()
	}
}

// linkToxic implements stall and halfOpen. Toxiproxy's own timeout toxic does not fit: it forwards a close, and
// it also affects new connections.
type linkToxic struct {
	link        *link
	fromProcess bool
}

func init() { toxics.Register("link", new(linkToxic)) }

// Pipe serves one direction of one connection. The toxic is never removed, so nothing interrupts it.
func (t *linkToxic) Pipe(stub *toxics.ToxicStub) {
	born := t.link.epoch.Load()
	if t.fromProcess {
		t.link.connections.Add(1)
		defer t.link.connections.Add(-1)
	}
	for chunk := range stub.Input {
		if t.link.awaitFlow(); t.link.epoch.Load() == born {
			if !t.fromProcess {
				t.link.packs.Add(int64(bytes.Count(chunk.Data, []byte(wire.PackType))))
			}
			stub.Output <- chunk
		}
	}
	if t.link.awaitFlow(); t.link.epoch.Load() == born {
		stub.Close()
	}
}
