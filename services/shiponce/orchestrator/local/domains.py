"""The addresses at which the gateway serves an app: that of its slug, and its custom domains."""

from collections.abc import Collection

from shiponce.client.connection import split_address
from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.local.gateway import Gateway
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.v1.domains_pb2 import Domain


class Domains:
    """Keeps an app's custom domains pointing at its slug."""

    def __init__(self, settings: OrchestratorSettings, gateway: Gateway, routes: Routes) -> None:
        self._settings, self._gateway, self._routes = settings, gateway, routes

    def url_of(self, slug: str) -> str:
        """The address of a slug, or of a preview's name."""
        if self._settings.app_url:
            return self._settings.app_url.replace("{slug}", slug)
        _, port = split_address(self._settings.gateway_address)
        return f"http://{slug}.{self._settings.app_domain}" + ("" if port == 80 else f":{port}")

    async def set(self, job: Job) -> None:
        raise NotImplementedError

    async def after_switch(self, job: Job) -> None:
        """Is called once a release is live."""

    async def remove_all(self, job: Job) -> None:
        """Is called when the app is removed."""

    async def describe(self, project_id: str, hosts: Collection[str]) -> list[Domain]:
        raise NotImplementedError
