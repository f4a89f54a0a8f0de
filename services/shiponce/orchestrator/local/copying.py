"""Copies a folder that an app's code has written, and that no process is changing. It does blocking I/O."""

import errno
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_POLL_SECONDS = 0.01
# Where the file system can share blocks between files, the copy takes almost no time or room.
_COMMAND = ("cp", "-a", "--reflink=auto") if sys.platform == "linux" else ("cp", "-a")


def copy_folder(original: Path, copy: Path, stopping: threading.Event) -> None:
    """Links are copied as links. cp goes on if this process is killed, so give each attempt a new name for `copy`."""
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [*_COMMAND, original, copy], stdin=subprocess.DEVNULL, stderr=errors, env={**os.environ, "LC_ALL": "C"}
        ) as process,
    ):
        while process.poll() is None and not stopping.wait(_POLL_SECONDS):
            pass
        process.kill()
        if process.wait():
            errors.seek(0)
            is_full = os.strerror(errno.ENOSPC).encode() in errors.read(64 << 10)
            raise OSError(errno.ENOSPC if is_full else errno.EIO, "the app's files could not be copied")
