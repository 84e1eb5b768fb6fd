-- Sends a message in the caller's transaction. The row's due_at is far in the future, so that only "backstop serve"
-- takes it.
CREATE OR REPLACE FUNCTION backstop_send(
    topic text, key text, body bytea,
    headers jsonb DEFAULT NULL, content_type text DEFAULT NULL, delay interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backstop_outbox (due_at, topic, key, sent_at, not_before, resend, headers, content_type, body)
    VALUES (clock_timestamp() + interval '7000 years', topic, key, clock_timestamp(), clock_timestamp() + delay,
        'copy', headers, coalesce(content_type, 'application/octet-stream'), body);
END
$$;
-- The same for a body of text, which is sent as UTF-8. A cast to bytea would change its backslashes.
CREATE OR REPLACE FUNCTION backstop_send(
    topic text, key text, body text,
    headers jsonb DEFAULT NULL, content_type text DEFAULT NULL, delay interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backstop_outbox (due_at, topic, key, sent_at, not_before, resend, headers, content_type, body)
    VALUES (clock_timestamp() + interval '7000 years', topic, key, clock_timestamp(), clock_timestamp() + delay,
        'copy', headers, coalesce(content_type, 'application/json'), convert_to(body, 'UTF8'));
END
$$;
