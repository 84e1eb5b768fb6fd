-- The tables of a service that sends with ordering keys. This one has a row for each ordering key, which is never purged.
CREATE TABLE IF NOT EXISTS backstop_ordering (
    domain       text COLLATE "C" NOT NULL,
    ordering_key text COLLATE "C" NOT NULL,
    -- A JSON array with the latest message on each topic.
    latest       text NOT NULL,
    PRIMARY KEY (domain, ordering_key)
) WITH (fillfactor = 80);
-- The place of each recent message, which a second send of its key reuses.
CREATE TABLE IF NOT EXISTS backstop_ordered_keys (
    sent_at timestamptz NOT NULL DEFAULT now(),
    topic   text COLLATE "C" NOT NULL,
    key     text COLLATE "C" NOT NULL,
    place   text NOT NULL,
    PRIMARY KEY (topic, key)
);
CREATE INDEX IF NOT EXISTS backstop_ordered_keys_age ON backstop_ordered_keys (sent_at);
