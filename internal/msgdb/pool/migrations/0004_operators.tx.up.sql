-- What an action changed: all of the groups, and the first keys.
ALTER TABLE ?schema.actions
    ADD COLUMN group_ids  integer[],
    ADD COLUMN keys       text[],
    ADD COLUMN run_id     bigint,
    -- Chosen by the caller, so that a request that arrives twice has an effect only once.
    ADD COLUMN request_id text UNIQUE;

-- Who cancelled a delayed message, and why. Both are empty if its sender cancelled it.
ALTER TABLE ?schema.scheduled
    ADD COLUMN actor  text NOT NULL DEFAULT '',
    ADD COLUMN reason text NOT NULL DEFAULT '';

-- Console sessions that were signed out, until their cookies expire.
CREATE TABLE ?schema.sign_outs (
    session    text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
