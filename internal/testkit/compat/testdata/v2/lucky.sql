-- Filled by the real programs, and dumped at 2027-01-01 02:42:15.106156+00
CREATE FUNCTION lucky_sample.backstop_send(topic text, key text, body bytea, headers jsonb DEFAULT NULL::jsonb, content_type text DEFAULT NULL::text, delay interval DEFAULT NULL::interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO backstop_outbox (due_at, topic, key, sent_at, not_before, resend, headers, content_type, body)
    VALUES (clock_timestamp() + interval '7000 years', topic, key, clock_timestamp(), clock_timestamp() + delay,
        'copy', headers, coalesce(content_type, 'application/octet-stream'), body);
END
$$;
CREATE FUNCTION lucky_sample.backstop_send(topic text, key text, body text, headers jsonb DEFAULT NULL::jsonb, content_type text DEFAULT NULL::text, delay interval DEFAULT NULL::interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO backstop_outbox (due_at, topic, key, sent_at, not_before, resend, headers, content_type, body)
    VALUES (clock_timestamp() + interval '7000 years', topic, key, clock_timestamp(), clock_timestamp() + delay,
        'copy', headers, coalesce(content_type, 'application/json'), convert_to(body, 'UTF8'));
END
$$;
CREATE TABLE lucky_sample.activities (
    id bigint NOT NULL,
    name text NOT NULL,
    allow_anonymous boolean NOT NULL,
    cleared_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    version bigint DEFAULT 1 NOT NULL,
    screen_confirms boolean,
    danmaku_cleared_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
);
ALTER TABLE lucky_sample.activities ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME lucky_sample.activities_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE lucky_sample.announcements (
    draw_id bigint NOT NULL,
    reveal_at timestamp with time zone NOT NULL,
    awaits_screen boolean DEFAULT false NOT NULL
);
CREATE TABLE lucky_sample.awards (
    participant_id bigint NOT NULL,
    recorded_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE lucky_sample.backstop_inbox (
    handled_at timestamp with time zone NOT NULL,
    generation integer NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE lucky_sample.backstop_ordered_keys (
    sent_at timestamp with time zone DEFAULT now() NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    place text NOT NULL
);
CREATE TABLE lucky_sample.backstop_ordering (
    domain text NOT NULL COLLATE pg_catalog."C",
    ordering_key text NOT NULL COLLATE pg_catalog."C",
    latest text NOT NULL
)
WITH (fillfactor='80');
CREATE TABLE lucky_sample.backstop_outbox (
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
ALTER TABLE lucky_sample.backstop_outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME lucky_sample.backstop_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE lucky_sample.danmaku (
    id text NOT NULL,
    activity_id bigint,
    participant_id bigint,
    name text NOT NULL,
    content text NOT NULL,
    status smallint NOT NULL,
    notice boolean NOT NULL,
    sent_at timestamp with time zone NOT NULL
);
CREATE TABLE lucky_sample.draws (
    id bigint NOT NULL,
    activity_id bigint NOT NULL,
    prize_id bigint NOT NULL,
    request_id text NOT NULL,
    drawn_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
ALTER TABLE lucky_sample.draws ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME lucky_sample.draws_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE lucky_sample.logouts (
    login bytea NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE lucky_sample.migrations (
    name text NOT NULL
);
CREATE TABLE lucky_sample.participants (
    id bigint NOT NULL,
    activity_id bigint NOT NULL,
    name text NOT NULL,
    staff_number text DEFAULT ''::text NOT NULL,
    department text DEFAULT ''::text NOT NULL,
    claim text,
    browser text,
    muted boolean DEFAULT false NOT NULL,
    removed boolean DEFAULT false NOT NULL,
    former_browser text
);
ALTER TABLE lucky_sample.participants ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME lucky_sample.participants_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE lucky_sample.prizes (
    id bigint NOT NULL,
    activity_id bigint NOT NULL,
    name text NOT NULL,
    quantity integer NOT NULL,
    CONSTRAINT prizes_quantity_check CHECK ((quantity > 0))
);
ALTER TABLE lucky_sample.prizes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME lucky_sample.prizes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE lucky_sample.settings (
    only_row boolean DEFAULT true NOT NULL,
    secret bytea NOT NULL,
    password_hash bytea,
    password_version integer DEFAULT 1 NOT NULL,
    words text DEFAULT ''::text NOT NULL,
    words_version integer DEFAULT 1 NOT NULL,
    current_activity bigint,
    CONSTRAINT settings_only_row_check CHECK (only_row)
);
CREATE UNLOGGED TABLE lucky_sample.turns (
    sender text NOT NULL,
    taken_at timestamp with time zone NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE lucky_sample.winners (
    participant_id bigint NOT NULL,
    draw_id bigint NOT NULL,
    voided boolean DEFAULT false NOT NULL
);
INSERT INTO lucky_sample.activities OVERRIDING SYSTEM VALUE VALUES (2, 'Next year', false, '-infinity', 1, NULL, '-infinity');
INSERT INTO lucky_sample.activities OVERRIDING SYSTEM VALUE VALUES (1, 'Annual Party · 年会', false, '2027-01-01 02:42:14.946583+00', 14, true, '2027-01-01 02:42:14.947728+00');
INSERT INTO lucky_sample.announcements VALUES (1, '2027-01-01 02:42:14.556904+00', false);
INSERT INTO lucky_sample.announcements VALUES (2, '2027-01-01 02:42:14.972946+00', true);
INSERT INTO lucky_sample.awards VALUES (2, '2027-01-01 02:42:14.552263+00');
INSERT INTO lucky_sample.awards VALUES (1, '2027-01-01 02:42:14.970646+00');
INSERT INTO lucky_sample.backstop_inbox VALUES ('2027-01-01 02:42:14.552263+00', 0, 'lottery_sample.drawn', 'award', '1');
INSERT INTO lucky_sample.backstop_inbox VALUES ('2027-01-01 02:42:14.970646+00', 0, 'lottery_sample.drawn', 'award', '2');
INSERT INTO lucky_sample.danmaku VALUES ('2YMDQ23AOJYHWU64XONVIA7GWR', 1, 1, 'Guest 1', '新年快乐 1', 1, false, '2027-01-01 02:42:14.537457+00');
INSERT INTO lucky_sample.danmaku VALUES ('5AIYYRNYYJCINTIHLNPTMFY32N', 1, 2, 'Guest 2', '新年快乐 2', 1, false, '2027-01-01 02:42:14.542276+00');
INSERT INTO lucky_sample.danmaku VALUES ('QLLBHZOUR3WBDJAVKE4JGFTLAU', 1, NULL, '', 'Dinner is served', 1, true, '2027-01-01 02:42:14.544349+00');
INSERT INTO lucky_sample.draws OVERRIDING SYSTEM VALUE VALUES (1, 1, 1, 'first', '2027-01-01 02:42:14.547742+00');
INSERT INTO lucky_sample.draws OVERRIDING SYSTEM VALUE VALUES (2, 1, 1, 'second', '2027-01-01 02:42:14.962992+00');
INSERT INTO lucky_sample.logouts VALUES ('\x38caff12ef2a41bacfe449fd5090ccdbc8d5bc088949a0b169fd3189d1936aae', '2027-01-02 02:42:14.991395+00');
INSERT INTO lucky_sample.migrations VALUES ('migrations/0001_lucky.sql');
INSERT INTO lucky_sample.migrations VALUES ('migrations/0002_evening.sql');
INSERT INTO lucky_sample.participants OVERRIDING SYSTEM VALUE VALUES (1, 1, 'Guest 1', '001', 'Sales', 'guest1
1', 'HJIUZGYDIGMHQ2SS4N5W44X7QK', false, false, NULL);
INSERT INTO lucky_sample.participants OVERRIDING SYSTEM VALUE VALUES (2, 1, 'Guest 2', '002', '研发', 'guest2
2', 'COBEOZPYPE64O6IA7GNE3LR424', false, false, NULL);
INSERT INTO lucky_sample.participants OVERRIDING SYSTEM VALUE VALUES (3, 1, 'Guest 3', '003', 'Sales', 'guest3
3', NULL, true, false, 'the-browser-of-guest-3');
INSERT INTO lucky_sample.prizes OVERRIDING SYSTEM VALUE VALUES (1, 1, 'First prize', 2);
INSERT INTO lucky_sample.settings VALUES (true, '\x6e6f207365637265743a206974206973206f6e6c7920666f7220612074657374', '\xc8cb0f4a434e4754a45b292299814fe1de5e11b81fa92e67b819dfc5bd584833', 2, 'spoiler', 2, 1);
INSERT INTO lucky_sample.winners VALUES (2, 1, false);
INSERT INTO lucky_sample.winners VALUES (1, 2, false);
SELECT pg_catalog.setval('lucky_sample.activities_id_seq', 2, true);
SELECT pg_catalog.setval('lucky_sample.backstop_outbox_id_seq', 1, false);
SELECT pg_catalog.setval('lucky_sample.draws_id_seq', 2, true);
SELECT pg_catalog.setval('lucky_sample.participants_id_seq', 3, true);
SELECT pg_catalog.setval('lucky_sample.prizes_id_seq', 1, true);
ALTER TABLE ONLY lucky_sample.activities
    ADD CONSTRAINT activities_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lucky_sample.announcements
    ADD CONSTRAINT announcements_pkey PRIMARY KEY (draw_id);
ALTER TABLE ONLY lucky_sample.awards
    ADD CONSTRAINT awards_pkey PRIMARY KEY (participant_id);
ALTER TABLE ONLY lucky_sample.backstop_inbox
    ADD CONSTRAINT backstop_inbox_pkey PRIMARY KEY (topic, group_name, key, generation);
ALTER TABLE ONLY lucky_sample.backstop_ordered_keys
    ADD CONSTRAINT backstop_ordered_keys_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY lucky_sample.backstop_ordering
    ADD CONSTRAINT backstop_ordering_pkey PRIMARY KEY (domain, ordering_key);
ALTER TABLE ONLY lucky_sample.backstop_outbox
    ADD CONSTRAINT backstop_outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lucky_sample.danmaku
    ADD CONSTRAINT danmaku_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lucky_sample.draws
    ADD CONSTRAINT draws_activity_id_request_id_key UNIQUE (activity_id, request_id);
ALTER TABLE ONLY lucky_sample.draws
    ADD CONSTRAINT draws_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lucky_sample.logouts
    ADD CONSTRAINT logouts_pkey PRIMARY KEY (login);
ALTER TABLE ONLY lucky_sample.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (name);
ALTER TABLE ONLY lucky_sample.participants
    ADD CONSTRAINT participants_activity_id_browser_key UNIQUE (activity_id, browser);
ALTER TABLE ONLY lucky_sample.participants
    ADD CONSTRAINT participants_activity_id_claim_key UNIQUE (activity_id, claim);
ALTER TABLE ONLY lucky_sample.participants
    ADD CONSTRAINT participants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lucky_sample.prizes
    ADD CONSTRAINT prizes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY lucky_sample.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY lucky_sample.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (sender);
ALTER TABLE ONLY lucky_sample.winners
    ADD CONSTRAINT winners_pkey PRIMARY KEY (participant_id);
CREATE INDEX backstop_inbox_age ON lucky_sample.backstop_inbox USING btree (topic, group_name, handled_at) WHERE (key <> ''::text);
CREATE INDEX backstop_ordered_keys_age ON lucky_sample.backstop_ordered_keys USING btree (sent_at);
CREATE INDEX backstop_outbox_due ON lucky_sample.backstop_outbox USING btree (state, due_at);
CREATE INDEX danmaku_activity_id_sent_at_idx ON lucky_sample.danmaku USING btree (activity_id, sent_at);
CREATE INDEX danmaku_sent_at_idx ON lucky_sample.danmaku USING btree (sent_at) WHERE notice;
CREATE INDEX draws_drawn_at_idx ON lucky_sample.draws USING btree (drawn_at);
CREATE INDEX participants_activity_id_former_browser_idx ON lucky_sample.participants USING btree (activity_id, former_browser) WHERE (former_browser IS NOT NULL);
CREATE INDEX winners_draw_id_idx ON lucky_sample.winners USING btree (draw_id);
ALTER TABLE ONLY lucky_sample.announcements
    ADD CONSTRAINT announcements_draw_id_fkey FOREIGN KEY (draw_id) REFERENCES lucky_sample.draws(id) ON DELETE CASCADE;
ALTER TABLE ONLY lucky_sample.awards
    ADD CONSTRAINT awards_participant_id_fkey FOREIGN KEY (participant_id) REFERENCES lucky_sample.winners(participant_id) ON DELETE CASCADE;
ALTER TABLE ONLY lucky_sample.draws
    ADD CONSTRAINT draws_activity_id_fkey FOREIGN KEY (activity_id) REFERENCES lucky_sample.activities(id);
ALTER TABLE ONLY lucky_sample.draws
    ADD CONSTRAINT draws_prize_id_fkey FOREIGN KEY (prize_id) REFERENCES lucky_sample.prizes(id);
ALTER TABLE ONLY lucky_sample.participants
    ADD CONSTRAINT participants_activity_id_fkey FOREIGN KEY (activity_id) REFERENCES lucky_sample.activities(id);
ALTER TABLE ONLY lucky_sample.prizes
    ADD CONSTRAINT prizes_activity_id_fkey FOREIGN KEY (activity_id) REFERENCES lucky_sample.activities(id);
ALTER TABLE ONLY lucky_sample.settings
    ADD CONSTRAINT settings_current_activity_fkey FOREIGN KEY (current_activity) REFERENCES lucky_sample.activities(id) ON DELETE SET NULL;
ALTER TABLE ONLY lucky_sample.winners
    ADD CONSTRAINT winners_draw_id_fkey FOREIGN KEY (draw_id) REFERENCES lucky_sample.draws(id) ON DELETE CASCADE;
ALTER TABLE ONLY lucky_sample.winners
    ADD CONSTRAINT winners_participant_id_fkey FOREIGN KEY (participant_id) REFERENCES lucky_sample.participants(id);
