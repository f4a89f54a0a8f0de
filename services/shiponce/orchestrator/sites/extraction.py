"""Turns a build's output into a folder in which every file is safe to serve. It does blocking I/O."""

import os
import stat
import time
import unicodedata
from pathlib import Path

from shiponce.orchestrator.deletion import delete
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.sites.links import copy_targets, is_private
from shiponce.orchestrator.symlinks import real_path

_MAX_DEPTH = 64
_MAX_NAME_BYTES = 255
_MAX_NOTES = 20


def extract(source: Path, output_name: str, site: Path, built_at: Path | None = None) -> list[str]:
    """Moves the output folder to `site`. Returns notes for the log.

    `built_at` is the source's path as the build's commands saw it, if they ran in a sandbox.
    """
    output = _output_folder(source.resolve(), output_name)
    copy_targets(source.resolve(), output, built_at)
    notes = [] if (output / "index.html").is_file() else ["The site has no index.html, so its front page is a 404."]
    links: dict[Path, Path | None] = {}
    count = _clean(output, links, time.time_ns(), depth=0)
    for link, target in links.items():
        link.unlink(missing_ok=True)
        if target and target.is_relative_to(output):
            # The new link is relative and has no intermediate links, so it still works after the folder is moved.
            link.symlink_to(os.path.relpath(target, link.parent))
        elif len(notes) < _MAX_NOTES:
            reason = "to a hidden file, to a folder above the site, or out of the source" if target else "to nothing"
            notes.append(f"Left out {str(link.relative_to(output))!r}, a link {reason}.")
    if not count:
        raise BuildFailed("The folder to serve is empty. Check the build's output, and `output` in shiponce.toml.")
    output.rename(site)
    return [*notes, f"The site has {count:,} {'file' if count == 1 else 'files'}."]


def _output_folder(source: Path, name: str) -> Path:
    folder = real_path(source / name)
    if folder and not folder.is_relative_to(source):
        raise BuildFailed(f"The output folder {name!r} is a link that leaves the source. Make it a real folder.")
    if not (folder and folder.is_dir()):
        raise BuildFailed(
            f"shiponce.toml says to serve {name!r}, but there is no such folder. Correct `output`, or make "
            "`build` create it."
        )
    return folder


def _clean(folder: Path, links: dict[Path, Path | None], stamp: int, depth: int) -> int:
    """Deletes what must not be served from a folder and those below it, and returns how many files are left.

    It adds to `links` each link that the site should have, with its real target, and sets every file's time to `stamp`.
    """
    if depth > _MAX_DEPTH:
        raise BuildFailed(f"The site has folders more than {_MAX_DEPTH} deep. Flatten it.")
    folder.chmod(0o755)
    count = 0
    for path in list(folder.iterdir()):
        mode = path.lstat().st_mode
        if is_private(path.name):
            delete(path)
            continue
        if stat.S_ISLNK(mode):
            links[path] = real_path(path)
        elif stat.S_ISDIR(mode):
            count += _clean(path, links, stamp, depth + 1)
        elif stat.S_ISREG(mode):
            path.chmod(0o644)
            # The gateway derives a file's ETag from its time and size, and two builds may produce the same of both.
            os.utime(path, ns=(stamp, stamp))
            count += 1
        else:
            path.unlink()
            continue
        # Unicode can encode é as one character or as two. macOS finds the file under either name, so a page written
        # there may use either. A link is added for the other form.
        if path.name.isascii():
            continue
        for form in ("NFC", "NFD"):
            name = unicodedata.normalize(form, path.name)
            if len(os.fsencode(name)) <= _MAX_NAME_BYTES and not os.path.lexists(folder / name):
                links[folder / name] = real_path(path)
    return count
