"""Makes the data folder appear at its path in a process app's files, as a symbolic link. It does blocking I/O.

A mount at that path would be unsafe: bubblewrap would create the folders on the way to it, and follow any link that the
app had put there. A link also works where there is no sandbox.
"""

import os
import secrets
import stat
from contextlib import ExitStack, suppress
from pathlib import Path


def ensure(app: Path, path: str, target: Path) -> list[str]:
    """Makes `path`, inside the folder `app`, a link to `target`. Returns a note if something else was in its place.

    The app may be running, so each folder is opened through its parent's descriptor, and no link is followed.
    """
    *parents, name = path.split("/")
    was_replaced = False
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(app, os.O_RDONLY | os.O_DIRECTORY))
        for parent in parents:
            was_replaced |= _set_aside_unless(stat.S_IFDIR, parent, folder)
            with suppress(FileExistsError):
                os.mkdir(parent, dir_fd=folder)
            folder = os.open(parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        was_replaced |= _set_aside_unless(stat.S_IFLNK, name, folder)
        if not _leads_to(name, folder, target):
            os.symlink(target, temporary := f".link-{secrets.token_hex(8)}", dir_fd=folder)
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    if not was_replaced:
        return []
    return [
        f"The app or its release step replaced {path}, which is a link to the data folder. What it wrote there is not "
        f"kept. Have it change only what is inside {path}."
    ]


def _leads_to(name: str, folder: int, target: Path) -> bool:
    try:
        return os.readlink(name, dir_fd=folder) == str(target)
    except FileNotFoundError:
        return False


def _set_aside_unless(kind: int, name: str, folder: int) -> bool:
    try:
        if stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode) == kind:
            return False
    except FileNotFoundError:
        return False
    os.rename(name, f"{name}.not-kept-{secrets.token_hex(4)}", src_dir_fd=folder, dst_dir_fd=folder)
    return True
