"""The gateway's routes, which are files that it reads on every request. Every method blocks, and is safe to repeat.

owners/<slug>            a symlink whose target is the id of the project that owns the slug
sites/<slug>             a symlink to the folder to serve
sites/<slug>.suspended   an empty file. While it exists, every request gets the page for a suspended app
ports/<slug>/<port>      an empty file. If a slug has any, its requests go to the newest port instead of to its site
kept/<slug>              hashed files of earlier releases, which kept_files.py writes

A preview's name is routed as a slug is. domain_routes.py has the files that lead a custom domain to a slug.

The gateway checks `ports` and then `sites`, and a switch may happen between those two checks. The previous target is
therefore left in place: a server's port file until the server has drained, and a site's link until it is replaced.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.failures import SlugInUse
from shiponce.orchestrator.local import newest_file
from shiponce.orchestrator.local.domain_routes import DomainRoutes

log = structlog.get_logger()

# A target says where a slug's visitors go: "port 20001", "site <time>", "suspended" or "nothing". The gateway reports
# targets in the same form (see the Caddyfile), so that confirmation.py can compare what is on disk with what is served.
NOTHING, SUSPENDED = "nothing", "suspended"


def port_target(port: int) -> str:
    return f"port {port}"


def site_target(site: Path) -> str:
    """Caddy cannot tell where a link leads, so a site is known by the time at which its folder was last changed."""
    return f"site {site.stat().st_mtime_ns}"


class Routes:
    """Decides which folder or port the gateway serves for each slug."""

    def __init__(self, folder: Path) -> None:
        self._owners, self._sites, self._ports = folder / "owners", folder / "sites", folder / "ports"
        self.kept = folder / "kept"
        for part in (self._owners, self._sites, self._ports):
            part.mkdir(exist_ok=True)
        self.domains = DomainRoutes(folder)
        self.domains.forget_slugs_of_others(self.owner)

    def serve_site(self, project_id: str, slug: str, site: Path, old_slugs: Iterable[str]) -> None:
        with self._switching(project_id, slug, old_slugs):
            # A switch that is repeated after a restart creates nothing, so a full disk cannot fail one that is live.
            if (self._sites / slug).resolve() != site.resolve():
                temporary = self._sites / f".{slug}"
                temporary.unlink(missing_ok=True)
                temporary.symlink_to(os.path.relpath(site, self._sites))  # Relative, so that the data folder can move.
                temporary.replace(self._sites / slug)  # This moves the traffic, unless a server is live.
            if ports := self._ports_of(slug):
                files.sync_folder(self._sites)
                for port in ports:
                    # Deleting the last port file moves the traffic from the server to the site.
                    (self._ports / slug / str(port)).unlink(missing_ok=True)

    def serve_port(self, project_id: str, slug: str, port: int, old_slugs: Iterable[str]) -> None:
        with self._switching(project_id, slug, old_slugs):
            if self.live_port(slug) == port:
                return
            (self._ports / slug).mkdir(exist_ok=True)
            newest_file.add(self._ports / slug, str(port))  # This moves the traffic.

    def suspend(self, project_id: str, slug: str, old_slugs: Iterable[str]) -> None:
        with self._switching(project_id, slug, ()):
            self._suspension_marker(slug).touch()  # This moves the traffic.
        try:
            self.drop(project_id, old_slugs)
            # A replaced gateway that is still draining may be of a version that does not know the marker.
            self._delete_targets(slug)
        except OSError:
            log.exception("an app is suspended, but deleting its routes failed", slug=slug)

    def end_suspension(self, slug: str) -> None:
        """Moves the traffic of a suspended slug to the site or port that it has been given since."""
        if self.is_suspended(slug):
            self._suspension_marker(slug).unlink()
            with suppress(OSError):  # The release is live, and must not be reported as failed.
                files.sync_folder(self._sites)

    def is_suspended(self, slug: str) -> bool:
        return self._suspension_marker(slug).exists()

    def _suspension_marker(self, slug: str) -> Path:
        # It has no folder of its own, because a full disk usually has room for an empty file but not for a folder.
        return self._sites / f"{slug}.suspended"

    @contextmanager
    def _switching(self, project_id: str, slug: str, old_slugs: Iterable[str]) -> Iterator[None]:
        """Takes ownership of the slug before the block, and removes the old slugs after it.

        The block's last step must be the one that moves traffic. File errors after that are only logged, because the
        release is live and must not be reported as failed.

        The project's custom domains move to the slug too. A request for one of them may just have been led to an old
        slug, so in that case those are left for `Domains.after_switch` to remove.
        """
        is_new = self._take_ownership(project_id, slug)
        try:
            yield
        except OSError:
            if is_new:
                (self._owners / slug).unlink()
            raise
        try:
            for folder in filter(Path.exists, (self._sites, self._ports, self._ports / slug)):
                files.sync_folder(folder)
            self.domains.lead_to(project_id, slug)
            if not self.domains.has_any(project_id):
                self.drop(project_id, old_slugs)
        except OSError:
            log.exception("a release is live, but cleaning up its routes failed", slug=slug)

    def target(self, slug: str) -> str:
        """Returns where the files on disk send a slug's visitors."""
        if self.is_suspended(slug):
            return SUSPENDED
        if port := self.live_port(slug):
            return port_target(port)
        try:
            return site_target(self._sites / slug)
        except FileNotFoundError:
            return NOTHING

    def has_site(self, project_id: str, slug: str) -> bool:
        return self.owner(slug) == project_id and (self._sites / slug).is_dir()

    def live_port(self, slug: str) -> int | None:
        ports = self._ports_of(slug)
        return ports[-1] if ports and not self.is_suspended(slug) else None

    def forget_port(self, slug: str, port: int) -> None:
        with suppress(FileNotFoundError):
            (self._ports / slug / str(port)).unlink()
            files.sync_folder(self._ports / slug)

    def keep_only_ports(self, recorded: Collection[tuple[str, int]]) -> None:
        """Removes the port routes that have no instance record, because their ports could be given to other apps."""
        for path in list(self._ports.glob("*/*")):
            if (path.parent.name, int(path.name)) not in recorded:
                self.forget_port(path.parent.name, int(path.name))

    def _ports_of(self, slug: str) -> list[int]:
        return [int(name) for name in newest_file.oldest_first(self._ports / slug)]

    def drop(self, project_id: str, slugs: Iterable[str]) -> None:
        """Removes the routes of these slugs, except for any slug that belongs to another project."""
        for slug in slugs:
            if self.owner(slug) == project_id:
                self.domains.forget(project_id, slug)
                self._delete_targets(slug)
                self.end_suspension(slug)
                (self._owners / slug).unlink()
                files.sync_folder(self._owners)

    def _delete_targets(self, slug: str) -> None:
        files.delete(self._sites / slug)
        files.sync_folder(self._sites)
        files.delete(self._ports / slug)
        files.sync_folder(self._ports)
        files.delete(self.kept / slug)

    def slugs_of(self, project_id: str) -> set[str]:
        """Returns every slug that the project owns. It reads the owners of all slugs, so a release must not call it."""
        return {slug for slug in files.names_in(self._owners) if self.owner(slug) == project_id}

    def _take_ownership(self, project_id: str, slug: str) -> bool:
        """Makes the project the slug's owner, or fails if another is. Returns True if the slug had no owner."""
        with suppress(FileExistsError):
            (self._owners / slug).symlink_to(project_id)
            files.sync_folder(self._owners)
            return True
        if self.owner(slug) != project_id:
            raise SlugInUse(slug)
        return False

    def owner(self, slug: str) -> str | None:
        try:
            return str((self._owners / slug).readlink())
        except FileNotFoundError:
            return None
