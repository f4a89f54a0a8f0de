"""Describes and exports apps' data, sets it aside when an app is deleted, and erases it once its time is up."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.disk.records import app_folder
from shiponce.orchestrator.local.data.backup import Backups
from shiponce.orchestrator.local.data.folder import DataFolder, size_of
from shiponce.orchestrator.local.routes import Routes
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.rpc.errors import not_found
from shiponce.v1.data_pb2 import GetDataResponse

_LONGEST_SWEEP_SECONDS = 600


class DataUpkeep:
    """The data folders of all apps."""

    def __init__(self, settings: OrchestratorSettings, routes: Routes) -> None:
        self._apps, self._routes = settings.data_dir.resolve() / "apps", routes
        self._retention_seconds = settings.deleted_data_retention_seconds
        self._backups = Backups(settings.stop_seconds)

    def describe(self, project_id: str) -> GetDataResponse:
        """This method blocks."""
        data = self._of(project_id)
        response = GetDataResponse(kept_after_delete_seconds=math.ceil(self._retention_seconds))
        if data.current.exists():
            response.current.size_bytes = size_of(data.current)
        if deleted := data.deleted():
            response.deleted.size_bytes = size_of(deleted.path)
            response.deleted.erase_time.FromSeconds(deleted.erase_time)
        return response

    def export(self, project_id: str, deleted: bool) -> AsyncGenerator[bytes, None]:
        return self._backups.export(self._of(project_id), partial(self._folder_to_export, project_id, deleted))

    def _folder_to_export(self, project_id: str, wants_deleted: bool) -> Path:
        data = self._of(project_id)
        if not wants_deleted and data.current.exists():
            return data.current
        if not (deleted := data.deleted()):
            raise not_found(
                f"No data is kept from a delete of {project_id}. It had none, or that has been erased."
                if wants_deleted
                else f'{project_id} has no data. An app has some once it is published with data = "…" in shiponce.toml.'
            )
        if not wants_deleted and self._routes.slugs_of(project_id):
            raise not_found(f"{project_id} has no data now. To export what its last delete left, add --deleted.")
        return deleted.path

    async def set_aside(self, job: Job) -> None:
        """Keeps a deleted app's data for export only, so that a project which is made again starts empty."""
        data = DataFolder.inside(job.app_folder)
        if await in_thread(data.current.exists):
            async with data.locked("busy"):
                await in_thread(data.set_aside, math.ceil(time.time() + self._retention_seconds))
        elif not job.resumed:
            return
        if deleted := await in_thread(data.deleted):
            until = datetime.fromtimestamp(deleted.erase_time, UTC)
            job.say(
                f"The app's data is deleted with it. Until {until:%Y-%m-%d %H:%M} UTC you can still save it, with "
                f"`shiponce data export {job.project_id} backup.tar.gz --deleted`. A purge erases it at once."
            )

    async def purge(self, job: Job) -> None:
        """It waits for an export's copy, which would otherwise lack whatever was erased before it got there."""
        data = DataFolder.inside(job.app_folder)
        with suppress(FileNotFoundError):
            async with data.locked("busy"):
                await in_thread(files.delete, data.root)

    async def keep_erasing_expired(self) -> None:
        """Run this as a background task."""
        while True:
            for folder in await in_thread(lambda: [path.parent for path in self._apps.glob("*/data")]):
                for path in await in_thread(DataFolder.inside(folder).expired):
                    await self._erase(DataFolder.inside(folder), path)
            await asyncio.sleep(min(max(self._retention_seconds / 4, 1), _LONGEST_SWEEP_SECONDS))

    async def _erase(self, data: DataFolder, path: Path) -> None:
        # An export may still be copying it, or a purge may have erased it. Neither must hold up the other apps.
        with suppress(TimeoutError, FileNotFoundError):
            async with data.locked("busy", seconds=0.1):
                await in_thread(files.delete, path)

    def _of(self, project_id: str) -> DataFolder:
        return DataFolder.inside(app_folder(self._apps, project_id))
