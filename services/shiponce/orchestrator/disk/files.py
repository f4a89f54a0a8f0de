"""File operations that are safe across a crash and cope with whatever a build leaves. All of them block."""

import os
from pathlib import Path

from shiponce.orchestrator.deletion import delete as delete


def write_durably(path: Path, data: bytes) -> None:
    """Replaces a file atomically: after any crash it holds either the old data or the new data."""
    temporary = path.with_name(f"{path.name}.new")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        temporary.unlink(missing_ok=True)  # On a full disk, it holds the last of the room.
        raise
    temporary.replace(path)
    sync_folder(path.parent)


def overwrite(path: Path, data: bytes) -> None:
    """Writes a file over the blocks that it has, so that it works on a full disk unless the file must grow."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(data)
        file.truncate()


def sync_folder(folder: Path) -> None:
    """Flushes a folder's entries to disk, so that a creation, rename or deletion in it survives a power failure."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names_in(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir()]
    except FileNotFoundError:
        return []
