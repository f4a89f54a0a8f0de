"""The addresses at which the gateway serves an app: that of its slug, and its custom domains."""

import asyncio
from collections.abc import Collection

import httpx2
import structlog

from shiponce.orchestrator import host_name
from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import PlatformFailed, Unhealthy
from shiponce.orchestrator.local import addresses
from shiponce.orchestrator.local.confirmation import Confirmation
from shiponce.orchestrator.local.gateway import Gateway
from shiponce.orchestrator.local.https import certificates
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.v1.domains_pb2 import CERTIFICATE_STATE_NOT_MANAGED, Certificate, Domain

log = structlog.get_logger()

# The gateway looks up a domain's slug, and then that slug's files. This is the time that a request has for both.
_LOOKUP_SECONDS = 1


class Domains:
    """Keeps an app's custom domains pointing at its slug."""

    def __init__(self, settings: OrchestratorSettings, gateway: Gateway, routes: Routes) -> None:
        self._settings, self._gateway, self._routes = settings, gateway, routes
        self._confirmation = Confirmation(gateway, routes)

    def url_of(self, slug: str) -> str:
        """The address of a slug, or of a preview's name."""
        return addresses.of_slug(slug, self._settings, self._gateway.https)

    async def set(self, job: Job) -> None:
        before = await in_thread(self._routes.domains.hosts_of, job.project_id)
        added, removed = sorted({*job.domains} - before), sorted({*before, *job.old_domains} - {*job.domains})
        slug = await in_thread(self._current_slug, job)
        if added:
            await self._require_servable(added, slug)
        await in_thread(self._routes.domains.replace, job.project_id, job.domains, slug)
        try:
            await self._confirmation.domains_served(job, job.domains, slug)
            await self._confirmation.domains_removed(job, removed, slug)
        except PlatformFailed:
            # The app's record keeps its old domains after a failure, so the routes must too.
            await in_thread(self._routes.domains.replace, job.project_id, before, slug)
            raise
        for host in added:
            url = addresses.of_domain(host, self._settings, self._gateway.https)
            job.say(f"Serving at {url}" if slug else f"The app is not live. Once it is, it will be served at {url}")
        for host in removed:
            job.say(f"No longer serving at {host}")

    def _current_slug(self, job: Job) -> str | None:
        return job.slug if job.slug and self._routes.owner(job.slug) == job.project_id else None

    async def _require_servable(self, hosts: list[str], slug: str | None) -> None:
        await self._gateway.require_running()
        own = self._settings.app_domain
        port = await in_thread(self._routes.live_port, slug) if slug else None
        for host in hosts:
            if f".{host}".endswith(f".{own}"):
                raise PlatformFailed(f"{host} is under the platform's own domain, {own}. Choose another host.")
            if port:
                await _require_accepted(f"http://127.0.0.1:{port}", host)

    async def after_switch(self, job: Job) -> None:
        """Finishes the switch of an app that has custom domains, for which `Routes` has left the old slugs in place.

        Call it before the release is confirmed. The release is live, so a file error is reported and not raised.
        """
        domains = self._routes.domains
        if job.is_preview or not await in_thread(domains.has_any, job.project_id):
            return
        try:
            await in_thread(domains.lead_to, job.project_id, job.slug)
            if job.old_slugs:
                await asyncio.sleep(_LOOKUP_SECONDS)
                await in_thread(self._routes.drop, job.project_id, job.old_slugs)
            await self._confirmation.domains_served(job, job.domains, job.slug)
        except (OSError, PlatformFailed):
            log.exception("a release is live, but moving its domains to it failed", slug=job.slug)
            job.say("The app's custom domains may not serve this release. Tell the platform's operator.")

    async def remove_all(self, job: Job) -> None:
        """Is called when the app is removed."""
        slug = await in_thread(self._routes.domains.slug_of, job.project_id)
        hosts = await in_thread(self._routes.domains.hosts_of, job.project_id)
        await in_thread(self._routes.domains.replace, job.project_id, (), None)
        await self._confirmation.domains_removed(job, hosts, slug)

    async def describe(self, project_id: str, hosts: Collection[str]) -> list[Domain]:
        https = self._gateway.https
        if https.acme_email:
            states = await in_thread(certificates.describe, self._gateway.folder, https.acme_directory, hosts)
        else:
            detail = "The platform's operator has not set SHIPONCE_ACME_EMAIL."
            states = dict.fromkeys(hosts, Certificate(state=CERTIFICATE_STATE_NOT_MANAGED, detail=detail))
        return [
            Domain(host=host, certificate=states[host], url=addresses.of_domain(host, self._settings, https))
            for host in hosts
        ]


async def _require_accepted(origin: str, host: str) -> None:
    """Refuses a domain at which the live server would turn every visitor away, as a release does for its slug."""
    async with httpx2.AsyncClient(trust_env=False) as client:
        status, _ = await host_name.get(client, f"{origin}/", host)
        try:
            if status == 400:
                await host_name.require_accepted(client, origin, "/", host)
        except Unhealthy as error:
            raise Unhealthy(f"{error} Keep the names that the list has now. Then add the domain again.") from None
