package cli

import (
	"context"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/callback"
	"github.com/backstopmq/backstop/internal/cli/config"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/relay"
)

// followConfig passes each valid change of the configuration to the service. The argument first is the
// configuration that the service was started with.
func (c *call) followConfig(file *config.File, first *config.Config, service *callback.Service, relays *relay.Service,
	meters metric.MeterProvider) (runner, error) {
	var refused atomic.Int64
	_, err := meters.Meter("github.com/backstopmq/backstop/internal/cli").Int64ObservableGauge("backstop.config.refused",
		metric.WithDescription("1 while the newest configuration cannot be used, and an older one is in use."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(refused.Load())
			return nil
		}))

	return func(ctx context.Context) error {
		applying := lifecycle.NewLoop("apply the changed configuration", c.log)
		file.Follow(ctx, func(next *config.Config, err error) (done bool) {
			if err == nil { // a file with which this replica could not restart is invalid
				_, err = next.Scheduler.Apply(service.Jobs())
			}
			if err != nil {
				refused.Store(1)
				c.log.ErrorContext(ctx, "the changed configuration is invalid; keeping the old one", "error", err)
				return true
			}
			if err := service.Reload(ctx, next.Spec); err != nil {
				refused.Store(1)
				if ctx.Err() == nil {
					lifecycle.Sleep(ctx, applying.Down(err))
				}
				return false
			}
			relays.Reload(next.Relay)
			refused.Store(0)
			applying.Up()
			c.warnOfConflicts(ctx, next)
			if keys := first.NeedRestart(next); len(keys) > 0 {
				c.log.WarnContext(ctx, "restart this replica to apply the changes of these keys",
					"keys", strings.Join(keys, ", "))
			}
			c.log.InfoContext(ctx, "reloaded the configuration",
				"upstreams", len(next.Spec.Upstreams), "topics", len(next.Spec.Topics))
			return true
		})
		return nil
	}, err
}
