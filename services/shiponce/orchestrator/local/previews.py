"""Removes previews. A preview is routed as a slug is, under its own name, and works in a folder of its own."""

from collections.abc import Collection

from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.local.confirmation import Confirmation
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.local.servers import Servers
from shiponce.orchestrator.local.workspace import preview_folder
from shiponce.orchestrator.threads import in_thread


class Previews:
    """Ends previews. Their artifacts are not touched here, since a release may have been promoted from one."""

    def __init__(self, servers: Servers, routes: Routes, confirmation: Confirmation) -> None:
        self._servers, self._routes, self._confirmation = servers, routes, confirmation

    async def remove(self, job: Job, names: Collection[str]) -> None:
        await in_thread(self._routes.drop, job.project_id, names)
        await self._confirmation.removed(job, set(names))
        await self._servers.stop(job, slugs=names)
        await self._delete_files(job, names)

    async def abandon(self, job: Job) -> None:
        """Deletes what a failed preview had made. Call it once its server has been stopped."""
        if job.slug and job.slug not in job.previews:  # It may have failed because another preview has its name.
            await self._delete_files(job, [job.slug])

    async def _delete_files(self, job: Job, names: Collection[str]) -> None:
        if not self._servers.slugs(job.project_id).isdisjoint(names):
            raise PlatformFailed("A preview is offline, but its server has not stopped. Tell the platform's operator.")
        for name in names:
            await in_thread(files.delete, preview_folder(job.app_folder, name))
