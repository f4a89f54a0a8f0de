"""Fails a job that ran while the disk was full as the platform's fault, even if its programs reported success."""

import asyncio
import errno
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from shiponce import disk_space
from shiponce.orchestrator.disk.log import tail_of
from shiponce.orchestrator.failures import Failed, LimitExceeded, PlatformFailed
from shiponce.orchestrator.threads import in_thread

LOST_OUTPUT = "Some output is missing from this log, because the platform's disk was full."
# These are the highest rates at which a program is assumed to fill a disk. They set how often it is checked.
_MAX_BYTES_PER_SECOND, _MAX_INODES_PER_SECOND = 4e9, 200e3
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 1
_LOG_TAIL_BYTES = 64 * 1024
# Another program's errors reach us only as text. Go prints these in lower case.
_NO_SPACE = re.compile(os.strerror(errno.ENOSPC), re.IGNORECASE)


class DiskFull(PlatformFailed):
    """The data folder's file system has run out of blocks or inodes, or its user's quota has."""

    def __init__(self) -> None:
        super().__init__(
            "The platform's disk is full, or this deployment needs more room than it has left. Nothing is wrong with "
            "the app. Tell the platform's operator, and try again once there is room."
        )


@asynccontextmanager
async def failing_when_full(
    folder: Path, stop: Callable[[Failed], None], log: Path | None = None
) -> AsyncIterator[None]:
    """Raises DiskFull if the disk is full as the block begins, or turns out to have been full while it ran.

    It calls `stop` as soon as it sees the disk full. Even work that succeeds cannot be trusted then, because a program
    that ignores a failed write leaves a truncated file. If the work fails, its `log` is searched for the cause.
    """
    watch = _Watch(folder)
    if watch.measure().is_full:
        raise DiskFull
    watching = asyncio.create_task(watch.until_full(stop))
    try:
        yield
    except Exception as error:
        if not isinstance(error, LimitExceeded) and await in_thread(watch.is_likely_cause, error, log):
            raise DiskFull from error
        raise
    finally:
        watching.cancel()
    if watch.measure().is_full or watch.was_full:
        raise DiskFull


class _Watch:
    """Remembers how full a disk has been, since a program that fails may delete its files before it exits."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.was_full = self._was_low = False

    def measure(self) -> disk_space.Room:
        room = disk_space.room_in(self._folder)
        self.was_full |= room.is_full
        self._was_low |= room.is_low
        return room

    async def until_full(self, stop: Callable[[Failed], None]) -> None:
        """Measures again before the fastest writer could fill the disk, so the pauses shrink as the room does."""
        with suppress(FileNotFoundError):  # The data folder was moved, which a build's worker notices by itself.
            while not (room := self.measure()).is_full:
                seconds = min(room.free_bytes / _MAX_BYTES_PER_SECOND, room.free_inodes / _MAX_INODES_PER_SECOND)
                await asyncio.sleep(min(max(seconds / 2, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            stop(DiskFull())

    def is_likely_cause(self, error: Exception, log: Path | None) -> bool:
        """Whether the disk is the likely cause of this error. This method blocks."""
        if self.was_full or disk_space.is_full_error(error) or disk_space.is_full(self._folder):
            return True
        # One large request is refused without ever filling the disk. With plenty of room, "no space" is about something
        # else, such as the sandbox's /tmp.
        return bool(self._was_low and log and _NO_SPACE.search(tail_of(log, _LOG_TAIL_BYTES)))
