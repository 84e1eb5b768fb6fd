-- For each HTTP group with a rate, the time until which replicas have reserved its requests.
CREATE TABLE ?schema.http_rates (
    topic          text NOT NULL,
    group_name     text NOT NULL,
    reserved_until timestamptz NOT NULL,
    PRIMARY KEY (topic, group_name)
);
