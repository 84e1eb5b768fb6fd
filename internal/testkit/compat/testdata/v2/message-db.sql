-- Filled by the real programs, and dumped at 2027-01-01 02:42:10.115271+00
CREATE TABLE test_sample_backstop.actions (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    kind text NOT NULL,
    subject text NOT NULL,
    count integer NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    group_ids integer[],
    keys text[],
    run_id bigint,
    request_id text
);
ALTER TABLE test_sample_backstop.actions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.actions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.backlogs (
    measured_at timestamp with time zone NOT NULL,
    target bigint NOT NULL,
    group_id integer NOT NULL
);
CREATE TABLE test_sample_backstop.bundles (
    id bigint NOT NULL,
    stored_at timestamp with time zone DEFAULT now() NOT NULL,
    sent_at timestamp with time zone,
    group_id integer NOT NULL,
    size integer NOT NULL,
    kind text NOT NULL,
    hashes integer[] NOT NULL,
    items bytea NOT NULL
);
ALTER TABLE ONLY test_sample_backstop.bundles ALTER COLUMN hashes SET STORAGE EXTERNAL;
ALTER TABLE test_sample_backstop.bundles ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.bundles_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.case_contents (
    case_id bigint NOT NULL,
    headers jsonb,
    content_type text NOT NULL,
    original bytea,
    body bytea,
    ordering jsonb
);
CREATE TABLE test_sample_backstop.case_events (
    case_id bigint NOT NULL,
    version bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    kind text NOT NULL,
    state text NOT NULL,
    outcome text,
    attempts integer NOT NULL,
    cause text NOT NULL,
    actor text NOT NULL
);
CREATE TABLE test_sample_backstop.cases (
    id bigint NOT NULL,
    group_id integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    generation integer NOT NULL,
    state text NOT NULL,
    outcome text,
    version bigint NOT NULL,
    last_event text NOT NULL,
    cause text NOT NULL,
    pattern text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    failure text NOT NULL,
    attempts integer NOT NULL,
    forgiven integer NOT NULL,
    replayed boolean NOT NULL,
    put_off boolean NOT NULL,
    due_at timestamp with time zone,
    gate_at timestamp with time zone,
    sent_at timestamp with time zone NOT NULL,
    opened_at timestamp with time zone NOT NULL,
    renewed_at timestamp with time zone NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    guards text[],
    happened boolean NOT NULL,
    source text NOT NULL,
    has_copy boolean NOT NULL,
    ordering_key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    "position" bigint DEFAULT 0 NOT NULL,
    CONSTRAINT cases_check CHECK (((outcome IS NOT NULL) = (state = 'closed'::text))),
    CONSTRAINT cases_check1 CHECK (((due_at IS NOT NULL) = (state = ANY (ARRAY['waiting'::text, 'stuck'::text])))),
    CONSTRAINT cases_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'stuck'::text, 'dead'::text, 'closed'::text])))
);
ALTER TABLE test_sample_backstop.cases ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.cases_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.covered_periods (
    group_id integer NOT NULL,
    since timestamp with time zone NOT NULL,
    reached timestamp with time zone NOT NULL,
    until timestamp with time zone NOT NULL,
    request text NOT NULL
);
CREATE TABLE test_sample_backstop.groups (
    id integer NOT NULL,
    topic text NOT NULL,
    name text NOT NULL,
    ttl bigint NOT NULL,
    no_receipts boolean DEFAULT false NOT NULL,
    queue text DEFAULT ''::text NOT NULL,
    dead_exchange text DEFAULT ''::text NOT NULL,
    dead_queue text DEFAULT ''::text NOT NULL,
    dead_routing_key text DEFAULT ''::text NOT NULL,
    known_names jsonb,
    expected_from timestamp with time zone,
    mark_at timestamp with time zone,
    mark_left bigint DEFAULT 0 NOT NULL,
    paused_at timestamp with time zone,
    paused_by text DEFAULT ''::text NOT NULL,
    paused_reason text DEFAULT ''::text NOT NULL,
    recent_handled double precision DEFAULT 0 NOT NULL,
    recent_failed double precision DEFAULT 0 NOT NULL,
    recent_at timestamp with time zone DEFAULT now() NOT NULL,
    reset_at timestamp with time zone,
    tripped_at timestamp with time zone,
    tripped_reason text DEFAULT ''::text NOT NULL,
    probe_case bigint,
    probe_at timestamp with time zone,
    removed_at timestamp with time zone,
    settled bigint DEFAULT 0 NOT NULL,
    measured_at timestamp with time zone,
    passed_at timestamp with time zone
);
ALTER TABLE test_sample_backstop.groups ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.groups_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.http_rates (
    topic text NOT NULL,
    group_name text NOT NULL,
    reserved_until timestamp with time zone NOT NULL
);
CREATE TABLE test_sample_backstop.incidents (
    kind text NOT NULL,
    name text NOT NULL,
    domain text NOT NULL,
    last_at timestamp with time zone DEFAULT now() NOT NULL,
    lost_since timestamp with time zone,
    reconcile_at timestamp with time zone
);
CREATE TABLE test_sample_backstop.job_logs (
    run_id bigint NOT NULL,
    line integer NOT NULL,
    text text NOT NULL
);
CREATE TABLE test_sample_backstop.job_runs (
    id bigint NOT NULL,
    job text NOT NULL,
    trigger text NOT NULL,
    param text NOT NULL,
    shard integer NOT NULL,
    shards integer NOT NULL,
    replica text NOT NULL,
    state text NOT NULL,
    message text DEFAULT ''::text NOT NULL,
    idle boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    lease_until timestamp with time zone NOT NULL,
    xxl_app text,
    xxl_log_id bigint,
    xxl_log_time bigint,
    unreported boolean DEFAULT false NOT NULL
);
ALTER TABLE test_sample_backstop.job_runs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.job_runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.jobs (
    name text NOT NULL,
    schedule text NOT NULL,
    next_at timestamp with time zone
);
CREATE TABLE test_sample_backstop.migrations (
    name text NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE test_sample_backstop.notices (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    group_id integer NOT NULL,
    kind text NOT NULL,
    cause text NOT NULL COLLATE pg_catalog."C",
    count integer DEFAULT 1 NOT NULL,
    key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    actor text DEFAULT ''::text NOT NULL,
    taken boolean DEFAULT false NOT NULL,
    CONSTRAINT notices_kind_check CHECK ((kind = ANY (ARRAY['dead'::text, 'pause'::text, 'resume'::text])))
);
ALTER TABLE test_sample_backstop.notices ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.notices_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.order_checks (
    id bigint NOT NULL,
    group_id integer NOT NULL,
    ordering_key text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE test_sample_backstop.order_checks ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME test_sample_backstop.order_checks_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE test_sample_backstop.queues (
    name text NOT NULL,
    domain text NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE test_sample_backstop.receipts (
    handled_at timestamp with time zone DEFAULT now() NOT NULL,
    sent_at timestamp with time zone,
    group_id integer NOT NULL,
    generation integer NOT NULL,
    repeats integer DEFAULT 0 NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE test_sample_backstop.scheduled (
    topic text NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    headers jsonb,
    content_type text DEFAULT ''::text NOT NULL,
    body bytea,
    actor text DEFAULT ''::text NOT NULL,
    reason text DEFAULT ''::text NOT NULL,
    CONSTRAINT scheduled_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'sending'::text, 'sent'::text, 'cancelled'::text])))
);
CREATE TABLE test_sample_backstop.sign_outs (
    session text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE test_sample_backstop.tallies (
    step integer NOT NULL,
    start bigint NOT NULL,
    group_id integer NOT NULL,
    handled bigint NOT NULL,
    resent bigint NOT NULL,
    dead bigint NOT NULL,
    lag double precision
);
CREATE TABLE test_sample_backstop.tally_mark (
    counted_to timestamp with time zone NOT NULL
);
CREATE TABLE test_sample_backstop.topics (
    name text NOT NULL,
    upstream text NOT NULL,
    check_after bigint NOT NULL,
    retired_delays bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    max_resends integer NOT NULL,
    backoff_first bigint NOT NULL,
    backoff_factor double precision NOT NULL,
    backoff_max bigint NOT NULL,
    gate boolean NOT NULL,
    manual boolean DEFAULT false NOT NULL,
    exchange text DEFAULT ''::text NOT NULL,
    routing_key text DEFAULT ''::text NOT NULL,
    key_rule text DEFAULT ''::text NOT NULL,
    added_at timestamp with time zone DEFAULT now() NOT NULL,
    reconciled_to timestamp with time zone,
    removed_at timestamp with time zone,
    unsafe_guard_at timestamp with time zone,
    quorum_sink boolean DEFAULT false NOT NULL,
    pack boolean DEFAULT false NOT NULL
);
CREATE TABLE test_sample_backstop.webhook (
    one boolean DEFAULT true NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT webhook_one_check CHECK (one)
);
INSERT INTO test_sample_backstop.actions OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-01 02:42:06.508761+00', 'backfill', 'topic=orders-sample.paid group=billing since=2027-01-01T01:52:06Z', 2, 'ops', '', '{3}', '{1001,1010}', NULL, NULL);
INSERT INTO test_sample_backstop.actions OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-01 02:42:06.752026+00', 'cancel', 'topic=orders-sample.paid key="1008"', 1, 'ops', 'sent by mistake', NULL, '{1008}', NULL, NULL);
INSERT INTO test_sample_backstop.actions OVERRIDING SYSTEM VALUE VALUES (3, '2027-01-01 02:42:09.791657+00', 'discard', 'topic=orders-sample.created group=points key="3002"', 1, 'ops', '', '{1}', '{3002}', NULL, NULL);
INSERT INTO test_sample_backstop.backlogs VALUES ('2027-01-01 02:42:09.652+00', 1001, 4);
INSERT INTO test_sample_backstop.bundles OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-01 02:42:08.6979+00', '2027-01-01 02:42:08.487+00', 4, 1, 'check', '{-778748817}', '\x5b7b226b6579223a2232303031222c2273656e745f6174223a313739383737313332383438372c2268656164657273223a7b2274656e616e74223a22e58c97e4baac227d2c22636f7079223a7b22636f6e74656e745f74797065223a226170706c69636174696f6e2f6a736f6e222c22626f6479223a2265794a6a5a573530637949364d546b354f58303d227d7d5d');
INSERT INTO test_sample_backstop.case_contents VALUES (3, '{"tenant": "北京"}', 'application/json', NULL, '\x7b2263656e7473223a313939397d', '{"key": "order-3001", "position": 1}');
INSERT INTO test_sample_backstop.case_contents VALUES (4, '{"tenant": "北京"}', 'application/json', NULL, '\x7b2263656e7473223a313939397d', '{"key": "order-3001", "after": [{"key": "3001", "topic": "orders-sample.created", "missing": true, "sent_at": 1798771326808, "position": 1}], "position": 2}');
INSERT INTO test_sample_backstop.case_contents VALUES (5, '{"tenant": "北京"}', 'application/json', NULL, '\x7b2263656e7473223a313939397d', '{"key": "order-3002", "position": 1}');
INSERT INTO test_sample_backstop.case_contents VALUES (6, '{"tenant": "北京"}', 'application/json', NULL, '\x7b2263656e7473223a313939397d', '{"key": "order-3002", "after": [{"key": "3002", "topic": "orders-sample.created", "missing": true, "sent_at": 1798771326919, "position": 1}], "position": 2}');
INSERT INTO test_sample_backstop.case_events VALUES (1, 1, '2027-01-01 02:42:06.509199+00', 'replay', 'waiting', NULL, 0, 'backfill', 'ops');
INSERT INTO test_sample_backstop.case_events VALUES (2, 1, '2027-01-01 02:42:06.509199+00', 'replay', 'waiting', NULL, 0, 'backfill', 'ops');
INSERT INTO test_sample_backstop.case_events VALUES (1, 3, '2027-01-01 02:42:06.54648+00', 'resent', 'stuck', NULL, 1, 'from the loader', '');
INSERT INTO test_sample_backstop.case_events VALUES (2, 3, '2027-01-01 02:42:06.54648+00', 'resent', 'stuck', NULL, 1, 'from the loader', '');
INSERT INTO test_sample_backstop.case_events VALUES (1, 4, '2027-01-01 02:42:06.632201+00', 'receipt', 'closed', 'handled', 1, '', '');
INSERT INTO test_sample_backstop.case_events VALUES (2, 4, '2027-01-01 02:42:06.632201+00', 'receipt', 'closed', 'handled', 1, '', '');
INSERT INTO test_sample_backstop.case_events VALUES (3, 1, '2027-01-01 02:42:06.86857+00', 'dead_letter', 'dead', NULL, 0, 'no such customer', '');
INSERT INTO test_sample_backstop.case_events VALUES (4, 1, '2027-01-01 02:42:06.86857+00', 'blocked', 'waiting', NULL, 0, 'it came before its predecessor, key "3001" of orders-sample.created', '');
INSERT INTO test_sample_backstop.case_events VALUES (5, 1, '2027-01-01 02:42:06.978214+00', 'dead_letter', 'dead', NULL, 0, 'no such customer', '');
INSERT INTO test_sample_backstop.case_events VALUES (6, 1, '2027-01-01 02:42:06.978214+00', 'blocked', 'waiting', NULL, 0, 'it came before its predecessor, key "3002" of orders-sample.created', '');
INSERT INTO test_sample_backstop.case_events VALUES (3, 2, '2027-01-01 02:42:07.287828+00', 'check', 'dead', NULL, 0, 'no such customer', '');
INSERT INTO test_sample_backstop.case_events VALUES (5, 2, '2027-01-01 02:42:09.79237+00', 'discard', 'closed', 'discarded', 0, '', 'ops');
INSERT INTO test_sample_backstop.cases OVERRIDING SYSTEM VALUE VALUES (1, 3, '1001', 0, 'closed', 'handled', 4, 'receipt', 'no success event', 'no success event', '', 1, 0, true, false, NULL, NULL, '2027-01-01 02:42:06.509199+00', '2027-01-01 02:42:06.509199+00', '2027-01-01 02:42:06.509199+00', '2027-01-01 02:42:06.632201+00', NULL, true, 'loader', false, '', 0);
INSERT INTO test_sample_backstop.cases OVERRIDING SYSTEM VALUE VALUES (2, 3, '1010', 0, 'closed', 'handled', 4, 'receipt', 'no success event', 'no success event', '', 1, 0, true, false, NULL, NULL, '2027-01-01 02:42:06.509199+00', '2027-01-01 02:42:06.509199+00', '2027-01-01 02:42:06.509199+00', '2027-01-01 02:42:06.632201+00', NULL, true, 'loader', false, '', 0);
INSERT INTO test_sample_backstop.cases OVERRIDING SYSTEM VALUE VALUES (4, 2, '3001', 0, 'waiting', NULL, 1, 'blocked', 'it came before its predecessor, key "3001" of orders-sample.created', 'it came before its predecessor, key "*" of *', '', 0, 0, false, true, '9999-01-01 00:00:00+00', NULL, '2027-01-01 02:42:06.811+00', '2027-01-01 02:42:06.86857+00', '2027-01-01 02:42:06.86857+00', '2027-01-01 02:42:06.86857+00', NULL, true, 'copy', true, 'order-3001', 2);
INSERT INTO test_sample_backstop.cases OVERRIDING SYSTEM VALUE VALUES (6, 2, '3002', 0, 'waiting', NULL, 1, 'blocked', 'it came before its predecessor, key "3002" of orders-sample.created', 'it came before its predecessor, key "*" of *', '', 0, 0, false, true, '9999-01-01 00:00:00+00', NULL, '2027-01-01 02:42:06.92+00', '2027-01-01 02:42:06.978214+00', '2027-01-01 02:42:06.978214+00', '2027-01-01 02:42:06.978214+00', NULL, true, 'copy', true, 'order-3002', 2);
INSERT INTO test_sample_backstop.cases OVERRIDING SYSTEM VALUE VALUES (3, 1, '3001', 0, 'dead', NULL, 2, 'dead_letter', 'no such customer', 'no such customer', 'no such customer', 0, 0, false, false, NULL, NULL, '2027-01-01 02:42:06.808+00', '2027-01-01 02:42:06.86857+00', '2027-01-01 02:42:06.86857+00', '2027-01-01 02:42:07.287828+00', '{7421}', true, 'copy', true, 'order-3001', 1);
INSERT INTO test_sample_backstop.cases OVERRIDING SYSTEM VALUE VALUES (5, 1, '3002', 0, 'closed', 'discarded', 2, 'discard', 'no such customer', 'no such customer', 'no such customer', 0, 0, false, false, NULL, NULL, '2027-01-01 02:42:06.919+00', '2027-01-01 02:42:06.978214+00', '2027-01-01 02:42:06.978214+00', '2027-01-01 02:42:09.79237+00', NULL, true, 'copy', true, 'order-3002', 1);
INSERT INTO test_sample_backstop.covered_periods VALUES (3, '2027-01-01 01:52:06.492+00', '2027-01-01 02:42:06.152+00', '2027-01-01 02:42:06.152+00', '50m');
INSERT INTO test_sample_backstop.groups OVERRIDING SYSTEM VALUE VALUES (1, 'orders-sample.created', 'points', 0, false, '', '', '', '', NULL, NULL, NULL, 0, NULL, '', '', 0, 0, '2027-01-01 02:42:06.152141+00', NULL, NULL, '', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO test_sample_backstop.groups OVERRIDING SYSTEM VALUE VALUES (2, 'orders-sample.cancelled', 'points', 0, false, '', '', '', '', NULL, NULL, NULL, 0, NULL, '', '', 0, 0, '2027-01-01 02:42:06.152141+00', NULL, NULL, '', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO test_sample_backstop.groups OVERRIDING SYSTEM VALUE VALUES (3, 'orders-sample.paid', 'billing', 0, false, '', '', '', '', NULL, NULL, NULL, 0, NULL, '', '', 2, 0, '2027-01-01 02:42:07.129008+00', NULL, NULL, '', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO test_sample_backstop.groups OVERRIDING SYSTEM VALUE VALUES (4, 'orders-sample.viewed', 'audit', 0, false, '', '', '', '', NULL, NULL, NULL, 0, NULL, '', '', 0, 0, '2027-01-01 02:42:06.152141+00', NULL, NULL, '', NULL, NULL, NULL, 0, '2027-01-01 02:42:09.652+00', NULL);
INSERT INTO test_sample_backstop.groups OVERRIDING SYSTEM VALUE VALUES (5, 'orders-sample.viewed', 'partner', 0, false, '', '', '', '', NULL, NULL, NULL, 0, NULL, '', '', 918.9749688559257, 0, '2027-01-01 02:42:09.134904+00', NULL, NULL, '', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO test_sample_backstop.http_rates VALUES ('orders-sample.viewed', 'partner', '2027-01-01 02:42:08.58858+00');
INSERT INTO test_sample_backstop.incidents VALUES ('queue-lost', 'backstop:orders-sample.viewed:partner', 'orders-sample', '2027-01-01 02:42:09.88877+00', '2027-01-01 02:42:06.331554+00', '2027-01-01 02:42:11.88877+00');
INSERT INTO test_sample_backstop.jobs VALUES ('replay', '', NULL);
INSERT INTO test_sample_backstop.jobs VALUES ('reconcile', '', NULL);
INSERT INTO test_sample_backstop.jobs VALUES ('purge', '', NULL);
INSERT INTO test_sample_backstop.jobs VALUES ('resend-stuck', '200ms', '2027-01-01 02:42:06.2+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0001_tables', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0002_unsafe_guard', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0003_broker_state', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0004_operators', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0005_covered_periods', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0006_backlogs', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0007_pack', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0008_ordering', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.migrations VALUES ('0009_http_rates', '2027-01-01 02:42:05.927059+00');
INSERT INTO test_sample_backstop.notices OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-01 02:42:06.867957+00', 1, 'dead', 'no such customer', 1, '3001', '', false);
INSERT INTO test_sample_backstop.notices OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-01 02:42:06.977629+00', 1, 'dead', 'no such customer', 1, '3002', '', false);
INSERT INTO test_sample_backstop.order_checks OVERRIDING SYSTEM VALUE VALUES (3, 1, 'order-3002');
INSERT INTO test_sample_backstop.queues VALUES ('backstop.orders-sample.callback', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop.orders-sample.delay.200ms', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop.orders-sample.parked', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop:orders-sample.cancelled:points', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop:orders-sample.created:points', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop:orders-sample.paid:billing', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop:orders-sample.viewed:audit', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.queues VALUES ('backstop:orders-sample.viewed:partner', 'orders-sample', '2027-01-01 02:42:09.902801+00');
INSERT INTO test_sample_backstop.receipts VALUES ('2027-01-01 02:42:06.630108+00', '2027-01-01 02:42:06.509+00', 3, 0, 0, '1001');
INSERT INTO test_sample_backstop.receipts VALUES ('2027-01-01 02:42:06.630108+00', '2027-01-01 02:42:06.509+00', 3, 0, 0, '1010');
INSERT INTO test_sample_backstop.receipts VALUES ('2027-01-01 02:42:08.693635+00', '2027-01-01 02:42:08.487+00', 5, 0, 0, '2001');
INSERT INTO test_sample_backstop.scheduled VALUES ('orders-sample.paid', '1008', 'cancelled', '2027-01-01 02:42:06.752026+00', NULL, 'application/json', NULL, 'ops', 'sent by mistake');
INSERT INTO test_sample_backstop.sign_outs VALUES ('b9d0f2579507082c1bee16116f0efe33ac333199c3bce2c1eff3f9e011f6afdb', '2200-01-01 00:00:00+00');
INSERT INTO test_sample_backstop.tallies VALUES (10, 1798771320, 1, 0, 0, 2, NULL);
INSERT INTO test_sample_backstop.tallies VALUES (10, 1798771320, 3, 2, 2, 0, 0.121108);
INSERT INTO test_sample_backstop.tallies VALUES (60, 1798771320, 1, 0, 0, 2, NULL);
INSERT INTO test_sample_backstop.tallies VALUES (60, 1798771320, 3, 2, 2, 0, 0.121108);
INSERT INTO test_sample_backstop.tallies VALUES (1800, 1798770600, 1, 0, 0, 2, NULL);
INSERT INTO test_sample_backstop.tallies VALUES (1800, 1798770600, 3, 2, 2, 0, 0.121108);
INSERT INTO test_sample_backstop.tallies VALUES (10800, 1798761600, 1, 0, 0, 2, NULL);
INSERT INTO test_sample_backstop.tallies VALUES (10800, 1798761600, 3, 2, 2, 0, 0.121108);
INSERT INTO test_sample_backstop.tally_mark VALUES ('2027-01-01 02:42:07.134128+00');
INSERT INTO test_sample_backstop.topics VALUES ('orders-sample.created', '', 200000000, '{}', 30, 4000000000, 3, 600000000000, true, false, '', '', '', '2027-01-01 02:42:06.152141+00', NULL, NULL, '2027-01-01 02:42:07.290304+00', false, false);
INSERT INTO test_sample_backstop.topics VALUES ('orders-sample.cancelled', '', 200000000, '{}', 30, 4000000000, 3, 600000000000, true, false, '', '', '', '2027-01-01 02:42:06.152141+00', NULL, NULL, NULL, false, false);
INSERT INTO test_sample_backstop.topics VALUES ('orders-sample.paid', 'shop', 200000000, '{}', 30, 4000000000, 3, 600000000000, true, false, '', '', '', '2027-01-01 02:42:06.152141+00', NULL, NULL, NULL, false, false);
INSERT INTO test_sample_backstop.topics VALUES ('orders-sample.viewed', '', 200000000, '{}', 30, 4000000000, 3, 600000000000, true, false, '', '', '', '2027-01-01 02:42:06.152141+00', NULL, NULL, NULL, false, true);
INSERT INTO test_sample_backstop.webhook VALUES (true, '2027-01-01 02:42:05.927059+00');
SELECT pg_catalog.setval('test_sample_backstop.actions_id_seq', 3, true);
SELECT pg_catalog.setval('test_sample_backstop.bundles_id_seq', 1, true);
SELECT pg_catalog.setval('test_sample_backstop.cases_id_seq', 1773, true);
SELECT pg_catalog.setval('test_sample_backstop.groups_id_seq', 10, true);
SELECT pg_catalog.setval('test_sample_backstop.job_runs_id_seq', 1, false);
SELECT pg_catalog.setval('test_sample_backstop.notices_id_seq', 2, true);
SELECT pg_catalog.setval('test_sample_backstop.order_checks_id_seq', 3, true);
ALTER TABLE ONLY test_sample_backstop.actions
    ADD CONSTRAINT actions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY test_sample_backstop.actions
    ADD CONSTRAINT actions_request_id_key UNIQUE (request_id);
ALTER TABLE ONLY test_sample_backstop.backlogs
    ADD CONSTRAINT backlogs_pkey PRIMARY KEY (group_id, measured_at);
ALTER TABLE ONLY test_sample_backstop.bundles
    ADD CONSTRAINT bundles_pkey PRIMARY KEY (group_id, stored_at, id);
ALTER TABLE ONLY test_sample_backstop.case_contents
    ADD CONSTRAINT case_contents_pkey PRIMARY KEY (case_id);
ALTER TABLE ONLY test_sample_backstop.case_events
    ADD CONSTRAINT case_events_pkey PRIMARY KEY (case_id, version);
ALTER TABLE ONLY test_sample_backstop.cases
    ADD CONSTRAINT cases_group_id_key_generation_key UNIQUE (group_id, key, generation);
ALTER TABLE ONLY test_sample_backstop.cases
    ADD CONSTRAINT cases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY test_sample_backstop.covered_periods
    ADD CONSTRAINT covered_periods_pkey PRIMARY KEY (group_id, since, request);
ALTER TABLE ONLY test_sample_backstop.groups
    ADD CONSTRAINT groups_pkey PRIMARY KEY (id);
ALTER TABLE ONLY test_sample_backstop.groups
    ADD CONSTRAINT groups_topic_name_key UNIQUE (topic, name);
ALTER TABLE ONLY test_sample_backstop.http_rates
    ADD CONSTRAINT http_rates_pkey PRIMARY KEY (topic, group_name);
ALTER TABLE ONLY test_sample_backstop.incidents
    ADD CONSTRAINT incidents_pkey PRIMARY KEY (kind, name);
ALTER TABLE ONLY test_sample_backstop.job_logs
    ADD CONSTRAINT job_logs_pkey PRIMARY KEY (run_id, line);
ALTER TABLE ONLY test_sample_backstop.job_runs
    ADD CONSTRAINT job_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY test_sample_backstop.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (name);
ALTER TABLE ONLY test_sample_backstop.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (name);
ALTER TABLE ONLY test_sample_backstop.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (id);
ALTER TABLE ONLY test_sample_backstop.order_checks
    ADD CONSTRAINT order_checks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY test_sample_backstop.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY test_sample_backstop.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (group_id, key, generation);
ALTER TABLE ONLY test_sample_backstop.scheduled
    ADD CONSTRAINT scheduled_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY test_sample_backstop.sign_outs
    ADD CONSTRAINT sign_outs_pkey PRIMARY KEY (session);
ALTER TABLE ONLY test_sample_backstop.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (step, start, group_id);
ALTER TABLE ONLY test_sample_backstop.topics
    ADD CONSTRAINT topics_pkey PRIMARY KEY (name);
ALTER TABLE ONLY test_sample_backstop.webhook
    ADD CONSTRAINT webhook_pkey PRIMARY KEY (one);
CREATE INDEX backlogs_target ON test_sample_backstop.backlogs USING btree (group_id, target);
CREATE INDEX case_events_tallied ON test_sample_backstop.case_events USING btree (at) WHERE ((kind = 'resent'::text) OR (state = 'dead'::text));
CREATE INDEX cases_asked_for ON test_sample_backstop.cases USING btree (group_id, state, due_at) WHERE ((due_at IS NOT NULL) AND (gate_at IS NULL) AND (put_off OR (replayed AND (attempts = forgiven))));
CREATE INDEX cases_blocked ON test_sample_backstop.cases USING btree (group_id, ordering_key, "position") WHERE (last_event = 'blocked'::text);
CREATE INDEX cases_closed ON test_sample_backstop.cases USING btree (updated_at) WHERE (state = 'closed'::text);
CREATE INDEX cases_due ON test_sample_backstop.cases USING btree (group_id, state, due_at) WHERE ((due_at IS NOT NULL) AND (gate_at IS NULL));
CREATE INDEX cases_gated ON test_sample_backstop.cases USING btree (group_id, gate_at) WHERE (gate_at IS NOT NULL);
CREATE INDEX cases_open ON test_sample_backstop.cases USING btree (renewed_at) WHERE (due_at IS NOT NULL);
CREATE INDEX cases_ordered ON test_sample_backstop.cases USING btree (group_id, ordering_key, "position") WHERE ("position" > 0);
CREATE INDEX cases_unclosed ON test_sample_backstop.cases USING btree (id) WHERE (state <> 'closed'::text);
CREATE INDEX job_runs_by_end ON test_sample_backstop.job_runs USING btree (finished_at) WHERE (finished_at IS NOT NULL);
CREATE INDEX job_runs_by_job ON test_sample_backstop.job_runs USING btree (job, id);
CREATE INDEX job_runs_by_xxl_log ON test_sample_backstop.job_runs USING btree (xxl_log_id) WHERE (xxl_log_id IS NOT NULL);
CREATE INDEX job_runs_idle ON test_sample_backstop.job_runs USING btree (finished_at) WHERE idle;
CREATE INDEX job_runs_open ON test_sample_backstop.job_runs USING btree (job) WHERE (finished_at IS NULL);
CREATE INDEX job_runs_unreported ON test_sample_backstop.job_runs USING btree (id) WHERE unreported;
CREATE INDEX receipts_age ON test_sample_backstop.receipts USING btree (handled_at);
CREATE INDEX scheduled_due ON test_sample_backstop.scheduled USING btree (topic, due_at) WHERE (state = ANY (ARRAY['waiting'::text, 'sending'::text]));
CREATE INDEX scheduled_ended ON test_sample_backstop.scheduled USING btree (due_at) WHERE (state = ANY (ARRAY['sent'::text, 'cancelled'::text]));
ALTER TABLE ONLY test_sample_backstop.case_contents
    ADD CONSTRAINT case_contents_case_id_fkey FOREIGN KEY (case_id) REFERENCES test_sample_backstop.cases(id) ON DELETE CASCADE;
ALTER TABLE ONLY test_sample_backstop.case_events
    ADD CONSTRAINT case_events_case_id_fkey FOREIGN KEY (case_id) REFERENCES test_sample_backstop.cases(id) ON DELETE CASCADE;
ALTER TABLE ONLY test_sample_backstop.covered_periods
    ADD CONSTRAINT covered_periods_group_id_fkey FOREIGN KEY (group_id) REFERENCES test_sample_backstop.groups(id);
ALTER TABLE ONLY test_sample_backstop.groups
    ADD CONSTRAINT groups_topic_fkey FOREIGN KEY (topic) REFERENCES test_sample_backstop.topics(name);
ALTER TABLE ONLY test_sample_backstop.job_logs
    ADD CONSTRAINT job_logs_run_id_fkey FOREIGN KEY (run_id) REFERENCES test_sample_backstop.job_runs(id) ON DELETE CASCADE;
