"""Pays the orders in its arguments. Each order and its message commit together."""

import json
import os
import sys

import psycopg

TOPIC = os.environ.get("TOPIC", "orders.paid")

with psycopg.connect(os.environ["SHOP_DATABASE_URL"], autocommit=True) as db:
    db.execute("CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY)")
    for order in sys.argv[1:]:
        with db.transaction():
            if db.execute("INSERT INTO orders VALUES (%s) ON CONFLICT DO NOTHING", [order]).rowcount:
                db.execute("SELECT backstop_send(%s, %s, %s)", [TOPIC, order, json.dumps({"id": order, "cents": 1999})])
        print("paid", order, flush=True)
