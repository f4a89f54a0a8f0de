"""One app's build cache on disk. Everything here blocks. These are the contents of `cache/` in the app's folder:

installed/, framework/, downloads/   the parts. Each has record.json, saved/ and spare/
incoming-1/, incoming-2/, ...        the offers of builds that have gone live, oldest first, until they are saved
new-*                                a copy that is being made
trash-*                              what is waiting to be deleted

Every change is a rename, so a crash leaves only folders of the last two kinds. Nothing is flushed to disk. Instead, a
part is not used after the host has restarted.
"""

import fcntl
import json
import os
import secrets
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import psutil

from shiponce import disk_space
from shiponce.orchestrator.disk import files
from shiponce.orchestrator.limits.spec import size_text
from shiponce.orchestrator.local.build_cache import trees
from shiponce.orchestrator.local.build_cache.keys import Key

INSTALLED, FRAMEWORK, DOWNLOADS = PARTS = ("installed", "framework", "downloads")  # They get room in this order.
OFFER = "for-cache"  # The folder, in a build's artifact, that holds what the build offers to the cache.
_POLL_SECONDS = 0.01
_NOT_INTACT = "the host has restarted or the data folder was copied since the last build"


class Stopped(Exception):
    """The work on the cache was told to stop."""


@dataclass(frozen=True)
class Record:
    """What is known of one part."""

    key: Key
    roots: list[str]  # The files and folders that it consists of, relative to a build's folder.
    also_written: list[str] = field(default_factory=list)  # What else the install wrote in the source.
    copy_early: bool = False  # Whether this app changes its installed files, so that they must be copied at once.
    problem: str = ""  # Why nothing was saved. It completes a sentence.
    size: int = 0
    files: int = 0
    identity: str = ""  # The value of `_identity` when the files were known to be complete.

    def write(self, folder: Path) -> None:
        (folder / "record.json").write_text(json.dumps(asdict(self)))

    def write_offer(self, offer: Path) -> None:
        """Writes the record of an offered part. Call it once the part's other files are complete."""
        replace(self, identity=_identity_of_offer(offer)).write(offer)

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        try:
            return cls(**json.loads((folder / "record.json").read_bytes()))
        except (OSError, ValueError, TypeError):  # It is missing, was cut short, or is another version's.
            return None


