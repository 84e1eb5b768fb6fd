//go:build slow

package lucky

import (
	"context"
	"io"
	"log/slog"
	"net/url"
	"regexp"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

func TestWrongVhostEndsTheProgram(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	broker := must(url.Parse(s.brokerURL))
	broker.Path = "/no-such-vhost"
	cfg := config{namespace: s.namespace, brokerURL: broker.String(), databaseURL: dbtest.URL(t)}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := run(ctx, cfg, slog.New(slog.DiscardHandler), io.Discard)
	if err == nil || !regexp.MustCompile(`^BACKSTOP_AMQP_URL: .*no-such-vhost`).MatchString(err.Error()) {
		t.Errorf("got %v, want an error that names the variable and the vhost", err)
	}
}
