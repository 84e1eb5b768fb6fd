// Package api serves the operations of package ops over HTTP, and has a client with the same methods.
package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/ops/input"
)

const (
	// Prefix starts every path of the API.
	Prefix = "/api/v1"

	// maxBody is large enough for a million keys of 60 bytes.
	maxBody  = 64 << 20
	bodyWait = time.Minute
)

// Config holds the API's dependencies.
type Config struct {
	Admin    *ops.Admin
	Launcher *ops.Launcher
	Auth     *access.Authorizer
	// Version is the program's version, for the OpenAPI document.
	Version string
}

// Handler serves the paths under [Prefix].
func Handler(cfg Config) http.Handler {
	mux := http.NewServeMux()
	doc := &huma.OpenAPI{
		Info: &huma.Info{
			Title: "Backstop admin API", Version: cfg.Version,
			Description: "Find out what happened to a message, and fix it. A GET needs read access, and a POST needs write access. " +
				"No token is needed if the replica listens on loopback and has no tokens configured.",
		},
		Components: &huma.Components{SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}},
		Security:   []map[string][]string{{"token": {}}},
	}
	api := router{
		API:   humago.New(mux, huma.Config{OpenAPI: doc, Formats: huma.DefaultFormats, RejectUnknownQueryParameters: true}),
		admin: cfg.Admin,
	}
	addQueries(api, cfg.Admin)
	addChanges(api, cfg.Admin)
	addParked(api, cfg.Admin)
	addJobs(api, cfg.Admin, cfg.Launcher)

	mux.HandleFunc("GET "+Prefix+"/openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/openapi+json")
		_ = json.NewEncoder(w).Encode(doc) // fails only if the caller has disconnected
	})
	return cfg.Auth.Require(access.LevelFor, refuse, mux)
}

func refuse(w http.ResponseWriter, _ *http.Request, r access.Refusal) {
	writeProblem(w, &huma.ErrorModel{Status: r.Status, Title: http.StatusText(r.Status), Detail: r.Why})
}

func writeProblem(w http.ResponseWriter, p *huma.ErrorModel) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the caller has disconnected
}

// Explain returns the HTTP status and the text for the error of an operation.
func Explain(admin *ops.Admin, err error) (status int, why string) {
	err = admin.NameOutage(err)
	switch {
	case errors.Is(err, input.ErrInvalid):
		return http.StatusBadRequest, err.Error()
	case errors.Is(err, input.ErrNotFound):
		return http.StatusNotFound, err.Error()
	case errors.Is(err, input.ErrConflict):
		return http.StatusConflict, err.Error()
	case errors.Is(err, input.ErrUnavailable):
		return http.StatusServiceUnavailable, err.Error()
	case errors.Is(err, context.Canceled): // if the caller cancelled instead, nobody reads the response
		return http.StatusServiceUnavailable, "the replica is stopping"
	}
	return http.StatusInternalServerError, err.Error()
}

// router is what operations are added to. It does not embed API, because huma silently ignores the settings of a
// wrapped API.
type router struct {
	API   huma.API
	admin *ops.Admin
}

func (r router) problemOf(err error) *huma.ErrorModel {
	status, why := Explain(r.admin, err)
	return &huma.ErrorModel{Status: status, Title: http.StatusText(status), Detail: why}
}

// operation describes a route such as "GET /cases".
func operation(id, route, summary string) huma.Operation {
	method, path, _ := strings.Cut(route, " ")
	return huma.Operation{
		OperationID: id, Method: method, Path: Prefix + path, Summary: summary, MaxBodyBytes: maxBody, BodyReadTimeout: bodyWait,
	}
}

// handle adds an operation that answers with one JSON value.
func handle[In, Out any](api router, op huma.Operation, do func(context.Context, *In) (Out, error)) {
	type answer struct{ Body Out }
	huma.Register(api.API, op, func(ctx context.Context, in *In) (*answer, error) {
		out, err := do(ctx, in)
		if err != nil {
			return nil, api.problemOf(err)
		}
		return &answer{out}, nil
	})
}

// change is the input of an operation that the audit records.
type change[Request any] struct {
	By   string `query:"by" maxLength:"200" doc:"Who makes the change. The audit records it after the token's name."`
	Body Request
}

// actor returns the name for the audit. It always includes the token's name, so a caller cannot pose as
// another.
func (c *change[Request]) actor(ctx context.Context) string {
	switch token := access.CallerOf(ctx).Name; {
	case token == "":
		return cmp.Or(c.By, "api")
	case c.By == "":
		return token
	default:
		return token + " for " + c.By
	}
}
