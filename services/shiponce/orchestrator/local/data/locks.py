"""The lock files of a data folder. The kernel frees a lock when its holder dies, so no crash can leave an app paused.

busy       held by an export's copy, an import, a release step or a server's start, so that no two of them overlap
pause      held by an export, to ask the keepers to pause their apps
unpaused   shared by each keeper whose app can run. The export takes it for itself, and so knows that none can
stop       held by an import, to ask the keepers to stop their apps
running    shared by each keeper whose app has processes. The import takes it for itself in the same way
"""

import fcntl
import os
from pathlib import Path
from typing import Literal

Name = Literal["busy", "pause", "unpaused", "stop", "running"]
NAMES: tuple[Name, ...] = ("busy", "pause", "unpaused", "stop", "running")
MAX_COPY_SECONDS = 300  # An export that takes longer than this to copy the data fails.


class Lock:
    """One lock file, held open. No method waits."""

    def __init__(self, root: Path, name: Name) -> None:
        self._descriptor = os.open(root / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o600)

    def try_to_take(self, shared: bool = False) -> bool:
        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def is_held_by_another(self) -> bool:
        if not self.try_to_take(shared=True):
            return True
        self.release()
        return False

    def close(self) -> None:
        os.close(self._descriptor)
