"""Publish's own part of a purge: it erases an app's sources, and then its logs and history."""

import asyncio

import structlog

from shiponce.publish.backoff import backoff
from shiponce.publish.deploy.event_writer import EventWriter
from shiponce.publish.store import erasure, retention
from shiponce.publish.store.connections import DatabaseUnavailable
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import Claim
from shiponce.publish.store.uploads import REMOVAL_SECONDS
from shiponce.sources.store import SourceStore, StoreError

log = structlog.get_logger()

ROWS_PER_STATEMENT = 20


class Eraser:
    """Erases a purged app's sources and history. Every step can be repeated, so another replica can resume it."""

    def __init__(self, database: Database, store: SourceStore) -> None:
        self._database = database
        self._store = store

    async def erase(self, writer: EventWriter) -> None:
        """Retries until everything is erased.

        If the claim has been lost, it returns without erasing more, and the caller's next write fails.
        """
        waits = backoff()
        has_reported_store = False
        while True:
            try:
                # The history says which sources were the app's, so it goes last.
                await self._erase_sources(writer.claim)
                while await self._database.run(
                    erasure.ERASE_HISTORY, **writer.claim._asdict(), limit=ROWS_PER_STATEMENT
                ):
                    pass
                return
            except DatabaseUnavailable:
                pass
            except (StoreError, TimeoutError) as error:
                if not has_reported_store:
                    has_reported_store = True
                    log.error("a purge waits for the source store", **writer.claim._asdict(), cause=repr(error))
                    await writer.add_lines(
                        ["The source store is not deleting the app's sources. Trying until it does."]
                    )
            await asyncio.sleep(next(waits))

    async def _erase_sources(self, claim: Claim) -> None:
        while True:
            async with asyncio.timeout(REMOVAL_SECONDS):
                sources = await self._database.run(
                    erasure.BEGIN_SOURCE_ERASURE, **claim._asdict(), limit=ROWS_PER_STATEMENT
                )
                if not sources:
                    return
                for source in sources:
                    await self._store.delete(source["digest"])
                    await self._database.run(retention.FINISH_SOURCE_REMOVAL, digest=source["digest"])
