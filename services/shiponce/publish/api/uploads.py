"""Takes in source archives."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import IO

import grpc
import structlog

from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import uploads
from shiponce.publish.store.database import Database
from shiponce.rpc.errors import Refusal, invalid, not_found
from shiponce.sources.store import SourceStore, StoreError
from shiponce.v1.publish_pb2 import UploadSourceRequest

log = structlog.get_logger()

IDLE_SECONDS = 60
IN_MEMORY_BYTES = 1 << 20
# A removal that began longer ago than this has been given up.
REMOVAL_LEASE = timedelta(seconds=30)


class Uploads:
    def __init__(self, settings: PublishSettings, database: Database, store: SourceStore) -> None:
        self._database, self._store = database, store
        self._max_bytes, self._max_uploads = settings.max_source_bytes, settings.max_uploads
        self._uploads = 0

    async def receive(self, chunks: AsyncIterator[UploadSourceRequest]) -> str:
        if self._uploads >= self._max_uploads:
            message = f"This replica is taking its limit of {self._max_uploads} uploads. Try again shortly."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message)
        self._uploads += 1
        try:
            with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as archive:
                digest = await self._spool(chunks, archive)
                await self._expect(digest)
                archive.seek(0)
                await self._store.put(digest, archive)
        except (StoreError, OSError) as error:
            log.error("source not stored", cause=str(error))
            message = "The source could not be stored. Try again; if it lasts, the service's log says why."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message) from error
        finally:
            self._uploads -= 1
        await self._database.run(uploads.STORED, digest=digest)
        return digest

    async def _spool(self, chunks: AsyncIterator[UploadSourceRequest], archive: IO[bytes]) -> str:
        digest = hashlib.sha256()
        while True:
            try:
                async with asyncio.timeout(IDLE_SECONDS):
                    request = await anext(chunks, None)
            except TimeoutError:
                message = f"The upload sent nothing for {IDLE_SECONDS} seconds. Start it again."
                raise Refusal(grpc.StatusCode.DEADLINE_EXCEEDED, message) from None
            if request is None:
                break
            if archive.tell() + len(chunk := request.chunk) > self._max_bytes:
                message = f"The source is larger than {self._max_bytes:,} bytes. Leave out what a build can make."
                raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
            digest.update(chunk)
            archive.write(chunk)
        if not archive.tell():
            raise invalid("chunk", "carried no bytes. Send a .tar.gz or .zip of the app.")
        return f"sha256:{digest.hexdigest()}"

    async def _expect(self, digest: str) -> None:
        """Waits for any removal of this source that has begun. Retention then leaves it alone."""
        while (await self._database.run(uploads.EXPECT, digest=digest, lease=REMOVAL_LEASE))[0]["is_being_removed"]:
            await asyncio.sleep(0.1)

    async def use(self, digest: str) -> None:
        if not await self._database.run(uploads.USE, digest=digest):
            raise not_found(f"The source {digest} is not stored, or no longer. Upload it, then publish again.")
