"""Counts an instance's restarts, in a file for each cause.

The keeper counts the crashes, and the orchestrator counts the hangs. A count is the size of its file, because appending
a byte cannot damage it, even on a full disk.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

Cause = Literal["crashes", "hangs"]


def add(folder: Path, cause: Cause) -> None:
    with suppress(OSError), (folder / cause).open("ab") as file:
        file.write(b".")


def read(folder: Path, cause: Cause) -> int:
    try:
        return (folder / cause).stat().st_size
    except FileNotFoundError:
        return 0
