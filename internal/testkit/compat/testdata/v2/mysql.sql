-- Filled by the real programs, and dumped at 2027-01-01 02:42:23.123257+00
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
ALTER TABLE backstop_outbox
    ALTER COLUMN due_at SET DEFAULT '9000-01-01 00:00:00',
    ALTER COLUMN resend SET DEFAULT 'copy',
    ALTER COLUMN content_type SET DEFAULT 'application/json',
    MODIFY COLUMN sent_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6));
CREATE TABLE IF NOT EXISTS backstop_inbox (
    topic      varbinary(255) NOT NULL,
    group_name varbinary(255) NOT NULL,
    `key`      varbinary(255) NOT NULL,
    generation integer NOT NULL,
    handled_at datetime(6) NOT NULL,
    PRIMARY KEY (topic, group_name, `key`, generation),
    KEY backstop_inbox_age (topic, group_name, handled_at)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS backstop_ordering (
    domain       varbinary(255) NOT NULL,
    ordering_key varbinary(255) NOT NULL,
    latest       blob NOT NULL,
    PRIMARY KEY (domain, ordering_key)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS backstop_ordered_keys (
    topic   varbinary(255) NOT NULL,
    `key`   varbinary(255) NOT NULL,
    sent_at datetime(6) NOT NULL,
    place   blob NOT NULL,
    PRIMARY KEY (topic, `key`),
    KEY backstop_ordered_keys_age (sent_at)
) ENGINE = InnoDB;
INSERT INTO backstop_inbox (`topic`, `group_name`, `key`, `generation`, `handled_at`) VALUES ('orders-sample.cancelled', 'points', '', '0', '1970-01-01 00:00:00.000000');
INSERT INTO backstop_inbox (`topic`, `group_name`, `key`, `generation`, `handled_at`) VALUES ('orders-sample.cancelled', 'points', '3001', '0', '2027-01-01 02:42:22.764852');
INSERT INTO backstop_inbox (`topic`, `group_name`, `key`, `generation`, `handled_at`) VALUES ('orders-sample.created', 'points', '', '0', '1970-01-01 00:00:00.000000');
INSERT INTO backstop_inbox (`topic`, `group_name`, `key`, `generation`, `handled_at`) VALUES ('orders-sample.created', 'points', '3001', '0', '2027-01-01 02:42:22.765079');
INSERT INTO backstop_inbox (`topic`, `group_name`, `key`, `generation`, `handled_at`) VALUES ('orders-sample.created', 'points', '3002', '0', '2027-01-01 02:42:22.886138');
INSERT INTO backstop_inbox (`topic`, `group_name`, `key`, `generation`, `handled_at`) VALUES ('orders-sample.created', 'points', 'order-3001', '-3', '2027-01-01 02:42:22.765268');
INSERT INTO backstop_ordered_keys (`topic`, `key`, `sent_at`, `place`) VALUES ('orders-sample.cancelled', '3001', '2027-01-01 02:42:21.657107', '{"key":"order-3001","position":2,"after":[{"topic":"orders-sample.created","key":"3001","position":1,"sent_at":1798771341654}]}');
INSERT INTO backstop_ordered_keys (`topic`, `key`, `sent_at`, `place`) VALUES ('orders-sample.cancelled', '3003', '2027-01-01 02:42:23.060992', '{"key":"order-3003","position":2,"after":[{"topic":"orders-sample.created","key":"3003","position":1,"sent_at":1798771343048}]}');
INSERT INTO backstop_ordered_keys (`topic`, `key`, `sent_at`, `place`) VALUES ('orders-sample.created', '3001', '2027-01-01 02:42:21.655197', '{"key":"order-3001","position":1}');
INSERT INTO backstop_ordered_keys (`topic`, `key`, `sent_at`, `place`) VALUES ('orders-sample.created', '3002', '2027-01-01 02:42:22.883062', '{"key":"order-3002","position":1}');
INSERT INTO backstop_ordered_keys (`topic`, `key`, `sent_at`, `place`) VALUES ('orders-sample.created', '3003', '2027-01-01 02:42:23.059289', '{"key":"order-3003","position":1}');
INSERT INTO backstop_ordering (`domain`, `ordering_key`, `latest`) VALUES ('orders-sample', 'order-3001', '[{"topic":"orders-sample.created","key":"3001","position":1,"sent_at":1798771341654},{"topic":"orders-sample.cancelled","key":"3001","position":2,"sent_at":1798771341656}]');
INSERT INTO backstop_ordering (`domain`, `ordering_key`, `latest`) VALUES ('orders-sample', 'order-3002', '[{"topic":"orders-sample.created","key":"3002","position":1,"sent_at":1798771342882}]');
INSERT INTO backstop_ordering (`domain`, `ordering_key`, `latest`) VALUES ('orders-sample', 'order-3003', '[{"topic":"orders-sample.created","key":"3003","position":1,"sent_at":1798771343048},{"topic":"orders-sample.cancelled","key":"3003","position":2,"sent_at":1798771343060}]');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('1', 'published', '2027-01-01 02:42:21.795507', '0', NULL, 'orders-sample.created', '3001', NULL, NULL, '2027-01-01 02:42:21.654000', NULL, 'copy', '{"backstop-order":"{\\"key\\":\\"order-3001\\",\\"position\\":1}","tenant":"北京"}', 'application/json', '{"cents":1999}', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('2', 'published', '2027-01-01 02:42:21.795507', '0', NULL, 'orders-sample.cancelled', '3001', NULL, NULL, '2027-01-01 02:42:21.656000', NULL, 'copy', '{"backstop-order":"{\\"key\\":\\"order-3001\\",\\"position\\":2,\\"after\\":[{\\"topic\\":\\"orders-sample.created\\",\\"key\\":\\"3001\\",\\"position\\":1,\\"sent_at\\":1798771341654}]}","tenant":"北京"}', 'application/json', '{"cents":1999}', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('3', 'published', '2027-01-01 02:42:23.016287', '0', NULL, 'orders-sample.created', '3002', NULL, NULL, '2027-01-01 02:42:22.882000', NULL, 'copy', '{"backstop-order":"{\\"key\\":\\"order-3002\\",\\"position\\":1}","tenant":"北京"}', 'application/json', '{"cents":1999}', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('4', 'failed', '9000-01-01 00:00:00.000000', '0', 'unknown topic: add it to backstop.yaml, and the row is then published', 'orders-sample.notes', '1', NULL, NULL, '2027-01-01 02:42:22.988388', NULL, 'copy', NULL, 'application/json', '{"note": "é"}', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('5', 'pending', '2027-01-01 02:42:23.159679', '0', NULL, 'orders-sample.created', '3003', NULL, NULL, '2027-01-01 02:42:23.048000', NULL, 'copy', '{"backstop-order":"{\\"key\\":\\"order-3003\\",\\"position\\":1}","tenant":"北京"}', 'application/json', '{"cents":1999}', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('6', 'pending', '2027-01-01 02:42:23.161270', '0', NULL, 'orders-sample.cancelled', '3003', NULL, NULL, '2027-01-01 02:42:23.060000', NULL, 'copy', '{"backstop-order":"{\\"key\\":\\"order-3003\\",\\"position\\":2,\\"after\\":[{\\"topic\\":\\"orders-sample.created\\",\\"key\\":\\"3003\\",\\"position\\":1,\\"sent_at\\":1798771343048}]}","tenant":"北京"}', 'application/json', '{"cents":1999}', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('7', 'pending', '2027-01-01 02:42:23.166305', '0', NULL, 'orders-sample.notes', 'note', NULL, NULL, '2027-01-01 02:42:23.062000', NULL, 'copy', 'null', 'application/octet-stream', CONCAT('<', REPEAT('x', 262143), ''), '2');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('8', 'pending', '9000-01-01 00:00:00.000000', '0', NULL, 'orders-sample.paid', '2 订单', NULL, NULL, '2027-01-01 02:42:23.087966', '2027-01-01 02:42:23.088966', 'copy', '{"tenant": "é"}', 'text/csv', 'a,b', '0');
INSERT INTO backstop_outbox (`id`, `state`, `due_at`, `refusals`, `cause`, `topic`, `key`, `exchange`, `routing_key`, `sent_at`, `not_before`, `resend`, `headers`, `content_type`, `body`, `parts`) VALUES ('9', 'pending', '9000-01-01 00:00:00.000000', '0', NULL, 'orders-sample.paid', 'later', NULL, NULL, '2027-01-01 02:42:23.088396', '2027-01-03 02:42:23.088396', 'copy', NULL, 'application/json', '{}', '0');
INSERT INTO backstop_outbox_parts (`outbox_id`, `part`, `bytes`) VALUES ('7', '1', CONCAT('', REPEAT('x', 262144), ''));
INSERT INTO backstop_outbox_parts (`outbox_id`, `part`, `bytes`) VALUES ('7', '2', CONCAT('', REPEAT('x', 90113), '>'));
