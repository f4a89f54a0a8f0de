"""Works out the tree digests of uploads, in separate processes.

Anyone who may publish chooses the archive. In a separate process, its memory and time can be limited, and reading it
does not compete with the event loop for Python's interpreter lock.
"""

import asyncio
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

import structlog

from shiponce.publish import metrics
from shiponce.publish.settings import PublishSettings
from shiponce.sources import tree_digest, tree_digest_worker

log = structlog.get_logger()

MAX_WORKERS = 4
# A few megabytes can unpack to gigabytes. So each archive is first tried under these small limits, and only some of the
# workers may read those that are over them. Large archives then delay no small one.
MAX_WORKERS_FOR_LARGE = 2
SMALL_LIMITS = (32 << 20, 5000)  # Unpacked bytes, and entries.
SMALL_SECONDS = 2
# Starting a worker takes far longer than reading a small archive, so workers are used again. One that took longer than
# this has read a large archive, and is stopped to give its memory back.
REUSE_WITHIN_SECONDS = 1.0


class TreeDigests:
    """A small pool of workers, which are started as uploads need them."""

    def __init__(self, settings: PublishSettings) -> None:
        self._limits = (settings.max_unpacked_bytes, settings.max_unpacked_entries)
        self._small_limits = (min(self._limits[0], SMALL_LIMITS[0]), min(self._limits[1], SMALL_LIMITS[1]))
        self._slots = asyncio.Semaphore(MAX_WORKERS)
        self._slots_for_large = asyncio.Semaphore(MAX_WORKERS_FOR_LARGE)
        self._idle: list[_Worker] = []

    async def of(self, archive: IO[bytes], archive_digest: str) -> str | None:
        """Returns None, and logs why, if the archive has none. It can still be published, and is compared by bytes.

        The worker moves the file's position without Python's knowledge, so do not read the file afterwards.
        """
        try:
            async with asyncio.timeout(tree_digest_worker.MAX_SECONDS):
                answer = await self._read(archive)
        except TimeoutError:
            answer = f"It was not read within {tree_digest_worker.MAX_SECONDS} seconds."
        except OSError as error:
            answer = f"The process that reads archives failed: {error}"
        if answer.startswith(tree_digest.PREFIX):
            return answer
        log.warning("source has no tree digest", source=archive_digest, cause=answer)
        metrics.SOURCES_WITHOUT_TREE_DIGEST.inc()
        return None

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().stop()

    async def _read(self, archive: IO[bytes]) -> str:
        with suppress(TimeoutError):
            async with self._slots, asyncio.timeout(SMALL_SECONDS):
                answer = await self._ask_a_worker(archive, self._small_limits)
            if answer.startswith(tree_digest.PREFIX):
                return answer
        async with self._slots_for_large, self._slots:
            return await self._ask_a_worker(archive, self._limits)

    async def _ask_a_worker(self, archive: IO[bytes], limits: tuple[int, int]) -> str:
        worker, start = await self._take_worker(), time.monotonic()
        try:
            answer = await worker.read(archive, limits)
        except BaseException:
            await worker.stop()
            raise
        if time.monotonic() - start < REUSE_WITHIN_SECONDS:
            self._idle.append(worker)
        else:
            await worker.stop()
        return answer

    async def _take_worker(self) -> "_Worker":
        while self._idle:
            worker = self._idle.pop()
            if worker.is_alive():
                return worker
            await worker.stop()
        return _Worker()


class _Worker:
    """One process of sources/tree_digest_worker.py."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-X", "utf8", "-m", tree_digest_worker.__name__]
        self._socket, workers_end = socket.socketpair()
        self._socket.setblocking(False)
        with workers_end:
            # Unlike the event loop's own way, Popen does not copy this process's memory map. In a session of its own,
            # the worker does not get a Ctrl-C from the terminal.
            self._process = subprocess.Popen(command, stdin=workers_end.fileno(), start_new_session=True)

    async def read(self, archive: IO[bytes], limits: tuple[int, int]) -> str:
        descriptor = archive.fileno()  # This moves an archive that is still in memory to the disk.
        archive.flush()
        socket.send_fds(self._socket, [b"%d %d" % limits], [descriptor])
        answer = b""
        while not answer.endswith(b"\n"):
            if not (received := await asyncio.get_running_loop().sock_recv(self._socket, 4096)):
                raise ConnectionError("it ended without an answer")
            answer += received
        return answer.decode().strip()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def stop(self) -> None:
        self._socket.close()
        self._process.kill()
        await asyncio.to_thread(self._process.wait)
