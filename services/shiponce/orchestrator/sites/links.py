"""Copies into a site the targets of its symbolic links, if they are elsewhere in the source. It does blocking I/O.

Only the site's folder is kept after a build, so a link to ../shared/logo.png would otherwise break.
"""

import os
import shutil
from pathlib import Path

from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.symlinks import real_path

MAX_COPIED_BYTES = 1 << 30
MAX_COPIED_ENTRIES = 100_000


def is_private(name: str) -> bool:
    """Returns whether a file or folder with this name is never served."""
    return (name.startswith(".") and name != ".well-known") or name.lower() == "shiponce.toml"


def copy_targets(source: Path, output: Path, built_at: Path | None = None) -> None:
    """Replaces each link that leaves `output`, but not `source`, with a copy of its target. Other links stay.

    Both paths must be resolved. `built_at` is the source's path as the build's commands saw it, such as /app in the
    sandbox. Absolute links that the build made begin with it.
    """
    _Copier(source, output, built_at or source).run()


class _Copier:
    """Copies each target once. Later links to the same target point to that copy, so a cycle of links ends."""

    def __init__(self, source: Path, output: Path, built_at: Path) -> None:
        self._source, self._output, self._built_at = source, output, built_at
        self._copies: dict[Path, Path] = {}  # For each target that has been copied, where its copy is.
        self._bytes = 0

    def run(self) -> None:
        # Each item is a place in the site, and the real file or folder that belongs there, if that exists.
        waiting = [(link, self._target_of(link)) for link in self._links()]
        while waiting:
            place, target = waiting.pop()
            place.unlink(missing_ok=True)
            if target is None:
                # A link to itself is broken too. The caller removes broken links, and names them in the log.
                place.symlink_to(place.name)
            elif target.is_relative_to(self._output) or target in self._copies or not self._is_public(target):
                place.symlink_to(self._copies.get(target, target))
            else:
                waiting += self._copy(target, place)

    def _links(self) -> list[Path]:
        links, folders = [], [self._output]
        while folders:
            folder = folders.pop()
            folder.chmod(0o755)
            with os.scandir(folder) as entries:
                for entry in entries:
                    if is_private(entry.name):
                        continue
                    if entry.is_symlink():
                        links.append(Path(entry.path))
                    elif entry.is_dir():
                        folders.append(Path(entry.path))
        return links

    def _target_of(self, path: Path) -> Path | None:
        """Returns the real file or folder on this host that a path leads to, or None if there is none."""
        if path.is_symlink() and (written := path.readlink()).is_relative_to(self._built_at):
            return real_path(self._source / written.relative_to(self._built_at)) or real_path(path)
        return real_path(path)

    def _is_public(self, target: Path) -> bool:
        """Returns whether a link's target may be copied into the site."""
        # A link to a folder above the site would publish the whole source.
        if not target.is_relative_to(self._source) or self._output.is_relative_to(target):
            return False
        # pnpm and Bun keep every package in a hidden folder of node_modules.
        names = target.relative_to(self._source).parts
        return not any(is_private(name) for name in names if name not in (".pnpm", ".bun"))

    def _copy(self, target: Path, place: Path) -> list[tuple[Path, Path | None]]:
        """Copies a file, or makes a folder and returns what belongs in it."""
        self._copies[target] = place
        self._bytes += target.stat().st_size
        if self._bytes > MAX_COPIED_BYTES or len(self._copies) > MAX_COPIED_ENTRIES:
            raise BuildFailed(
                f"The site's links lead to more than {MAX_COPIED_BYTES >> 30} GiB or {MAX_COPIED_ENTRIES:,} files "
                "outside its folder. Link only to what the site needs."
            )
        if target.is_file():
            shutil.copyfile(target, place)
        elif target.is_dir():
            place.mkdir()
            children = [child for child in target.iterdir() if not is_private(child.name)]
            return [(place / child.name, self._target_of(child)) for child in children]
        return []
