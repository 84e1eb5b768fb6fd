package lucky

import (
	"context"
	"encoding/json"
	"errors"
	"hash/maphash"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

const (
	callTimeout  = 10 * time.Second
	maxGuestBody = 4 << 10
	maxHostBody  = 512 << 10
)

var (
	errNoRoute     = input.Refuse(http.StatusNotFound, "There is nothing at this address. Check the link.", "地址不存在，请检查链接。")
	errTooOften    = input.Refuse(http.StatusTooManyRequests, "Too many requests from this address. Wait a few seconds.", "尝试过于频繁，请稍等几秒。")
	errUnavailable = input.Refuse(http.StatusServiceUnavailable, "The server is temporarily unavailable. Try again.", "服务暂时不可用，请重试。")
)

type call struct {
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context // ends after callTimeout
	// activity and id come from the path. They are 0 if the path does not contain them.
	activity, id int64
	maxBody      int64
}

// step validates or handles a request. A step that returns an error must not have written a response.
type step func(*call) error

// handler runs steps until one fails.
func (a *app) handler(maxBody int64, steps ...step) http.HandlerFunc {
	sometimes := &rate.Sometimes{Interval: time.Second}
	steps = append([]step{readPath}, steps...)
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		c := &call{w: w, r: r, ctx: ctx, maxBody: maxBody}
		for _, step := range steps {
			err := step(c)
			if err == nil {
				continue
			}
			refusal, ok := errors.AsType[*input.RefusalError](err)
			if !ok {
				refusal = errUnavailable
				if r.Context().Err() == nil {
					sometimes.Do(func() { a.log.Error("request failed", "route", r.Pattern, "error", err) })
				}
			}
			c.refuse(refusal)
			return
		}
	}
}

func readPath(c *call) (err error) {
	for name, id := range map[string]*int64{"activity": &c.activity, "id": &c.id} {
		if text := c.r.PathValue(name); text != "" {
			if *id, err = strconv.ParseInt(text, 10, 64); err != nil || *id < 1 {
				return errNoRoute
			}
		}
	}
	return nil
}

func (c *call) chinese() bool { return strings.HasPrefix(c.r.Header.Get("Accept-Language"), "zh") }

func (c *call) address() string {
	host, _, _ := net.SplitHostPort(c.r.RemoteAddr)
	return host
}

func (c *call) text(refusal *input.RefusalError) string {
	if c.chinese() {
		return refusal.Chinese
	}
	return refusal.English
}

func (c *call) refuse(refusal *input.RefusalError) {
	if refusal.Status == http.StatusTooManyRequests {
		c.w.Header().Set("Retry-After", "1")
	}
	if !strings.HasPrefix(c.r.URL.Path, "/api/") {
		c.refuseWithPage(refusal)
		return
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(refusal.Status)
	_ = json.NewEncoder(c.w).Encode(map[string]string{"error": c.text(refusal)}) // fails only if the client disconnected
}

func (c *call) write(contentType string, body []byte) error {
	c.w.Header().Set("Content-Type", contentType)
	_, _ = c.w.Write(body) // fails only if the client disconnected
	return nil
}

func (c *call) body(limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, input.Refuse(http.StatusRequestEntityTooLarge, "The request is too large. The limit is %d KiB.", "内容过大，上限为 %d KiB。", limit>>10)
	}
	return body, err
}

// done is the response of a route that returns no data.
type done struct{}

// answers returns a step that calls fn and writes its result as JSON.
func answers[Out any](fn func(*call) (Out, error)) step {
	return func(c *call) error {
		out, err := fn(c)
		if err != nil {
			return err
		}
		reply, err := json.Marshal(out)
		if err != nil {
			return err
		}
		return c.write("application/json", reply)
	}
}

// takes is like [answers], but first decodes the JSON request body for fn.
func takes[In, Out any](fn func(*call, In) (Out, error)) step {
	return answers(func(c *call) (out Out, err error) {
		body, err := c.body(c.maxBody)
		if err != nil {
			return out, err
		}
		var in In
		err = json.Unmarshal(body, &in)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return out, input.Bad("%s must be of type %s.", "%s 的类型应为 %s。", wrong.Field, wrong.Type.Kind())
		} else if err != nil {
			return out, input.Bad("The body must be one JSON object.", "请求体必须是一个 JSON 对象。")
		}
		return fn(c, in)
	})
}

// limited rate-limits each IP address. It hashes addresses onto a fixed set of limiters, so it needs no eviction.
func limited(perSecond rate.Limit, burst int) step {
	seed, limiters := maphash.MakeSeed(), make([]*rate.Limiter, 4096)
	for i := range limiters {
		limiters[i] = rate.NewLimiter(perSecond, burst)
	}
	return func(c *call) error {
		if !limiters[maphash.String(seed, c.address())%uint64(len(limiters))].Allow() {
			return errTooOften
		}
		return nil
	}
}
