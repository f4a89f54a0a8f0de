"""Starts and stops the console."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import structlog
import uvicorn

from shiponce.client import Tls, connection
from shiponce.console.connections import LimitedHttpProtocol
from shiponce.console.routes import create_app
from shiponce.console.settings import ConsoleSettings
from shiponce.problems import SetupError
from shiponce.rpc.server import stop_signal

log = structlog.get_logger()

# How long calls and uploads get to finish at shutdown. Event streams end at once, because pages resume them.
GRACE_SECONDS = 5


async def serve(settings: ConsoleSettings) -> None:
    """Runs until SIGTERM or Ctrl-C."""
    stop = stop_signal()
    async with running(settings):
        log.info("console is serving", address=settings.console_address)
        await stop.wait()


@asynccontextmanager
async def running(settings: ConsoleSettings) -> AsyncIterator[None]:
    try:
        channel = connection.open_async_channel(settings.publish_address, Tls.from_environment())
    except ValueError as error:
        raise SetupError(str(error)) from error
    async with channel:
        stopping = asyncio.Event()
        config = uvicorn.Config(
            create_app(settings, channel, stopping),
            lifespan="on",
            http=LimitedHttpProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
            ssl_certfile=settings.tls_cert_file,
            ssl_keyfile=settings.tls_key_file,
            ssl_ca_certs=settings.tls_client_ca_file,
            ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca_file else ssl.CERT_NONE,
        )
        try:
            config.load()
        except OSError as error:
            raise SetupError(f"Cannot use the TLS files: {error}. Name a PEM certificate and its key.") from error
        server = _ServerWithoutSignalHandlers(config)
        serving = asyncio.create_task(server.serve([_listen(settings)]))
        try:
            yield
        finally:
            stopping.set()
            server.should_exit = True
            await asyncio.wait([serving], timeout=GRACE_SECONDS + 1)
            serving.cancel()
            # uvicorn does not close a connection that it accepted just as it stopped listening.
            for left_open in list(server.server_state.connections):
                left_open.transport.abort()


def _listen(settings: ConsoleSettings) -> socket.socket:
    address = settings.console_address
    if not (settings.tls_key_file or settings.allow_plaintext or connection.is_loopback(address)):
        raise SetupError(
            f"On {address}, browsers would send tokens in plain text. Set SHIPONCE_TLS_CERT_FILE and "
            "SHIPONCE_TLS_KEY_FILE or, behind a proxy that serves HTTPS, SHIPONCE_ALLOW_PLAINTEXT=true."
        )
    host, port = connection.split_address(address)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        advice = "Stop what is using that address, or set SHIPONCE_CONSOLE_ADDRESS to another."
        raise SetupError(f"Cannot listen on {address}. {advice}") from error


class _ServerWithoutSignalHandlers(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to `serve`. uvicorn would raise them again after it stops, which would skip our clean-up."""
        yield
