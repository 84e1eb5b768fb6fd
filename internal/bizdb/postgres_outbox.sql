-- The outbox of a service that sends in its transactions.
CREATE TABLE IF NOT EXISTS backstop_outbox (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state        text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'published', 'failed')),
    -- When the sweep takes a pending or failed row, or when the row was published.
    due_at       timestamptz NOT NULL,
    refusals     integer NOT NULL DEFAULT 0,
    cause        text NOT NULL DEFAULT '',
    topic        text NOT NULL,
    key          text NOT NULL,
    -- Empty unless the topic has adopted an exchange.
    exchange     text NOT NULL DEFAULT '',
    routing_key  text NOT NULL DEFAULT '',
    sent_at      timestamptz NOT NULL,
    not_before   timestamptz,
    resend       text NOT NULL CHECK (resend IN ('loader', 'copy')),
    headers      jsonb,
    content_type text NOT NULL,
    body         bytea NOT NULL
);
CREATE INDEX IF NOT EXISTS backstop_outbox_due ON backstop_outbox (state, due_at);
