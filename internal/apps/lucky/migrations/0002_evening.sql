-- The activity that the host has chosen. While it is null, the newest activity is the current one.
ALTER TABLE settings ADD current_activity bigint REFERENCES activities ON DELETE SET NULL;

-- Logins that the host has ended before they expired.
CREATE TABLE logouts (
    login      bytea PRIMARY KEY, -- a hash of the token's claims
    expires_at timestamptz NOT NULL
);

ALTER TABLE activities
    -- Whether the screen confirms each reveal. Null until that is known.
    ADD screen_confirms boolean,
    -- Viewers get no danmaku from before this time. Like danmaku.sent_at, it is by a replica's clock.
    ADD danmaku_cleared_at timestamptz NOT NULL DEFAULT '-infinity';
UPDATE activities SET danmaku_cleared_at = cleared_at;

-- While this is true, the winners' phones show nothing.
ALTER TABLE announcements ADD awaits_screen boolean NOT NULL DEFAULT false;

-- The browser from which the guest was last checked out. A mute or a removal still applies to it.
ALTER TABLE participants ADD former_browser text;
CREATE INDEX ON participants (activity_id, former_browser) WHERE former_browser IS NOT NULL;

-- A viewer that connects gets the latest notices, however many danmaku have followed them.
CREATE INDEX ON danmaku (sent_at) WHERE notice;
