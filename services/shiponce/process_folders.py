"""Tells whether a process that outlived its parent belongs to a data folder. Everything here blocks.

A path cannot tell that, because a folder may be moved, or replaced by a copy, while its processes run. An id stored in
the folder cannot either, because a copy has the same one. A process's working folder can: it stays with the original
folder wherever that goes, and even after it is deleted.
"""

import sys
from pathlib import Path

import psutil

_HAS_PROC = sys.platform == "linux"


def works_in(process: psutil.Process, folder: Path) -> bool:
    """Returns whether the process works in this very folder, under whatever path it was started."""
    try:
        return _working_folder(process).samefile(folder)
    except (OSError, psutil.Error):
        return False


def lost_folder(process: psutil.Process, started_in: Path) -> bool:
    """Returns whether the path in which the process was started now leads to another folder, or to none.

    The path is looked up as the process sees it, because in a container the same path may mean another folder.
    """
    try:
        working_folder = _working_folder(process)
        working_folder.stat()
    except (OSError, psutil.Error):
        return False
    seen = Path(f"/proc/{process.pid}/root{started_in}") if _HAS_PROC else started_in
    return not works_in(process, seen)


def is_folder_deleted(process: psutil.Process) -> bool:
    """Returns whether the folder in which the process works has been deleted."""
    try:
        return _HAS_PROC and _working_folder(process).readlink().name.endswith(" (deleted)")
    except (OSError, psutil.Error):
        return False


def is_hidden(process: psutil.Process) -> bool:
    """Returns whether the process's working folder cannot be seen. In a container, even root sees only its own."""
    try:
        process.cwd()
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
    return False


def _working_folder(process: psutil.Process) -> Path:
    return Path(f"/proc/{process.pid}/cwd" if _HAS_PROC else process.cwd())
