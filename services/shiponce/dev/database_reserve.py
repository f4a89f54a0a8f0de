"""Keeps room for the database of `shiponce dev`, which shares its disk with the builds.

A delete is a deployment, so it cannot free any space unless PostgreSQL can first record it.
"""

import os
from contextlib import suppress
from pathlib import Path

from shiponce import disk_space

_FILE = "postgres/reserve"
RESERVE_BYTES = 32 << 20
# Two steps are less than `disk_space.FULL_BYTES`, so the orchestrator still refuses the builds that would take them.
_STEP_BYTES = 2 << 20


def adjust(data_dir: Path) -> None:
    """Gives up a part of the reserve if the disk has run out, and takes it back if there is room. Call it often."""
    path = data_dir / _FILE
    with suppress(OSError):  # There may be no database, or no free inode for the file.
        size, free = path.stat().st_size if path.exists() else 0, disk_space.room_in(data_dir).free_bytes
        if free < _STEP_BYTES:
            os.truncate(path, max(size - _STEP_BYTES, 0))
        elif size < RESERVE_BYTES and free > 2 * RESERVE_BYTES:
            with path.open("ab") as file:
                file.write(b"\xff" * (RESERVE_BYTES - size))


def release(data_dir: Path) -> None:
    """Gives up all that is left of the reserve."""
    (data_dir / _FILE).unlink(missing_ok=True)


def is_short_of_room(data_dir: Path) -> bool:
    """Whether a lack of room may be why PostgreSQL exited. It deletes the 16 MiB file that it could not finish."""
    room = disk_space.room_in(data_dir)
    return room.is_full or room.free_bytes < RESERVE_BYTES
