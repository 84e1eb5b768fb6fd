package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/internal/wire/rpc"
)

// ResendHandler returns the path and the handler of the resend endpoint, to be passed to [http.ServeMux.Handle].
// The endpoint accepts JSON over HTTP, and also gRPC if the server supports HTTP/2.
func (u *Upstream) ResendHandler() (string, http.Handler) {
	return rpc.NewHandler(endpoint{u}, u.cfg.Token)
}

// source holds a topic's loader and ListKeys function, without the type parameter. Either may be nil.
type source struct {
	load     loader
	listKeys func(ctx context.Context, since, until time.Time) ([]string, error)
}

type loader func(ctx context.Context, keys []string) (map[string]loaded, error)

// loaded is a message that the loader found, or the reason why it cannot be sent.
type loaded struct {
	wire.Message
	err error
}

// load calls the user's loader and encodes the messages.
func (t *Topic[T]) load(ctx context.Context, keys []string) (map[string]loaded, error) {
	msgs, err := t.cfg.Load(ctx, keys)
	if err != nil {
		return nil, err
	}
	found := make(map[string]loaded, len(msgs))
	for _, msg := range msgs {
		m, err := t.encode(msg)
		found[msg.Key] = loaded{m, err}
	}
	return found, nil
}

type endpoint struct{ u *Upstream }

func (e endpoint) source(topic string) source {
	e.u.mu.RLock()
	defer e.u.mu.RUnlock()
	return e.u.sources[topic]
}

func (e endpoint) Resend(ctx context.Context, req *rpc.ResendRequest) (*rpc.ResendResponse, error) {
	if err := validate(req); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	load := e.source(req.Topic).load
	if load == nil {
		return nil, connect.NewError(connect.CodeNotFound,
			fmt.Errorf("this upstream has no loader for topic %q; set Load in its TopicConfig", req.Topic))
	}
	if len(req.Items) == 0 { // "backstop doctor" sends an empty request
		return e.resend(ctx, req, load)
	}
	ctx, span := tracing.NewOperation(e.u.tracer, tracing.Resend, req.Topic, req.Group).Start(ctx, len(req.Items), req.Items[0].Key)
	for i, item := range req.Items {
		tracing.LinkSend(span, i, item.Headers)
	}
	res, err := e.resend(ctx, req, load)
	tracing.End(span, err)
	return res, err
}

func (e endpoint) resend(ctx context.Context, req *rpc.ResendRequest, load loader) (*rpc.ResendResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, e.u.cfg.SendTimeout)
	defer cancel()
	publisher := e.u.publishers.For(req.Topic)
	if err := publisher.Unavailable(); err != nil {
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}
	status, err := e.guards(ctx, req.Items)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}

	ordered, err := e.orderedKeys(ctx, req)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}

	var keys []string
	for _, item := range req.Items {
		if !status.anyInProgress(item) && !slices.Contains(ordered, item.Key) {
			keys = append(keys, item.Key)
		}
	}
	var found map[string]loaded
	if len(keys) > 0 {
		slices.Sort(keys)
		keys = slices.Compact(keys)
		err := e.call(ctx, "the loader", func() (err error) {
			found, err = load(ctx, slices.Clone(keys)) // the loader may modify the slice, and may be retried
			return err
		})
		if err != nil {
			return nil, err
		}
	}

	var (
		res      = &rpc.ResendResponse{Results: make([]*rpc.ResendResult, len(req.Items))}
		msgs     []wire.Message
		pending  []*rpc.ResendResult
		resentBy = tracing.ResentBy(ctx)
	)
	for i, item := range req.Items {
		result, m := answer(item, status, found)
		if slices.Contains(ordered, item.Key) {
			result.Outcome, result.Cause = rpc.Outcome_OUTCOME_FAILED, causeOrdered
		}
		res.Results[i] = result
		if result.Outcome == rpc.Outcome_OUTCOME_RESENT {
			m.ResentBy = resentBy
			msgs, pending = append(msgs, m), append(pending, result)
		}
	}
	for i, err := range publisher.SendAll(ctx, req.Group, msgs) {
		if err != nil {
			pending[i].Outcome = rpc.Outcome_OUTCOME_LATER
			pending[i].Cause = wire.CleanCause("the upstream could not publish it: " + err.Error())
		}
	}
	return res, nil
}

// answer decides the outcome for one key. If the key must be resent, it also returns the message.
func answer(item *rpc.ResendItem, status guardStatus, found map[string]loaded) (*rpc.ResendResult, wire.Message) {
	r := &rpc.ResendResult{Key: item.Key}
	l, ok := found[item.Key]
	switch {
	case status.anyInProgress(item):
		r.Outcome, r.Cause = rpc.Outcome_OUTCOME_LATER, "its transaction is still in progress"
	case !ok && status.allAborted(item):
		r.Outcome = rpc.Outcome_OUTCOME_ROLLED_BACK
	case !ok:
		r.Outcome = rpc.Outcome_OUTCOME_NOT_FOUND
	case item.AskOnly:
		r.Outcome = rpc.Outcome_OUTCOME_FOUND
	default:
		headers := map[string]string{}
		maps.Copy(headers, item.Headers)
		maps.Copy(headers, l.Headers)
		l.Headers, l.Generation, l.Attempt = headers, int(item.Generation), int(item.Attempt)
		l.SentAt, l.Replayed = wire.Time(item.SentAt), item.Replayed
		r.Outcome = rpc.Outcome_OUTCOME_RESENT
		if err := cmp.Or(l.err, l.Validate()); err != nil {
			r.Outcome, r.Cause = rpc.Outcome_OUTCOME_FAILED, wire.CleanCause(err.Error())
		}
	}
	return r, l.Message
}

