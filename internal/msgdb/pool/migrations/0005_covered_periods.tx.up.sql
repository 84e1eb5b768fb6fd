-- Periods from since to reached whose messages a group has been sent, so that a backfill leaves them out.
-- They are never purged, because they must outlast the receipts and the inbox's rows.
CREATE TABLE ?schema.covered_periods (
    group_id integer NOT NULL REFERENCES ?schema.groups,
    since    timestamptz NOT NULL,
    reached  timestamptz NOT NULL,
    -- For a backfill: where it ends, and its start as the operator wrote it, such as 30d.
    until    timestamptz NOT NULL,
    request  text NOT NULL,
    PRIMARY KEY (group_id, since, request)
);
