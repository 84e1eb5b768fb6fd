-- The example's own tables. "backstop schema" prints Backstop's.
CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, cents integer NOT NULL);
CREATE TABLE IF NOT EXISTS invoices (order_id text NOT NULL, cents integer NOT NULL, channel text NOT NULL);
