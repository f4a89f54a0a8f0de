"""A run of a release or remove command, which outlives the orchestrator so that the next one can follow it.

A deploy tool that is cut off leaves locks and half-made releases behind. So a run owes nothing to its parent:

<app>/commands/<job id>/output   a named pipe. While anything of the run is alive, it has a writer
                        exit     the exit code, written by the shell that waits for the command
                        url      what the command may write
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

# Runs $1, records how it ended in $2, and kills what it left in the background.
_KEEPER = '"$0" -c "$1"; echo $? > "$2"; kill -s KILL 0'
_SIGNALLED = range(129, 193)
_LAST_OUTPUT_SECONDS = 2
GRACE_SECONDS = 10


class Late(Exception):
    """The run passed its deadline, and nothing of it is left."""


class Execution:
    """`run` and `follow` return the exit code, or None if a crash or a signal hid it. Cancelling leaves it running."""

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
            return None if code in _SIGNALLED else code
        return None

    async def run(self, line: str, environment: Mapping[str, str], seconds: float) -> int | None:
        await in_thread(files.delete, self.folder)
        self.folder.mkdir(parents=True)
        os.mkfifo(self._pipe, 0o600)
        with self._reading() as reader:
            # Open for reading too, so that a write with no orchestrator waits, and gets no SIGPIPE.
            with self._pipe.open("r+b", buffering=0) as output:
                keeper = subprocess.Popen(
                    [SHELL, "-c", _KEEPER, SHELL, line, self._exit_file],
                    env={**environment, "SHIPONCE_URL_FILE": str(self.url_file), processes.MARK: self.folder.name},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            try:
                return await self._follow(reader, seconds)
            finally:
                with suppress(subprocess.TimeoutExpired):
                    await in_thread(keeper.wait, 1)

    async def follow(self, seconds: float) -> int | None:
        """Sees out a run that was started earlier, which may have ended."""
        with self._reading() as reader:
            return await self._follow(reader, seconds)

    async def _follow(self, reader: int, seconds: float) -> int | None:
        job = {self.folder.name}
        in_time = await self._read(reader, seconds, until=self._exit_file.exists)
        ended = await (self._read(reader, _LAST_OUTPUT_SECONDS) if in_time else self._ask_to_stop(reader))
        code = self.exit_code() if in_time else None
        if code is None or not ended:
            await in_thread(processes.kill_jobs, job)
        if code is None and not await self._read(reader, _LAST_OUTPUT_SECONDS):
            # Such as one under sudo. It may still be releasing, so nothing else may start.
            self._say("Waiting for a process of the command that cannot be killed. The platform's operator can end it.")
            await self._read(reader, float("inf"))
        if not in_time:
            raise Late
        return code

    async def _ask_to_stop(self, reader: int) -> bool:
        """True if its output has ended."""
        self._say(f"The command has passed its deadline, and has {GRACE_SECONDS} seconds to stop.")
        await in_thread(processes.terminate_jobs, {self.folder.name})
        deadline = time.monotonic() + GRACE_SECONDS
        ended = await self._read(reader, GRACE_SECONDS)
        # A command that writes to a file of its own does not hold the pipe open.
        while time.monotonic() < deadline and await in_thread(processes.is_job_alive, self.folder.name):
            await asyncio.sleep(0.05)
        return ended

    async def _read(self, reader: int, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Passes output on until nothing can write any more, or `until` holds. False if time ran out first."""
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
        return until()  # This process may have been frozen while the command ended.

    @contextmanager
    def _reading(self) -> Iterator[int]:
        reader = os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield reader
        finally:
            os.close(reader)
