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
_MAX_NOTES = 20
# Files that macOS, Windows and KDE add to folders by themselves. They are not unpacked.
_DESKTOP_METADATA = re.compile(
    r"__MACOSX|\.DS_Store|\._.*|Icon\r|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier|\.directory",
    re.IGNORECASE | re.DOTALL,
)
# The id of a zip entry's extra field that holds a version, the CRC of the entry's name, and that name in UTF-8.
_UNICODE_PATH_FIELD = 0x7075
_ZIP_FLAG_ENCRYPTED = 0x1
_ZIP_FLAG_UTF8 = 0x800
_DAMAGED_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RecursionError,
)
# The file system gives these errors for a name that it cannot store, or that clashes with an earlier one.
_BAD_NAME_ERRNOS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class BadArchive(Exception):
    """The archive is at fault. The message says what to change."""


@dataclass(frozen=True)
class Limits:
    """The most that an archive may unpack to: its total size, and its number of files, folders and links."""

    bytes: int = 2 << 30
    entries: int = 200_000


@dataclass(frozen=True)
class _Entry:
    """One member of a zip or tar archive."""

    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "other"]
    size: int
    mode: int
    target: str  # What a link points to.
    open: Callable[[], IO[bytes] | None]


def unpack(
    archive: IO[bytes], into: Path, limits: Limits, is_cancelled: Callable[[], bool] = lambda: False
) -> list[str]:
    """Creates the folder `into` with the archive's files. Returns notes for the deployment's log.

    Desktop metadata such as .DS_Store is left out, and so is any folder that only wraps everything else.
    """
    into.mkdir(parents=True)
    writer = _Writer(into, limits, is_cancelled)
    archive.seek(0)
    is_zip = archive.read(4) in (b"PK\3\4", b"PK\5\6")
    archive.seek(0)
    try:
        for entry in _zip_entries(archive, writer.notes) if is_zip else _tar_entries(archive, writer.notes):
            writer.add(entry)
        writer.finish()
    except (*_DAMAGED_ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno in _BAD_NAME_ERRNOS:
            name = Path(error.filename2 or error.filename).name[:80]
            problem = f"The archive's {name!r} cannot be unpacked: {error.strerror}."
            raise BadArchive(f"{problem} Rename or remove it, and publish again.") from error
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk failed. For damaged data, a decompressor raises an OSError that has no errno.
        problem = "The source is not a zip or tar archive (plain, gzip, bzip2 or xz), or it is damaged."
        raise BadArchive(f"{problem} Pack it again, or publish the folder itself.") from error
    return writer.notes[:_MAX_NOTES]


class _Writer:
    """Writes entries below one folder. It makes symlinks last, so that nothing is ever written through one."""

    def __init__(self, root: Path, limits: Limits, is_cancelled: Callable[[], bool]) -> None:
        self.notes: list[str] = []
        self._root, self._limits, self._is_cancelled = root, limits, is_cancelled
        self._bytes = self._entries = 0
        self._folders = {root}
        self._symlinks: dict[Path, str] = {}
        # For each path that is not ASCII, its name as the archive spelled it before accents were composed.
        self._spellings: dict[Path, str] = {}

    def add(self, entry: _Entry) -> None:
        self._count_against_limits(entries=1, size=entry.size)
        parts = _path_parts(entry.name)
        if not parts or any(_DESKTOP_METADATA.fullmatch(part) for part in parts):
            return
        path = self._root.joinpath(*parts)
        spelling = str(Path(entry.name))
        if entry.kind != "folder" and not spelling.isascii() and self._spellings.setdefault(path, spelling) != spelling:
            raise BadArchive(f"The archive has {spelling[:200]!r} twice, in two Unicode spellings. Remove one.")
        self._make_folder(path.parent, implied=True)
        if entry.kind == "folder":
            self._make_folder(path, implied=False)
        elif entry.kind == "symlink":
            self._symlinks[path] = "/".join(map(_compose_accents, entry.target.split("/")))
        elif entry.kind == "file" and (content := entry.open()):
            self._write(path, content, entry.mode)
        elif entry.kind == "hardlink" and (original := self._root.joinpath(*_path_parts(entry.target))).is_file():
            if original != path:
                self._count_against_limits(size=original.stat().st_size)
                self._write(path, original.open("rb"), entry.mode)
        else:
            self.notes.append(f"Left out {entry.name!r}, which is not an ordinary file.")

    def finish(self) -> None:
        for path, target in self._symlinks.items():
            path.symlink_to(target or ".")
        app_folder = self._remove_wrapping_folders()
        # This comes last, because a link that passes through a wrapping folder leads elsewhere once that is gone.
        self._remove_links_to_outside([path.relative_to(app_folder) for path in self._symlinks])

    def _remove_wrapping_folders(self) -> Path:
        """If everything is inside one folder, as in my-app/index.html, makes that the root. Returns its former path."""
        app_folder = self._root
        while True:
            inside = list(app_folder.iterdir())
            if len(inside) != 1 or inside[0] not in self._folders or inside[0].name.startswith("."):
                break
            app_folder = inside[0]
        if app_folder != self._root:
            moved_aside = app_folder.rename(self._root.with_name(f"{self._root.name}.top"))
            for wrapper in app_folder.relative_to(self._root).parents:
                (self._root / wrapper).rmdir()
            moved_aside.rename(self._root)
        return app_folder

    def _remove_links_to_outside(self, links: list[Path]) -> None:
        root = self._root.resolve()
        # Every link is resolved before any is removed, because one link may lead through another.
        outside = [link for link in links if not Path(os.path.realpath(root / link)).is_relative_to(root)]
        for link in outside:
            (root / link).unlink()
            self.notes.append(f"Left out {str(link)!r}, a link to something outside the source.")

    def _make_folder(self, path: Path, implied: bool) -> None:
        """An implied folder has no entry of its own in the archive, so it has not been counted yet."""
        if path not in self._folders:
            self._make_folder(path.parent, implied=True)
            self._count_against_limits(entries=int(implied))
            path.mkdir(exist_ok=True)
            self._folders.add(path)

    def _write(self, path: Path, content: IO[bytes], mode: int) -> None:
        # The size that the entry declares has been counted, and neither zipfile nor tarfile reads past it.
        with content, path.open("wb") as file:
            file.write(start := content.read(2))
            while chunk := content.read(1 << 20):
                self._stop_if_cancelled()
                file.write(chunk)
        # An archive from Windows has no executable bits, so a file that starts with "#!" is made executable too.
        path.chmod(0o755 if mode & stat.S_IXUSR or start == b"#!" else 0o644)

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


def _path_parts(name: str) -> list[str]:
    """Splits an entry's name at its slashes. Refuses a name that leaves the folder, or is too deep or too long."""
    parts = [_compose_accents(part) for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or (parts and name.startswith("/")):
        raise BadArchive(f"The archive's {name[:200]!r} is outside its folder. Pack it from inside the app's folder.")
    if len(parts) > _MAX_DEPTH or len(os.fsencode(name)) > _MAX_PATH_BYTES:
        limit = f"{_MAX_DEPTH} folders deep or {_MAX_PATH_BYTES} bytes long"
        raise BadArchive(f"The archive's path {name[:200]!r} is more than {limit}. Shorten it.")
    return parts


def _compose_accents(name: str) -> str:
    """macOS stores "é" in a file name as "e" and an accent, while source code refers to it as one character.

    This joins the two, as git does on macOS.
    """
    return unicodedata.normalize("NFC", name) if unicodedata.is_normalized("NFD", name) else name


class _SizeCheckedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile calls this for each header. It would read an extended header (type L, K, x, X or g) of any size."""
        if self.size < 0 or (self.type in b"LKxXg" and self.size > _MAX_HEADER_BYTES):
            raise ValueError("impossible header")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_entries(archive: IO[bytes], notes: list[str]) -> Iterator[_Entry]:
    kinds: dict[bytes, Any] = {tarfile.DIRTYPE: "folder", tarfile.SYMTYPE: "symlink", tarfile.LNKTYPE: "hardlink"}
    with tarfile.open(fileobj=archive, tarinfo=_SizeCheckedTarInfo, encoding="utf-8") as tar:
        for member in tar:
            if re.search("[\udc80-\udcff]", member.name):  # tarfile decodes bytes that are not UTF-8 to these.
                notes.append(_unknown_encoding_note(member.name))
            kind: Any = "file" if member.isreg() else kinds.get(member.type, "other")
            content = partial(tar.extractfile, member)
            yield _Entry(member.name, kind, member.size, member.mode, member.linkname, content)


def _zip_entries(archive: IO[bytes], notes: list[str]) -> Iterator[_Entry]:
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                if member.flag_bits & _ZIP_FLAG_ENCRYPTED:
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
    """Decodes an entry's name.

    macOS and Linux write UTF-8 without setting the flag that says so. Windows may write its own code page.
    """
    if member.flag_bits & _ZIP_FLAG_UTF8:
        return member.filename
    name, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:  # WinRAR and 7-Zip add the name in UTF-8, which zipfile reads only from Python 3.12.
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH_FIELD and field[:5] == struct.pack("<BL", 1, zlib.crc32(name)):
            name = field[5:] or name
    try:
        return name.decode()
    except UnicodeError:
        notes.append(_unknown_encoding_note(member.filename))
        return member.filename


def _unknown_encoding_note(name: str) -> str:
    return f"The archive does not name the encoding of {name!r}. If that name looks wrong, publish the folder itself."
