package api

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

const (
	ndjson = "application/x-ndjson"
	// lineWait is how long a caller may take to read a line.
	lineWait = 5 * time.Minute
)

// line is one line of a stream. Every line but the last has an item. The last line has the result and, if the
// operation stopped early, the error.
type line[Item, Result any] struct {
	Item   *Item            `json:"item,omitempty"`
	Result *Result          `json:"result,omitempty"`
	Error  *huma.ErrorModel `json:"error,omitempty"`
}

// streaming says when an operation answers with a stream.
type streaming bool

const (
	// onRequest streams only if the caller asks for it. Use it when the items only report progress.
	onRequest streaming = false
	always    streaming = true
)

// stream adds an operation that may take a long time. The operation stops when the caller disconnects.
func stream[In, Item, Result any](api router, op huma.Operation, when streaming,
	do func(context.Context, *In, func(Item) error) (Result, error)) {
	schemas := api.API.OpenAPI().Components.Schemas
	answer := &huma.Response{
		Description: "With " + ndjson + ", each line has an item. The last line has the result, and the error if there was one.",
		Content:     map[string]*huma.MediaType{ndjson: {Schema: schemas.Schema(reflect.TypeFor[line[Item, Result]](), true, "")}},
	}
	if when == onRequest {
		answer.Content["application/json"] = &huma.MediaType{Schema: schemas.Schema(reflect.TypeFor[Result](), true, "")}
	}
	op.Responses = map[string]*huma.Response{"200": answer}

	huma.Register(api.API, op, func(_ context.Context, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(hctx huma.Context) {
			r, w := humago.Unwrap(hctx)
			out := lineWriter{w: w, lines: when == always || strings.Contains(r.Header.Get("Accept"), ndjson)}
			result, err := do(r.Context(), in, func(item Item) error {
				if !out.lines {
					return nil
				}
				return out.write(line[Item, Result]{Item: &item})
			})
			// These writes fail only if the caller has disconnected.
			switch {
			case err != nil && !out.begun:
				out.extendDeadline()
				writeProblem(w, api.problemOf(err))
			case err != nil:
				_ = out.write(line[Item, Result]{Result: &result, Error: api.problemOf(err)})
			case out.lines:
				_ = out.write(line[Item, Result]{Result: &result})
			default:
				_ = out.write(result)
			}
		}}, nil
	})
}

type lineWriter struct {
	w            http.ResponseWriter
	lines, begun bool
}

// extendDeadline extends the server's write deadline, which otherwise counts from the start of the request.
func (l *lineWriter) extendDeadline() {
	_ = http.NewResponseController(l.w).SetWriteDeadline(time.Now().Add(lineWait)) // a later write reports a lost connection
}

func (l *lineWriter) write(value any) error {
	if !l.begun {
		l.begun = true
		l.w.Header().Set("Content-Type", "application/json")
		if l.lines {
			l.w.Header().Set("Content-Type", ndjson)
			l.w.Header().Set("X-Accel-Buffering", "no") // otherwise nginx buffers the lines
		}
	}
	l.extendDeadline()
	if err := json.NewEncoder(l.w).Encode(value); err != nil {
		return err
	}
	return http.NewResponseController(l.w).Flush()
}
