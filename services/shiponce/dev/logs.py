"""Keeps the logs of the processes that `shiponce dev` runs from growing without limit."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MAX_LOG_BYTES = 10 << 20


def rotate_if_large(log: Path) -> None:
    """Once a log passes MAX_LOG_BYTES, copies it to `<name>.1` and empties it.

    It cannot be renamed, because its process holds it open and would go on writing to the renamed file. A line that is
    written between the copy and the truncation is lost.
    """
    with suppress(FileNotFoundError):
        if log.stat().st_size > MAX_LOG_BYTES:
            with suppress(OSError):  # On a full disk the copy fails, and emptying the log matters all the more.
                shutil.copyfile(log, log.with_name(f"{log.name}.1"))
            os.truncate(log, 0)
