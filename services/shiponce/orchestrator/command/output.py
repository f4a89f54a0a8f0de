"""Gets the output of a command other than the build from its named pipe into the job's log.

A worker, the copier, does the reading and masking. It goes on while no orchestrator runs, so no output is lost then.
"""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from shiponce.orchestrator.command.report import job_id_of
from shiponce.orchestrator.disk import Job
from shiponce.orchestrator.disk.worker import worker_of
from shiponce.orchestrator.threads import in_thread

_CHECK_SECONDS = 0.1


class CommandOutput:
    """The output of one command, as followed by `job`, which may be a later job of the app."""

    def __init__(self, command_id: str, job: Job) -> None:
        self._job, self._copier = job, worker_of(job.app_folder, command_id, "command")
        # Another job's output is never added to this job's log, because its secrets are not known here.
        self._is_own = job_id_of(command_id) == job.id
        self._may_start_copier = self._is_own

    def has_copier(self) -> bool:
        return self._copier.was_started()

    async def start_copier(self, pipe: int, first_output: bytes = b"") -> None:
        """If no copier can start, as on a full disk, the orchestrator copies by itself, since the command must run."""
        if self._may_start_copier:
            try:
                await self._job.workers.start_copier(self._copier, pipe, first_output)
                return
            except OSError as error:
                structlog.get_logger().warning("cannot start a worker to copy a command's output", error=str(error))
                self._may_start_copier = False
        if self._is_own:
            self._job.write(first_output)

    async def end_copier(self) -> None:
        await in_thread(self._copier.end)
        if self._is_own and (result := self._copier.result()):
            self._job.log.has_lost_lines |= result.output_was_lost

    async def wait(self, pipe: int, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Waits until the pipe has no writer and is copied, or until `until` is true. Returns False on a timeout."""
        deadline = time.monotonic() + seconds
        while True:
            if self._copier.is_running():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECK_SECONDS):
                        await self._copier.wait(self._job.log.wake_readers)
            elif not await self._go_on_without_copier(pipe):
                return True
            # The clock is read before `until` is called. Otherwise a command that ended in time, while the orchestrator
            # was frozen between the two, would count as late.
            is_past_deadline = time.monotonic() >= deadline
            if until():
                return True
            if is_past_deadline:
                return False

    async def _go_on_without_copier(self, pipe: int) -> bool:
        """Returns False if the output has ended. Otherwise the copier was killed or never started, so it starts one."""
        try:
            if not (data := os.read(pipe, 4096)):
                return False
        except BlockingIOError:
            data = b""
        await self.start_copier(pipe, data)
        await asyncio.sleep(0 if data else _CHECK_SECONDS)
        return True
