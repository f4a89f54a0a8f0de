"""Unpacks a zip or tar archive, within limits, and never outside its folder."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from shiponce.sources.archives import BadArchive, damage_as_bad_archive
from shiponce.sources.tree import Limits, Tree, bad_name

__all__ = ["BadArchive", "Limits", "unpack"]

_MAX_NOTES = 20
# The file system gives these errors for a name that it cannot store, or that clashes with an earlier one.
_BAD_NAME_ERRNOS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


def unpack(
    archive: IO[bytes], into: Path, limits: Limits, is_cancelled: Callable[[], bool] = lambda: False
) -> list[str]:
    """Creates the folder `into` with the archive's files. Returns notes for the deployment's log.

    Desktop metadata such as .DS_Store is left out, and so is any folder that only wraps everything else.
    """
    into.mkdir(parents=True)
    tree = Tree(_Folder(into), limits, is_cancelled)
    try:
        with damage_as_bad_archive():
            tree.read(archive)
            for path, target in tree.symlinks.items():
                (into / path).symlink_to(target)
            app_folder = Path(tree.app_folder())
            _remove_wrapping_folders(into, app_folder)
            # This comes last, because a link that passes through a wrapping folder leads elsewhere once that is gone.
            links = [Path(path).relative_to(app_folder) for path in tree.symlinks]
            notes = tree.notes + _remove_links_to_outside(into, links)
    except OSError as error:
        if error.errno not in _BAD_NAME_ERRNOS:
            raise
        raise bad_name(os.fspath(error.filename2 or error.filename), str(error.strerror)) from error
    return notes[:_MAX_NOTES]


class _Folder:
    """Writes a tree's folders and files to the disk."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def make_folder(self, path: str) -> None:
        (self._root / path).mkdir(exist_ok=True)

    def write_file(self, path: str, chunks: Iterator[bytes], executable: bool) -> None:
        with (self._root / path).open("wb") as file:
            file.writelines(chunks)
        self._set_mode(path, executable)

    def copy_file(self, original: str, path: str, executable: bool) -> None:
        shutil.copyfile(self._root / original, self._root / path)
        self._set_mode(path, executable)

    def _set_mode(self, path: str, executable: bool) -> None:
        (self._root / path).chmod(0o755 if executable else 0o644)


def _remove_wrapping_folders(root: Path, app_folder: Path) -> None:
    """Makes `app_folder`, which is relative to the root, the root."""
    if app_folder.parts:
        moved_aside = (root / app_folder).rename(root.with_name(f"{root.name}.top"))
        for wrapper in app_folder.parents:
            (root / wrapper).rmdir()
        moved_aside.rename(root)


def _remove_links_to_outside(root: Path, links: list[Path]) -> list[str]:
    """Returns a note for each link that it removes."""
    root = root.resolve()
    # Every link is resolved before any is removed, because one link may lead through another.
    outside = [link for link in links if not Path(os.path.realpath(root / link)).is_relative_to(root)]
    for link in outside:
        (root / link).unlink()
    return [f"Left out {str(link)!r}, a link to something outside the source." for link in outside]