class AppCache:
    """Hold `locked` for everything except `accept`, `empty_trash` and `last_used`.

    A build offers a part in a folder of the part's name, with a record. Beside that is either `saved/`, or a
    `listing.json` of the files to copy from the build's folder. A part that it does not offer is dropped, unless the
    offer has a file such as `keep-installed`.
    """

    def __init__(self, app_folder: Path, max_bytes: int, stopping: threading.Event) -> None:
        self.folder = app_folder / "cache"
        self._max_bytes, self._stopping = max_bytes, stopping

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Excludes other threads and processes. The app's folder is the lock, so this works on a full disk."""
        descriptor = os.open(self.folder.parent, os.O_RDONLY)
        try:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                self.raise_if_stopped()
                time.sleep(_POLL_SECONDS)
            yield
        finally:
            os.close(descriptor)

    def raise_if_stopped(self) -> None:
        if self._stopping.is_set():
            raise Stopped

    def record(self, part: str) -> Record | None:
        record = Record.read(self.folder / part)
        if record and not record.problem and record.identity != _identity(self.folder / part / "saved"):
            return replace(record, problem=_NOT_INTACT)
        return record

    def last_used(self) -> float:
        """Returns a Unix time, or 0 if there is no cache."""
        times = [0.0]
        for name in files.names_in(self.folder):
            with suppress(OSError):  # It may have just been renamed or deleted.
                times.append((self.folder / name).stat().st_mtime)
        return max(times)

    def take(self, part: str, to: Path) -> None:
        """Moves a part's spare copy away. It makes one first, if the upkeep has not yet."""
        self._make_spare(part)
        (self.folder / part / "spare").rename(to)

    def copy(self, part: str, to: Path) -> None:
        """Copies a part for a preview, which leaves even the spare copy to the next build that can go live."""
        self._run("cp", "-a", self.folder / part / "saved", to)

    def accept(self, artifact: Path) -> None:
        """Takes the offer of a build that has gone live, if it has made one. `update` does the slow work."""
        if (artifact / OFFER).exists():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            # `update` may be saving an earlier offer at this moment, so each offer has a folder of its own.
            (artifact / OFFER).rename(self.folder / f"incoming-{max(self._offer_numbers(), default=0) + 1}")

    def update(self) -> None:
        """Saves what live builds have offered, and drops whatever cannot be used or does not fit."""
        for name in files.names_in(self.folder):
            if name.startswith("new-"):
                self._discard(name)
        for number in self._offer_numbers():
            self._update_parts(self.folder / f"incoming-{number}")
            self._discard(f"incoming-{number}")
        self._update_parts(incoming=None)

    def _offer_numbers(self) -> list[int]:
        names = files.names_in(self.folder)
        return sorted(int(name.removeprefix("incoming-")) for name in names if name.startswith("incoming-"))

    def _update_parts(self, incoming: Path | None) -> None:
        room = self._max_bytes
        for part in PARTS:
            if incoming and not (incoming / f"keep-{part}").exists():
                self._discard(part)
            if incoming and (offered := Record.read(incoming / part)):
                self._save(incoming / part, offered, room)
            if record := self.record(part):
                if not record.problem and 2 * record.size > room:
                    record = replace(record, problem=self._too_large())
                if record.problem:
                    self._keep_only_record(part, record)
                else:
                    room -= 2 * record.size
            else:
                self._discard(part)

    def make_spares(self) -> None:
        for part in PARTS:
            if (record := self.record(part)) and not record.problem and self._has_room_for(record):
                self._make_spare(part)

    def clear(self, reason: str = "") -> None:
        """Drops everything. If there is a `reason`, the next build's log gives it."""
        for name in files.names_in(self.folder):
            if reason and name in PARTS and (record := Record.read(self.folder / name)):
                self._keep_only_record(name, replace(record, problem=record.problem or reason))
            elif not name.startswith("trash-"):
                self._discard(name)

    def empty_trash(self) -> None:
        for name in files.names_in(self.folder):
            if name.startswith("trash-"):
                # rm is faster than Python, and does not compete with the orchestrator for Python's global lock.
                with suppress(OSError):
                    self._run("nice", "rm", "-rf", self.folder / name)
                files.delete(self.folder / name)

    def _save(self, offer: Path, record: Record, room: int) -> None:
        part = offer.name
        try:
            record = self._copy_offer(offer, record, room)
        except trees.Changed as changed:
            problem = f"the last build or its server changed {changed.args[0].partition('/')[2][:200]!r}"
            record = replace(record, problem=problem, copy_early=True)
        except (OSError, ValueError, RecursionError):
            record = replace(record, problem="the last build's files could not be copied")
        record.write(offer)
        self._discard(part)
        offer.with_name(f"keep-{part}").touch()  # If `update` is interrupted and run again, it must not drop this part.
        offer.rename(self.folder / part)

    def _copy_offer(self, offer: Path, record: Record, room: int) -> Record:
        if record.problem:
            return record
        if record.identity != _identity_of_offer(offer):
            return replace(record, problem=_NOT_INTACT)
        if is_copied := (offer / "saved").exists():
            listing = trees.listing(offer / "saved", record.roots)
        else:
            listing = {path: tuple(each) for path, each in json.loads((offer / "listing.json").read_bytes()).items()}
        record = replace(record, size=trees.size_of(listing), files=len(listing))
        if 2 * record.size > room:
            return replace(record, problem=self._too_large())
        if not self._has_room_for(record):
            return replace(record, problem="the platform's disk is nearly full")
        if not is_copied:
            # A site's build folder comes with its offer. For a server, this is a link to its release.
            built = (offer.parent / "built").resolve()
            trees.copy_listed(built, listing, new := self._unused_name("new"), self.raise_if_stopped)
            new.rename(offer / "saved")
            (offer / "listing.json").unlink()
        return replace(record, identity=_identity(offer / "saved"))

    def _too_large(self) -> str:
        return f"the app's cache would be larger than its limit of {size_text(self._max_bytes)}"

    def _has_room_for(self, record: Record) -> bool:
        free = disk_space.room_in(self.folder)
        return not disk_space.Room(free.free_bytes - record.size, free.free_inodes - record.files).is_low

    def _make_spare(self, part: str) -> None:
        if not (self.folder / part / "spare").exists():
            # If this process is killed, cp goes on. No other process uses the name to which it writes.
            self._run("cp", "-a", self.folder / part / "saved", new := self._unused_name("new"))
            new.rename(self.folder / part / "spare")

    def _keep_only_record(self, part: str, record: Record) -> None:
        for name in ("saved", "spare", "listing.json"):
            self._discard(f"{part}/{name}")
        if record != Record.read(self.folder / part):
            with suppress(OSError):  # The disk may be full. The record only explains why the part is missing.
                record.write(self.folder / part)

    def _discard(self, name: str) -> None:
        try:
            (self.folder / name).rename(self._unused_name("trash"))
        except FileNotFoundError:
            pass
        except OSError:  # On a full disk, even a rename can fail.
            files.delete(self.folder / name)

    def _unused_name(self, prefix: str) -> Path:
        return self.folder / f"{prefix}-{secrets.token_hex(8)}"

    def _run(self, *command: str | Path) -> None:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not self._stopping.wait(_POLL_SECONDS):
                pass
            process.kill()
        self.raise_if_stopped()
        if process.returncode:
            raise OSError(f"{command[0]} failed")


def _identity_of_offer(offer: Path) -> str:
    return _identity(offer / ("saved" if (offer / "saved").exists() else "listing.json"))


def _identity(saved: Path) -> str:
    """This changes with a restart, which may have lost writes, and with a restore, which may have left out files."""
    try:
        status = saved.stat()
    except OSError:
        return "missing"
    return f"{psutil.boot_time():.0f} {status.st_ino} {status.st_ctime_ns}"
