"""The program of the fork server, and of each worker that it forks. `worker.py` describes a worker's files.

The server keeps one spare worker ready, and forks the next as soon as that has been given work. Standard input is a
socket, over which the spare is sent the file descriptors for its work. Both exit when that socket closes. The arguments
name further modules to import.
"""

import asyncio
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NoReturn

from obstore.store import MemoryStore

from shiponce import logs
from shiponce.orchestrator import messages
from shiponce.orchestrator.disk import full_disk, outcomes
from shiponce.orchestrator.disk.idleness import IdleDetector
from shiponce.orchestrator.disk.job import Job
from shiponce.orchestrator.disk.job_workers import WorkOrder
from shiponce.orchestrator.disk.log import LogWriter, size_of
from shiponce.orchestrator.disk.records import App, JobResult
from shiponce.orchestrator.disk.worker import Identity, readable
from shiponce.orchestrator.failures import BuildFailed, Failed, PlatformFailed
from shiponce.orchestrator.output import MAX_LINES, Output
from shiponce.orchestrator.threads import in_thread
from shiponce.v1.orchestrator_pb2 import RemoveRequest

_READ_BYTES = 32 * 1024
_MAX_PIPE_BYTES = 1 << 20
_FOLDER_CHECK_SECONDS = 0.5


class _AnnouncedLog(LogWriter):
    """A log whose readers are in the orchestrator, which is told of new lines through the `alive` pipe."""

    def __init__(self, path: Path, alive: int) -> None:
        super().__init__(path)
        self._alive = alive

    def wake_readers(self) -> None:
        with suppress(BlockingIOError):  # The pipe fills while no orchestrator runs.
            os.write(self._alive, b".")


class _JobInWorker(Job):
    """The worker's copy of a job. It masks output in this process, where that delays no other job."""

    def __init__(self, order: WorkOrder, alive: int) -> None:
        app = App(order.apps_folder, order.app_record)
        super().__init__(order.request, order.record, app, order.settings, None)
        self.last_output_at = time.monotonic()
        self.log = _AnnouncedLog(app.logs / self.id, alive)
        used_bytes, used_lines = size_of(app.logs / self.id)
        variables = () if isinstance(order.request, RemoveRequest) else order.request.variables
        self.output = Output(variables, order.settings.max_log_bytes - used_bytes, MAX_LINES - used_lines)

    def write(self, data: bytes) -> None:
        self.last_output_at = time.monotonic()
        super().write(data)

    @asynccontextmanager
    async def _copying(self, pipe: int) -> AsyncIterator[asyncio.Future[None]]:
        copying = asyncio.ensure_future(self.copy_to_log(pipe))
        try:
            yield copying
        finally:
            copying.cancel()
            await asyncio.wait([copying])

    async def copy_to_log(self, pipe: int) -> None:
        """Copies a pipe to the log until it has no writer. If this is cancelled, it still copies what is there."""
        os.set_blocking(pipe, False)
        try:
            while self._copy_once(pipe, _READ_BYTES):
                await readable(pipe, 1)
        except asyncio.CancelledError:
            self._copy_once(pipe, _MAX_PIPE_BYTES)
            raise
        finally:
            self.log.append(self.output.flush())

    def _copy_once(self, pipe: int, max_bytes: int) -> bool:
        """Returns False once the pipe is empty and has no writer."""
        try:
            data = os.read(pipe, max_bytes)
        except BlockingIOError:
            return True
        if data:
            self.write(data)
        return bool(data)


