"""The orchestrator's work on build caches. None of it delays a switch, and none of it can fail a deployment."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from shiponce import disk_space
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.local.build_cache.store import AppCache, Stopped
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.tasks import RetriedTasks
from shiponce.orchestrator.threads import in_thread

log = structlog.get_logger()

_UNUSED_DAYS = 14
_SWEEP_SECONDS = 3600
_CHECK_SECONDS = 0.25
_PAUSE_WHILE_LOW_SECONDS = 2


class CacheUpkeep:
    """Saves what live builds offer, keeps a spare copy of each part ready, and evicts caches."""

    def __init__(self, settings: OrchestratorSettings) -> None:
        self._apps, self._max_bytes = settings.data_dir.resolve() / "apps", settings.max_build_cache_bytes
        self._tasks = RetriedTasks("update a build cache")
        self._closing = threading.Event()

    async def after_switch(self, job: Job) -> None:
        """This is the only way into the cache, so it holds only the files of builds that went live."""
        try:
            await in_thread(self._cache(job.app_folder).accept, job.folder)
        except OSError as error:
            # What it holds may be just what a publish without the cache was meant to replace.
            log.warning("cannot add to a build cache, so it is dropped", project_id=job.project_id, error=str(error))
            await self.remove(job.app_folder)
        self.refresh(job.app_folder)

    def refresh(self, app_folder: Path) -> None:
        """Starts to bring a cache up to date. Call it also after a failed build, which has used up the spare copies."""
        if self._cache(app_folder).folder.exists() and not self._closing.is_set():
            self._tasks.start(app_folder.name, partial(in_thread, self._refresh, app_folder))

    async def remove(self, app_folder: Path) -> None:
        with suppress(OSError, Stopped):
            await in_thread(self._clear, app_folder)
            await in_thread(files.delete, self._cache(app_folder).folder)

    async def keep_sweeping(self) -> None:
        """Finishes what the last orchestrator left, and drops unused caches. Run this as a background task."""
        while True:
            for used_at, app_folder in await in_thread(self._oldest_first):
                is_unused = used_at < time.time() - _UNUSED_DAYS * 86400
                with suppress(OSError, Stopped):
                    if is_unused:
                        await in_thread(self._clear, app_folder, f"they were not used for {_UNUSED_DAYS} days")
                    else:
                        await in_thread(self._refresh, app_folder)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def keep_making_room(self) -> None:
        """Evicts caches while the disk is nearly full. Run this as a background task."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(FileNotFoundError, Stopped):  # The data folder may have been moved.
                if disk_space.room_in(self._apps).is_low:
                    await in_thread(self._make_room)
                    await asyncio.sleep(_PAUSE_WHILE_LOW_SECONDS if disk_space.room_in(self._apps).is_low else 0)

    async def close(self) -> None:
        """Interrupts the work in progress. The next orchestrator goes on with it."""
        self._closing.set()
        await self._tasks.close()

    def _cache(self, app_folder: Path) -> AppCache:
        return AppCache(app_folder, self._max_bytes, self._closing)

    def _refresh(self, app_folder: Path) -> None:
        cache = self._cache(app_folder)
        with suppress(Stopped):
            try:
                with cache.locked():
                    cache.update()
                    cache.make_spares()
                cache.empty_trash()
            except OSError as error:
                log.warning("cannot update a build cache, so it is dropped", app=app_folder.name, error=str(error))
                with suppress(OSError):
                    self._clear(app_folder)

    def _clear(self, app_folder: Path, reason: str = "") -> None:
        cache = self._cache(app_folder)
        with cache.locked():
            cache.clear(reason)
        cache.empty_trash()

    def _make_room(self) -> None:
        for _, app_folder in self._oldest_first():
            if not disk_space.room_in(self._apps).is_low:
                return
            with suppress(OSError):
                self._clear(app_folder, "the platform's disk was nearly full")

    def _oldest_first(self) -> list[tuple[float, Path]]:
        return sorted((self._cache(each.parent).last_used(), each.parent) for each in self._apps.glob("*/cache"))
