"""Starts builds, and deletes the builds that no artifact or instance needs any more.

A server's files and image are stored outside its artifact's folder, because retention may delete that folder while
the server is still finishing requests.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.disk.worker import workers_of
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.local.builder import Builder, folder_of
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.network.policy import Networks
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread

_SET_ASIDE = "old-build-"  # In an app's folder, this starts the name of a build that is waiting to be deleted.


class Builds:
    """Runs builds and cleans up after them. While an app is being built, none of its builds is taken for unused."""

    def __init__(self, settings: OrchestratorSettings, sandbox: Sandbox, networks: Networks) -> None:
        self._settings, self._builder = settings, Builder(settings, sandbox, networks)
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._deleting: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._building: set[Path] = set()  # The folders of the apps that are being built.

    async def build(self, job: Job) -> None:
        if job.source.reference:
            raise BuildFailed("This platform builds uploaded sources, not references. Publish a folder or an archive.")
        async with self._locks[job.app_folder]:  # This waits for a cleanup that is in progress.
            self._building.add(job.app_folder)
        try:
            await job.run_detached(self._builder.build)
        finally:
            self._building.discard(job.app_folder)

    def has_files(self, job: Job) -> bool:
        """Whether the files of a process app's build are still there. This method blocks."""
        return (folder_of(job.app_folder, job.artifact) / "app").is_dir()

    async def has_lost_image(self, job: Job, is_preview_image: bool) -> bool:
        async with self._locks[job.app_folder]:
            return await in_thread(Images(job.app_folder, self._settings, is_preview_image).lacks, job.artifact)

    async def delete_unused(self, app_folder: Path, running: Callable[[], set[str]], removed: bool = False) -> None:
        """Deletes an app's unused builds. It does nothing during a build, and leaves them for the next call.

        `running` returns the artifacts that have an instance. If the app was `removed`, only those are kept.
        """
        async with self._locks[app_folder]:
            # A worker may be running that this orchestrator has not begun to follow, or has yet to end.
            if app_folder not in self._building and not any(each.is_running() for each in workers_of(app_folder)):
                await in_thread(self._set_aside_unused, app_folder, running(), removed)
        # Deleting a node_modules can take many seconds, so it is done without the lock that the next build needs.
        async with self._deleting[app_folder]:
            for name in await in_thread(files.names_in, app_folder):
                if name.startswith(_SET_ASIDE):
                    await in_thread(files.delete, app_folder / name)

    def _set_aside_unused(self, app_folder: Path, running: set[str], removed: bool) -> None:
        built = set(files.names_in(app_folder / "builds"))
        kept = built & (running if removed else {*running, *files.names_in(app_folder / "artifacts")})
        for of_previews in (False, True):
            images = Images(app_folder, self._settings, of_previews)
            if images.folder.exists() and (removed or built != kept):
                if kept:
                    images.keep_only(kept)
                elif removed or not images.is_only_a_cache():
                    images.delete()
        for artifact in built - kept:
            try:
                folder_of(app_folder, artifact).rename(app_folder / f"{_SET_ASIDE}{artifact}")
            except OSError:  # On a full disk, even a rename can fail.
                files.delete(folder_of(app_folder, artifact))
