-- The ordering key of a case's message, and the message's position among those with that key.
ALTER TABLE ?schema.cases
    ADD COLUMN ordering_key text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN position     bigint NOT NULL DEFAULT 0;
CREATE INDEX cases_ordered ON ?schema.cases (group_id, ordering_key, position) WHERE position > 0;
CREATE INDEX cases_blocked ON ?schema.cases (group_id, ordering_key, position) WHERE last_event = 'blocked';

-- The value of the header backstop-order.
ALTER TABLE ?schema.case_contents ADD COLUMN ordering jsonb;

-- Ordering keys whose blocked cases must be checked again. A row is written together with the change that caused it.
CREATE TABLE ?schema.order_checks (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    group_id     integer NOT NULL,
    ordering_key text COLLATE "C" NOT NULL
);
