"""Sends a folder or archive in chunks, so that its size costs no memory."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from shiponce.client.errors import BadSource
from shiponce.client.steps import Call, Steps, Work, retried
from shiponce.client.target import Target
from shiponce.v1.deployment_pb2 import Source
from shiponce.v1.publish_pb2 import UploadSourceRequest, UploadSourceResponse

# The path of a folder or archive, or an archive that is open for reading and can seek.
Files = str | os.PathLike[str] | IO[bytes]
# Is given the bytes sent and the bytes in all. A retry starts again from 0. `Client` calls it on another thread.
OnProgress = Callable[[int, int], object]

CHUNK_BYTES = 256 * 1024


def upload(target: Target, files: Files, *, on_progress: OnProgress | None = None) -> Steps[Source]:
    """Stores a folder, .tar.gz or .zip, and returns the `Source` to publish. The same files give the same digest."""
    with ExitStack() as stack:
        if isinstance(files, str | os.PathLike):
            if not os.fspath(files):
                raise BadSource("The path is empty. Name a folder or an archive.")
            path = Path(files)
            archive = stack.enter_context((yield Work(lambda: _open(path))))
        else:
            archive = files
        chunks = _Chunks(archive, on_progress)
        stack.callback(chunks.stop)
        response: UploadSourceResponse = yield from retried(target, lambda: Call("UploadSource", chunks.again(), None))
        return response.source


def _open(path: Path) -> IO[bytes]:
    from shiponce.client.packing import open_archive  # Slow to import, and most calls can do without it.

    return open_archive(path)


class _Chunks:
    """gRPC may still be reading for a try that failed while the next one starts, so only the newest may read."""

    def __init__(self, archive: IO[bytes], on_progress: OnProgress | None) -> None:
        self._archive, self._on_progress = archive, on_progress
        self._size = archive.seek(0, os.SEEK_END)
        self._lock = threading.Lock()
        self._try = 0
        self._error: Exception | None = None

    def again(self) -> Iterator[UploadSourceRequest]:
        self.stop()
        return self._read(self._try)

    def stop(self) -> None:
        """Raises what went wrong while reading, which gRPC would only log."""
        with self._lock:
            self._try += 1
        if self._error:
            raise self._error

    def _read(self, this_try: int) -> Iterator[UploadSourceRequest]:
        sent = 0
        while chunk := self._next(this_try, sent):
            yield UploadSourceRequest(chunk=chunk)
            sent += len(chunk)

    def _next(self, this_try: int, sent: int) -> bytes:
        with self._lock:
            if this_try != self._try:
                return b""
            try:
                if self._on_progress:
                    self._on_progress(sent, self._size)
                self._archive.seek(sent)
                return self._archive.read(CHUNK_BYTES)
            except Exception as error:
                self._error = error
                return b""
