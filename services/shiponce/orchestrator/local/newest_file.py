"""A folder of empty files, of which the gateway uses the name of the newest. Everything here blocks.

The gateway lists the folder and then reads the files' times, so a file must stay for a while after it is superseded.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.disk import files


def add(folder: Path, name: str) -> None:
    """Makes `name` the newest file, even if the clock was set back or the file system's times are coarse."""
    stamp = max([int(time.time()), *(older + 2 for older in _times(folder).values())])
    temporary = folder.with_name(f".{folder.name}")
    temporary.touch()
    os.utime(temporary, (stamp, stamp))
    temporary.replace(folder / name)


def oldest_first(folder: Path) -> list[str]:
    times = _times(folder)
    return sorted(times, key=lambda name: (times[name], name))


def _times(folder: Path) -> dict[str, int]:
    found = {}
    for name in files.names_in(folder):
        with suppress(FileNotFoundError):
            found[name] = int((folder / name).stat().st_mtime)
    return found
