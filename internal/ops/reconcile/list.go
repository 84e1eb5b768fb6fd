package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/internal/wire/rpc"
	"github.com/backstopmq/backstop/topology"
)

// The requested time window grows while the responses are small. It shrinks when the upstream reports too many
// keys or is too slow.
const (
	firstWindow   = 5 * time.Minute
	longestWindow = time.Hour
)

// ErrNotListed means that the topic has no upstream that can list its keys.
var ErrNotListed = errors.New("its keys cannot be listed")

// Lister asks one upstream for the keys of the events that happened.
type Lister struct {
	upstream topology.Upstream
	client   rpc.UpstreamServiceClient
}

// NewLister returns a Lister for the named upstream. The upstreams must already have their defaults filled in.
func NewLister(upstreams []topology.Upstream, name string, transport http.RoundTripper) (Lister, error) {
	i := slices.IndexFunc(upstreams, func(u topology.Upstream) bool { return u.Name == name })
	if name == "" {
		return Lister{},
			fmt.Errorf("%w: the topic has no upstream; give it one whose TopicConfig has Load and ListKeys", ErrNotListed)
	} else if i < 0 {
		return Lister{}, fmt.Errorf("backstop.yaml has no upstream %q; add it under upstreams", name)
	}
	return Lister{upstreams[i], rpc.NewClient(transport, upstreams[i].URL, upstreams[i].Token)}, nil
}

// Window holds the sorted keys of the events from Start (inclusive) to End (exclusive).
type Window struct {
	Start, End time.Time
	Keys       []string
}

// Walk calls visit for each window from since to until, oldest first. Both times must be whole milliseconds.
func (l Lister) Walk(ctx context.Context, t *msgdb.Topic, since, until time.Time, visit func(Window) error) error {
	for window := firstWindow; since.Before(until); {
		end := windowEnd(t, since, window, until)
		keys, err := l.list(ctx, &rpc.ListKeysRequest{Topic: t.Name, Since: since.UnixMilli(), Until: end.UnixMilli()})
		switch code, length := connect.CodeOf(err), end.Sub(since); {
		case code == connect.CodeResourceExhausted && length > time.Millisecond,
			code == connect.CodeDeadlineExceeded && length > time.Minute && ctx.Err() == nil:
			window = max(length/2, time.Millisecond).Truncate(time.Millisecond)
			continue
		case err != nil:
			return err
		case len(keys) < rpc.MaxListedKeys/4:
			window = min(2*window, longestWindow)
		}
		if err := visit(Window{Start: since, End: end, Keys: keys}); err != nil {
			return err
		}
		since = end
	}
	return nil
}

// windowEnd returns the end of a window. A window ends early at the time when a group was added, so that each group
// expects either all keys of the window or none.
func windowEnd(t *msgdb.Topic, start time.Time, length time.Duration, until time.Time) time.Time {
	ends := []time.Time{start.Add(length), until}
	for _, g := range t.Groups {
		if added := g.ExpectedFrom.Truncate(time.Millisecond); added.After(start) {
			ends = append(ends, added)
		}
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

func (l Lister) list(ctx context.Context, req *rpc.ListKeysRequest) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, l.upstream.Timeout)
	defer cancel()
	res, err := l.client.ListKeys(ctx, req)
	switch code := connect.CodeOf(err); {
	case code == connect.CodeUnimplemented, code == connect.CodeNotFound: // a 404, with or without a code
		return nil, fmt.Errorf("%w: upstream %q: %w", ErrNotListed, l.upstream.Name, err)
	case err != nil:
		return nil, fmt.Errorf("upstream %q: %w", l.upstream.Name, err)
	}
	// Drop invalid keys. No message can have been sent with one, and the database would alter it.
	keys := slices.DeleteFunc(res.Keys, func(key string) bool { return wire.CheckKey(key) != nil })
	slices.Sort(keys)
	return slices.Compact(keys), nil
}
