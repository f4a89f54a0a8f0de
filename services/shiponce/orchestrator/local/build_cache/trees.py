"""Lists, copies and moves folders that an app's code has written. Nothing here follows a link, and everything blocks.

A path is a string that is relative to a `base` folder, such as `app/node_modules`.
"""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

# For each path, its mode, inode, change time and size. A program can set a file's other times, but not its change time.
Listing = dict[str, tuple[int, int, int, int]]
_BLOCK_BYTES = 4096


class Changed(Exception):
    """A listed file has been changed or deleted. The argument is its path."""


def is_reachable(base: Path, path: str) -> bool:
    """Whether a path exists, and no folder on the way to it is a link."""
    on_the_way = (base / parent for parent in Path(path).parents[:-1])
    return os.path.lexists(base / path) and not any(map(os.path.islink, on_the_way))


def is_folder(base: Path, path: str) -> bool:
    return is_reachable(base, path) and stat.S_ISDIR((base / path).lstat().st_mode)


def listing(base: Path, roots: Iterable[str], without: Collection[str] = ()) -> Listing:
    """Lists those of the roots that exist, with all that is in them. No process may be changing them meanwhile."""
    found: Listing = {}
    waiting = [(root, (base / root).lstat()) for root in roots if is_reachable(base, root)]
    while waiting:
        path, status = waiting.pop()
        if path in without or stat.S_IFMT(status.st_mode) not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            continue
        found[path] = _version(status)
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(f"{base}/{path}") as entries:
                waiting += [(f"{path}/{entry.name}", entry.stat(follow_symlinks=False)) for entry in entries]
    return found


def _version(status: os.stat_result) -> tuple[int, int, int, int]:
    if stat.S_ISDIR(status.st_mode):
        return stat.S_IFDIR, 0, 0, 0  # A folder stays the same when files are added to it.
    return status.st_mode, status.st_ino, status.st_ctime_ns, status.st_size


def size_of(files: Listing) -> int:
    """Returns the room that a copy needs. It leaves no holes in files, so their full sizes count."""
    return sum((size // _BLOCK_BYTES + 1) * _BLOCK_BYTES for *_, size in files.values())


def copy_listed(base: Path, files: Listing, into: Path, between_files: Callable[[], None]) -> None:
    """Copies the files as they were when they were listed, or raises Changed. Files that are newer are left out.

    The app's server may be running in `base`, so each file is opened through its folder's descriptor. A folder that is
    replaced by a link then leads nowhere.
    """
    folders = {path for path, version in files.items() if stat.S_ISDIR(version[0])}
    parents = {Path(each) for each in {path.rpartition("/")[0] for path in files}}
    to_enter = folders | {str(each) for parent in parents for each in (parent, *parent.parents)}
    missing = set(files)
    into.mkdir()
    for top, subfolders, names, descriptor in os.fwalk(base):
        prefix = f"{top}/"[len(str(base)) + 1 :]
        if prefix:
            (into / prefix).mkdir()
            missing -= folders & {prefix[:-1]}
        for name in [*subfolders, *names]:
            if (path := prefix + name) in files and path not in folders:
                between_files()
                if not _copy_file(name, descriptor, files[path], f"{into}/{path}"):
                    raise Changed(path)
                missing.remove(path)
        subfolders[:] = [name for name in subfolders if prefix + name in to_enter]
    if missing:
        raise Changed(min(missing))


def _copy_file(name: str, folder: int, version: tuple[int, int, int, int], to: str) -> bool:
    """Returns False if the file is not that version, either before or after it is copied."""
    with suppress(FileNotFoundError):
        if _version(status := os.lstat(name, dir_fd=folder)) != version:
            return False
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=folder), to)  # noqa: PTH211
        else:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(name, flags, dir_fd=folder), "rb", 0) as original, open(to, "xb") as copy:  # noqa: PTH123
                if _version(os.fstat(original.fileno())) != version:
                    return False
                shutil.copyfileobj(original, copy, min(status.st_size + 1, 1 << 20))
                os.fchmod(copy.fileno(), status.st_mode & 0o777)
            # Cargo and Python compare times to tell whether their own output is current.
            os.utime(to, ns=(status.st_atime_ns, status.st_mtime_ns))
        return _version(os.lstat(name, dir_fd=folder)) == version
    return False


def move(origin: Path, destination: Path, path: str, replace_files: bool = False) -> None:
    """Moves a path from one base to another, by renaming. It is merged with a folder that is there already.

    It does nothing if the path is missing, or if a link is in the way. A file that is in the way is also left as it is,
    unless `replace_files` is set.
    """
    if not is_reachable(origin, path):
        return
    for parent in map(str, reversed(Path(path).parents[:-1])):
        if not os.path.lexists(destination / parent):
            (destination / parent).mkdir()
        elif not is_folder(destination, parent):
            return
    waiting = [(origin / path, destination / path)]
    while waiting:
        old, new = waiting.pop()
        there = stat.S_IFMT(new.lstat().st_mode) if os.path.lexists(new) else None
        kind = stat.S_IFMT(old.lstat().st_mode)
        if there == kind == stat.S_IFDIR:
            waiting += [(child, new / child.name) for child in old.iterdir()]
        elif not there or (replace_files and there == stat.S_IFREG):
            new.unlink(missing_ok=True)  # A folder cannot be renamed over a file.
            old.rename(new)