class _WorkerProcess:
    """Carries out one WorkOrder. It needs no orchestrator, not even to keep to a build's deadline."""

    def __init__(self, folder: Path, order: WorkOrder, alive: int) -> None:
        self._folder, self._order = folder, order
        self._job = _JobInWorker(order, alive)
        # The folder is kept open, so that no new folder can get its inode if it is deleted.
        inode = os.fstat(os.open(folder, os.O_RDONLY)).st_ino
        self._identity = Identity(pid=os.getpid(), folder=str(folder), inode=inode)
        self._stopped_by: Failed | None = None
        self._work: asyncio.Future[None] | None = None

    async def run(self, pipes: list[int]) -> None:
        # The orchestrator replaces the message of a release step that had begun, since that is then cut off.
        terminated = outcomes.RELEASE_STEP_NOT_RUN if self._order.is_release_step else outcomes.TERMINATED
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stop, PlatformFailed(terminated))
        self._write("identity", self._identity.model_dump_json())
        self._job.log.wake_readers()
        self._work = asyncio.ensure_future(self._choose_work(pipes))
        while not self._work.done():
            await asyncio.wait([self._work], timeout=_FOLDER_CHECK_SECONDS)
            if not self._identity.is_in_place():
                self._stop(PlatformFailed(outcomes.PROCESS_GONE))
        result = self._result_of(self._work)
        if self._identity.is_in_place():
            self._job.log.append(self._job.output.close())
            result.output_was_lost = self._job.log.has_lost_lines
            self._write("result", result.model_dump_json())

    def _choose_work(self, pipes: list[int]) -> Awaitable[None]:
        if not self._order.function:
            return self._copy(pipes[0])
        return self._order.function(self._job) if self._order.is_release_step else self._build()

    def _copy(self, pipe: int) -> Awaitable[None]:
        self._job.write(self._order.first_output)
        return self._job.copy_to_log(pipe)

    async def _build(self) -> None:
        assert self._order.function
        settings, loop = self._order.settings, asyncio.get_running_loop()
        seconds_left = self._order.record.started_at + settings.build_timeout_seconds - time.time()
        loop.call_later(seconds_left, self._stop, BuildFailed(messages.build_timeout(settings.build_timeout_seconds)))
        watching = asyncio.create_task(self._report_idleness())
        try:
            # The disk may fill up and be freed again while no orchestrator runs.
            log = self._job.app_folder / "logs" / self._job.id
            async with full_disk.failing_when_full(self._order.apps_folder, self._stop, log):
                await self._order.function(self._job)
        finally:
            watching.cancel()

    async def _report_idleness(self) -> None:
        seconds, has_told_user = self._order.settings.build_idle_seconds, False
        async for is_idle in IdleDetector(self._job.id, seconds, lambda: self._job.last_output_at).changes():
            if is_idle and not has_told_user:
                self._job.say(
                    f"The build has used no CPU and printed nothing for {seconds:g} seconds. It runs on until its "
                    "deadline; cancel it if it is stuck."
                )
                has_told_user = True
            with suppress(OSError):  # Without this file, an idle build only keeps its turn from other builds.
                if is_idle:
                    (self._folder / "idle").touch()
                else:
                    (self._folder / "idle").unlink()
            self._job.log.wake_readers()

    def _stop(self, reason: Failed) -> None:
        if self._work and not self._stopped_by:
            self._stopped_by = reason
            self._job.stopping.set()
            self._work.cancel()

    def _result_of(self, work: asyncio.Future[None]) -> JobResult:
        try:
            work.result()
        except (Exception, asyncio.CancelledError) as error:
            return outcomes.of_error(
                self._stopped_by or error, "release" if self._order.is_release_step else "build", self._job
            )
        return JobResult()

    def _write(self, name: str, text: str) -> None:
        with (self._folder / name).open("r+b") as file:
            file.write(text.encode())


def _become_worker(report_pipe: int) -> NoReturn:
    """Gets ready, waits to be given work, reports that to the fork server through `report_pipe`, and does the work."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(_warm_up())
        with socket.socket(fileno=os.dup(0)) as orchestrator:
            descriptors = socket.recv_fds(orchestrator, bufsize=1, maxfds=3)[1]
        if descriptors:
            os.setsid()
            with suppress(BrokenPipeError), os.fdopen(report_pipe, "wb", buffering=0) as fork_server:
                fork_server.write(b".")
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            _work(loop, *descriptors)
    except (EOFError, pickle.UnpicklingError):
        pass  # The orchestrator ended before it had sent the whole order. The next one sends it to a new worker.
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


async def _warm_up() -> None:
    """Starts the threads that every build needs. A forked process has none, and a publish would wait for them."""
    await in_thread(os.getpid)
    await MemoryStore().put_async("empty", b"")


def _work(loop: asyncio.AbstractEventLoop, order_socket: int, alive: int, *pipes: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_blocking(alive, False)
    with os.fdopen(order_socket, "rb") as file:
        environment, working_folder, folder, order = pickle.load(file)
    os.environ.clear()
    os.environ.update(environment)
    if working_folder:
        with suppress(PermissionError):  # The orchestrator may have been started in a folder of another user.
            os.chdir(working_folder)
    # The orchestrator's own stderr may be a pipe, which would break when the orchestrator exits.
    os.dup2(os.open(folder / "stderr", os.O_WRONLY), 2)
    logs.configure()
    loop.run_until_complete(_WorkerProcess(folder, order, alive).run(list(pipes)))
    os.close(alive)  # The orchestrator need not wait while this process's memory is freed.


def main() -> None:
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # Otherwise each worker's garbage collector would write to, and so copy, the memory that they share.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then removes the workers that have exited.
    while True:
        read_end, write_end = os.pipe()
        if not os.fork():
            os.close(read_end)
            _become_worker(write_end)
        os.close(write_end)
        with os.fdopen(read_end, "rb", buffering=0) as spare_worker:
            if not spare_worker.read(1):
                return


if __name__ == "__main__":
    main()
