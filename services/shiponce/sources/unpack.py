"""Unpacks a zip or tar archive, within limits, and never outside its folder."""

import errno
import lzma
import os
import re
import stat
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

_MAX_DEPTH = 64
_MAX_PATH_BYTES = 1024
_MAX_HEADER_BYTES = 1 << 20
_LITTER = re.compile(
    r"__MACOSX|\.DS_Store|\._.*|Icon\r|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier|\.directory",
    re.IGNORECASE | re.DOTALL,
)
_UNICODE_PATH = 0x7075  # A zip entry's extra field: a version, the CRC of the entry's name, and that name in UTF-8.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RecursionError)
_CLASHES = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class BadArchive(Exception):
    """The archive is at fault. The message says what to change."""


@dataclass(frozen=True)
class Limits:
    bytes: int = 2 << 30
    entries: int = 200_000


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "other"]
    size: int
    mode: int
    target: str
    open: Callable[[], IO[bytes] | None]


def unpack(archive: IO[bytes], into: Path, limits: Limits, given_up: Callable[[], bool] = lambda: False) -> list[str]:
    """Creates `into` with the archive's files, less any wrapping folder and litter. Returns notes for the log."""
    into.mkdir(parents=True)
    writer = _Writer(into, limits, given_up)
    archive.seek(0)
    is_zip = archive.read(4) in (b"PK\3\4", b"PK\5\6")
    archive.seek(0)
    try:
        for entry in _zip_entries(archive, writer.notes) if is_zip else _tar_entries(archive, writer.notes):
            writer.add(entry)
        writer.finish()
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno in _CLASHES:
            name = Path(error.filename2 or error.filename).name[:80]
            problem = f"The archive's {name!r} cannot be unpacked: {error.strerror}."
            raise BadArchive(f"{problem} Rename or remove it, and publish again.") from error
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk's fault. Decompressors raise OSError with no number.
        problem = "The source is not a zip or tar archive (plain, gzip, bzip2 or xz), or it is damaged."
        raise BadArchive(f"{problem} Pack it again, or publish the folder itself.") from error
    return writer.notes[:20]


class _Writer:
    """Symlinks are made last, so nothing is ever written through one."""

    def __init__(self, root: Path, limits: Limits, given_up: Callable[[], bool]) -> None:
        self.notes: list[str] = []
        self._root, self._limits, self._given_up = root, limits, given_up
        self._bytes = self._entries = 0
        self._folders = {root}
        self._links: dict[Path, str] = {}
        self._spellings: dict[Path, str] = {}

    def add(self, entry: _Entry) -> None:
        self._count(entries=1, size=entry.size)
        parts = _parts(entry.name)
        if not parts or any(_LITTER.fullmatch(part) for part in parts):
            return
        path = self._root.joinpath(*parts)
        spelling = str(Path(entry.name))
        if entry.kind != "folder" and not spelling.isascii() and self._spellings.setdefault(path, spelling) != spelling:
            raise BadArchive(f"The archive has {spelling[:200]!r} twice, in two Unicode spellings. Remove one.")
        self._make_folder(path.parent, implied=True)
        if entry.kind == "folder":
            self._make_folder(path, implied=False)
        elif entry.kind == "symlink":
            self._links[path] = "/".join(map(_composed, entry.target.split("/")))
        elif entry.kind == "file" and (content := entry.open()):
            self._write(path, content, entry.mode)
        elif entry.kind == "hardlink" and (original := self._root.joinpath(*_parts(entry.target))).is_file():
            if original != path:
                self._count(size=original.stat().st_size)
                self._write(path, original.open("rb"), entry.mode)
        else:
            self.notes.append(f"Left out {entry.name!r}, which is not an ordinary file.")

    def finish(self) -> None:
        for path, target in self._links.items():
            path.symlink_to(target or ".")
        top = self._root
        while len(inside := list(top.iterdir())) == 1 and inside[0] in self._folders and inside[0].name[0] != ".":
            top = inside[0]
        if top != self._root:
            aside = top.rename(self._root.with_name(f"{self._root.name}.top"))
            for wrapper in top.relative_to(self._root).parents:
                (self._root / wrapper).rmdir()
            aside.rename(self._root)
        # Only now, since a link that passes through a wrapping folder leads elsewhere once that is gone.
        root = self._root.resolve()
        links = [path.relative_to(top) for path in self._links]
        for link in [link for link in links if not Path(os.path.realpath(root / link)).is_relative_to(root)]:
            (root / link).unlink()
            self.notes.append(f"Left out {str(link)!r}, a link to something outside the source.")

    def _make_folder(self, path: Path, implied: bool) -> None:
        if path not in self._folders:
            self._make_folder(path.parent, implied=True)
            self._count(entries=int(implied))
            path.mkdir(exist_ok=True)
            self._folders.add(path)

    def _write(self, path: Path, content: IO[bytes], mode: int) -> None:
        # Neither library reads past the size that an entry declares, which has been counted.
        with content, path.open("wb") as file:
            file.write(start := content.read(2))
            while chunk := content.read(1 << 20):
                self._count()
                file.write(chunk)
        path.chmod(0o755 if mode & 0o100 or start == b"#!" else 0o644)  # Windows cannot mark a script executable.

    def _count(self, entries: int = 0, size: int = 0) -> None:
        self._entries += entries
        self._bytes += max(0, size)
        advice = "Leave out what the build can make or fetch, such as node_modules, and publish again."
        if self._entries > self._limits.entries:
            raise BadArchive(f"The source has more than {self._limits.entries:,} files and folders. {advice}")
        if self._bytes > self._limits.bytes:
            raise BadArchive(f"The source unpacks to more than {self._limits.bytes:,} bytes. {advice}")
        if self._given_up():
            raise BadArchive("Unpacking was stopped.")


