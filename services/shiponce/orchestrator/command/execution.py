"""Runs a release or remove command so that it survives the orchestrator, and the next orchestrator can follow it.

A deploy tool that is killed leaves locks and partial releases behind. The command therefore does not depend on its
parent process, and reports through these files:

<app>/commands/<job id>/output   a named pipe, which has a writer for as long as a process of the command holds it
                        exit     the exit code, written by the shell that waits for the command
                        url      SHIPONCE_URL_FILE, to which the command may write the app's URL
                        started  an empty file, from whose modification time the deadline counts
"""

import asyncio
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shiponce.orchestrator.command.output import CommandOutput
from shiponce.orchestrator.command.settings import SHELL
from shiponce.orchestrator.disk import Job, files, processes
from shiponce.orchestrator.threads import in_thread

# This shell script runs the command in $1, writes its exit code to the file $2, and kills its background processes.
_WRAPPER_SCRIPT = '"$0" -c "$1"; echo $? > "$2"; kill -s KILL 0'
_SIGNAL_EXIT_CODES = range(129, 193)  # A shell reports death by a signal as 128 plus the signal's number.
_LAST_OUTPUT_SECONDS = 2
GRACE_SECONDS = 10


class CommandTimedOut(Exception):
    """The command passed its deadline, and all of its processes have been ended."""


class Execution:
    """One execution of a command.

    `run` and `follow` return its exit code, or None if that is unknown because the command was killed or the machine
    crashed. Cancelling either of them leaves the command running.
    """

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder = folder
        self.url_file = folder / "url"
        self._pipe, self._exit_file = folder / "output", folder / "exit"
        self._start_file = folder / "started"
        self._output, self._say = CommandOutput(folder.name, job), job.say

    def has_copier(self) -> bool:
        return self._output.has_copier()

    def was_started(self) -> bool:
        return self._pipe.exists()

    def exit_code(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            code = int(self._exit_file.read_bytes())
            return None if code in _SIGNAL_EXIT_CODES else code
        return None

    async def run(self, line: str, environment: Mapping[str, str], seconds: float) -> int | None:
        await in_thread(files.delete, self.folder)
        self.folder.mkdir(parents=True)
        self._start_file.touch()
        os.mkfifo(self._pipe, 0o600)
        with self._reading() as reader:
            # The command's end is open for reading too. Without an orchestrator, its writes then wait when the pipe
            # is full, and do not kill it with SIGPIPE.
            with self._pipe.open("r+b", buffering=0) as output:
                await self._output.start_copier(reader)
                wrapper = subprocess.Popen(
                    [SHELL, "-c", _WRAPPER_SCRIPT, SHELL, line, self._exit_file],
                    env={
                        **environment,
                        "SHIPONCE_URL_FILE": str(self.url_file),
                        processes.JOB_ID_VARIABLE: self.folder.name,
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
            seconds -= time.time() - self._start_file.stat().st_mtime
        with self._reading() as reader:
            return await self._follow(reader, seconds)

    async def _follow(self, reader: int, seconds: float) -> int | None:
        in_time = await self._output.wait(reader, seconds, until=self._exit_file.exists)
        if in_time:
            output_ended = await self._output.wait(reader, _LAST_OUTPUT_SECONDS)
            code = self.exit_code()
        else:
            output_ended = await self._ask_to_stop(reader)
            code = None
        if code is None or not output_ended:
            await in_thread(processes.kill_jobs, {self.folder.name})
        if code is None and not await self._output.wait(reader, _LAST_OUTPUT_SECONDS):
            # A process survived the kill, as one under sudo does. It may still be releasing, so the job must wait.
            self._say("Waiting for a process of the command that cannot be killed. The platform's operator can end it.")
            await self._output.wait(reader, float("inf"))
        await self._output.end_copier()
        if not in_time:
            raise CommandTimedOut
        return code

    async def _ask_to_stop(self, reader: int) -> bool:
        """Sends SIGTERM and waits for the grace period. Returns whether the command's output has ended."""
        self._say(f"The command has passed its deadline, and has {GRACE_SECONDS} seconds to stop.")
        await in_thread(processes.terminate_jobs, {self.folder.name})
        deadline = time.monotonic() + GRACE_SECONDS
        ended = await self._output.wait(reader, GRACE_SECONDS)
        # A command that redirects its output does not hold the pipe open, so its processes are checked as well.
        while time.monotonic() < deadline and await in_thread(processes.is_job_alive, self.folder.name):
            await asyncio.sleep(0.05)
        return ended

    @contextmanager
    def _reading(self) -> Iterator[int]:
        reader = os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield reader
        finally:
            os.close(reader)
