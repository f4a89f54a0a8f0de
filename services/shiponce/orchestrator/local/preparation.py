"""The part of a server's release that comes before the switch: its folders, its release step, and its start."""

from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.failures import ReleaseLost, Unhealthy
from shiponce.orchestrator.local import web_files
from shiponce.orchestrator.local.builds import Builds
from shiponce.orchestrator.local.data.folder import DataFolder
from shiponce.orchestrator.local.instances import ServerRecipe
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.release_step import ReleaseStep
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.local.servers import Servers
from shiponce.orchestrator.local.workspace import Workspace
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread


class Preparation:
    """Brings up the servers of releases and previews. After a restart, `run` goes on from what it had done."""

    def __init__(
        self, settings: OrchestratorSettings, sandbox: Sandbox, networks: Networks, builds: Builds, servers: Servers
    ) -> None:
        self._settings, self._sandbox, self._networks = settings, sandbox, networks
        self._builds, self._servers = builds, servers
        self._waiting: set[str] = set()  # The ids of the jobs that wait for their release step, or for an export.

    def turn(self, job: Job) -> AbstractAsyncContextManager[None]:
        return self._servers.start_turn(job, is_waiting=lambda: job.id in self._waiting)

    async def run(self, job: Job, recipe: ServerRecipe) -> None:
        is_site = await in_thread(web_files.has_own_caddy, job.folder)
        if not (recipe.is_container or is_site) and not await in_thread(self._builds.has_files, job):
            raise ReleaseLost
        await self._servers.restore_programs(recipe)
        if is_site:
            return await self._servers.start(job, recipe)
        try:
            await self._start_app(job, Workspace.of_job(job, recipe))
        except Unhealthy:
            # Asking podman takes time, so it is asked only when a container has failed.
            if recipe.is_container and await self._builds.has_lost_image(job, recipe.is_preview_image):
                raise ReleaseLost from None
            raise

    async def _start_app(self, job: Job, workspace: Workspace) -> None:
        recipe = workspace.recipe
        for line in await in_thread(workspace.create, job):
            job.say(line)
        self._waiting.add(job.id)
        try:
            if recipe.release and job.runs_release_step:
                await ReleaseStep(self._settings, self._sandbox, self._networks, workspace).run(job)
            elif recipe.release:
                job.say("The release step is not run. It runs only for a publish, a promote or a preview.")
            # An export would pause the new server, which could then miss its deadline through no fault of its own.
            async with workspace.data.locked("busy") if recipe.data else nullcontext():
                self._waiting.discard(job.id)
                await self._servers.start(job, recipe)
        finally:
            self._waiting.discard(job.id)

    async def undo(self, job: Job) -> None:
        await self._servers.stop(job)
        # The failed release may have been a container with another user, to whom the data was given.
        if not job.is_preview and (live := self._servers.live_instance(job.project_id)) and live.recipe.data:
            with suppress(FileNotFoundError):
                await in_thread(
                    DataFolder.inside(job.app_folder).give_to, live.recipe.data_owner, live.recipe.is_container
                )