def _parts(name: str) -> list[str]:
    parts = [_composed(part) for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or (parts and name.startswith("/")):
        raise BadArchive(f"The archive's {name[:200]!r} is outside its folder. Pack it from inside the app's folder.")
    if len(parts) > _MAX_DEPTH or len(os.fsencode(name)) > _MAX_PATH_BYTES:
        limit = f"{_MAX_DEPTH} folders deep or {_MAX_PATH_BYTES} bytes long"
        raise BadArchive(f"The archive's path {name[:200]!r} is more than {limit}. Shorten it.")
    return parts


def _composed(name: str) -> str:
    """macOS stores é as two characters, and code and settings spell it as one. git does the same there."""
    return unicodedata.normalize("NFC", name) if unicodedata.is_normalized("NFD", name) else name


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It would read an extended header into memory, whatever its size."""
        if self.size < 0 or (self.type in b"LKxXg" and self.size > _MAX_HEADER_BYTES):
            raise ValueError("impossible header")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_entries(archive: IO[bytes], notes: list[str]) -> Iterator[_Entry]:
    kinds: dict[bytes, Any] = {tarfile.DIRTYPE: "folder", tarfile.SYMTYPE: "symlink", tarfile.LNKTYPE: "hardlink"}
    with tarfile.open(fileobj=archive, tarinfo=_BoundedHeader, encoding="utf-8") as tar:
        for member in tar:
            if re.search("[\udc80-\udcff]", member.name):  # How tarfile keeps bytes that are not UTF-8.
                notes.append(_unknown_encoding(member.name))
            kind: Any = "file" if member.isreg() else kinds.get(member.type, "other")
            content = partial(tar.extractfile, member)
            yield _Entry(member.name, kind, member.size, member.mode, member.linkname, content)


def _zip_entries(archive: IO[bytes], notes: list[str]) -> Iterator[_Entry]:
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                if member.flag_bits & 0x1:
                    raise BadArchive("The zip archive has a password. Pack it without one.")
                name = _zip_name(member, notes).replace("\\", "/")  # PowerShell writes backslashes.
                mode = member.external_attr >> 16
                content = zipped.open(member)
                if stat.S_ISLNK(mode):
                    yield _Entry(name, "symlink", 0, mode, os.fsdecode(content.read(_MAX_PATH_BYTES)), lambda: None)
                else:
                    kind: Any = "folder" if name.endswith("/") else "file"
                    yield _Entry(name, kind, member.file_size, mode, "", partial(zipped.open, member))
                content.close()
    except NotImplementedError as error:
        problem = "The zip archive uses a compression method that is not supported, such as Deflate64."
        raise BadArchive(f"{problem} Pack it as a .tar.gz, or publish the folder itself.") from error


def _zip_name(member: zipfile.ZipInfo, notes: list[str]) -> str:
    """macOS and Linux write UTF-8 without setting the flag that says so. Windows may write its own code page."""
    if member.flag_bits & 0x800:
        return member.filename
    name, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:  # WinRAR and 7-Zip add the name in UTF-8, which zipfile reads only from Python 3.12.
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BL", 1, zlib.crc32(name)):
            name = field[5:] or name
    try:
        return name.decode()
    except UnicodeError:
        notes.append(_unknown_encoding(member.filename))
        return member.filename


def _unknown_encoding(name: str) -> str:
    return f"The archive does not name the encoding of {name!r}. If that name looks wrong, publish the folder itself."
