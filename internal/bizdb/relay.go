package bizdb

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

// RelayConfig configures [Relay].
type RelayConfig struct {
	BrokerURL string
	DB        *sql.DB
	// Retention is that of upstream.OutboxConfig.
	Retention time.Duration
	// Routes returns the current topics.
	Routes func() Routes
	// Loop runs the publishing of SQL sends, and so tells the caller why they are not published.
	Loop          *lifecycle.Loop
	Log           *slog.Logger
	MeterProvider metric.MeterProvider
}

// Relay publishes an outbox's SQL sends and sweeps its other rows, until ctx ends. It fails only for an invalid
// config. Package upstream sets it, so that "backstop serve" can use the library's code without adding to its API.
var Relay func(ctx context.Context, cfg RelayConfig) error
