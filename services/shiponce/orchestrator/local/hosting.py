"""The Hosting of the local back end, which connects its builds, servers, routes and gateway."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path

import structlog

from shiponce.background import BackgroundTasks
from shiponce.orchestrator.disk import Hosting, Job, files
from shiponce.orchestrator.failures import PlatformFailed, ReleaseLost
from shiponce.orchestrator.limits import hierarchy
from shiponce.orchestrator.local import daemons, release_step, web_files
from shiponce.orchestrator.local.build_cache.upkeep import CacheUpkeep
from shiponce.orchestrator.local.builds import Builds
from shiponce.orchestrator.local.confirmation import Confirmation
from shiponce.orchestrator.local.data.restore import Restore
from shiponce.orchestrator.local.data.upkeep import DataUpkeep
from shiponce.orchestrator.local.domains import Domains
from shiponce.orchestrator.local.gateway import Gateway
from shiponce.orchestrator.local.instances import RECIPE_FILE, ServerRecipe
from shiponce.orchestrator.local.kept_files import KeptFiles
from shiponce.orchestrator.local.liveness import Liveness
from shiponce.orchestrator.local.network.mode import open_networks
from shiponce.orchestrator.local.podman import PodmanError
from shiponce.orchestrator.local.preparation import Preparation
from shiponce.orchestrator.local.previews import Previews
from shiponce.orchestrator.local.routes import Routes, port_target, site_target
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.local.servers import Servers
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.v1.data_pb2 import GetDataResponse
from shiponce.v1.deployment_pb2 import HEALTH_STATE_MISSING, HEALTH_STATE_STATIC, AppHealth
from shiponce.v1.domains_pb2 import Domain


@asynccontextmanager
async def open_hosting(settings: OrchestratorSettings) -> AsyncIterator[Hosting]:
    networks = await in_thread(open_networks, settings)
    if warning := await in_thread(hierarchy.prepare, settings.data_dir):
        structlog.get_logger().warning("builds and apps are NOT fully limited", reason=warning)
    sandbox = await in_thread(Sandbox, settings)
    await in_thread(daemons.end_stale, settings.data_dir)
    gateway = await in_thread(Gateway, settings)
    routes = await in_thread(Routes, gateway.folder)
    builds = Builds(settings, sandbox, networks)
    servers = Servers(settings, sandbox, networks, routes, builds, gateway.caddy)
    kept_files = KeptFiles(routes, settings)
    caches = CacheUpkeep(settings)
    preparation = Preparation(settings, sandbox, networks, builds, servers)
    data = DataUpkeep(settings, routes)
    async with AsyncExitStack() as opened:
        opened.push_async_callback(servers.close)
        await servers.open()
        await gateway.ensure_running()
        liveness = Liveness(settings, servers)
        opened.push_async_callback(liveness.close)
        background = await opened.enter_async_context(BackgroundTasks())
        opened.push_async_callback(caches.close)  # It closes first, since the tasks below wait for its threads.
        background.start("keep the gateway running", gateway.keep_running)
        background.start("end replaced gateways", gateway.end_replaced)
        background.start("keep supervisord running", servers.keep_supervisor_running)
        background.start("delete expired hashed files", kept_files.keep_deleting_expired)
        background.start("probe live servers", liveness.keep_probing)
        background.start("drop unused build caches", caches.keep_sweeping)
        background.start("evict build caches", caches.keep_making_room)
        background.start("erase deleted apps' data", data.keep_erasing_expired)
        yield LocalHosting(
            settings, builds, preparation, servers, liveness, gateway, routes, kept_files, caches, data, background
        )


class LocalHosting(Hosting):
    """Builds apps on this machine, and serves them through its gateway."""

    survives_restarts = True
    can_suspend = True
    can_preview = True
    can_serve_domains = True
    can_keep_data = True
    runs_release_step = True

    def __init__(
        self,
        settings: OrchestratorSettings,
        builds: Builds,
        preparation: Preparation,
        servers: Servers,
        liveness: Liveness,
        gateway: Gateway,
        routes: Routes,
        kept_files: KeptFiles,
        caches: CacheUpkeep,
        data: DataUpkeep,
        background: BackgroundTasks,
    ) -> None:
        self._settings, self._builds, self._servers = settings, builds, servers
        self._liveness, self._gateway, self._routes = liveness, gateway, routes
        self._kept_files, self._caches = kept_files, caches
        self._confirmation = Confirmation(gateway, routes)
        self._domains = Domains(settings, gateway, routes)
        self._preparation, self._data = preparation, data
        self._previews = Previews(servers, routes, self._confirmation)
        self._background = background

    async def build(self, job: Job) -> None:
        try:
            await self._builds.build(job)
        except BaseException:
            self._caches.refresh(job.app_folder)
            raise

    def release_turn(self, job: Job) -> AbstractAsyncContextManager[object]:
        # A static site without rules starts nothing, so it does not wait.
        return self._preparation.turn(job) if (job.folder / RECIPE_FILE).exists() else nullcontext()

    async def release_step_seconds(self, job: Job) -> float:
        recipe = await in_thread(_recipe, job.folder)
        return self._settings.release_step_timeout_seconds if recipe and recipe.release and job.runs_release_step else 0

    async def prepare(self, job: Job) -> None:
        recipe = await in_thread(_recipe, job.folder)
        await self._gateway.require_running()
        if recipe:
            await self._preparation.run(job, recipe)
        if not job.is_preview and (note := await in_thread(self._kept_files.before_switch, job)):
            job.say(note)

    async def abandon(self, job: Job) -> None:
        try:
            await self._preparation.undo(job)
            if job.is_preview:
                await self._previews.abandon(job)
            self._caches.refresh(job.app_folder)
        finally:
            await release_step.after_failure(job)

    async def release(self, job: Job) -> str:
        target = await self._switch(job)
        await in_thread(self._routes.end_suspension, job.slug)
        await in_thread(self._kept_files.after_switch, job)
        await self._domains.after_switch(job)
        await self._confirmation.released(job, target)
        self._servers.retire_replaced(job)
        await self._caches.after_switch(job)
        url = self._domains.url_of(job.slug)
        job.say(f"Serving at {url}")
        return url

    async def serve_preview(self, job: Job) -> str:
        await self._confirmation.released(job, await self._switch(job))
        self._servers.retire_replaced(job)
        url = self._domains.url_of(job.slug)
        job.say(f"Serving the preview at {url}")
        return url

    async def _switch(self, job: Job) -> str:
        """Routes the job's slug to its server or site, and returns that target."""
        if await in_thread(_recipe, job.folder):
            return port_target(await self._servers.switch(job))
        target = await in_thread(site_target, job.folder / "site")
        await in_thread(self._routes.serve_site, job.project_id, job.slug, job.folder / "site", job.old_slugs)
        return target

    async def remove_previews(self, job: Job, names: Collection[str]) -> None:
        await self._previews.remove(job, names)

    async def remove(self, job: Job) -> None:
        await self._remove(job, {job.slug, *job.old_slugs, *self._servers.slugs(job.project_id)} - {""})

    async def suspend(self, job: Job) -> None:
        # The routes on disk are read too, because an earlier rename may have failed to remove its old slug.
        old_slugs = (job.old_slugs | await in_thread(self._routes.slugs_of, job.project_id)) - {job.slug}
        await in_thread(self._routes.suspend, job.project_id, job.slug, old_slugs)
        await self._confirmation.suspended(job, old_slugs)
        await self._servers.stop(job, everything=True)
        if self._servers.has_instances(job.project_id):
            job.say("The app gets no new requests, but its server has not stopped yet. Tell the platform's operator.")

    async def erase_app_data(self, job: Job) -> None:
        # `remove` has not been called if the app had no slug, and an earlier removal may have left something.
        await self._remove(job, await in_thread(self._routes.slugs_of, job.project_id))
        if self._servers.has_instances(job.project_id):
            raise PlatformFailed("A server of the app has not stopped, so its output and variables are still stored.")
        await self._data.purge(job)

    async def _remove(self, job: Job, slugs: set[str]) -> None:
        await self._domains.remove_all(job)
        await in_thread(self._routes.drop, job.project_id, slugs)
        await self._confirmation.removed(job, slugs)
        await self._servers.stop(job, everything=True)
        await self._caches.remove(job.app_folder)
        with suppress(PodmanError):  # The app is offline, so the removal succeeds even if its images remain.
            await self._servers.delete_unused(job.app_folder, removed=True)

    async def discard(self, project_id: str, folder: Path) -> None:
        await in_thread(files.delete, folder)
        await self._servers.delete_unused(folder.parent.parent)

    async def output(self, project_id: str, max_lines: int) -> list[str]:
        return await self._servers.output(project_id, max_lines)

    async def app_health(self, project_id: str, slug: str) -> AppHealth:
        if instance := self._servers.live_instance(project_id):
            return await self._liveness.health(instance)
        if await in_thread(self._routes.has_site, project_id, slug):
            return AppHealth(state=HEALTH_STATE_STATIC)
        return AppHealth(state=HEALTH_STATE_MISSING, detail="The platform does not have its release. Publish it again.")

    def failing_tasks(self) -> list[str]:
        return [*self._background.failing(), *self._servers.failing_tasks(), *self._liveness.failing_tasks()]

    async def describe_data(self, project_id: str) -> GetDataResponse:
        return await in_thread(self._data.describe, project_id)

    def export_data(self, project_id: str, deleted: bool) -> AsyncGenerator[bytes, None]:
        return self._data.export(project_id, deleted)

    async def import_data(self, job: Job) -> None:
        await Restore(job, self._settings, self._servers).run()

    async def delete_data(self, job: Job) -> None:
        await self._data.set_aside(job)

    async def set_domains(self, job: Job) -> None:
        await self._domains.set(job)

    async def describe_domains(self, project_id: str, hosts: Collection[str]) -> list[Domain]:
        return await self._domains.describe(project_id, hosts)


def _recipe(artifact: Path) -> ServerRecipe | None:
    """Returns how to run an artifact's server, or None if the artifact is a site that the gateway serves itself."""
    if (artifact / "site").is_dir() and not web_files.has_own_caddy(artifact):
        return None
    try:
        return ServerRecipe.model_validate_json((artifact / RECIPE_FILE).read_bytes())
    except FileNotFoundError:
        raise ReleaseLost from None
