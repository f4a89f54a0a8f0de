"""Receives source archives, and puts them in the source store."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator
from typing import IO

import grpc
import structlog

from shiponce import disk_space
from shiponce.publish.api.callers import Caller
from shiponce.publish.api.tree_digests import TreeDigests
from shiponce.publish.api.upload_slots import UploadSlots, uploader
from shiponce.publish.settings import PublishSettings
from shiponce.publish.store import uploads
from shiponce.publish.store.database import Database
from shiponce.rpc.errors import Refusal, invalid
from shiponce.rpc.guard import Context
from shiponce.sources import tree_digest
from shiponce.sources.store import SourceStore, StoreError
from shiponce.v1.deployment_pb2 import Source
from shiponce.v1.publish_pb2 import UploadSourceRequest, UploadSourceResponse

log = structlog.get_logger()

IDLE_SECONDS = 60
# A larger archive goes to a temporary file while it is being received.
IN_MEMORY_BYTES = 1 << 20


async def whole_stream(
    chunks: AsyncIterator[UploadSourceRequest], context: Context
) -> AsyncIterator[UploadSourceRequest]:
    """Yields the chunks, and then raises if the caller hung up instead of finishing.

    gRPC ends the stream in the same way in both cases, and cancels the handler only a little later. By then a part of
    the archive could have been stored. So this sends the response's headers early, only because that fails at once if
    the caller has gone.
    """
    async for chunk in chunks:
        yield chunk
    sending = asyncio.ensure_future(context.send_initial_metadata(()))
    try:
        await asyncio.shield(sending)
    finally:
        # If a timeout interrupted the sending, gRPC would send the headers again with the refusal, and fail to answer.
        await sending


class Uploads:
    """Takes a limited number of uploads at once, each of a limited size."""

    def __init__(
        self,
        settings: PublishSettings,
        database: Database,
        store: SourceStore,
        tree_digests: TreeDigests,
        slots: UploadSlots,
    ) -> None:
        self._database = database
        self._store = store
        self._tree_digests = tree_digests
        self._slots = slots
        self._max_bytes = settings.max_source_bytes
        self._max_uploads = settings.max_uploads
        self._in_progress = 0

    async def receive(self, chunks: AsyncIterator[UploadSourceRequest], caller: Caller) -> UploadSourceResponse:
        """Returns the archive's digest, by which a publish can name it, and its tree digest."""
        async with self._slots.slot_for(caller):
            return await self._receive(chunks, caller)

    async def _receive(self, chunks: AsyncIterator[UploadSourceRequest], caller: Caller) -> UploadSourceResponse:
        if self._in_progress >= self._max_uploads:
            message = f"This replica is taking its limit of {self._max_uploads} uploads. Try again shortly."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message)
        self._in_progress += 1
        try:
            with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as archive:
                digest = await self._write_to_file(chunks, archive)
                stored_tree_digest = await self._begin_upload(digest, archive.tell(), caller)
                archive.seek(0)
                await self._store.put(digest, archive)
                # A digest of another `tree_digest.VERSION` cannot be compared, so it is worked out again.
                if not (stored_tree_digest and stored_tree_digest.startswith(tree_digest.PREFIX)):
                    stored_tree_digest = await self._tree_digests.of(archive, digest)
        except (StoreError, OSError) as error:
            log.error("source not stored", cause=str(error))
            message = "The source could not be stored. Try again; if it lasts, the service's log says why."
            if disk_space.is_full_error(error):
                message = "The platform's disk is full. Tell its operator, and try again once there is room."
            raise Refusal(grpc.StatusCode.UNAVAILABLE, message) from error
        finally:
            self._in_progress -= 1
        await self._database.run(uploads.FINISH_UPLOAD, digest=digest, tree_digest=stored_tree_digest)
        return UploadSourceResponse(source=Source(archive_digest=digest), tree_digest=stored_tree_digest or "")

    async def _write_to_file(self, chunks: AsyncIterator[UploadSourceRequest], archive: IO[bytes]) -> str:
        """Returns the digest of what was written."""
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
            chunk = request.chunk
            if archive.tell() + len(chunk) > self._max_bytes:
                message = f"The source is larger than {self._max_bytes:,} bytes. Leave out generated files."
                raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
            digest.update(chunk)
            archive.write(chunk)
        if not archive.tell():
            raise invalid("chunk", "carried no bytes. Send a .tar.gz or .zip of the app.")
        return f"sha256:{digest.hexdigest()}"

    async def _begin_upload(self, digest: str, size: int, caller: Caller) -> str | None:
        """Returns the tree digest from an earlier upload of the same bytes, if there was one.

        If retention has begun to remove this same source, this waits until it has finished.
        """
        while True:
            (source,) = await self._database.run(
                uploads.BEGIN_UPLOAD, digest=digest, lease=uploads.REMOVAL_LEASE, size=size, **uploader(caller)
            )
            if not source["is_being_removed"]:
                tree: str | None = source["tree_digest"]
                return tree
            await asyncio.sleep(0.1)
