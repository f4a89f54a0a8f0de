"""Uploads a folder or archive. It is sent in chunks, so memory use does not grow with its size."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO

import grpc

from shiponce.client.cut_uploads import CutDetector
from shiponce.client.errors import BadSource
from shiponce.client.results import Upload
from shiponce.client.retrying import Backoff
from shiponce.client.transport import Transport
from shiponce.v1.publish_pb2 import UploadSourceRequest, UploadSourceResponse

# The path of a folder or archive, or an archive that is open for reading and supports `seek`.
Files = str | os.PathLike[str] | IO[bytes]
# Called with the bytes sent so far and the total. A retry starts again from 0. `Client` calls it on another thread.
OnProgress = Callable[[int, int], object]

CHUNK_BYTES = 256 * 1024

log = logging.getLogger("shiponce.client")


async def upload(transport: Transport, files: Files, on_progress: OnProgress | None) -> Upload:
    if not isinstance(files, str | os.PathLike):
        return await _send_archive(transport, files, on_progress)
    if not os.fspath(files):
        raise BadSource("The path is empty. Name a folder or an archive.")
    path = Path(files)
    warnings: list[str] = []
    with await transport.run_blocking(lambda: _open_archive(path, warnings.append)) as archive:
        for warning in warnings:
            log.warning("%s", warning)
        return replace(await _send_archive(transport, archive, on_progress), warnings=tuple(warnings))


def _open_archive(path: Path, warn: Callable[[str], object]) -> IO[bytes]:
    # This module is slow to import, and most commands upload nothing.
    from shiponce.client.packing import open_archive

    return open_archive(path, warn)


async def _send_archive(transport: Transport, archive: IO[bytes], on_progress: OnProgress | None) -> Upload:
    """Sends the archive, and starts again from its first byte after an outage."""
    backoff = Backoff(transport.target.address, transport.target.retry_seconds)
    cuts = CutDetector(transport)
    while True:
        start_time = time.monotonic()
        with closing(_ChunkReader(archive, on_progress)) as reader:
            try:
                response: UploadSourceResponse = await transport.call("UploadSource", reader.requests(), timeout=None)
                return Upload(response.source, response.tree_digest)
            except grpc.RpcError as failed:
                failure = failed
        error = await cuts.error_for(failure, start_time)
        await transport.sleep(backoff.pause_or_raise(error))


class _ChunkReader:
    """Reads the archive for one try of an upload.

    gRPC reads the requests on a thread or task of its own, and may go on reading after the call has failed. Closing the
    reader stops that, so that a failed try cannot move the file's position while the next try is reading.
    """

    def __init__(self, archive: IO[bytes], on_progress: OnProgress | None) -> None:
        self._archive = archive
        self._on_progress = on_progress
        self._total_bytes = archive.seek(0, os.SEEK_END)
        self._lock = threading.Lock()
        self._closed = False
        self._error: Exception | None = None

    def requests(self) -> Iterator[UploadSourceRequest]:
        offset = 0
        while chunk := self._read_chunk(offset):
            yield UploadSourceRequest(chunk=chunk)
            offset += len(chunk)

    def close(self) -> None:
        """Stops the reading, and raises any error that came from the file or from `on_progress`."""
        with self._lock:
            self._closed = True
        if self._error:
            raise self._error

    def _read_chunk(self, offset: int) -> bytes:
        with self._lock:
            if self._closed:
                return b""
            try:
                if self._on_progress:
                    self._on_progress(offset, self._total_bytes)
                self._archive.seek(offset)
                return self._archive.read(CHUNK_BYTES)
            except Exception as error:
                # gRPC would only log an error that is raised here, so `close` raises it to the caller instead.
                # The service then stores the part that it has received. That is harmless: the part has a digest of its
                # own, which no caller is given, and retention removes it.
                self._error = error
                return b""
