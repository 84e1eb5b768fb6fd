package msgdb

import (
	"context"
	"time"
)

// SignOut records that a console session has ended. It also deletes the records of sessions that expired more than a
// day ago, which leaves room for a replica whose clock is behind.
func (db *DB) SignOut(ctx context.Context, session string, expiresAt time.Time) error {
	return db.Exec(ctx, "record a sign-out", `
		WITH purged AS (DELETE FROM ?schema.sign_outs WHERE expires_at < now() - interval '1 day')
		INSERT INTO ?schema.sign_outs (session, expires_at) VALUES (?, ?) ON CONFLICT DO NOTHING`, session, expiresAt)
}

// SignedOut reports whether a console session has ended.
func (db *DB) SignedOut(ctx context.Context, session string) (ended bool, err error) {
	err = db.Query(ctx, "look up a session", &ended, `SELECT EXISTS (SELECT FROM ?schema.sign_outs WHERE session = ?)`, session)
	return ended, err
}
