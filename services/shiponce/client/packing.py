"""Turns a folder into a .tar.gz whose bytes depend only on the names, contents and executable bits of its files."""

import gzip
import os
import re
import stat
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from shiponce.client import needed_files
from shiponce.client.errors import BadSource
from shiponce.client.gitignore import IgnoreRules, inherited_rules

MAX_FILES = 500_000
# The first bytes of a gzip, zip, bzip2 and xz file.
_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"PK", b"BZh", b"\xfd7zXZ")
# The service does not unpack these, so a folder that has nothing else is packed as an empty one. The service has the
# same pattern in sources/tree.py, which the SDK cannot import.
DESKTOP_METADATA = re.compile(
    r"__MACOSX|\.DS_Store|\._.*|Icon\r|Thumbs\.db|desktop\.ini|.*:Zone\.Identifier|\.directory",
    re.IGNORECASE | re.DOTALL,
)


def open_archive(path: Path, warn: Callable[[str], object] | None = None) -> IO[bytes]:
    """Opens the archive at `path`. If `path` is a folder, packs it into a temporary archive and returns that.

    `warn` is told of each ignored file that the folder's pages need.
    """
    try:
        if path.is_dir():
            return _pack_to_temporary_file(path, warn)
        if stat.S_ISREG(path.stat().st_mode) and _looks_like_archive(path):
            return path.open("rb")
        raise BadSource(f"{path} is not a folder, a .tar.gz or a .zip. To publish one file, name the folder it is in.")
    except FileNotFoundError as error:
        raise BadSource(f"{error.filename or path} does not exist. Check the path.") from error
    except OSError as error:
        if error.filename:
            advice = "Make it readable, or list it in .gitignore."
            raise BadSource(f"Cannot read {error.filename}: {error.strerror}. {advice}") from error
        advice = f"Check that no file is being written, and that {tempfile.gettempdir()} has room."
        raise BadSource(f"Cannot pack {path}: {error.strerror or error}. {advice}") from error


def _looks_like_archive(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(262)
    is_plain_tar = head[257:] == b"ustar"
    return is_plain_tar or head.startswith(_COMPRESSED_SIGNATURES)


def _pack_to_temporary_file(folder: Path, warn: Callable[[str], object] | None) -> IO[bytes]:
    archive = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    try:
        pack(folder, archive, warn)
    except BaseException:
        archive.close()
        raise
    archive.seek(0)
    return archive


def pack(folder: Path, into: IO[bytes], warn: Callable[[str], object] | None = None) -> None:
    names = list_paths(folder)
    if all(name.endswith("/") for name in names):
        raise BadSource(f"{folder} has no files to publish: it is empty, or .gitignore leaves all of them out.")
    if warn:
        for warning in needed_files.warnings_for(folder, names):
            warn(warning)
    with (
        gzip.GzipFile(filename="", fileobj=into, mode="wb", compresslevel=4, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar,
    ):
        for name in names:
            # A new TarInfo has no modification time and no owner, so neither can change the archive's digest.
            path, member = folder / name, tarfile.TarInfo(name)
            if name.endswith("/"):
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(member)
                continue
            if path.is_symlink():
                member.type, member.linkname, member.mode = tarfile.SYMTYPE, os.readlink(path), 0o777  # noqa: PTH115
                tar.addfile(member)
                continue
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                member.size, member.mode = status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                tar.addfile(member, file)


def list_files(folder: Path) -> list[str]:
    """Lists the files and links that git would add. Like git, it skips empty folders, sockets and pipes."""
    return [name for name in list_paths(folder) if not name.endswith("/")]


def list_paths(folder: Path) -> list[str]:
    """Lists what `list_files` does, and each empty folder that is not ignored, with a final "/".

    A folder that has only ignored files, such as a tool's cache, is not empty and is left out. The other folders need
    no entry, since the paths inside them imply them.
    """
    names: list[str] = []
    repository_prefix, inherited = inherited_rules(folder)
    folders_to_scan: list[tuple[str, IgnoreRules]] = [("", inherited)]
    while folders_to_scan:
        prefix, rules = folders_to_scan.pop()
        rules = rules.extended_by(folder / prefix, repository_prefix + prefix)
        is_empty = True
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or rules.is_ignored(repository_prefix + name, is_folder):
                    is_empty = False
                    continue
                is_empty = is_empty and bool(DESKTOP_METADATA.fullmatch(entry.name))
                if is_folder:
                    folders_to_scan.append((f"{name}/", rules))
                elif entry.is_symlink() or entry.is_file():
                    names.append(name)
        if prefix and is_empty:
            names.append(prefix)
        if len(names) > MAX_FILES:
            raise BadSource(f"{folder} has more than {MAX_FILES:,} files. Add generated files to .gitignore.")
    return sorted(_without_empty_folders_beside_the_app(names), key=os.fsencode)


def _without_empty_folders_beside_the_app(names: list[str]) -> list[str]:
    """If one folder holds all the files, the service takes it for the app, unless an empty one is beside it."""
    files = [name.split("/") for name in names if not name.endswith("/")]
    folders = [parts[:-1] for parts in files if not any(DESKTOP_METADATA.fullmatch(part) for part in parts)]
    shared_parts = os.path.commonprefix(folders)  # noqa: RUF071 (These are lists, so it compares whole names.)
    app_folder = "".join(f"{part}/" for part in shared_parts)
    return [name for name in names if not name.endswith("/") or name.startswith(app_folder)]