func validate(req *rpc.ResendRequest) error {
	if len(req.Items) > wire.MaxResendKeys {
		return fmt.Errorf("the request has %d items, and the limit is %d; send them in several calls", len(req.Items), wire.MaxResendKeys)
	}
	err := cmp.Or(wire.CheckTopic(req.Topic), wire.CheckGroup(req.Group))
	for _, item := range req.Items {
		err = cmp.Or(err, wire.CheckKey(item.Key))
		if min(item.Attempt, item.Generation) < 0 || max(item.Attempt, item.Generation) > wire.MaxCount ||
			item.SentAt < 0 || item.SentAt > wire.MaxMillis {
			err = cmp.Or(err, fmt.Errorf("key %.60q has an attempt, generation or sentAt out of range; "+
				"write counts from 0 to %d, and Unix milliseconds", item.Key, wire.MaxCount))
		}
		if slices.ContainsFunc(item.Guards, func(g string) bool { return !wire.IsGuard(g) }) {
			err = cmp.Or(err, errors.New("a guard is not a transaction id; write the digits of pg_current_xact_id()"))
		}
	}
	return err
}

// guardStatus maps each guard to the status of its transaction.
type guardStatus map[string]string

func (s guardStatus) anyInProgress(item *rpc.ResendItem) bool {
	return slices.ContainsFunc(item.Guards, func(g string) bool { return s[g] == bizdb.InProgress })
}

func (s guardStatus) allAborted(item *rpc.ResendItem) bool {
	return len(item.Guards) > 0 && !slices.ContainsFunc(item.Guards, func(g string) bool { return s[g] != bizdb.Aborted })
}

func (e endpoint) guards(ctx context.Context, items []*rpc.ResendItem) (guardStatus, error) {
	var guards []string
	for _, item := range items {
		guards = append(guards, item.Guards...)
	}
	switch {
	case e.u.cfg.DB != nil:
		return bizdb.GuardStatus(ctx, e.u.cfg.DB, guards)
	case len(guards) > 0:
		return nil, errors.New("these keys were sent guarded, but this upstream cannot look up their transactions; set DB in its Config")
	}
	return nil, nil
}

func (e endpoint) ListKeys(ctx context.Context, req *rpc.ListKeysRequest) (*rpc.ListKeysResponse, error) {
	list := e.source(req.Topic).listKeys
	if list == nil {
		return nil, connect.NewError(connect.CodeUnimplemented,
			fmt.Errorf("this upstream does not list the keys of topic %.120q; set ListKeys in its TopicConfig", req.Topic))
	}
	if _, err := e.guards(ctx, nil); err != nil { // rejects a standby, which could miss the newest keys
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}
	res := &rpc.ListKeysResponse{}
	err := e.call(ctx, "ListKeys", func() (err error) {
		res.Keys, err = list(ctx, time.UnixMilli(req.Since), time.UnixMilli(req.Until))
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case len(res.Keys) > rpc.MaxListedKeys:
		return nil, connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("the window holds more than %d keys; ask for a shorter one", rpc.MaxListedKeys))
	}
	// Drop invalid keys. They were rejected when they were sent, and the response cannot encode them.
	res.Keys = slices.DeleteFunc(slices.Clone(res.Keys), func(key string) bool { return wire.CheckKey(key) != nil })
	return res, nil
}

// eofCalls is how many consecutive calls must end in an EOF before the data counts as the cause. After a database
// restart, each idle connection fails once with an EOF, and database/sql keeps two idle connections by default.
const eofCalls = 3

// call runs the user's function. An outage gives the code "unavailable". Any other failure gives "internal", which
// can count as an attempt.
func (e endpoint) call(ctx context.Context, name string, fn func() error) error {
	for calls := 1; ; calls++ {
		err := e.recovering(name, fn)
		if err == nil {
			return nil
		}
		cause := errors.New(wire.CleanCause(name + " failed: " + err.Error()))
		if db := e.u.cfg.DB; ctx.Err() != nil || outage.Certain(err) || db != nil && db.PingContext(ctx) != nil {
			return connect.NewError(connect.CodeUnavailable, cause)
		}
		if !outage.EOF(err) || calls == eofCalls {
			return connect.NewError(connect.CodeInternal, cause)
		}
	}
}

// recovering runs fn, and turns a panic into an error.
func (e endpoint) recovering(name string, fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			e.u.cfg.Log.Error(name+" panicked", "panic", v, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", v)
		}
	}()
	return fn()
}
