"""Reports the data folder's free space to the operator, and empties the reserve once a full disk has room again."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

import structlog
from prometheus_client import Gauge

from shiponce import disk_space
from shiponce.orchestrator.disk.records import App
from shiponce.orchestrator.disk.reserve import Reserve
from shiponce.orchestrator.threads import in_thread

log = structlog.get_logger()

_CHECK_SECONDS = 2
# With a label, a gauge has no series until it is set. So a back end with no data folder does not report zero.
FREE = Gauge("shiponce_disk_free", "What is left on the data folder's file system.", ["unit"])


class SpaceMonitor:
    """Watches the file system of one `apps` folder."""

    def __init__(self, root: Path, reserve: Reserve, apps: Mapping[str, App]) -> None:
        self._root, self._reserve, self._apps = root, reserve, apps
        self._was_full = False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.check()

    async def check(self) -> None:
        room = disk_space.room_in(self._root)
        FREE.labels("bytes").set(room.free_bytes)
        FREE.labels("inodes").set(room.free_inodes)
        is_full = room.is_full or not await self._restore_reserve()
        if is_full and not self._was_full:
            log.error("the disk is full, so builds and releases fail", folder=str(self._root), room=str(room))
        elif self._was_full and not is_full:
            log.info("the disk has room again", room=str(room))
        self._was_full = is_full

    async def _restore_reserve(self) -> bool:
        """Allocates the reserve, and moves its records to their own files. Returns False for lack of room."""
        try:
            await in_thread(self._reserve.allocate)
            for app in [app for app in self._apps.values() if app.is_in_reserve]:
                await app.save()
                if app.is_in_reserve:
                    return False
        except OSError as error:
            if not disk_space.is_full_error(error):
                raise
            return False
        return True
