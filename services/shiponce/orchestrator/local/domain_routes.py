"""The routes of custom domains, which are files beside those of routes.py. Every method blocks, and is safe to repeat.

domains/<host>        a symlink to the folder, in `projects`, of the project that owns the host
projects/<key>/<slug> an empty file. The project's domains serve whatever its newest slug serves

A project has a folder only while it has domains. A slug is named there only while the project owns it, so a domain
never leads to another project that takes the slug later.
"""

import hashlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.failures import DomainInUse
from shiponce.orchestrator.local import newest_file
from shiponce.rpc.route_names import is_preview_name


class DomainRoutes:
    """Decides which slug the gateway serves at each custom domain."""

    def __init__(self, folder: Path) -> None:
        self._domains, self._projects = folder / "domains", folder / "projects"

    def has_any(self, project_id: str) -> bool:
        return self._folder(project_id).exists()

    def hosts_of(self, project_id: str) -> set[str]:
        """It reads every project's hosts, unless this project has none."""
        if not self.has_any(project_id):
            return set()
        return {host for host in files.names_in(self._domains) if self._owner_key(host) == _key(project_id)}

    def belongs_to_another(self, host: str, project_id: str) -> bool:
        return self._owner_key(host) not in (None, _key(project_id))

    def replace(self, project_id: str, hosts: Collection[str], slug: str | None) -> None:
        """Makes these the project's hosts, and leads them to `slug`. If one cannot be added, none is."""
        before = self.hosts_of(project_id)
        try:
            if hosts:
                self._add(project_id, set(hosts) - before, slug)
        except (OSError, DomainInUse):
            self._keep_only(project_id, before)
            raise
        self._keep_only(project_id, hosts)

    def _add(self, project_id: str, hosts: set[str], slug: str | None) -> None:
        self._domains.mkdir(exist_ok=True)
        self._folder(project_id).mkdir(parents=True, exist_ok=True)
        files.sync_folder(self._projects)
        files.sync_folder(self._projects.parent)
        if slug:
            self.lead_to(project_id, slug)
        for host in sorted(hosts):
            try:
                (self._domains / host).symlink_to(Path("..", self._projects.name, _key(project_id)))
            except FileExistsError:
                if self.belongs_to_another(host, project_id):
                    raise DomainInUse(host) from None

    def _keep_only(self, project_id: str, hosts: Collection[str]) -> None:
        if not self.has_any(project_id):
            return
        for host in self.hosts_of(project_id).difference(hosts):
            (self._domains / host).unlink()
        files.sync_folder(self._domains)
        if not hosts:
            files.delete(self._folder(project_id))
            files.sync_folder(self._projects)

    def lead_to(self, project_id: str, slug: str) -> None:
        """Moves the traffic of all the project's domains, if it has any, to a slug that it owns."""
        if self.has_any(project_id) and not is_preview_name(slug) and self.slug_of(project_id) != slug:
            newest_file.add(self._folder(project_id), slug)
            files.sync_folder(self._folder(project_id))

    def slug_of(self, project_id: str) -> str | None:
        return next(reversed(newest_file.oldest_first(self._folder(project_id))), None)

    def forget(self, project_id: str, slug: str) -> None:
        """Call this before the project gives up the slug."""
        with suppress(FileNotFoundError):
            (self._folder(project_id) / slug).unlink()
            files.sync_folder(self._folder(project_id))

    def forget_slugs_of_others(self, owner_of: Callable[[str], str | None]) -> None:
        """A version that knew no domains may have run meanwhile, and given a slug to another project."""
        for path in list(self._projects.glob("*/*")):
            if _key(owner_of(path.name) or "") != path.parent.name:
                path.unlink()

    def _folder(self, project_id: str) -> Path:
        return self._projects / _key(project_id)

    def _owner_key(self, host: str) -> str | None:
        try:
            return (self._domains / host).readlink().name
        except FileNotFoundError:
            return None


def _key(project_id: str) -> str:
    """Two ids may differ only in letter case, which some file systems ignore."""
    return hashlib.sha256(project_id.encode()).hexdigest()[:32]
