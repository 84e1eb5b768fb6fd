-- With these defaults, an INSERT of topic, key and body sends a message. The row's due_at is far in the future, so
-- that only "backstop serve" takes it.
ALTER TABLE backstop_outbox
    ALTER COLUMN due_at SET DEFAULT '9000-01-01 00:00:00',
    ALTER COLUMN resend SET DEFAULT 'copy',
    ALTER COLUMN content_type SET DEFAULT 'application/json',
    MODIFY COLUMN sent_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6));
