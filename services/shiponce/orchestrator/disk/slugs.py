"""Keeps one app from releasing over, or removing, a slug that another app is served under.

Publish's database normally gives each slug one owner. After a restore it can be behind what is really served, so the
orchestrator checks its own records too.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from shiponce.orchestrator.disk.records import App
from shiponce.orchestrator.failures import PlatformFailed, SlugInUse
from shiponce.rpc.route_names import is_preview_name


class SlugOwners:
    """Says whether a slug belongs to another app. An answer stays true until the caller's next `await`."""

    def __init__(self, apps: Mapping[str, App]) -> None:
        self._apps = apps
        # The slugs that releases are moving traffic to, by project id. An app's record has its slug only afterwards.
        self._switching: dict[str, str] = {}

    def belongs_to_another(self, slug: str, app: App) -> bool:
        # If two records name one slug, which the released version allowed, each app may go on using it.
        if not slug or slug in (app.record.slug, self._switching.get(app.record.project_id)):
            return False
        if is_preview_name(slug):  # No app is served under such a name, but a preview may be.
            return True
        return slug in self._switching.values() or any(other.record.slug == slug for other in self._apps.values())

    def require_free(self, slug: str, app: App) -> None:
        if self.belongs_to_another(slug, app):
            raise SlugInUse(slug)

    def require_unused_preview_name(self, name: str) -> None:
        if any(name in app.record.previews or name == app.record.slug for app in self._apps.values()):
            raise PlatformFailed("Another preview has this preview's name. Try again, which gives it a new one.")

    @contextmanager
    def switching_to(self, slug: str, app: App) -> Iterator[None]:
        """Reserves the slug for the app during the block, which must record it if the release succeeds."""
        self._switching[app.record.project_id] = slug
        try:
            yield
        finally:
            del self._switching[app.record.project_id]
