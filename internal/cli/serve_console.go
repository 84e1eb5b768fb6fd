package cli

import (
	"context"
	"net/http"
	"time"

	"github.com/backstopmq/backstop/internal/cli/health"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/ops/console"
)

// readWait limits a request that only reads. While the message DB hangs, the service's own loops use all connections,
// and a page would otherwise wait for one without end, instead of naming the server.
const readWait = 20 * time.Second

// mountConsole adds the console and the admin API to server, and returns their authorizer. Their requests are
// cancelled when ctx ends, so that a long replay does not delay a shutdown.
func (c *call) mountConsole(ctx context.Context, server *health.Server, admin *ops.Admin, launcher *ops.Launcher,
	tokens []access.Token) *access.Authorizer {
	address := server.Listener.Addr().String()
	auth := access.NewAuthorizer(tokens, address).WithSessions(admin)
	if auth.RefusesAll() {
		c.log.WarnContext(ctx, "only the health checks are served: "+access.TokenRequired)
	} else {
		c.log.InfoContext(ctx, "serving the console", "url", "http://"+address+"/", "tokens", len(tokens))
	}
	cancellable := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			if r.Method == http.MethodGet {
				request, cancel = context.WithTimeout(request, readWait)
				defer cancel()
			}
			next.ServeHTTP(w, r.WithContext(request))
		})
	}
	server.Mux.Handle("/", cancellable(console.Handler(console.Config{Admin: admin, Launcher: launcher, Auth: auth})))
	server.Mux.Handle(api.Prefix+"/", cancellable(api.Handler(api.Config{
		Admin: admin, Launcher: launcher, Auth: auth, Version: c.version(),
	})))
	return auth
}
