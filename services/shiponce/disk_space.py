"""Tells how much room a file system has, and whether an error means that it has none."""

import errno
import math
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

# With less than this, a disk counts as full. Writes begin to fail a little before the count reaches zero.
FULL_BYTES, FULL_INODES = 8 << 20, 64
# With less than this, one build may well fill it.
LOW_BYTES, LOW_INODES = 1 << 30, 50_000
_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class Room(NamedTuple):
    """What a file system has left, as `df` and `df -i` show it. A number is infinite if it has no such limit."""

    free_bytes: float
    free_inodes: float

    @property
    def is_full(self) -> bool:
        return self.free_bytes < FULL_BYTES or self.free_inodes < FULL_INODES

    @property
    def is_low(self) -> bool:
        return self.free_bytes < LOW_BYTES or self.free_inodes < LOW_INODES

    def __str__(self) -> str:
        inodes = "" if math.isinf(self.free_inodes) else f" and {self.free_inodes:,.0f} inodes"
        return f"{self.free_bytes / (1 << 20):,.0f} MiB{inodes} free"


def room_in(folder: Path) -> Room:
    """Takes a few microseconds on a local disk. It does not see the quota of a user or group."""
    found = os.statvfs(folder)
    return Room(
        free_bytes=found.f_bavail * found.f_frsize if found.f_blocks else math.inf,
        free_inodes=found.f_favail if found.f_files else math.inf,
    )


def is_full(folder: Path) -> bool:
    """Also tries to write a small file, which is the only way to notice a quota. This function blocks."""
    if room_in(folder).is_full:
        return True
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(256 << 10))
    except OSError as error:
        return is_full_error(error)
    return False


def is_full_error(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, says that blocks, inodes or a quota have run out."""
    while error:
        if isinstance(error, OSError) and error.errno in _FULL_ERRNOS:
            return True
        error = error.__cause__
    return False
