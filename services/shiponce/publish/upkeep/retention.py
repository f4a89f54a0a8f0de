"""Removes old logs, request ids, snapshots and sources, so that the database and the source store level off."""

import asyncio
from datetime import timedelta

import structlog

from shiponce.publish.api.uploads import REMOVAL_LEASE
from shiponce.publish.periodic import Periodic
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import expiry
from shiponce.publish.store.database import Database
from shiponce.sources.store import SourceStore, StoreError

log = structlog.get_logger()

REQUEST_RETENTION = timedelta(hours=24)
SWEEP_SECONDS = 60
AT_ONCE = 100


class Retention(Periodic):
    def __init__(self, settings: PublishSettings, database: Database, store: SourceStore) -> None:
        ages = (settings.log_retention_seconds, settings.history_retention_seconds, settings.source_retention_seconds)
        super().__init__("retention", min(SWEEP_SECONDS, min(ages) / 2), self.sweep)
        self._database, self._store = database, store
        self._ages = {
            expiry.LOGS: timedelta(seconds=settings.log_retention_seconds),
            expiry.REQUESTS: REQUEST_RETENTION,
            expiry.HISTORY: timedelta(seconds=settings.history_retention_seconds),
        }

    async def sweep(self) -> None:
        for statement, age in self._ages.items():
            while len(await self._database.run(statement, age=age, limit=AT_ONCE)) == AT_ONCE:
                pass
        while await self._remove_sources() == AT_ONCE:
            pass

    async def _remove_sources(self) -> int:
        # Uploads of these wait for the lease, so no removal may outlast it.
        deadline = asyncio.get_running_loop().time() + REMOVAL_LEASE.total_seconds() / 2
        due = await self._database.run(expiry.SOURCES, lease=REMOVAL_LEASE, limit=AT_ONCE)
        try:
            async with asyncio.timeout_at(deadline):
                for digest in (source["digest"] for source in due if not source["stays"]):
                    await self._store.delete(digest)
                    await self._database.run(expiry.SOURCE_REMOVED, digest=digest)
        except (StoreError, TimeoutError) as error:
            log.warning("old sources not removed; the next sweep tries again", cause=repr(error))
            return 0
        return len(due)
