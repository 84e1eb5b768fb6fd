-- The first format of the MySQL tables, with rows of each kind. The parts are shorter than real ones.
CREATE TABLE IF NOT EXISTS backstop_outbox (
    id           bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    state        enum('pending', 'published', 'failed') NOT NULL DEFAULT 'pending',
    due_at       datetime(6) NOT NULL,
    refusals     integer NOT NULL DEFAULT 0,
    cause        blob,
    topic        varbinary(255) NOT NULL,
    `key`        varbinary(255) NOT NULL,
    exchange     varbinary(255),
    routing_key  varbinary(255),
    sent_at      datetime(6) NOT NULL,
    not_before   datetime(6),
    resend       varbinary(6) NOT NULL,
    headers      mediumblob,
    content_type varbinary(255),
    `body`       mediumblob,
    parts        integer NOT NULL DEFAULT 0,
    KEY backstop_outbox_due (state, due_at)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS backstop_outbox_parts (
    outbox_id bigint NOT NULL,
    part      integer NOT NULL,
    bytes     mediumblob NOT NULL,
    PRIMARY KEY (outbox_id, part)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS backstop_inbox (
    topic      varbinary(255) NOT NULL,
    group_name varbinary(255) NOT NULL,
    `key`      varbinary(255) NOT NULL,
    generation integer NOT NULL,
    handled_at datetime(6) NOT NULL,
    PRIMARY KEY (topic, group_name, `key`, generation),
    KEY backstop_inbox_age (topic, group_name, handled_at)
) ENGINE = InnoDB;
INSERT INTO backstop_outbox (state, due_at, refusals, cause, topic, `key`, sent_at, not_before, resend, headers, content_type, `body`, parts) VALUES
    ('pending', '2026-12-29 00:00:05', 0, NULL, 'TOPIC', '1001', '2026-12-29 00:00:00.001', NULL, 'copy', '{"trace":"é"}', 'application/json', '"whole"', 0),
    ('pending', '2026-12-29 00:00:05', 0, NULL, 'TOPIC', '1002:订单', '2026-12-29 00:00:00.002', '2026-12-29 00:00:01', 'copy', 'null', 'application/json', '"in', 2),
    ('failed', '2026-12-29 00:01:00', 10, 'unknown topic', 'TOPIC', '1003', '2026-12-29 00:00:00.003', NULL, 'loader', NULL, 'application/json', '"failed"', 0),
    ('pending', '2026-12-29 00:00:05', 0, NULL, 'TOPIC', 'handled', '2026-12-29 00:00:00.004', NULL, 'copy', NULL, 'application/json', '"duplicate"', 0),
    ('published', '2026-12-29 00:00:00.1', 0, NULL, 'TOPIC', '1000', '2026-12-29 00:00:00', NULL, 'copy', NULL, 'application/json', '"published"', 0);
INSERT INTO backstop_outbox_parts VALUES (2, 1, ' three'), (2, 2, ' parts"');
INSERT INTO backstop_inbox VALUES ('TOPIC', 'billing', '', 0, '1970-01-01 00:00:00'), ('TOPIC', 'billing', 'handled', 0, '2026-12-29 00:00:00.1');
