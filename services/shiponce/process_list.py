"""Lists the processes of this machine."""

from collections.abc import Iterator
from contextlib import suppress

import psutil


def all_processes() -> Iterator[psutil.Process]:
    """Yields every process. Any of them may end at any moment, so the caller must allow for `psutil.Error`.

    `psutil.process_iter` keeps its objects between calls. Once a process id has been used again, it yields the object
    of the ended process, and psutil refuses to signal that or to list its children. The new process is then missed.
    """
    for pid in psutil.pids():
        with suppress(psutil.Error):
            yield psutil.Process(pid)
