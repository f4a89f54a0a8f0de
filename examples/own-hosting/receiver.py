"""A webhook receiver. Run alone, it listens on port 7490 and prints each state change once."""

import os
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 1 << 20


def receiver(port: int, secret: str, on_change: Callable[[dict[str, Any]], None]) -> HTTPServer:
    seen: set[str] = set()  # In a real one, a unique column, written in the transaction that acts on the event.

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            try:
                length = int(self.headers.get("content-length", 0))
                body = self.rfile.read(length if 0 < length <= MAX_BODY_BYTES else 0)
                change = Webhook(secret).verify(body, dict(self.headers))["data"]
            except (WebhookVerificationError, ValueError):
                return self.send_error(400)
            if change["event_id"] not in seen:
                on_change(change)
                seen.add(change["event_id"])
            self.send_response(204)
            return self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    class Server(HTTPServer):
        request_queue_size = 128  # Each replica sends up to 16 at once.

    return Server(("127.0.0.1", port), Handler)


def show(change: dict[str, Any]) -> None:
    print(change["project_id"], change["app_sequence"], change["operation"], change["state"], flush=True)


if __name__ == "__main__":
    receiver(7490, os.environ["SHIPONCE_WEBHOOK_SECRET"], show).serve_forever()
