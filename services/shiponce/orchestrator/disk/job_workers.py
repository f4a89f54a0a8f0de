"""Gives one job's work to workers: its whole build, its release step, or only the masking of a program's output."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import structlog

from shiponce.orchestrator.disk import outcomes
from shiponce.orchestrator.disk.fork_server import ForkServer
from shiponce.orchestrator.disk.log import LogWriter
from shiponce.orchestrator.disk.records import AppRecord, JobRecord, JobResult, Request, app_folder
from shiponce.orchestrator.disk.worker import RELEASE_STEP, Worker, worker_of
from shiponce.orchestrator.failures import PlatformFailed
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread


@dataclass(frozen=True)
class WorkOrder:
    """What a worker needs to make its own copy of a job, and what it must do. It holds secrets, and is never stored."""

    request: Request
    record: JobRecord
    app_record: AppRecord
    apps_folder: Path
    settings: OrchestratorSettings
    # The build or the release step, which is called with the worker's Job. Without it, the worker copies a pipe to the
    # log, after `first_output`.
    function: Callable[[Any], Awaitable[None]] | None = None
    first_output: bytes = b""
    is_release_step: bool = False  # A release step keeps to a deadline of its own.


class JobWorkers:
    """Starts and follows the workers of one job."""

    def __init__(self, order: WorkOrder, forks: ForkServer, log: LogWriter) -> None:
        self._order, self._forks, self._log = order, forks, log
        self._app_folder = app_folder(order.apps_folder, order.app_record.project_id)
        self._has_built = False
        self._copier_count = 0
        self.on_idleness: Callable[[bool], None] = lambda _: None  # This is told whether the build is idle.

    async def build(self, build: Callable[[Any], Awaitable[None]]) -> None:
        """Follows the build's worker to its end, after starting it unless an earlier orchestrator did."""
        assert not self._has_built, "A job can detach only one function."
        self._has_built = True
        worker = worker_of(self._app_folder, self._order.record.id)
        if not (result := await self._follow(worker, replace(self._order, function=build))):
            raise PlatformFailed(outcomes.PROCESS_GONE)
        outcomes.raise_if_failed(result)

    async def release_step(self, step: Callable[[Any], Awaitable[None]], may_start: bool) -> JobResult | None:
        """Like `build`, but returns the worker's result, which is None if the worker was lost."""
        worker = worker_of(self._app_folder, self._order.record.id, RELEASE_STEP)
        return await self._follow(
            worker, replace(self._order, function=step, is_release_step=True) if may_start else None
        )

    async def _follow(self, worker: Worker, order: WorkOrder | None) -> JobResult | None:
        def on_change() -> None:
            self._log.wake_readers()
            self.on_idleness(worker.is_idle())

        # The earlier orchestrator may have asked for a worker that has yet to begin, so this must wait first.
        await worker.wait(on_change)
        if order and not worker.was_started():
            await worker.start(self._forks, order)
            await worker.wait(on_change)
        if warnings := worker.warnings():
            structlog.get_logger().warning(
                "a job's worker reported", deployment_id=self._order.request.deployment_id, report=warnings
            )
        if result := worker.result():
            self._log.has_lost_lines |= result.output_was_lost
        return result

    async def start_copier(self, worker: Worker, pipe: int, first_output: bytes = b"") -> None:
        """Starts a worker that copies a pipe to the log, masked, until the pipe has no writer."""
        await worker.start(self._forks, replace(self._order, first_output=first_output), [pipe])

    @asynccontextmanager
    async def copying(self, pipe: int) -> AsyncIterator[asyncio.Future[None]]:
        """Copies a pipe to the log during the block. Gives a future that is done when the copying has ended."""
        self._copier_count += 1
        worker = worker_of(self._app_folder, self._order.record.id, str(self._copier_count))

        async def follow() -> None:
            await worker.wait(self._log.wake_readers)
            if not (result := worker.result()) or result.failure_kind:
                raise PlatformFailed(outcomes.PROCESS_GONE)

        following = None
        try:
            await self.start_copier(worker, pipe)
            yield (following := asyncio.ensure_future(follow()))
        finally:
            if following:
                following.cancel()
            await in_thread(worker.end)
            self._log.wake_readers()
