-- The tables of a service that sends with ordering keys. This one has a row for each ordering key, which is never purged.
CREATE TABLE IF NOT EXISTS backstop_ordering (
    domain       varbinary(255) NOT NULL,
    ordering_key varbinary(255) NOT NULL,
    -- A JSON array with the latest message on each topic.
    latest       blob NOT NULL,
    PRIMARY KEY (domain, ordering_key)
) ENGINE = InnoDB;
-- The place of each recent message, which a second send of its key reuses. Times are in UTC.
CREATE TABLE IF NOT EXISTS backstop_ordered_keys (
    topic   varbinary(255) NOT NULL,
    `key`   varbinary(255) NOT NULL,
    sent_at datetime(6) NOT NULL,
    place   blob NOT NULL,
    PRIMARY KEY (topic, `key`),
    KEY backstop_ordered_keys_age (sent_at)
) ENGINE = InnoDB;
