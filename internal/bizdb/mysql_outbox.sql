-- The outbox of a service that sends in its transactions. Times are in UTC. Text is UTF-8 in binary columns, so that
-- no character set or collation changes it.
CREATE TABLE IF NOT EXISTS backstop_outbox (
    id           bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    state        enum('pending', 'published', 'failed') NOT NULL DEFAULT 'pending',
    -- When the sweep takes a pending or failed row, or when the row was published.
    due_at       datetime(6) NOT NULL,
    refusals     integer NOT NULL DEFAULT 0,
    cause        blob,
    topic        varbinary(255) NOT NULL,
    `key`        varbinary(255) NOT NULL,
    -- NULL unless the topic has adopted an exchange.
    exchange     varbinary(255),
    routing_key  varbinary(255),
    sent_at      datetime(6) NOT NULL,
    not_before   datetime(6),
    -- loader or copy.
    resend       varbinary(6) NOT NULL,
    -- A JSON object of strings.
    headers      mediumblob,
    content_type varbinary(255),
    `body`       mediumblob,
    -- How many rows of backstop_outbox_parts continue the body.
    parts        integer NOT NULL DEFAULT 0,
    KEY backstop_outbox_due (state, due_at)
) ENGINE = InnoDB;
-- A large body is stored in parts, so that no statement exceeds max_allowed_packet.
CREATE TABLE IF NOT EXISTS backstop_outbox_parts (
    outbox_id bigint NOT NULL,
    part      integer NOT NULL,
    bytes     mediumblob NOT NULL,
    PRIMARY KEY (outbox_id, part)
) ENGINE = InnoDB;
