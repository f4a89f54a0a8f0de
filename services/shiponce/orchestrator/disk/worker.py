"""Starts and follows a worker: a process that does part of a job, writes to its log, and outlives the orchestrator.

A worker reports through the files in its folder, so any later orchestrator can follow it in the same way:

alive      a named pipe that it holds open while it runs. It writes a byte there after it changes the log or these files
identity   its pid and its folder, written before it does any work
idle       exists while it uses no CPU and prints nothing
result     a JobResult, written when none of its work runs any more
stderr     its own warnings, for the operator

`identity` and `result` start out filled with spaces and are overwritten in place, which works even on a full disk.
A copy of a named pipe is a different pipe, so a copy of the data folder never finds the original's workers running.
"""

import asyncio
import os
import pickle
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.disk.fork_server import ForkServer
from shiponce.orchestrator.disk.records import JobResult

RELEASE_STEP = "step"  # The name of the worker that runs an app's release step.
_RESERVED_BYTES = 4096
_END_SECONDS = 30  # How long a worker has to end its programs and clean up, before it is killed.
_RECHECK_SECONDS = 1  # `is_running` may take a byte that `wait` was waiting for, so `wait` also checks this often.


class Identity(BaseModel):
    """Which process a worker is, and in which folder it was started. The field names are the file format."""

    pid: int
    folder: str
    inode: int

    def is_in_place(self) -> bool:
        """Returns False if the worker's folder has since been moved, replaced or deleted."""
        try:
            return Path(self.folder).stat().st_ino == self.inode
        except (FileNotFoundError, NotADirectoryError):
            return False


class Worker:
    """The orchestrator's handle on the worker of this folder, which may not have started, or may have ended."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job_id = folder.name.partition("-")[0]

    async def start(self, forks: ForkServer, order: object, descriptors: Sequence[int] = ()) -> None:
        """Sends a WorkOrder to a new worker. Returns once it has begun, and raises OSError if it could not."""
        # The order holds secrets, so it is sent through a socket and is never in a file or on a command line.
        message = pickle.dumps((dict(os.environ), _working_folder(), self.folder, order))
        files.delete(self.folder)
        self.folder.mkdir(parents=True)
        os.mkfifo(self.folder / "alive", 0o600)
        (self.folder / "stderr").touch(0o600)
        for name in ("identity", "result"):
            (self.folder / name).write_bytes(b" " * _RESERVED_BYTES)
        ours, theirs = socket.socketpair()
        with ours:
            # The pipe is opened here, so that it has a writer even before the worker exists.
            with theirs, (self.folder / "alive").open("r+b", buffering=0) as alive:
                forks.fork([theirs.fileno(), alive.fileno(), *descriptors])
            ours.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(ours, message)
        await self.wait(until=self.was_started)
        if not self.was_started():
            raise OSError(0, "a worker process could not be started")

    async def wait(
        self, on_change: Callable[[], None] = lambda: None, until: Callable[[], bool] = lambda: False
    ) -> None:
        """Returns once the worker is not running, or `until` is true. Cancelling this leaves the worker running."""
        with self._reading() as pipe:
            while pipe is not None:
                is_running = _drain(pipe)
                on_change()
                if not is_running or until():
                    return
                await readable(pipe, _RECHECK_SECONDS)

    def is_running(self) -> bool:
        with self._reading() as pipe:
            return pipe is not None and _drain(pipe)

    def was_started(self) -> bool:
        return self._identity() is not None

    def is_idle(self) -> bool:
        return (self.folder / "idle").exists()

    def result(self) -> JobResult | None:
        """Returns None unless the worker finished in this very folder. A copy may hold only part of what it made."""
        identity = self._identity()
        with suppress(FileNotFoundError, ValidationError):
            if identity and identity.inode == self.folder.stat().st_ino:
                return JobResult.model_validate_json((self.folder / "result").read_bytes())
        return None

    def warnings(self) -> str:
        with suppress(FileNotFoundError), (self.folder / "stderr").open(errors="replace") as file:
            return file.read(64 * 1024).strip()
        return ""

    def end(self) -> None:
        """Tells the worker to end its work, and kills it if it does not. This method blocks until it is gone."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline, was_sent = time.monotonic() + _END_SECONDS, False
            # The pid is used only while the pipe has a writer, so it cannot have passed to another process.
            while self.is_running() and time.monotonic() < deadline:
                if not was_sent and (identity := self._identity()):
                    with suppress(ProcessLookupError):
                        os.kill(identity.pid, number)
                    was_sent = True
                time.sleep(0.005)

    def _identity(self) -> Identity | None:
        with suppress(FileNotFoundError, ValidationError):
            return Identity.model_validate_json((self.folder / "identity").read_bytes())
        return None

    @contextmanager
    def _reading(self) -> Iterator[int | None]:
        try:
            pipe = os.open(self.folder / "alive", os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            pipe = None
        try:
            yield pipe
        finally:
            if pipe is not None:
                os.close(pipe)


def worker_of(app_folder: Path, job_id: str, name: str = "build") -> Worker:
    return Worker(app_folder / "workers" / f"{job_id}-{name}")


def workers_of(app_folder: Path, job_id: str = "*") -> list[Worker]:
    """Returns an app's workers, or only those of one job."""
    return [Worker(folder) for folder in app_folder.glob(f"workers/{job_id}-*")]


async def readable(descriptor: int, seconds: float) -> None:
    """Waits until a pipe has data or has lost its last writer, but no longer than `seconds`."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    timer = loop.call_later(seconds, ready.set)
    try:
        await ready.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)


def _working_folder() -> Path | None:
    with suppress(FileNotFoundError):  # It has been deleted, which matters only to a command with a relative path.
        return Path.cwd()
    return None


def _drain(pipe: int) -> bool:
    """Empties a pipe, and returns whether it still has a writer."""
    try:
        while os.read(pipe, 64 * 1024):
            pass
    except BlockingIOError:
        return True
    return False
