"""Measures a command's disk usage.

A quota would need root and a file system that was prepared for it, so the files are added up instead. That is slow for
a large app, and is therefore done only now and then, or when the disk has lost as much space as the command had left.
"""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.limits import processes

_ENTRY_BYTES = 4096  # The least that a file counts for, so that empty files cannot use up the disk's inodes.
_SHORTEST_PAUSE_SECONDS = 5
_PAUSE_FACTOR = 1000  # The pause between regular measurements is this many times the CPU time that one takes.


class DiskUsage:
    """Compares a limit with the size of some folders on one file system, and of the deleted files that are open."""

    def __init__(self, folders: Sequence[Path], limit: int) -> None:
        self._folders, self._limit = folders, limit
        self._device = folders[0].stat().st_dev
        self._free = self._free_space()
        self._used = 0
        self._lost = 0  # The space that the disk has lost since the last measurement, to this command or any other.
        self._due = 0.0

    def is_over(self, pids: Collection[int]) -> bool:
        """Measures the usage now."""
        began = time.thread_time()
        self._free, self._lost = self._free_space(), 0
        self._used = size_of(self._folders) + processes.deleted_file_bytes(pids, self._device)
        self._due = time.monotonic() + max((time.thread_time() - began) * _PAUSE_FACTOR, _SHORTEST_PAUSE_SECONDS)
        return self._used > self._limit

    def may_be_over(self) -> bool:
        """Returns whether it is time to call `is_over`. This costs one system call."""
        before, self._free = self._free, self._free_space()
        blocks, inodes = (earlier - now for earlier, now in zip(before, self._free, strict=True))
        self._lost += max(blocks, inodes, 0)
        # The floor keeps an app that is close to its limit from being measured whenever anything else writes.
        left = max(self._limit - self._used, self._limit // 100)
        return self._lost > left or time.monotonic() > self._due

    def _free_space(self) -> tuple[int, int]:
        """Returns the free bytes, and the free inodes counted at `_ENTRY_BYTES` each."""
        try:
            usage = os.statvfs(self._folders[0])
        except OSError:  # The data folder has been moved.
            return 0, 0
        return usage.f_bfree * usage.f_frsize, usage.f_ffree * _ENTRY_BYTES


def size_of(folders: Sequence[Path]) -> int:
    """Adds up everything in the folders. It follows no link, and enters no other mount, such as a container's root."""
    total, waiting = 0, list(map(str, folders))
    while waiting:
        folder = waiting.pop()
        with suppress(OSError), os.scandir(folder) as entries:
            device = os.lstat(folder).st_dev
            for entry in entries:
                try:
                    file = entry.stat(follow_symlinks=False)
                except OSError:  # It has just been deleted.
                    continue
                if entry.is_dir(follow_symlinks=False) and file.st_dev == device:
                    waiting.append(entry.path)
                # Each hard link counts for its share of the file.
                total += max(file.st_blocks * 512 // max(file.st_nlink, 1), _ENTRY_BYTES)
    return total
