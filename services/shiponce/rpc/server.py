"""A gRPC server with tokens, TLS, health and reflection."""

import asyncio
import signal
from collections.abc import Callable, Sequence

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shiponce import open_files
from shiponce.client import connection
from shiponce.problems import SetupError
from shiponce.rpc.guard import Authorize, Guard
from shiponce.settings import Settings

_OPTIONS = [
    # With port reuse, a second server on the same port starts, and silently takes half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Thousands of watchers reconnect at once after a restart; gRPC would cancel those past the first thousand.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 60_000),
]


class Server:
    """Serves one gRPC service on one address, beside the standard health and reflection services."""

    def __init__(
        self,
        name: str,
        address: str,
        settings: Settings,
        authorize: Authorize,
        add: Callable[[grpc.aio.Server], None],
        other_names: Sequence[str] = (),
    ) -> None:
        """Binds the port. `name` is the service's full name, and `add` registers its handlers and any others'."""
        self._name = name
        # gRPC closes a connection past this number as soon as it has accepted it, and the caller gets UNAVAILABLE.
        connection_limit = ("grpc.max_allowed_incoming_connections", open_files.max_connections())
        self._server = grpc.aio.server(interceptors=[Guard(authorize)], options=[*_OPTIONS, connection_limit])
        self._health = health.aio.HealthServicer()
        add(self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [name, *other_names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        self._listen(address, settings)

    def _listen(self, address: str, settings: Settings) -> None:
        if "," in address:
            raise SetupError(
                f"A server listens on one address, but was given {address}. Name its own in "
                "SHIPONCE_PUBLISH_LISTEN_ADDRESS or SHIPONCE_ORCHESTRATOR_LISTEN_ADDRESS, whichever service this is."
            )
        try:
            if settings.tls_key_file:
                self._server.add_secure_port(address, _credentials(settings))
            elif connection.is_loopback(address) or settings.allow_plaintext:
                self._server.add_insecure_port(address)
            else:
                raise SetupError(
                    f"On {address}, tokens would cross the network in plain text. Set SHIPONCE_TLS_CERT_FILE and "
                    "SHIPONCE_TLS_KEY_FILE or, if something else encrypts the traffic, SHIPONCE_ALLOW_PLAINTEXT=true."
                )
        except RuntimeError as error:
            tls = " Check too that the TLS key is RSA or ECDSA."
            advice = "Stop what is using that address, or choose another." + (tls if settings.tls_key_file else "")
            raise SetupError(f"Cannot listen on {address}. {advice}") from error

    async def start(self) -> None:
        await self.set_healthy(True)
        await self._server.start()

    async def set_healthy(self, can_serve: bool, tasks_are_failing: bool = False) -> None:
        """Sets the answers to the standard health check.

        The service's own name says whether it can take calls, which is what a load balancer needs to know. The empty
        name stands for the whole process, and also fails while a background task keeps failing.
        """
        response = health_pb2.HealthCheckResponse
        for name, healthy in ((self._name, can_serve), ("", can_serve and not tasks_are_failing)):
            await self._health.set(name, response.SERVING if healthy else response.NOT_SERVING)

    async def stop(self, grace_seconds: float) -> None:
        """Refuses new calls, and ends with UNAVAILABLE those that still run after `grace_seconds`."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)


def _credentials(settings: Settings) -> grpc.ServerCredentials:
    files = (settings.tls_client_ca_file, settings.tls_key_file, settings.tls_cert_file)
    try:
        client_ca, key, cert = connection.read_tls_files(*files)
    except ValueError as error:
        raise SetupError(str(error)) from error
    assert key and cert  # Settings has checked that both are named.
    return grpc.ssl_server_credentials([(key, cert)], client_ca, require_client_auth=client_ca is not None)


def stop_signal() -> asyncio.Event:
    """An event that SIGTERM or Ctrl-C sets."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
