"""Runs a release or remove command so that it survives the orchestrator, and the next orchestrator can follow it.

A deploy tool that is killed leaves locks and partial releases behind. The command therefore does not depend on its
parent process, and reports through these files:

<app>/commands/<job id>/output   a named pipe, which has a writer for as long as a process of the command holds it
                        exit     the exit code, written by the shell that waits for the command
                        url      SHIPONCE_URL_FILE, to which the command may write the app's URL
"""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shiponce.orchestrator.command.settings import SHELL
from shiponce.orchestrator.disk import files, processes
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

    def __init__(self, folder: Path, write: Callable[[bytes], None], say: Callable[[str], None]) -> None:
        self.folder = folder
        self.url_file = folder / "url"
        self._pipe, self._exit_file = folder / "output", folder / "exit"
        self._write, self._say = write, say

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
        os.mkfifo(self._pipe, 0o600)
        with self._reading() as reader:
            # The command's end is open for reading too. Without an orchestrator, its writes then wait when the pipe
            # is full, and do not kill it with SIGPIPE.
            with self._pipe.open("r+b", buffering=0) as output:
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
        with self._reading() as reader:
            return await self._follow(reader, seconds)

    async def _follow(self, reader: int, seconds: float) -> int | None:
        in_time = await self._read(reader, seconds, until=self._exit_file.exists)
        if in_time:
            output_ended = await self._read(reader, _LAST_OUTPUT_SECONDS)
            code = self.exit_code()
        else:
            output_ended = await self._ask_to_stop(reader)
            code = None
        if code is None or not output_ended:
            await in_thread(processes.kill_jobs, {self.folder.name})
        if code is None and not await self._read(reader, _LAST_OUTPUT_SECONDS):
            # A process survived the kill, as one under sudo does. It may still be releasing, so the job must wait.
            self._say("Waiting for a process of the command that cannot be killed. The platform's operator can end it.")
            await self._read(reader, float("inf"))
        if not in_time:
            raise CommandTimedOut
        return code

    async def _ask_to_stop(self, reader: int) -> bool:
        """Sends SIGTERM and waits for the grace period. Returns whether the command's output has ended."""
        self._say(f"The command has passed its deadline, and has {GRACE_SECONDS} seconds to stop.")
        await in_thread(processes.terminate_jobs, {self.folder.name})
        deadline = time.monotonic() + GRACE_SECONDS
        ended = await self._read(reader, GRACE_SECONDS)
        # A command that redirects its output does not hold the pipe open, so its processes are checked as well.
        while time.monotonic() < deadline and await in_thread(processes.is_job_alive, self.folder.name):
            await asyncio.sleep(0.05)
        return ended

    async def _read(self, reader: int, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Copies output to the log until the pipe has no writer or `until` is true. Returns False on a timeout."""
        deadline, pause = time.monotonic() + seconds, 0.0
        while time.monotonic() < deadline:
            try:
                if not (data := os.read(reader, 32 * 1024)):
                    return True
                self._write(data)
                pause = 0
            except BlockingIOError:
                pause = min(pause * 1.2 + 0.001, 0.05)
            if until():
                return True
            await asyncio.sleep(pause)
        return until()  # The command may have ended in time while this process was suspended.

    @contextmanager
    def _reading(self) -> Iterator[int]:
        reader = os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield reader
        finally:
            os.close(reader)
