"""The gateway's routes are files, which it reads on every request. All of this blocks, and is repeatable.

owners/<slug>         a symlink whose text is the project's id
sites/<slug>          a symlink to the folder to serve
ports/<slug>/<port>   if there is one, requests go to the newest such port instead

A request looks at `ports` and then at `sites`, and may be between two looks at a switch. So what it could still be led
to is left in place: a server's port until it has drained, and a site's link for good.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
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
        with self._switching(project_id, slug, old_slugs):
            draft = self._sites / f".{slug}"
            draft.unlink(missing_ok=True)
            draft.symlink_to(os.path.relpath(site, self._sites))  # Relative, so that the data folder can move.
            draft.replace(self._sites / slug)  # The switch, unless a server was live.
            if ports := self._ports_of(slug):
                files.sync_folder(self._sites)
                for _, port in ports:
                    (self._ports / slug / str(port)).unlink(missing_ok=True)  # The last one is the switch.

    def serve_port(self, project_id: str, slug: str, port: int, old_slugs: Iterable[str]) -> None:
        with self._switching(project_id, slug, old_slugs):
            (self._ports / slug).mkdir(exist_ok=True)
            # The newest, whatever the clock has done and however coarse the file system's times are.
            stamp = max([int(time.time()), *(older + 2 for older, _ in self._ports_of(slug))])
            draft = self._ports / f".{slug}"
            draft.touch()
            os.utime(draft, (stamp, stamp))
            draft.replace(self._ports / slug / str(port))  # The switch.

    @contextmanager
    def _switching(self, project_id: str, slug: str, old_slugs: Iterable[str]) -> Iterator[None]:
        """The block's last step moves the traffic, and nothing after it raises."""
        is_new = self._claim(project_id, slug)
        try:
            yield
        except OSError:
            if is_new:
                (self._owners / slug).unlink()
            raise
        try:
            for folder in filter(Path.exists, (self._sites, self._ports, self._ports / slug)):
                files.sync_folder(folder)
            self.drop(project_id, old_slugs)
        except OSError:
            log.exception("a release is live, but tidying its routes failed", slug=slug)

    def live_port(self, slug: str) -> int | None:
        ports = self._ports_of(slug)
        return ports[-1][1] if ports else None

    def forget_port(self, slug: str, port: int) -> None:
        with suppress(FileNotFoundError):
            (self._ports / slug / str(port)).unlink()
            files.sync_folder(self._ports / slug)

    def keep_only_ports(self, recorded: Collection[tuple[str, int]]) -> None:
        """A port whose instance's record was lost could be given to another app."""
        for path in list(self._ports.glob("*/*")):
            if (path.parent.name, int(path.name)) not in recorded:
                self.forget_port(path.parent.name, int(path.name))

    def _ports_of(self, slug: str) -> list[tuple[int, int]]:
        """Each with its time, the oldest first."""
        found = []
        for name in files.names_in(self._ports / slug):
            with suppress(FileNotFoundError):
                found.append((int((self._ports / slug / name).stat().st_mtime), int(name)))
        return sorted(found)

    def drop(self, project_id: str, slugs: Iterable[str]) -> None:
        """Leaves alone any that is another project's."""
        for slug in slugs:
            if self._owner(slug) == project_id:
                files.delete(self._sites / slug)
                files.sync_folder(self._sites)
                files.delete(self._ports / slug)
                files.sync_folder(self._ports)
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
