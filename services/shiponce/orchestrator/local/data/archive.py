"""Writes and reads the archive of a data folder, whose only top-level folder is `data`. Everything here blocks.

A source's unpacking is not used, because it changes names and modes, and leaves out files and wrapping folders.
"""

import errno
import os
import stat
import tarfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

from shiponce import disk_space
from shiponce.orchestrator.limits.spec import size_text
from shiponce.sources.archives import BadArchive, Entry, damage_as_bad_archive, read_entries
from shiponce.sources.tree import DESKTOP_METADATA

_TOP = "data"
_CHUNK_BYTES = 1 << 20
_ENTRY_BYTES = 4096  # The least that a file counts for, as in limits/disk.py.
_MAX_DEPTH = 200
_MAX_NOTES = 20
_APPLE_DOUBLE = b"\0\5\x16\7"  # macOS's tar adds a file "._name" that starts with this beside each file that it packs.
_FORM = "Pack the folder `data` itself, as in `tar -czf backup.tar.gz data`, and import that."
_BAD_NAME_ERRNOS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


def write(folder: Path, into: IO[bytes], check: Callable[[], None]) -> None:
    """Writes a plain tar of the folder's files, folders and links. It calls `check` often, which may raise to end it.

    Each entry is opened through its folder's descriptor, and a link is stored as a link, so nothing outside is read.
    """
    with tarfile.TarFile(fileobj=into, mode="w", encoding="utf-8", copybufsize=_CHUNK_BYTES) as tar:
        for top, folders, names, descriptor in os.fwalk(folder, onerror=_raise):
            prefix = _TOP + str(top).removeprefix(str(folder))
            tar.addfile(_header(prefix, os.fstat(descriptor), tarfile.DIRTYPE))
            for name in [*folders, *names]:
                check()
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISLNK(status.st_mode):
                    header = _header(f"{prefix}/{name}", status, tarfile.SYMTYPE)
                    header.linkname = os.readlink(name, dir_fd=descriptor)
                    tar.addfile(header)
                elif stat.S_ISREG(status.st_mode):
                    _require_room(folder, status.st_size, into.tell())
                    opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                    with os.fdopen(opened, "rb") as file:
                        tar.addfile(_header(f"{prefix}/{name}", status, tarfile.REGTYPE), _CheckedReader(file, check))
            tar.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header in memory.


def _raise(error: OSError) -> NoReturn:
    raise error


def _header(name: str, status: os.stat_result, kind: bytes) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.type, header.mode, header.mtime = kind, status.st_mode & 0o777, int(status.st_mtime)
    header.size = status.st_size if kind == tarfile.REGTYPE else 0
    return header


class _CheckedReader:
    def __init__(self, file: IO[bytes], check: Callable[[], None]) -> None:
        self._file, self._check = file, check

    def read(self, size: int = -1) -> bytes:
        self._check()
        return self._file.read(size)


def _require_room(folder: Path, size: int, written: int) -> None:
    """Other apps share the disk, so a large copy must leave a good part of it free."""
    to_leave = min(max(written + size, 2 * disk_space.FULL_BYTES), disk_space.LOW_BYTES)
    if (room := disk_space.room_in(folder)).is_full or room.free_bytes - size < to_leave:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def read(archive: IO[bytes], scratch: Path, max_bytes: int) -> tuple[Path, list[str]]:
    """Unpacks into the new folder `scratch`. Returns the data's folder in there, and notes for the log.

    Raises BadArchive if the archive is at fault. With a `max_bytes` of 0, only the disk's room limits it.
    """
    scratch.mkdir()
    unpacker = _Unpacker(scratch, max_bytes)
    try:
        with damage_as_bad_archive("file", "Export it or pack it again."):
            for entry in read_entries(archive, unpacker.notes, check_end=True):
                unpacker.add(entry)
            unpacker.make_links()
    except OSError as error:
        if error.errno not in _BAD_NAME_ERRNOS:
            raise
        name = Path(error.filename2 or error.filename).name[:80]
        raise BadArchive(
            f"The archive's {name!r} cannot be unpacked: {error.strerror}. Rename or remove it."
        ) from error
    return _data_folder_in(scratch), unpacker.notes[:_MAX_NOTES]


def _data_folder_in(folder: Path) -> Path:
    """Looks inside any folders that only wrap it, as a file manager makes when it unpacks an archive."""
    while True:
        found = [path for path in folder.iterdir() if not DESKTOP_METADATA.fullmatch(path.name)]
        if len(found) != 1 or found[0].is_symlink() or not found[0].is_dir():
            listing = ", ".join(repr(path.name[:80]) for path in sorted(found)[:5]) or "nothing"
            raise BadArchive(f"The archive must hold one folder, named {_TOP}, but it has {listing}. {_FORM}")
        if (folder := found[0]).name == _TOP:
            return folder


class _Unpacker:
    """Symbolic links are made last, so that nothing is ever written through one."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self.notes: list[str] = []
        self._root, self._max_bytes, self._bytes = root, max_bytes, 0
        self._links: list[tuple[Path, str]] = []

    def add(self, entry: Entry) -> None:
        self._count(entry.size)
        if (path := self._path(entry.name)) == self._root:
            return
        for parent in reversed(path.relative_to(self._root).parents):
            if not (self._root / parent).is_dir():
                self._count(0)
                (self._root / parent).mkdir()
        if entry.kind == "folder":
            path.mkdir(exist_ok=True)
            path.chmod((entry.mode & 0o777 or 0o755) | 0o700)
        elif entry.kind == "symlink":
            self._links.append((path, entry.target or "."))
        elif entry.kind == "hardlink" and (original := self._path(entry.target)).is_file():
            path.hardlink_to(original)
        elif entry.kind == "file" and (content := entry.open()):
            with content:
                self._write_file(path, content, entry)
        elif len(self.notes) < _MAX_NOTES:
            self.notes.append(f"Left out {entry.name[:200]!r}, which is not an ordinary file.")

    def make_links(self) -> None:
        for path, target in self._links:
            path.symlink_to(target)

    def _write_file(self, path: Path, content: IO[bytes], entry: Entry) -> None:
        chunk = content.read(_CHUNK_BYTES)
        if path.name.startswith("._") and chunk.startswith(_APPLE_DOUBLE):
            if (note := "Left out the ._ files that macOS added to the archive.") not in self.notes:
                self.notes.append(note)
            return
        with path.open("wb") as file:
            while chunk:
                file.write(chunk)
                chunk = content.read(_CHUNK_BYTES)
        path.chmod((entry.mode & 0o777 or 0o644) | 0o600)
        if entry.modified:
            with suppress(OverflowError, ValueError):
                os.utime(path, (entry.modified, entry.modified))

    def _path(self, name: str) -> Path:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts or (parts and name.startswith("/")):
            raise BadArchive(f"The archive's {name[:200]!r} is outside its folder. {_FORM}")
        if len(parts) > _MAX_DEPTH:
            raise BadArchive(f"The archive's {name[:200]!r} is more than {_MAX_DEPTH} folders deep. Shorten its path.")
        return self._root.joinpath(*parts)

    def _count(self, size: int) -> None:
        self._bytes += max(size, _ENTRY_BYTES)
        if 0 < self._max_bytes < self._bytes:
            raise BadArchive(
                f"The archive unpacks to more than the app's limit of {size_text(self._max_bytes)} of disk space. "
                "Make it smaller, or ask the platform's operator to raise SHIPONCE_APP_DISK_BYTES."
            )
        _require_room(self._root, size, self._bytes - size)
