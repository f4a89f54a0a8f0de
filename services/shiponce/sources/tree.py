"""Decides which files, folders and links an archive unpacks to.

Unpacking and the tree digest both use this module. If a change here, in archives.py or in unpack.py makes any archive
unpack differently, increase `tree_digest.VERSION`.
"""

import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePosixPath
from typing import IO, NamedTuple, Protocol

from shiponce.sources.archives import MAX_PATH_BYTES, BadArchive, Entry, read_entries

_MAX_DEPTH = 64
_MAX_NAME_BYTES = 255
# Files that macOS, Windows and KDE add to folders by themselves. They are not unpacked.
DESKTOP_METADATA = re.compile(
    r"__MACOSX|\.DS_Store|\._.*|Icon\r|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier|\.directory",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Limits:
    """The most that an archive may unpack to: its total size, and its number of files, folders and links."""

    bytes: int = 2 << 30
    entries: int = 200_000


class Destination(Protocol):
    """Takes the folders and files as they are read. A path is like "my-app/index.html", and its parent exists."""

    def make_folder(self, path: str) -> None: ...

    def write_file(self, path: str, chunks: Iterator[bytes], executable: bool) -> None: ...

    def copy_file(self, original: str, path: str, executable: bool) -> None: ...


class _File(NamedTuple):
    size: int
    is_script: bool

    def is_executable(self, mode: int) -> bool:
        """An archive from Windows has no executable bits, so a file that starts with "#!" is made executable too."""
        return bool(mode & stat.S_IXUSR) or self.is_script


class Tree:
    """The paths of one archive. Symlinks are only listed, so that nothing is ever written through one."""

    def __init__(self, destination: Destination, limits: Limits, is_cancelled: Callable[[], bool]) -> None:
        self.folders: set[str] = set()
        self.symlinks: dict[str, str] = {}  # The target of each.
        self.notes: list[str] = []  # For the deployment's log.
        self._files: dict[str, _File] = {}
        self._destination, self._limits, self._is_cancelled = destination, limits, is_cancelled
        self._bytes = self._entries = 0
        # For each path that is not ASCII, its name as the archive spelled it before accents were composed.
        self._spellings: dict[str, str] = {}

    def read(self, archive: IO[bytes]) -> None:
        """Call it inside `damage_as_bad_archive`."""
        for entry in read_entries(archive, self.notes):
            self._add(entry)

    def app_folder(self) -> str:
        """If everything is inside one folder, as in my-app/index.html, returns that one. Otherwise returns "".

        A hidden folder, such as .well-known, is part of the app, so it is never taken for the app's own folder.
        """
        only_child: dict[str, str | None] = {}  # It is None for a folder that has several.
        for path in chain(self.folders, self._files, self.symlinks):
            parent = _parent(path)
            only_child[parent] = None if parent in only_child else path
        folder = ""
        while (child := only_child.get(folder)) and child in self.folders and not _name(child).startswith("."):
            folder = child
        return folder

    def _add(self, entry: Entry) -> None:
        self._count_against_limits(entries=1, size=entry.size)
        parts = _path_parts(entry.name)
        if not parts or any(DESKTOP_METADATA.fullmatch(part) for part in parts):
            return
        _check_depth(entry.name, folders=len(parts) if entry.kind == "folder" else len(parts) - 1)
        path = "/".join(parts)
        if entry.kind != "folder" and not entry.name.isascii():
            self._check_spelling(path, str(PurePosixPath(entry.name)))
        self._make_folder(_parent(path), implied=True)
        if entry.kind == "folder":
            self._make_folder(path, implied=False)
        elif entry.kind == "symlink":
            _check_name(path, clashes=path in self.folders or path in self._files)
            self.symlinks[path] = "/".join(map(_compose_accents, entry.target.split("/"))) or "."
        elif entry.kind == "file" and (content := entry.open()):
            with content:
                self._write_file(path, content, entry)
        elif entry.kind == "hardlink" and (original := "/".join(_path_parts(entry.target))) in self._files:
            if original != path:
                self._copy_file(original, path, entry)
        else:
            self.notes.append(f"Left out {entry.name!r}, which is not an ordinary file.")

    def _check_spelling(self, path: str, spelling: str) -> None:
        if self._spellings.setdefault(path, spelling) != spelling:
            raise BadArchive(f"The archive has {spelling[:200]!r} twice, in two Unicode spellings. Remove one.")

    def _make_folder(self, path: str, implied: bool) -> None:
        """An implied folder has no entry of its own in the archive, so it has not been counted yet."""
        if path and path not in self.folders:
            self._make_folder(_parent(path), implied=True)
            self._count_against_limits(entries=int(implied))
            _check_name(path, clashes=path in self._files or path in self.symlinks)
            self._destination.make_folder(path)
            self.folders.add(path)

    def _write_file(self, path: str, content: IO[bytes], entry: Entry) -> None:
        _check_name(path, clashes=path in self.folders or path in self.symlinks)
        start = content.read(2)
        file = self._files[path] = _File(entry.size, is_script=start == b"#!")
        self._destination.write_file(path, chain([start], self._chunks(content)), file.is_executable(entry.mode))

    def _chunks(self, content: IO[bytes]) -> Iterator[bytes]:
        # The size that the entry declares has been counted, and neither zipfile nor tarfile reads past it.
        while chunk := content.read(1 << 20):
            self._stop_if_cancelled()
            yield chunk

    def _copy_file(self, original: str, path: str, entry: Entry) -> None:
        _check_name(path, clashes=path in self.folders or path in self.symlinks)
        file = self._files[path] = self._files[original]
        self._count_against_limits(size=file.size)
        self._destination.copy_file(original, path, file.is_executable(entry.mode))

    def _count_against_limits(self, entries: int = 0, size: int = 0) -> None:
        self._entries += entries
        self._bytes += max(0, size)
        advice = "Leave out what the build can make or fetch, such as node_modules, and publish again."
        if self._entries > self._limits.entries:
            raise BadArchive(f"The source has more than {self._limits.entries:,} files and folders. {advice}")
        if self._bytes > self._limits.bytes:
            raise BadArchive(f"The source unpacks to more than {self._limits.bytes:,} bytes. {advice}")
        self._stop_if_cancelled()

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled():
            raise BadArchive("Unpacking was stopped.")


def bad_name(path: str, reason: str) -> BadArchive:
    problem = f"The archive's {_name(path)[:80]!r} cannot be unpacked: {reason}."
    return BadArchive(f"{problem} Rename or remove it, and publish again.")


def _check_name(path: str, clashes: bool) -> None:
    if clashes:
        raise bad_name(path, "a file, folder or link of another kind has the same path")
    if len(os.fsencode(_name(path))) > _MAX_NAME_BYTES:
        raise bad_name(path, f"its name is longer than {_MAX_NAME_BYTES} bytes")


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _path_parts(name: str) -> list[str]:
    """Splits an entry's name at its slashes. Refuses a name that leaves the folder, or is too long."""
    parts = [_compose_accents(part) for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or (parts and name.startswith("/")):
        raise BadArchive(f"The archive's {name[:200]!r} is outside its folder. Pack it from inside the app's folder.")
    if len(os.fsencode(name)) > MAX_PATH_BYTES:
        raise BadArchive(f"The archive's path {name[:200]!r} is more than {MAX_PATH_BYTES} bytes long. Shorten it.")
    return parts


def _check_depth(name: str, folders: int) -> None:
    if folders > _MAX_DEPTH:
        raise BadArchive(f"The archive's path {name[:200]!r} is more than {_MAX_DEPTH} folders deep. Shorten it.")


def _compose_accents(name: str) -> str:
    """macOS stores "é" in a file name as "e" and an accent, while source code refers to it as one character.

    This joins the two, as git does on macOS.
    """
    return unicodedata.normalize("NFC", name) if unicodedata.is_normalized("NFD", name) else name
