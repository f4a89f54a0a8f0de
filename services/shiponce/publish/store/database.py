"""Connections to PostgreSQL. Statements are compiled once, and run on the driver."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg
import grpc
import structlog
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql import asyncpg as dialect

from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.expressions import ARGUMENT
from shiponce.rpc.errors import Refusal

log = structlog.get_logger()
Row = asyncpg.Record

STATEMENT_SECONDS = 15
CONNECT_SECONDS = 5

# Every statement looks rows up by key. Left alone, the planner caches a scan while a table is small and keeps it as
# the table grows. A pooler's sessions are shared with other programs, so they are left as they are.
_SESSION = """
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off;
    SET default_transaction_isolation = 'read committed'
"""
# SQLSTATE classes that are about the connection, the server or a race, and not about the statement. 25 is a
# read-only standby after a failover.
_PASSING = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")
# Providers print these for libpq and ORMs. asyncpg would send them to the server, which refuses them.
_CLIENT_OPTIONS = (
    "channel_binding",
    "connect_timeout",
    "connection_limit",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "pgbouncer",
    "pool_timeout",
    "schema",
    "supa",
)


class Unavailable(Refusal):
    """The database did not answer. A write may have committed all the same."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(grpc.StatusCode.UNAVAILABLE, "The database cannot be reached. Try again shortly.")
        self.cause = str(cause) or type(cause).__name__


@asynccontextmanager
async def reaching() -> AsyncIterator[None]:
    """Turns every failure to reach the database into Unavailable."""
    try:
        yield
    except asyncpg.PostgresError as error:
        if error.sqlstate.startswith(_PASSING):
            raise Unavailable(error) from error
        raise
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise Unavailable(error) from error


async def connect(url: str, **options: Any) -> "asyncpg.Connection[Row]":
    address, _, query = url.partition("?")
    kept = {key: value for key, value in parse_qsl(query) if key not in _CLIENT_OPTIONS}
    if kept.get("sslrootcert") == "system":  # libpq's word for verify-full by the system's authorities
        options["ssl"] = ssl.create_default_context()
        if "sslcert" in kept:
            options["ssl"].load_cert_chain(kept["sslcert"], kept.get("sslkey"), kept.get("sslpassword"))
    url = f"{address}?{urlencode(kept)}"
    connection: asyncpg.Connection[Row] = await asyncpg.connect(url, timeout=CONNECT_SECONDS, **options)
    return connection


@asynccontextmanager
async def session(url: str) -> AsyncIterator["asyncpg.Connection[Row]"]:
    """A connection outside the pool, safe with or without a pooler."""
    async with reaching():
        connection = await connect(url, statement_cache_size=0)
        try:
            yield connection
        finally:
            connection.terminate()


async def is_pooled(connection: "asyncpg.Connection[Row]") -> bool:
    """A pooler makes up the process id that it reports when a client connects."""
    return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())


class Database:
    def __init__(self, settings: PublishSettings, replica: str) -> None:
        self._settings = settings
        self._compiled: dict[ClauseElement, tuple[str, list[str], dict[str, Any]]] = {}
        self._pooled: bool | None = None
        # Every statement may use these.
        self._constants = {
            "replica": replica,
            "ttl": timedelta(seconds=settings.claim_ttl_seconds),
            "source_retention": timedelta(seconds=settings.source_retention_seconds),
            "half_source_retention": timedelta(seconds=settings.source_retention_seconds / 2),
            "webhooks": bool(settings.webhook_url),
        }

    async def open(self) -> None:
        async def no_reset(connection: object) -> None:
            """No statement leaves anything behind in its session."""

        self._pool = await asyncpg.create_pool(
            min_size=0, max_size=self._settings.database_connections, connect=self._connect, reset=no_reset
        )

    def close(self) -> None:
        self._pool.terminate()

    async def _connect(self, *_: object, **__: object) -> "asyncpg.Connection[Row]":
        url = self._settings.database_url
        if self._pooled is None:
            async with session(url) as probe:
                self._pooled = await is_pooled(probe)
        if self._pooled:  # a prepared statement would be looked for in another of its sessions
            return await connect(url, statement_cache_size=0)
        connection = await connect(url)
        try:
            await connection.execute(_SESSION)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def run(self, statement: ClauseElement, /, **arguments: Any) -> list[Row]:
        sql, names, defaults = self._compiled.get(statement) or self._compile(statement)
        values = [arguments[name] if name in arguments else defaults[name] for name in names]
        async with reaching(), asyncio.timeout(STATEMENT_SECONDS), self._pool.acquire() as connection:
            try:
                return await connection.fetch(sql, *values)
            except (asyncio.CancelledError, asyncpg.ReadOnlySQLTransactionError):
                # The pool would wait for a server that may be frozen, or keep using one that is now a standby.
                connection.terminate()
                raise

    async def one(self, statement: ClauseElement, /, **arguments: Any) -> Row | None:
        found = await self.run(statement, **arguments)
        return found[0] if found else None

    def _compile(self, statement: ClauseElement) -> tuple[str, list[str], dict[str, Any]]:
        compiled: Any = statement.compile(
            dialect=dialect.dialect(),  # type: ignore[no-untyped-call]
            schema_translate_map={None: self._settings.database_schema},
            render_schema_translate=True,
        )
        literals = {name: value for name, value in compiled.params.items() if not name.startswith(ARGUMENT)}
        names = [name.removeprefix(ARGUMENT) for name in compiled.positiontup]
        self._compiled[statement] = (compiled.string, names, literals | self._constants)
        return self._compiled[statement]
