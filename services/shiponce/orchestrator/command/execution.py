"""Runs any command but the build so that it survives the orchestrator, and the next orchestrator can follow it.

A deploy tool that is killed leaves locks and partial releases behind. The command therefore does not depend on its
parent process, and reports through the files that `report.py` describes.
"""

import asyncio
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from shiponce.orchestrator.command.output import CommandOutput
from shiponce.orchestrator.command.report import WRAPPER_SCRIPT, Report, job_id_of
from shiponce.orchestrator.command.settings import SHELL
from shiponce.orchestrator.disk import Job, processes
from shiponce.orchestrator.threads import in_thread

_SIGNAL_EXIT_CODES = range(129, 193)  # A shell reports death by a signal as 128 plus the signal's number.
_LAST_OUTPUT_SECONDS = 2  # How long to wait for remaining output after the command has exited.
GRACE_SECONDS = 10  # How long a command that has passed its deadline gets between SIGTERM and SIGKILL.


class CommandTimedOut(Exception):
    """The command passed its deadline, and all of its processes have been ended."""


class Execution:
    """Starts or follows one command other than a build, and applies its deadline.

    `run` and `follow` return its exit code, or None if that is unknown because the command was killed or the machine
    crashed. Cancelling either of them leaves the command running.
    """

    def __init__(self, command_id: str, job: Job) -> None:
        """The command is followed by `job`, which may be its own job or a later job of the app."""
        self._job_id, self.report = job_id_of(command_id), Report(job.app_folder, command_id)
        self._output, self._say = CommandOutput(command_id, job), job.say

    def has_copier(self) -> bool:
        return self._output.has_copier()

    def was_started(self) -> bool:
        return self.report.pipe.exists()

    def exit_code(self) -> int | None:
        code = self.report.exit_code()
        return None if code in _SIGNAL_EXIT_CODES else code

    async def run(self, line: str, environment: Mapping[str, str], seconds: float) -> int | None:
        await in_thread(self.report.create)
        with self._reading() as reader:
            # The command's end is open for reading too. Without an orchestrator, its writes then wait when the pipe
            # is full, and do not kill it with SIGPIPE.
            with self.report.pipe.open("r+b", buffering=0) as output:
                await self._output.start_copier(reader)
                wrapper = subprocess.Popen(
                    [SHELL, "-c", WRAPPER_SCRIPT, SHELL, line, self.report.folder],
                    env={
                        **environment,
                        "SHIPONCE_URL_FILE": str(self.report.url_file),
                        processes.JOB_ID_VARIABLE: self._job_id,
                    },
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            try:
                return await self._follow(reader, seconds)
            finally:
                with suppress(subprocess.TimeoutExpired):
                    await in_thread(wrapper.wait, 1)

    async def follow(self, seconds: float) -> int | None:
        """Waits for a command that was started earlier, and which may already have ended."""
        with suppress(FileNotFoundError):  # The released version wrote no such file.
            seconds -= time.time() - (self.report.folder / "started").stat().st_mtime
        with self._reading() as reader:
            return await self._follow(reader, seconds)

    async def _follow(self, reader: int, seconds: float) -> int | None:
        in_time = await self._output.wait(reader, seconds, until=lambda: self.report.exit_code() is not None)
        if in_time:
            output_ended = await self._output.wait(reader, _LAST_OUTPUT_SECONDS)
            code = self.exit_code()
        else:
            output_ended = await self._ask_to_stop(reader)
            code = None
        if code is None or not output_ended:
            await in_thread(processes.kill_jobs, {self._job_id})
        if code is None and not await self._output.wait(reader, _LAST_OUTPUT_SECONDS):
            # A process survived the kill, as one under sudo does. It may still be releasing, so the job must wait.
            self._say("Waiting for a process of the command that cannot be killed. The platform's operator can end it.")
            await self._output.wait(reader, float("inf"))
        await self._output.end_copier()
        await in_thread(self.report.free_memory)
        if not in_time:
            raise CommandTimedOut
        return code

    async def _ask_to_stop(self, reader: int) -> bool:
        """Sends SIGTERM and waits for the grace period. Returns whether the command's output has ended."""
        self._say(f"The command has passed its deadline, and has {GRACE_SECONDS} seconds to stop.")
        await in_thread(processes.terminate_jobs, {self._job_id})
        deadline = time.monotonic() + GRACE_SECONDS
        ended = await self._output.wait(reader, GRACE_SECONDS)
        # A command that redirects its output does not hold the pipe open, so its processes are checked as well.
        while time.monotonic() < deadline and await in_thread(processes.is_job_alive, self._job_id):
            await asyncio.sleep(0.05)
        return ended

    @contextmanager
    def _reading(self) -> Iterator[int]:
        reader = os.open(self.report.pipe, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield reader
        finally:
            os.close(reader)
