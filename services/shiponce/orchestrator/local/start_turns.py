"""Lets only a few servers start at once, so that each has enough CPU to become healthy within its deadline."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from shiponce.orchestrator.disk.processes import are_all_asleep, cpu_seconds
from shiponce.orchestrator.local.podman import Podman
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.turns import Turn, Turns

_MAX_EXTRA_SERVERS = 32  # How many more than the limit may be starting, while some of them count less or not at all.
_CHECK_SECONDS = 1
_IDLE_CPU_SECONDS = 0.05  # A server that uses less than this between two checks is waiting for something else.


class StartTurns:
    """The turns that new releases share with the servers that are started again after a reboot.

    A server that never becomes healthy must not hold up the others until its deadline. So one that uses no CPU does
    not count, and one that is still busy after a quarter of its deadline counts half. A release step may run for many
    minutes, so it does not count either.
    """

    def __init__(self, settings: OrchestratorSettings) -> None:
        self.limit = settings.max_releases or _cpu_count()
        self._turns = Turns(self.limit, _MAX_EXTRA_SERVERS)
        self._slow_seconds = settings.health_timeout_seconds / 4

    @asynccontextmanager
    async def take(
        self,
        instance_folder: Callable[[], Path | None],
        on_wait: Callable[[], None] = lambda: None,
        is_running: bool = False,
        tenant: str = "",
        is_waiting: Callable[[], bool] = lambda: False,
    ) -> AsyncIterator[None]:
        """As `Turns.take`. `instance_folder` returns the folder of the server's instance, or None until it has one.

        `is_waiting` returns whether the server cannot start yet, as during its release step.
        """
        async with self._turns.take(on_wait, is_running, tenant) as turn:
            weighing = asyncio.create_task(
                self._weigh(turn, instance_folder, is_waiting), name="measure a starting server"
            )
            try:
                yield
            finally:
                weighing.cancel()

    async def _weigh(
        self, turn: Turn, instance_folder: Callable[[], Path | None], is_waiting: Callable[[], bool]
    ) -> None:
        slow_at, before = time.monotonic() + self._slow_seconds, None
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if is_waiting():
                turn.set_weight(0)
                slow_at = time.monotonic() + self._slow_seconds
                continue
            folder = instance_folder()
            used = await in_thread(_cpu_seconds_if_asleep, folder) if folder else None
            if used is not None and before is not None and abs(used - before) < _IDLE_CPU_SECONDS:
                turn.set_weight(0)
            else:
                turn.set_weight(1 if time.monotonic() < slow_at else 0.5)
            before = used


def _cpu_count() -> int:
    """Returns the number of CPUs that this process may use. macOS has no affinity, so there it is all of them."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def _cpu_seconds_if_asleep(folder: Path) -> float | None:
    """Returns the CPU time that an instance has used, or None if it has not started or is ready to run right now."""
    found: set[psutil.Process] = set()
    for pid_file in (folder / "pid", Podman(folder.name).pid_file):
        with suppress(OSError, ValueError, psutil.Error):
            first = psutil.Process(int(pid_file.read_text()))
            found.update([first, *first.children(recursive=True)])
    return cpu_seconds(found) if found and are_all_asleep(found) else None
