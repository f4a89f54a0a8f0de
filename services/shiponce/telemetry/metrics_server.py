"""The HTTP server that Prometheus reads metrics from."""

import socket
import threading
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

import prometheus_client
import structlog
from prometheus_client.exposition import ThreadingWSGIServer

from shiponce.client.connection import split_address
from shiponce.problems import SetupError

log = structlog.get_logger()

MAX_CONNECTIONS = 32
IDLE_SECONDS = 10


def start(address: str) -> None:
    """Serves metrics from a thread of its own until the process exits."""
    try:
        server = _Server(*split_address(address))
    except OSError as error:
        advice = "Give each service a SHIPONCE_METRICS_ADDRESS of its own."
        raise SetupError(f"Cannot serve metrics on {address}: {error.strerror}. {advice}") from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()


class _Handler(WSGIRequestHandler):
    timeout = IDLE_SECONDS

    def log_message(self, format: str, *args: Any) -> None:
        """Requests for metrics are not logged."""


class _Server(ThreadingWSGIServer):
    """prometheus_client's server, with a limit: by itself it spends a thread and an open file on every connection."""

    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        self._connections: set[object] = set()
        super().__init__((host, port), _Handler)
        self.set_app(prometheus_client.make_wsgi_app())

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """The base class closes a connection for which this returns False."""
        if len(self._connections) >= MAX_CONNECTIONS:
            return False
        self._connections.add(request)
        return True

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self._connections.discard(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The base class would print a bare traceback among the JSON lines of the log."""
        log.warning("a request for metrics failed", exc_info=True)
