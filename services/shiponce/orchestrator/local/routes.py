"""The gateway's routes are files, which it reads on every request. All of this blocks, and is repeatable.

owners/<slug>         a symlink whose text is the project's id
sites/<slug>          a symlink to the folder to serve
ports/<slug>/<port>   if there is one, requests go to the newest such port instead
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import structlog

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.failures import PlatformFailed

log = structlog.get_logger()


class Routes:
    def __init__(self, folder: Path) -> None:
        self._owners, self._sites, self._ports = folder / "owners", folder / "sites", folder / "ports"
        for part in (self._owners, self._sites, self._ports):
            part.mkdir(exist_ok=True)

    def serve_site(self, project_id: str, slug: str, site: Path, old_slugs: Iterable[str]) -> None:
        is_new = self._claim(project_id, slug)
        draft = self._sites / f".{slug}"
        try:
            draft.unlink(missing_ok=True)
            draft.symlink_to(os.path.relpath(site, self._sites))  # Relative, so that the data folder can move.
            draft.replace(self._sites / slug)  # The switch.
        except OSError:
            if is_new:
                (self._owners / slug).unlink()
            raise
        try:
            files.sync_folder(self._sites)
            self.drop(project_id, old_slugs)
        except OSError:
            log.exception("a release is live, but tidying its routes failed", slug=slug)

    def drop(self, project_id: str, slugs: Iterable[str]) -> None:
        """Leaves alone any that is another project's."""
        for slug in slugs:
            if self._owner(slug) == project_id:
                files.delete(self._ports / slug)
                files.delete(self._sites / slug)
                files.sync_folder(self._sites)
                (self._owners / slug).unlink()
                files.sync_folder(self._owners)

    def _claim(self, project_id: str, slug: str) -> bool:
        """True if the slug was free."""
        with suppress(FileExistsError):
            (self._owners / slug).symlink_to(project_id)
            files.sync_folder(self._owners)
            return True
        if self._owner(slug) != project_id:
            raise PlatformFailed(f"Another app is being served as {slug}. Choose another slug, or delete that app.")
        return False

    def _owner(self, slug: str) -> str | None:
        try:
            return str((self._owners / slug).readlink())
        except FileNotFoundError:
            return None
