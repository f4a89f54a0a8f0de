"""Reads the entries of a zip or tar archive, as they are stored. tree.py decides what becomes of each."""

import errno
import lzma
import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal

MAX_PATH_BYTES = 1024
_MAX_HEADER_BYTES = 1 << 20
_MAX_PADDING_BYTES = 4 << 20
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


class BadArchive(Exception):
    """The archive is at fault. The message says what to change."""


@dataclass(frozen=True)
class Entry:
    """One member of a zip or tar archive."""

    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "other"]
    size: int
    mode: int
    target: str  # What a link points to.
    open: Callable[[], IO[bytes] | None]
    modified: float = 0  # A Unix time. It is zero in a zip, whose times have no zone.


def read_entries(archive: IO[bytes], notes: list[str], check_end: bool = False) -> Iterator[Entry]:
    """Adds to `notes` what the user should know about the entries' names.

    tarfile takes a missing or damaged header for the archive's end, and stops before gzip's checksum. With `check_end`,
    either counts as damage.
    """
    archive.seek(0)
    is_zip = archive.read(4) in (b"PK\3\4", b"PK\5\6")
    archive.seek(0)
    return _zip_entries(archive, notes) if is_zip else _tar_entries(archive, notes, check_end)


@contextmanager
def damage_as_bad_archive(
    what: str = "source", advice: str = "Pack it again, or publish the folder itself."
) -> Iterator[None]:
    """Wrap it around the reading of entries and of their contents, since damage can show in either."""
    try:
        yield
    except (*_DAMAGED_ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk failed. For damaged data, a decompressor raises an OSError that has no errno.
        problem = f"The {what} is not a zip or tar archive (plain, gzip, bzip2 or xz), or it is damaged."
        raise BadArchive(f"{problem} {advice}") from error


class _SizeCheckedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile calls this for each header. It would read an extended header (type L, K, x, X or g) of any size."""
        if self.size < 0 or (self.type in b"LKxXg" and self.size > _MAX_HEADER_BYTES):
            raise ValueError("impossible header")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_entries(archive: IO[bytes], notes: list[str], check_end: bool) -> Iterator[Entry]:
    kinds: dict[bytes, Any] = {tarfile.DIRTYPE: "folder", tarfile.SYMTYPE: "symlink", tarfile.LNKTYPE: "hardlink"}
    with tarfile.open(fileobj=archive, tarinfo=_SizeCheckedTarInfo, encoding="utf-8") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header in memory.
            if re.search("[\udc80-\udcff]", member.name):  # tarfile decodes bytes that are not UTF-8 to these.
                notes.append(_unknown_encoding_note(member.name))
            kind: Any = "file" if member.isreg() else kinds.get(member.type, "other")
            content = partial(tar.extractfile, member)
            yield Entry(member.name, kind, member.size, member.mode, member.linkname, content, member.mtime)
        # A tar ends with two empty blocks, of which tarfile has read one, and with some padding.
        if check_end and not re.fullmatch(rb"\0{512,}", tar.fileobj.read(_MAX_PADDING_BYTES)):
            raise ValueError("the archive has no proper end")


def _zip_entries(archive: IO[bytes], notes: list[str]) -> Iterator[Entry]:
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                if member.flag_bits & _ZIP_FLAG_ENCRYPTED:
                    raise BadArchive("The zip archive has a password. Pack it without one.")
                name = _zip_name(member, notes).replace("\\", "/")  # PowerShell writes backslashes.
                mode = member.external_attr >> 16
                # Every member is opened here, so that an unsupported compression method raises inside this `try`.
                content = zipped.open(member)
                if stat.S_ISLNK(mode):
                    yield Entry(name, "symlink", 0, mode, os.fsdecode(content.read(MAX_PATH_BYTES)), lambda: None)
                else:
                    kind: Any = "folder" if name.endswith("/") else "file"
                    yield Entry(name, kind, member.file_size, mode, "", partial(zipped.open, member))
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
