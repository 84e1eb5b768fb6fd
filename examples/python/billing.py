"""Writes one invoice for each paid order, however often its message arrives."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
from standardwebhooks import Webhook, WebhookVerificationError

URL, WEBHOOK = os.environ["SHOP_DATABASE_URL"], Webhook(os.environ["BILLING_SECRET"])


class Billing(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            order = WEBHOOK.verify(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
            with psycopg.connect(URL) as db:  # one transaction: the id and the invoice commit together
                seen = "INSERT INTO handled VALUES (%s) ON CONFLICT DO NOTHING"
                if db.execute(seen, [self.headers["Webhook-Id"]]).rowcount:
                    db.execute("INSERT INTO invoices VALUES (%s, %s)", [order["id"], order["cents"]])
            self.send_response(204)  # only after the commit
        except WebhookVerificationError:
            self.send_response(401)
        except psycopg.OperationalError:
            self.send_response(503)  # messages wait, and use no attempts
        except Exception as error:  # noqa: BLE001 (every failure needs an answer)
            self.log_error("%r", error)
            self.send_response(500)  # only this message has failed; with no answer, the endpoint would count as down
        self.end_headers()


with psycopg.connect(URL) as setup:
    setup.execute("CREATE TABLE IF NOT EXISTS handled (id text PRIMARY KEY)")
    setup.execute("CREATE TABLE IF NOT EXISTS invoices (order_id text, cents integer)")
server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8081"))), Billing)
print("listening on port", server.server_port, flush=True)
server.serve_forever()
