"""Opens connections to PostgreSQL, and tells a passing failure from a fault in a statement."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import asyncpg
import grpc

from shiponce.publish.store import refusals, urls
from shiponce.rpc.errors import Refusal

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

CONNECT_SECONDS = 5

# The SQLSTATE codes that start with these are about the connection, the server or a race, and not about the
# statement. So the same statement may well work a moment later.
_PASSING_SQLSTATES = (
    "08",  # The connection failed.
    "25",  # The server is a read-only standby, as after a failover.
    "28",  # The password was refused, as while it is being changed.
    "3D",  # The database does not exist, as while it is being restored.
    "40",  # The transaction lost a race, such as a deadlock.
    "53",  # The server is short of connections, memory or disk.
    "55",  # Something is locked or in use.
    "57",  # The server is starting or stopping, or has cancelled the statement.
    "58",  # The server's operating system reported an error.
    "XX000",  # Supabase's and Neon's proxies use this code for their own trouble, such as having too many clients.
)


class DatabaseUnavailable(Refusal):
    """The statement may work later. Unless this is a RowLocked, a write may or may not have committed."""

    message = "The database cannot be reached. Try again shortly."

    def __init__(self, cause: BaseException) -> None:
        super().__init__(grpc.StatusCode.UNAVAILABLE, self.message)
        self.cause = str(cause) or type(cause).__name__


class RowLocked(DatabaseUnavailable):
    """The statement gave up waiting for a lock that another session holds. It has changed nothing."""

    message = (
        "Another database session has locked this app. Try again shortly. If this lasts, tell the platform's operator."
    )


@asynccontextmanager
async def translating_errors() -> AsyncIterator[None]:
    """Turns a failure to reach the database into DatabaseUnavailable, and a trigger's refusal into a Refusal."""
    try:
        yield
    except asyncpg.LockNotAvailableError as error:
        raise RowLocked(error) from error
    except asyncpg.PostgresError as error:
        if error.sqlstate.startswith(_PASSING_SQLSTATES):
            raise DatabaseUnavailable(error) from error
        if refusal := refusals.from_trigger(error):
            raise refusal from error
        raise
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise DatabaseUnavailable(error) from error


async def connect(url: str, **driver_options: Any) -> Connection:
    address = url.partition("?")[0]
    options = urls.driver_options(url)
    if options.get("sslrootcert") == "system":
        # To libpq this means "verify the server with the system's certificate authorities". asyncpg does not know it.
        context = driver_options["ssl"] = ssl.create_default_context()
        if "sslcert" in options:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword"))
    connection: Connection = await asyncpg.connect(
        f"{address}?{urlencode(options)}", timeout=CONNECT_SECONDS, **driver_options
    )
    return connection


@asynccontextmanager
async def session(url: str) -> AsyncIterator[Connection]:
    """A connection outside the pool. It prepares no named statements, so it also works through a pooler."""
    async with translating_errors():
        connection = await connect(url, statement_cache_size=0)
        try:
            yield connection
        finally:
            connection.terminate()


async def is_pooled(url: str, connection: Connection) -> bool:
    """Whether the connection goes through a pooler, which may run each statement in a different session."""
    if urls.names_a_pooler(url):
        return True
    # PgBouncer and most other poolers make up the process id that they report when a client connects.
    return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())
