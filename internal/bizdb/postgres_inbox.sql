-- The inbox of a service that handles messages in its transactions. For each
-- group, the row with the empty key holds the time of the newest purged row.
CREATE TABLE IF NOT EXISTS backstop_inbox (
    handled_at timestamptz NOT NULL,
    generation integer NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    PRIMARY KEY (topic, group_name, key, generation)
);
-- Partial, so that the planner cannot take it to look for the empty key and read every row.
CREATE INDEX IF NOT EXISTS backstop_inbox_age ON backstop_inbox (topic, group_name, handled_at) WHERE key <> '';
