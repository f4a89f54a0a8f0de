"""Exports a data folder. The app is paused only for a copy to the same disk, so a slow download does not hold it up."""

import asyncio
import tempfile
import threading
import time
import zlib
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import IO

import grpc

from shiponce import disk_space
from shiponce.orchestrator.local.data import archive
from shiponce.orchestrator.local.data.folder import DataFolder
from shiponce.orchestrator.local.data.locks import MAX_COPY_SECONDS
from shiponce.orchestrator.threads import in_thread
from shiponce.rpc.errors import Refusal, failed_precondition

_MAX_EXPORTS_OF_AN_APP = 2  # Each holds a copy of the data until its download ends.
_KEEPALIVE_SECONDS = 2
_CHUNK_BYTES = 1 << 20


class Backups:
    """The exports that are in progress."""

    def __init__(self, stop_seconds: float) -> None:
        # A keeper that is stopping its app cannot pause it, so an export may have to wait for that.
        self._pause_seconds = stop_seconds + 30
        self._running: Counter[Path] = Counter()

    async def export(self, data: DataFolder, choose: Callable[[], Path]) -> AsyncGenerator[bytes, None]:
        """Yields a .tar.gz of the folder that `choose` returns, with empty chunks as keepalives while it is copied.

        `choose` blocks, and raises a Refusal if there is no folder to export.
        """
        await in_thread(choose)
        if self._running[data.root] >= _MAX_EXPORTS_OF_AN_APP:
            message = f"This app has {_MAX_EXPORTS_OF_AN_APP} exports in progress. Try again when one has ended."
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        self._running[data.root] += 1
        try:
            with tempfile.TemporaryFile(dir=data.root) as copy:
                async with aclosing(self._copy_with_keepalives(data, choose, copy)) as keepalives:
                    async for empty in keepalives:
                        yield empty
                copy.seek(0)
                gzip = zlib.compressobj(level=3, wbits=16 + zlib.MAX_WBITS)
                while chunk := await in_thread(copy.read, _CHUNK_BYTES):
                    if not await in_thread(data.root.exists):
                        raise failed_precondition("The app was purged during this export, so its data is gone.")
                    yield await in_thread(gzip.compress, chunk)
                yield gzip.flush()
        except (OSError, RecursionError) as error:
            raise _refusal_for(error) from error
        finally:
            self._running -= Counter([data.root])

    async def _copy_with_keepalives(
        self, data: DataFolder, choose: Callable[[], Path], copy: IO[bytes]
    ) -> AsyncGenerator[bytes, None]:
        """The copy is a task of its own, so that it ends even if the caller has stopped reading."""
        cancelled = threading.Event()
        copying = asyncio.create_task(self._copy(data, choose, copy, cancelled), name="copy an app's data")
        try:
            while not (await asyncio.wait([copying], timeout=_KEEPALIVE_SECONDS))[0]:
                yield b""
            copying.result()
        finally:
            cancelled.set()
            copying.cancel()
            await asyncio.gather(copying, return_exceptions=True)

    async def _copy(
        self, data: DataFolder, choose: Callable[[], Path], copy: IO[bytes], cancelled: threading.Event
    ) -> None:
        def check() -> None:
            if cancelled.is_set() or time.monotonic() > deadline:
                raise failed_precondition(
                    f"The data could not be copied within {MAX_COPY_SECONDS} seconds, which is the longest that an app "
                    "is paused. Have the app delete some of it, or ask the platform's operator for a backup."
                )

        async with AsyncExitStack() as held:
            await held.enter_async_context(data.locked("busy"))
            deadline = time.monotonic() + MAX_COPY_SECONDS
            # The choice is made again, because the app may have been deleted during the wait.
            if (folder := await in_thread(choose)) == data.current:
                await held.enter_async_context(data.locked("pause"))
                await held.enter_async_context(data.locked("unpaused", self._pause_seconds))
            await in_thread(archive.write, folder, copy, check)
            check()


def _refusal_for(error: OSError | RecursionError) -> Refusal:
    if disk_space.is_full_error(error):
        message = "The platform's disk has no room for the copy that an export makes. Tell the platform's operator."
        return Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
    if isinstance(error, RecursionError):
        return failed_precondition("The data's folders are nested too deeply to export. Have the app flatten them.")
    if isinstance(error, PermissionError):
        name = Path(error.filename or "").name[:200]
        return failed_precondition(f"The data's {name!r} may not be read. Have the app give it read permission.")
    reason = "the app could not be paused" if isinstance(error, TimeoutError) else error.strerror or str(error)
    return failed_precondition(
        f"The data could not be copied ({reason}). Try again; if it happens again, tell the platform's operator."
    )
