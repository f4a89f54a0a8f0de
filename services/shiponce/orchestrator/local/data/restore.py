"""Imports an archive in place of an app's data. Each step is a rename, so it can go on from any point after a crash.

The import's own folder shows how far it has come:

new/        the archive's data, until it is moved into place
unpacked    exists once `new` is complete
old/        the data that was replaced, until the app has come up with the new
failure     why the app did not come up. From then on, the old data is being put back
rejected/   the archive's data, once the old is back
done        exists once the import has succeeded, so that a repeat does not undo what the app has written since
"""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shiponce import disk_space
from shiponce.orchestrator.disk import Job, files, outcomes
from shiponce.orchestrator.disk.full_disk import DiskFull
from shiponce.orchestrator.disk.records import JobResult
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed, Unhealthy
from shiponce.orchestrator.local import health, keeper
from shiponce.orchestrator.local.data import archive
from shiponce.orchestrator.local.data.folder import DataFolder, change_owner, size_of, sync_tree
from shiponce.orchestrator.local.instances import Instance
from shiponce.orchestrator.local.servers import Servers
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.sources.archives import BadArchive
from shiponce.sources.store import SourceStore, StoreError

_UNCHANGED = "The app's data is as it was."


class Restore:
    """One import."""

    def __init__(self, job: Job, settings: OrchestratorSettings, servers: Servers) -> None:
        self._job, self._settings, self._servers = job, settings, servers
        self._data = DataFolder.inside(job.app_folder)
        self._work = self._data.root / f"import-{job.id}"
        self._new, self._old, self._rejected = (self._work / name for name in ("new", "old", "rejected"))

    async def run(self) -> None:
        await in_thread(self._data.make_root)
        async with self._data.locked("busy"):
            if not self._has("unpacked"):
                await self._unpack()
            if not (self._has("done") or self._has_failed()):
                await self._try_new_data()
            if self._has_failed():
                await self._put_old_data_back()
            await in_thread(self._delete_replaced_data)
        size = await in_thread(size_of, self._data.current)
        self._job.say(f"Imported the data. Its files have {size:,} bytes.")
        if not self._live_instance_with_data():
            self._job.say("No running release has `data` in its shiponce.toml. The next one that has gets this data.")

    def _has(self, name: str) -> bool:
        return (self._work / name).exists()

    def _has_failed(self) -> bool:
        """A full disk may have kept `failure` from being written."""
        return self._has("failure") or self._has("rejected")

    def _delete_replaced_data(self) -> None:
        """An earlier import's folder may hold data that could not be put back, so only a success deletes it."""
        for folder in [self._old, *(set(self._data.root.glob("import-*")) - {self._work})]:
            files.delete(folder)

    async def _unpack(self) -> None:
        self._job.say("Unpacking the archive")
        await in_thread(files.delete, self._work)
        try:
            await in_thread(self._work.mkdir)
            with tempfile.TemporaryFile(dir=self._work) as file:
                await SourceStore(self._settings.source_store_url).fetch(self._job.source.archive_digest, file)
                folder, notes = await in_thread(archive.read, file, self._work / "all", self._settings.app_disk_bytes)
            await in_thread(self._finish_unpacking, folder)
        except Exception as error:
            await in_thread(files.delete, self._work)
            if isinstance(error, StoreError):
                raise PlatformFailed(f"The archive could not be read: {error}. {_UNCHANGED} Try again.") from error
            if isinstance(error, BadArchive):
                raise BuildFailed(f"{error} {_UNCHANGED}") from error
            raise
        for note in notes:
            self._job.say(note)

    def _finish_unpacking(self, folder: Path) -> None:
        folder.rename(self._new)
        files.delete(self._work / "all")
        change_owner(self._new, self._data.owner())
        sync_tree(self._new)
        files.write_durably(self._work / "unpacked", b"")
        files.sync_folder(self._data.root)

    async def _try_new_data(self) -> None:
        try:
            if self._new.exists():
                if self._live_instance_with_data():
                    self._job.say("Restarting the app with the new data")
                await self._while_stopped(self._move_new_into_place)
            await self._wait_until_healthy()
            await in_thread(files.write_durably, self._work / "done", b"")
        except (Failed, OSError) as error:
            failure = outcomes.of_error(await self._explained(error), "import_data", self._job)
            try:
                await in_thread(files.write_durably, self._work / "failure", failure.model_dump_json().encode())
            except OSError as problem:
                if not disk_space.is_full_error(problem):
                    raise
                await self._put_old_data_back(failure)

    async def _explained(self, error: Exception) -> Exception:
        if isinstance(error, TimeoutError):
            return PlatformFailed("The app could not be stopped. Try again, or tell the platform's operator.")
        if isinstance(error, Unhealthy) and (live := self._live_instance_with_data()):
            self._job.log.append(await in_thread(keeper.recent_output, self._servers.folder(live), 30))
            return Unhealthy(f"The app does not come up with the archive's data. {error}")
        return error

    async def _put_old_data_back(self, failure: JobResult | None = None) -> None:
        """Always raises the import's failure."""
        failure = failure or await in_thread(self._stored_failure)
        # If the app had no data before, there is no `old`. The new data is then in place unless it is in our folder.
        if self._old.exists() or not (self._new.exists() or self._rejected.exists()):
            self._job.say("Putting the earlier data back")
            try:
                await self._while_stopped(self._move_old_into_place)
            except OSError as error:
                raise PlatformFailed(
                    "The import failed, and the earlier data could not be put back. It is kept until an import "
                    "succeeds or the app is deleted, so tell the platform's operator now."
                ) from error
            with suppress(Failed):  # The app may have been failing before the import, too.
                await self._wait_until_healthy()
        if self._job.resumed and self._rejected.exists():
            self._job.say(
                "The orchestrator restarted during this import, so the app may have written to the archive's data. "
                "That is kept, for the platform's operator, until an import succeeds or the app is deleted."
            )
        else:
            await in_thread(self._empty_unused_copies)
        outcomes.raise_if_failed(failure.model_copy(update={"message": f"{_UNCHANGED} {failure.message}"}))

    def _stored_failure(self) -> JobResult:
        if not self._has("failure"):
            return outcomes.of_error(DiskFull(), "import_data", self._job)
        return JobResult.model_validate_json((self._work / "failure").read_bytes())

    def _empty_unused_copies(self) -> None:
        """The folders themselves stay, since they show a repeat that the old data is in place."""
        for folder in (self._new, self._rejected):
            for name in files.names_in(folder):
                files.delete(folder / name)

    def _move_new_into_place(self) -> None:
        if self._data.current.exists():
            self._data.current.rename(self._old)
        self._new.rename(self._data.current)

    def _move_old_into_place(self) -> None:
        if self._data.current.exists():
            self._data.current.rename(self._rejected)
        if self._old.exists():
            self._old.rename(self._data.current)

    async def _while_stopped(self, move: Callable[[], None]) -> None:
        """The keepers stop their apps for this, and start them again afterwards, even if the orchestrator dies."""
        async with self._data.locked("stop"), self._data.locked("running", self._settings.stop_seconds + 60):
            await in_thread(move)
            for folder in (self._work, self._data.root):
                await in_thread(files.sync_folder, folder)
            if live := self._live_instance_with_data():
                await in_thread(keeper.forget_exit, self._servers.folder(live))

    async def _wait_until_healthy(self) -> None:
        while self._job.project_id in self._servers.cold_start.waiting:
            await asyncio.sleep(0.25)
        if live := self._live_instance_with_data():
            await health.wait_until_healthy(live, self._servers.folder(live), self._settings)

    def _live_instance_with_data(self) -> Instance | None:
        live = self._servers.live_instance(self._job.project_id)
        return live if live and live.recipe.data else None
