-- Filled by the real programs, and dumped at 2027-01-01 02:42:21.159191+00
CREATE FUNCTION test_sample.backstop_send(topic text, key text, body bytea, headers jsonb DEFAULT NULL::jsonb, content_type text DEFAULT NULL::text, delay interval DEFAULT NULL::interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO backstop_outbox (due_at, topic, key, sent_at, not_before, resend, headers, content_type, body)
    VALUES (clock_timestamp() + interval '7000 years', topic, key, clock_timestamp(), clock_timestamp() + delay,
        'copy', headers, coalesce(content_type, 'application/octet-stream'), body);
END
$$;
CREATE FUNCTION test_sample.backstop_send(topic text, key text, body text, headers jsonb DEFAULT NULL::jsonb, content_type text DEFAULT NULL::text, delay interval DEFAULT NULL::interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO backstop_outbox (due_at, topic, key, sent_at, not_before, resend, headers, content_type, body)
    VALUES (clock_timestamp() + interval '7000 years', topic, key, clock_timestamp(), clock_timestamp() + delay,
        'copy', headers, coalesce(content_type, 'application/json'), convert_to(body, 'UTF8'));
END
$$;
CREATE TABLE test_sample.backstop_inbox (
    handled_at timestamp with time zone NOT NULL,
    generation integer NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE test_sample.backstop_ordered_keys (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    place text NOT NULL
);
CREATE TABLE test_sample.backstop_ordering (
    domain text NOT NULL COLLATE pg_catalog."C",
    ordering_key text NOT NULL COLLATE pg_catalog."C",
    latest text NOT NULL
)
WITH (fillfactor='80');
CREATE TABLE test_sample.backstop_outbox (
    id bigint NOT NULL,
    state text DEFAULT 'pending'::text NOT NULL,
    due_at timestamp with time zone NOT NULL,
    refusals integer DEFAULT 0 NOT NULL,
    cause text DEFAULT ''::text NOT NULL,
    topic text NOT NULL,
    key text NOT NULL,
    exchange text DEFAULT ''::text NOT NULL,
    routing_key text DEFAULT ''::text NOT NULL,
    sent_at timestamp with time zone NOT NULL,
    not_before timestamp with time zone,
    resend text NOT NULL,
    headers jsonb,
    content_type text NOT NULL,
    body bytea NOT NULL,
    CONSTRAINT backstop_outbox_resend_check CHECK ((resend = ANY (ARRAY['loader'::text, 'copy'::text]))),
    CONSTRAINT backstop_outbox_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'published'::text, 'failed'::text])))
);
ALTER TABLE test_sample.backstop_outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample.backstop_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO test_sample.backstop_inbox VALUES ('2027-01-01 02:42:20.751407+00', 0, 'orders-sample.cancelled', 'points', '3001');
INSERT INTO test_sample.backstop_inbox VALUES ('2027-01-01 02:42:20.751407+00', 0, 'orders-sample.created', 'points', '3001');
INSERT INTO test_sample.backstop_inbox VALUES ('2027-01-01 02:42:20.751407+00', -3, 'orders-sample.created', 'points', 'order-3001');
INSERT INTO test_sample.backstop_inbox VALUES ('2027-01-01 02:42:20.879019+00', 0, 'orders-sample.created', 'points', '3002');
INSERT INTO test_sample.backstop_ordered_keys VALUES ('2027-01-01 02:42:19.661726+00', 'orders-sample.created', '3001', '{"key":"order-3001","position":1}');
INSERT INTO test_sample.backstop_ordered_keys VALUES ('2027-01-01 02:42:19.664426+00', 'orders-sample.cancelled', '3001', '{"key":"order-3001","position":2,"after":[{"topic":"orders-sample.created","key":"3001","position":1,"sent_at":1798771339661}]}');
INSERT INTO test_sample.backstop_ordered_keys VALUES ('2027-01-01 02:42:20.874713+00', 'orders-sample.created', '3002', '{"key":"order-3002","position":1}');
INSERT INTO test_sample.backstop_ordered_keys VALUES ('2027-01-01 02:42:21.048156+00', 'orders-sample.created', '3003', '{"key":"order-3003","position":1}');
INSERT INTO test_sample.backstop_ordered_keys VALUES ('2027-01-01 02:42:21.060997+00', 'orders-sample.cancelled', '3003', '{"key":"order-3003","position":2,"after":[{"topic":"orders-sample.created","key":"3003","position":1,"sent_at":1798771341052}]}');
INSERT INTO test_sample.backstop_ordering VALUES ('orders-sample', 'order-3001', '[{"topic":"orders-sample.created","key":"3001","position":1,"sent_at":1798771339661},{"topic":"orders-sample.cancelled","key":"3001","position":2,"sent_at":1798771339664}]');
INSERT INTO test_sample.backstop_ordering VALUES ('orders-sample', 'order-3002', '[{"topic":"orders-sample.created","key":"3002","position":1,"sent_at":1798771340874}]');
INSERT INTO test_sample.backstop_ordering VALUES ('orders-sample', 'order-3003', '[{"topic":"orders-sample.created","key":"3003","position":1,"sent_at":1798771341052},{"topic":"orders-sample.cancelled","key":"3003","position":2,"sent_at":1798771341061}]');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (1, 'published', '2027-01-01 02:42:19.796731+00', 0, '', 'orders-sample.created', '3001', '', '', '2027-01-01 02:42:19.661+00', NULL, 'copy', '{"tenant": "北京", "backstop-order": "{\"key\":\"order-3001\",\"position\":1}"}', 'application/json', '\x7b2263656e7473223a313939397d');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (2, 'published', '2027-01-01 02:42:19.796731+00', 0, '', 'orders-sample.cancelled', '3001', '', '', '2027-01-01 02:42:19.664+00', NULL, 'copy', '{"tenant": "北京", "backstop-order": "{\"key\":\"order-3001\",\"position\":2,\"after\":[{\"topic\":\"orders-sample.created\",\"key\":\"3001\",\"position\":1,\"sent_at\":1798771339661}]}"}', 'application/json', '\x7b2263656e7473223a313939397d');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (4, 'failed', '9027-01-01 02:42:20.984331+00', 0, 'unknown topic: add it to backstop.yaml, and the row is then published', 'orders-sample.notes', '1', '', '', '2027-01-01 02:42:20.984333+00', NULL, 'copy', NULL, 'application/json', '\x7b226e6f7465223a2022c3a9227d');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (3, 'published', '2027-01-01 02:42:21.00936+00', 0, '', 'orders-sample.created', '3002', '', '', '2027-01-01 02:42:20.874+00', NULL, 'copy', '{"tenant": "北京", "backstop-order": "{\"key\":\"order-3002\",\"position\":1}"}', 'application/json', '\x7b2263656e7473223a313939397d');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (5, 'pending', '2027-01-01 02:42:21.160278+00', 0, '', 'orders-sample.created', '3003', '', '', '2027-01-01 02:42:21.052+00', NULL, 'copy', '{"tenant": "北京", "backstop-order": "{\"key\":\"order-3003\",\"position\":1}"}', 'application/json', '\x7b2263656e7473223a313939397d');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (6, 'pending', '2027-01-01 02:42:21.161751+00', 0, '', 'orders-sample.cancelled', '3003', '', '', '2027-01-01 02:42:21.061+00', NULL, 'copy', '{"tenant": "北京", "backstop-order": "{\"key\":\"order-3003\",\"position\":2,\"after\":[{\"topic\":\"orders-sample.created\",\"key\":\"3003\",\"position\":1,\"sent_at\":1798771341052}]}"}', 'application/json', '\x7b2263656e7473223a313939397d');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (7, 'pending', '2027-01-01 02:42:21.16259+00', 0, '', 'orders-sample.notes', 'note', '', '', '2027-01-01 02:42:21.062+00', NULL, 'copy', NULL, 'application/octet-stream', '\x61206e6f7465');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (8, 'pending', '9027-01-01 02:42:21.063066+00', 0, '', 'orders-sample.paid', '2 订单', '', '', '2027-01-01 02:42:21.063067+00', '2027-01-01 02:42:21.064067+00', 'copy', '{"tenant": "é"}', 'text/csv', '\x612c62');
INSERT INTO test_sample.backstop_outbox OVERRIDING SYSTEM VALUE VALUES (9, 'pending', '9027-01-01 02:42:21.063376+00', 0, '', 'orders-sample.paid', 'later', '', '', '2027-01-01 02:42:21.063377+00', '2027-01-03 02:42:21.063377+00', 'copy', NULL, 'application/json', '\x7b7d');
SELECT pg_catalog.setval('test_sample.backstop_outbox_id_seq', 9, true);
ALTER TABLE ONLY test_sample.backstop_inbox
    ADD CONSTRAINT backstop_inbox_pkey PRIMARY KEY (topic, group_name, key, generation);
ALTER TABLE ONLY test_sample.backstop_ordered_keys
    ADD CONSTRAINT backstop_ordered_keys_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY test_sample.backstop_ordering
    ADD CONSTRAINT backstop_ordering_pkey PRIMARY KEY (domain, ordering_key);
ALTER TABLE ONLY test_sample.backstop_outbox
    ADD CONSTRAINT backstop_outbox_pkey PRIMARY KEY (id);
CREATE INDEX backstop_inbox_age ON test_sample.backstop_inbox USING btree (topic, group_name, handled_at) WHERE (key <> ''::text);
CREATE INDEX backstop_ordered_keys_age ON test_sample.backstop_ordered_keys USING btree (sent_at);
CREATE INDEX backstop_outbox_due ON test_sample.backstop_outbox USING btree (state, due_at);
