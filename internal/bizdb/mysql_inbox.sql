-- The inbox of a service that handles messages in its transactions. For each group, the row with the empty key holds
-- the time of the newest purged row. Times are in UTC. The columns are binary, so that keys which differ only in case,
-- accents or trailing spaces stay different.
CREATE TABLE IF NOT EXISTS backstop_inbox (
    topic      varbinary(255) NOT NULL,
    group_name varbinary(255) NOT NULL,
    `key`      varbinary(255) NOT NULL,
    generation integer NOT NULL,
    handled_at datetime(6) NOT NULL,
    PRIMARY KEY (topic, group_name, `key`, generation),
    KEY backstop_inbox_age (topic, group_name, handled_at)
) ENGINE = InnoDB;
