"""Writes markers: files in a site's .shiponce folder that tell site.caddyfile how to serve it. It does blocking I/O.

immutable/<path>   a hard link to each file whose name has a hash of its contents
fallback.html      a link to the page that answers for a missing one
many-pages         if this exists and no page is the fallback, a missing page is a 404 and not the home page

They are inside the site, so a release switches them together with its files. An app cannot supply its own, because its
hidden files are deleted before these are written.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from shiponce.orchestrator.sites import hashed

FOLDER = ".shiponce"


def regular_files(folder: Path) -> Iterator[str]:
    """Yields the paths of a site's files, relative to it. Links and markers are left out."""
    waiting = [""] if folder.is_dir() else []
    while waiting:
        prefix = waiting.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name
                elif entry.is_dir(follow_symlinks=False) and entry.name != FOLDER:
                    waiting.append(f"{prefix}{entry.name}/")


def immutable_marker(site: Path, path: str) -> Path:
    return site / FOLDER / "immutable" / path


def mark_if_hashed(site: Path, path: str) -> bool:
    """Marks a file as one that browsers may cache for a year, if its name has a hash. Returns whether it did."""
    if not hashed.is_hashed(path):
        return False
    marker = immutable_marker(site, path)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.unlink(missing_ok=True)
    marker.hardlink_to(site / path)
    return True


def set_fallback(site: Path, page: Path) -> None:
    (site / FOLDER).mkdir(exist_ok=True)
    (site / FOLDER / "fallback.html").symlink_to(".." / page.relative_to(site))


def set_many_pages(site: Path) -> None:
    (site / FOLDER).mkdir(exist_ok=True)
    (site / FOLDER / "many-pages").touch()
