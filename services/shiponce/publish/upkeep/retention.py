"""Removes old logs, deployments, audit entries and sources, so that the database and the source store stop growing."""

import asyncio
from datetime import timedelta

import structlog

from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import retention
from shiponce.publish.store.database import Database
from shiponce.publish.store.keys import REVOCATION_RETENTION
from shiponce.publish.store.statements import Statement
from shiponce.publish.store.uploads import REMOVAL_LEASE, REMOVAL_SECONDS
from shiponce.sources.store import SourceStore, StoreError

log = structlog.get_logger()

REQUEST_RETENTION = timedelta(hours=24)
REPLICA_RETENTION = timedelta(hours=24)
SWEEP_SECONDS = 60
ROWS_PER_STATEMENT = 100


class Retention(Periodic):
    """Sweeps once a minute, or more often if a retention period is very short. Every replica does so."""

    def __init__(self, settings: PublishSettings, database: Database, store: SourceStore) -> None:
        shortest_period = min(
            settings.log_retention_seconds,
            settings.history_retention_seconds,
            settings.source_retention_seconds,
            settings.audit_retention_seconds,
        )
        super().__init__("retention", min(SWEEP_SECONDS, shortest_period / 2), self.sweep)
        self._settings = settings
        self._database = database
        self._store = store

    async def sweep(self) -> None:
        await self._remove_rows(retention.REMOVE_LOGS, timedelta(seconds=self._settings.log_retention_seconds))
        await self._remove_rows(retention.REMOVE_REQUESTS, REQUEST_RETENTION)
        await self._remove_rows(retention.REMOVE_REPLICAS, REPLICA_RETENTION)
        await self._remove_rows(retention.REMOVE_HISTORY, timedelta(seconds=self._settings.history_retention_seconds))
        audit_retention = timedelta(seconds=self._settings.audit_retention_seconds)
        await self._remove_rows(retention.REMOVE_AUDIT_ENTRIES, audit_retention)
        await self._remove_rows(retention.REMOVE_REVOCATIONS, REVOCATION_RETENTION)
        await self._remove_rows(retention.REMOVE_RECENT_PUBLISHES, timedelta(hours=1))
        more_are_due = True
        while more_are_due:
            more_are_due = await self._remove_some_sources()

    async def _remove_rows(self, statement: Statement, age: timedelta) -> None:
        more_are_due = True
        while more_are_due:
            rows = await self._database.run(statement, age=age, limit=ROWS_PER_STATEMENT)
            more_are_due = len(rows) == ROWS_PER_STATEMENT

    async def _remove_some_sources(self) -> bool:
        """Returns whether more may be due."""
        deadline = asyncio.get_running_loop().time() + REMOVAL_SECONDS
        sources = await self._database.run(
            retention.BEGIN_SOURCE_REMOVALS, lease=REMOVAL_LEASE, limit=ROWS_PER_STATEMENT
        )
        try:
            async with asyncio.timeout_at(deadline):
                for source in sources:
                    if not source["must_stay"]:
                        await self._store.delete(source["digest"])
                        await self._database.run(retention.FINISH_SOURCE_REMOVAL, digest=source["digest"])
        except (StoreError, TimeoutError) as error:
            log.warning("old sources not removed; the next sweep tries again", cause=repr(error))
            return False
        return len(sources) == ROWS_PER_STATEMENT
