// Package outbound makes the POST requests of HTTP groups, the task gateway and the alert webhook. It follows no
// redirect, reads an answer only up to a limit, and keeps the URL and the caller's secrets out of every text.
package outbound

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	maxIdleConns = 5000
	maxHeadBytes = 64 << 10
)

// Client is safe for concurrent use.
type Client struct{ http http.Client }

// NewClient returns a client with its own connections.
func NewClient() *Client {
	return &Client{http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: maxIdleConns, MaxResponseHeaderBytes: maxHeadBytes,
			// Many servers close idle connections after 5 s, and a request sent at that moment fails.
			IdleConnTimeout: 4 * time.Second,
		},
		// Only the configuration may choose an address.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// CloseIdleConnections closes the connections that are not in use. The client still works afterwards.
func (c *Client) CloseIdleConnections() { c.http.CloseIdleConnections() }

// Request is one POST.
type Request struct {
	URL    string
	Header http.Header
	Body   []byte
	// Timeout covers connecting, sending and reading the answer.
	Timeout time.Duration
	// MaxAnswer is how many bytes of the answer's body are read.
	MaxAnswer int
	// Secrets are removed from [Answer.Summary] and from errors.
	Secrets []string
}

// Failure says how far a request without an answer got.
type Failure int

const (
	// Unreachable means that no request was written.
	Unreachable Failure = iota + 1
	// TimedOut means that the server may have received the request, and did not answer in time.
	TimedOut
	// Broken means that the server may have received the request, and the connection then failed.
	Broken
)

// Post sends r once. It never retries, so that the caller's limits count every request.
func (c *Client) Post(ctx context.Context, r Request) Answer {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	var written atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { written.Store(true) }})

	res, err := c.do(ctx, r)
	if err == nil {
		defer res.Body.Close()
		body, err := io.ReadAll(io.LimitReader(res.Body, int64(r.MaxAnswer)+1))
		return Answer{
			Status: res.StatusCode, Body: body[:min(len(body), r.MaxAnswer)], Cut: err != nil || len(body) > r.MaxAnswer,
			RetryAfter: retryAfter(res.Header, time.Now()), secrets: r.Secrets,
		}
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL may hold a secret
	}
	// The error for an answer that is not HTTP quotes that answer.
	a := Answer{Failure: Broken, Err: errors.New(quote(err.Error(), r.Secrets))}
	if !written.Load() {
		a.Failure = Unreachable
	} else if ctx.Err() != nil {
		a.Failure = TimedOut
	}
	return a
}

func (c *Client) do(ctx context.Context, r Request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	// With GetBody and an Idempotency-Key, net/http would retry the request by itself.
	req.Header, req.GetBody = r.Header, nil
	return c.http.Do(req)
}
