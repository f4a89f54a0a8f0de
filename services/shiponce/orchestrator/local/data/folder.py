"""Where an app's data is on disk. The plain methods block. A data folder's root holds:

current/           the data, which is all that the app sees
deleted-<time>/    what a delete has left, until that Unix time
import-<job id>/   the work of an import, as restore.py describes
new-*              a copy of the seed that is being made
owner              the ids of the container's user and group to whom the data was last given, if any
*.lock             as locks.py describes

The app may change anything inside `current` at any moment, so nothing here follows a link in there.
"""

import asyncio
import os
import secrets
import stat
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.local import copying
from shiponce.orchestrator.local.data import locks

SEED = "seed"  # The folder, in an artifact, that holds the files which its build had at the data folder's path.
_DELETED = "deleted-"
_POLL_SECONDS = 0.02
Owner = tuple[int, int] | None  # The ids of a container's user and group, or None for the orchestrator's own.


@dataclass(frozen=True)
class Deleted:
    """The data that a delete has left."""

    path: Path
    erase_time: int


@dataclass(frozen=True)
class DataFolder:
    """The data of one app, or the scratch data of one preview."""

    root: Path

    @classmethod
    def inside(cls, parent: Path) -> "DataFolder":
        """`parent` is the folder of an app or of a preview."""
        return cls(parent / "data")

    @property
    def current(self) -> Path:
        return self.root / "current"

    def make_root(self) -> None:
        """The lock files are made now, so that an export or a delete need not create one on a full disk."""
        self.root.mkdir(parents=True, exist_ok=True)
        for name in locks.NAMES:
            locks.Lock(self.root, name).close()
        files.sync_folder(self.root.parent)

    def create(self, seed: Path, stopping: threading.Event) -> None:
        """Makes `current`, with a copy of `seed` if there is one. It appears whole or not at all."""
        self.make_root()
        self._delete_starting_with("new-")
        new = self.root / f"new-{secrets.token_hex(8)}"
        if seed.is_dir():
            copying.copy_folder(seed, new, stopping)
        else:
            new.mkdir()
        sync_tree(new)
        (self.root / "owner").unlink(missing_ok=True)
        new.rename(self.current)
        files.sync_folder(self.root)

    def owner(self) -> Owner:
        with suppress(FileNotFoundError, ValueError):
            user, group = map(int, (self.root / "owner").read_text().split())
            return user, group
        return None

    def give_to(self, owner: Owner, is_container: bool) -> None:
        """Changes the files' owner only if it must, since a container may have given them to a user of its own."""
        record, wanted = self.root / "owner", " ".join(map(str, owner or ()))
        recorded = record.read_text() if record.exists() else ""
        # A process has no capabilities, so it cannot write what an earlier container gave away.
        if recorded != wanted or not (is_container or self.current.stat().st_uid == os.geteuid()):
            files.write_durably(record, b"changing")  # After a crash, the work is then done again for any owner.
            change_owner(self.current, owner)
            files.write_durably(record, wanted.encode())

    def deleted(self) -> Deleted | None:
        """Returns what the last delete left, unless its time is up."""
        return next((each for each in self._all_deleted() if each.erase_time > time.time()), None)

    def set_aside(self, erase_time: int) -> None:
        """Makes `current` the deleted data, in place of any older. Its name holds the time, so it needs no room."""
        for prefix in (_DELETED, "import-", "new-"):
            self._delete_starting_with(prefix)
        self.current.rename(self.root / f"{_DELETED}{erase_time}")
        files.sync_folder(self.root)

    def expired(self) -> list[Path]:
        return [each.path for each in self._all_deleted() if each.erase_time <= time.time()]

    def _all_deleted(self) -> list[Deleted]:
        names = [name for name in files.names_in(self.root) if name.startswith(_DELETED)]
        return [Deleted(self.root / name, int(name.removeprefix(_DELETED))) for name in names]

    def _delete_starting_with(self, prefix: str) -> None:
        for name in files.names_in(self.root):
            if name.startswith(prefix):
                files.delete(self.root / name)

    def is_app_held(self) -> bool:
        """Whether an export has the app paused, or an import has it stopped."""
        with (
            suppress(OSError),
            closing(locks.Lock(self.root, "pause")) as pause,
            closing(locks.Lock(self.root, "stop")) as stop,
        ):
            return pause.is_held_by_another() or stop.is_held_by_another()
        return False

    @asynccontextmanager
    async def locked(self, name: locks.Name, seconds: float | None = None) -> AsyncIterator[None]:
        """Holds one of the locks. It raises TimeoutError if that is not free within `seconds`."""
        with closing(locks.Lock(self.root, name)) as lock:
            async with asyncio.timeout(seconds):
                while not lock.try_to_take():
                    await asyncio.sleep(_POLL_SECONDS)
            yield


def size_of(folder: Path) -> int:
    """Returns the sum of the sizes of a folder's files."""
    total = 0
    with suppress(FileNotFoundError, RecursionError):
        for _, _, names, descriptor in os.fwalk(folder):
            for name in names:
                with suppress(OSError):
                    status = os.lstat(name, dir_fd=descriptor)
                    total += status.st_size if stat.S_ISREG(status.st_mode) else 0
    return total


def change_owner(folder: Path, owner: Owner) -> None:
    """Only root can give files away, and only root runs a container that needs it."""
    if os.geteuid() != 0:
        return
    user, group = owner or (0, os.getegid())
    for _, folders, names, descriptor in os.fwalk(folder):
        for name in [*folders, *names]:
            with suppress(FileNotFoundError):
                os.chown(name, user, group, dir_fd=descriptor, follow_symlinks=False)
    os.chown(folder, user, group)


def sync_tree(folder: Path) -> None:
    """Flushes a folder that no app can reach yet, so that a power failure cannot leave only a part of it."""
    for top, _, names in os.walk(folder):
        for path in [Path(top), *(Path(top, name) for name in names)]:
            if stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFDIR):
                files.sync_folder(path)
