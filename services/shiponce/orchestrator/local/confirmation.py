"""Asks the gateway whether a switch has taken effect, so that a deployment succeeds only once visitors see it."""

import asyncio
import time
from collections.abc import Collection

import structlog

from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.local import routes
from shiponce.orchestrator.local.gateway import Gateway, GatewaySilent
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.threads import in_thread
from shiponce.problems import SetupError

log = structlog.get_logger()

_QUIET_SECONDS = 2  # A wait that is shorter than this is not mentioned in the log.
_LONGEST_PAUSE_SECONDS = 2


def _still_serves(slug: str) -> PlatformFailed:
    return PlatformFailed(f"The gateway still serves {slug}. Tell the platform's operator, then try again.")


class Confirmation:
    """Confirms the switches of one gateway. Call its methods after the routes have been written."""

    def __init__(self, gateway: Gateway, all_routes: Routes) -> None:
        self._gateway, self._routes = gateway, all_routes

    async def released(self, job: Job, target: str) -> None:
        """Returns once the gateway sends the job's slug to `target`, and no longer serves the app's old slugs."""
        if await self._served(job, job.slug) != target:
            raise PlatformFailed(
                "The gateway does not serve this release, because something else changed the platform's data folder. "
                "Try again; if it happens again, tell the platform's operator."
            )
        for slug in job.old_slugs:
            # The release is live, so it must not be reported as failed.
            if await self._is_still_served(job, slug):
                job.say(f"The old slug {slug} could not be removed, and is still served. Tell the platform's operator.")

    async def removed(self, job: Job, slugs: set[str]) -> None:
        """Returns once the gateway serves the app under none of these slugs."""
        if not await self._has_gateway():
            return
        for slug in slugs:
            if await self._is_still_served(job, slug):
                raise _still_serves(slug)

    async def suspended(self, job: Job, old_slugs: set[str]) -> None:
        """Returns once the gateway answers the job's slug with the page for a suspended app, and serves no old slug."""
        if await self._has_gateway() and await self._served(job, job.slug) != routes.SUSPENDED:
            raise _still_serves(job.slug)
        await self.removed(job, old_slugs)

    async def domains_served(self, job: Job, hosts: Collection[str], slug: str | None) -> None:
        """Returns once the gateway answers each host as it does the slug. None means that the app has no slug."""
        if not hosts or not await self._has_gateway():
            return
        target = await self._served(job, slug) if slug else routes.NOTHING
        for host in hosts:
            if await self._answer_at(job, host) != target:
                raise PlatformFailed(
                    f"The gateway does not serve the app at {host}, because something else changed the platform's "
                    "data folder. Try again; if it happens again, tell the platform's operator."
                )

    async def domains_removed(self, job: Job, hosts: Collection[str], slug: str | None) -> None:
        """Returns once no host leads to the app's slug. Another app may have taken the host since."""
        if not (hosts and slug) or not await self._has_gateway():
            return
        target = await self._served(job, slug)
        for host in hosts:
            is_served = target != routes.NOTHING and await self._answer_at(job, host) == target
            if is_served and not await in_thread(self._routes.domains.belongs_to_another, host, job.project_id):
                raise _still_serves(host)

    async def _has_gateway(self) -> bool:
        """If no gateway can be started, then nothing is served, and the next one will follow the routes on disk."""
        try:
            await self._gateway.ensure_running()
        except (SetupError, OSError):
            return False
        return True

    async def _is_still_served(self, job: Job, slug: str) -> bool:
        is_served = await self._served(job, slug) != routes.NOTHING
        return is_served and await in_thread(self._routes.owner, slug) in (job.project_id, None)

    async def _served(self, job: Job, slug: str) -> str:
        """Waits until the gateway agrees with the routes on disk about a slug, and returns the slug's target."""
        return await self._answer_at(job, self._gateway.host_of(slug), slug)

    async def _answer_at(self, job: Job, host: str, slug: str | None = None) -> str:
        """Waits until the gateway says where it sends a host's visitors, which must be the target of `slug` if given.

        It has no deadline. The routes are written, so a gateway that comes back will serve them, and reporting a
        failure would then have been wrong.
        """
        tell_at: float | None = time.monotonic() + _QUIET_SECONDS
        pause = 0.02
        while True:
            try:
                answer = await self._gateway.route_of(host)
                if not slug or answer == await in_thread(self._routes.target, slug):
                    return answer
                problem = f"it answers {answer!r}"
            except (GatewaySilent, SetupError, OSError) as error:
                problem = str(error)
            if tell_at and time.monotonic() > tell_at:
                tell_at = None
                log.error("the gateway does not confirm a switch", host=host, problem=problem)
                job.say("Waiting for the gateway to confirm the change. If this lasts, tell the platform's operator.")
            await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE_SECONDS))
