"""Keeps one app from taking a custom domain at which another app is served.

Publish's database normally gives each host one owner. As with slugs, it can be behind after a restore.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from shiponce.orchestrator.disk.records import App
from shiponce.orchestrator.failures import DomainInUse


class DomainOwners:
    """Says whether a host belongs to another app. An answer stays true until the caller's next `await`."""

    def __init__(self, apps: Mapping[str, App]) -> None:
        self._apps = apps
        # The hosts that running jobs are setting, by project id. An app's record has them only afterwards.
        self._switching: dict[str, Collection[str]] = {}

    def require_free(self, hosts: Collection[str], app: App) -> None:
        added = set(hosts) - set(app.record.domains)
        for owned in (*self._switching.values(), *(other.record.domains for other in self._apps.values())):
            if taken := added.intersection(owned):
                raise DomainInUse(min(taken))

    @contextmanager
    def switching_to(self, hosts: Collection[str], app: App) -> Iterator[None]:
        """Reserves the hosts for the app during the block, which must record them if the job succeeds."""
        self._switching[app.record.project_id] = hosts
        try:
            yield
        finally:
            del self._switching[app.record.project_id]
