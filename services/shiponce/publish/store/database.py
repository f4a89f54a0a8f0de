"""A replica's pool of connections. Each statement is compiled once, and then run on the driver in autocommit mode."""

import asyncio
from datetime import timedelta
from typing import Any

import asyncpg

from shiponce import keys
from shiponce.publish.backoff import backoff
from shiponce.publish.lifecycle import Operation
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store.connections import (
    Connection,
    DatabaseUnavailable,
    connect,
    is_pooled,
    session,
    translating_errors,
)
from shiponce.publish.store.locked_rows import RowWriters
from shiponce.publish.store.statements import CompiledStatement, Statement, compile_statement

Row = asyncpg.Record

STATEMENT_SECONDS = 15
# The parameters by which statements name the row that they write.
_ROW_KEY_PARAMETERS = ("project_id", "deployment_id", "request_id", "digest", "tenant", "key_id", "slot_id")

# Every statement looks rows up by key. Without these settings, the planner caches a plan that scans a table while the
# table is small, and keeps that plan as the table grows.
_SESSION_SETTINGS = """
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off;
    SET default_transaction_isolation = 'read committed'
"""


class Database:
    """Runs the store's statements for one replica."""

    def __init__(self, settings: PublishSettings, replica: str) -> None:
        self._settings = settings
        self._compiled: dict[Statement, CompiledStatement] = {}
        self._is_behind_pooler: bool | None = None  # This is found out with the first connection.
        self._row_writers = RowWriters()
        # Any statement may use these parameters, and no caller has to pass them.
        self._shared_parameters = {
            "replica": replica,
            "claim_ttl": timedelta(seconds=settings.claim_ttl_seconds),
            "resume_after": timedelta(seconds=settings.resume_after_seconds),
            "known_operations": [operation.value for operation in Operation],
            "source_retention": timedelta(seconds=settings.source_retention_seconds),
            "half_source_retention": timedelta(seconds=settings.source_retention_seconds / 2),
            "max_previews": settings.max_previews,
            "webhooks": bool(settings.webhook_url),
            "secret_key_id": keys.derive(settings.secret_key[0], "key id")[:8] if settings.secret_key else None,
        }

    async def open(self) -> None:
        async def skip_reset(connection: object) -> None:
            """No statement leaves anything behind in its session, so the pool's round trip to reset it is saved."""

        self._pool = await asyncpg.create_pool(
            min_size=0, max_size=self._settings.database_connections, connect=self._connect, reset=skip_reset
        )

    def close(self) -> None:
        self._pool.terminate()

    async def run(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Raises DatabaseUnavailable if no answer comes, or RowLocked if a row that it writes stays locked."""
        if not self.compile(statement).limits_lock_wait:
            return await self.run_once(statement, **parameters)
        row_key = tuple(parameters.get(name) for name in _ROW_KEY_PARAMETERS)
        return await self._row_writers.write(row_key, lambda: self.run_once(statement, **parameters))

    async def run_once(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Like `run`, but it does not try again if a row is locked."""
        compiled = self.compile(statement)
        parameters = compiled.literals | self._shared_parameters | parameters
        values = [parameters[name] for name in compiled.parameter_names]
        async with translating_errors(), asyncio.timeout(STATEMENT_SECONDS), self._pool.acquire() as connection:
            try:
                return await connection.fetch(compiled.sql, *values)
            except (asyncio.CancelledError, asyncpg.ReadOnlySQLTransactionError, asyncpg.InternalServerError):
                # Otherwise the pool would wait for a server that may be frozen, keep using one that is a standby, or
                # keep a connection to a proxy that has lost its server.
                connection.terminate()
                raise

    async def first_row(self, statement: Statement, /, **parameters: Any) -> Row | None:
        rows = await self.run(statement, **parameters)
        return rows[0] if rows else None

    async def read_until_answered(self, statement: Statement, /, **parameters: Any) -> list[Row]:
        """Like `run`, but it waits out an outage of any length, because an outage must not end a deployment."""
        waits = backoff()
        while True:
            try:
                return await self.run(statement, **parameters)
            except DatabaseUnavailable:
                await asyncio.sleep(next(waits))

    def compile(self, statement: Statement) -> CompiledStatement:
        if statement not in self._compiled:
            self._compiled[statement] = compile_statement(statement, self._settings.database_schema)
        return self._compiled[statement]

    async def _connect(self, *_: object, **__: object) -> Connection:
        url = self._settings.database_url
        if self._is_behind_pooler is None:
            async with session(url) as probe:
                self._is_behind_pooler = await is_pooled(url, probe)
        if self._is_behind_pooler:
            # A pooler's sessions are shared with other programs, so they get no settings and no prepared statements.
            return await connect(url, statement_cache_size=0)
        connection = await connect(url)
        try:
            await connection.execute(_SESSION_SETTINGS)
        except BaseException:
            connection.terminate()
            raise
        return connection
