package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/settings"
)

const (
	dialWait = 10 * time.Second
	// answerWait limits the time until a response starts. After that, a stream has no time limit.
	answerWait = 2 * time.Minute
	// lastLineWait is how long an interrupted stream waits for the line about the current batch.
	lastLineWait = 3 * time.Second
)

// ErrNoToken matches the error for a wrong or missing token.
var ErrNoToken = errors.New("no valid token")

// Client has the operator's methods of [ops.Admin], and runs them on a replica through the admin API.
type Client struct {
	base, token string
	http        *http.Client
}

// NewClient returns a client for server, which is a URL or a host and port. The token may be empty.
func NewClient(server, token string) (*Client, error) {
	if server = strings.TrimSpace(server); !strings.Contains(server, "://") {
		server = "http://" + server
	}
	// Errors never quote the URL, because any part of it may contain a password.
	u := settings.HTTPURL(server)
	token = strings.TrimSpace(token)
	switch {
	case u == nil:
		return nil, errors.New("the server is not an HTTP URL; write one such as http://127.0.0.1:8080")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the server's URL has a user, a query or a fragment; write one such as http://127.0.0.1:8080")
	case !settings.IsToken(token):
		return nil, errors.New("the token has a space or a character that is not ASCII; copy it again")
	}
	return &Client{base: strings.TrimSuffix(strings.TrimRight(u.String(), "/"), Prefix), token: token, http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialWait}).DialContext,
			TLSHandshakeTimeout: dialWait, ResponseHeaderTimeout: answerWait,
		},
		// A redirect would turn a POST into a GET, or send the token to another URL.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close closes the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// problemError is an error response from a replica.
type problemError struct{ *huma.ErrorModel }

func (p problemError) Error() string {
	parts := []string{p.Detail}
	for _, detail := range p.Errors {
		parts = append(parts, detail.Location+": "+detail.Message)
	}
	return strings.Join(parts, "; ")
}

func (p problemError) Unwrap() error {
	switch p.Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return input.ErrInvalid
	case http.StatusNotFound:
		return input.ErrNotFound
	case http.StatusConflict:
		return input.ErrConflict
	case http.StatusUnauthorized:
		return ErrNoToken
	}
	return nil
}

// request is a GET or, with a body, a POST.
type request struct {
	path  string
	query url.Values
	body  any
}

// posting returns a POST request that names its actor for the audit.
func posting(path string, by input.By, body any) request {
	return request{path: path, query: query("by", by.Actor), body: body}
}

// query builds URL parameters from pairs of name and value. It omits empty values.
func query(pairs ...string) url.Values {
	q := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			q.Set(pairs[i], pairs[i+1])
		}
	}
	return q
}

// send sends r. It returns the response body if the request succeeded and the content type is accept.
func (c *Client) send(ctx context.Context, r request, accept string) (io.ReadCloser, error) {
	method, body := http.MethodGet, new(bytes.Buffer)
	if r.body != nil {
		method = http.MethodPost
		if err := json.NewEncoder(body).Encode(r.body); err != nil {
			return nil, err
		}
	}
	if body.Len() >= maxBody {
		return nil, fmt.Errorf("%w: the request is %d MiB and must be under %d MiB; split the keys into several requests",
			input.ErrInvalid, body.Len()>>20, maxBody>>20)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+Prefix+r.path+"?"+r.query.Encode(), body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", accept)
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("no answer from %s: %w", c.base, failed.Err)
	} else if err != nil {
		return nil, err
	}
	kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	if resp.StatusCode < http.StatusMultipleChoices && kind == accept {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var problem huma.ErrorModel
	if kind == "application/problem+json" && json.NewDecoder(resp.Body).Decode(&problem) == nil {
		return nil, problemError{&problem}
	}
	return nil, fmt.Errorf(`%s answered %d %s, which is not an admin API response; `+
		`check that this is the address of "backstop serve", and check its version`,
		c.base, resp.StatusCode, http.StatusText(resp.StatusCode))
}

func call[Result any](ctx context.Context, c *Client, r request) (result Result, err error) {
	body, err := c.send(ctx, r, "application/json")
	if err != nil {
		return result, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&result); err != nil {
		return result, fmt.Errorf("read the response from %s: %w", c.base, err)
	}
	return result, nil
}

// follow calls each for every item of a stream, and returns the result, or nil if the stream ended without one.
func follow[Item, Result any](ctx context.Context, c *Client, r request, each func(Item) error) (*Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	lingering, hangUp := lifecycle.Linger(ctx, lastLineWait)
	defer hangUp()
	body, err := c.send(lingering, r, ndjson)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var l line[Item, Result]
		switch err := lines.Decode(&l); {
		case err != nil:
			return nil, fmt.Errorf("the response from %s was interrupted: %w", c.base, err)
		case l.Error != nil:
			return l.Result, problemError{l.Error}
		case l.Result != nil:
			return l.Result, nil
		case l.Item != nil:
			if err := errors.Join(each(*l.Item), ctx.Err()); err != nil {
				return nil, err
			}
		}
	}
}
