package msgdb

import (
	"context"
	"time"
)

// ReserveRequests reserves the next free period of the given length for one replica's requests to an HTTP group. It
// returns how long it is until that period begins. No two periods overlap.
func (db *DB) ReserveRequests(ctx context.Context, topic, group string, length time.Duration) (time.Duration, error) {
	var endsIn float64
	err := db.Query(ctx, "reserve requests", &endsIn, `
		INSERT INTO ?schema.http_rates AS r VALUES (?0, ?1, clock_timestamp() + ?2 * interval '1 microsecond')
		ON CONFLICT (topic, group_name) DO UPDATE
			SET reserved_until = greatest(r.reserved_until, clock_timestamp()) + ?2 * interval '1 microsecond'
		RETURNING extract(epoch FROM reserved_until - clock_timestamp())::float8`, topic, group, length.Microseconds())
	return time.Duration(endsIn*float64(time.Second)) - length, err
}
