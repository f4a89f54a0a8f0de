"""Runs a job's programs, and kills every process that they started."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import psutil

from shiponce.orchestrator.threads import in_thread

# Every process of a job inherits this environment variable. It identifies the processes that have left their parent
# and process group, and those that were started by an orchestrator that has since died.
JOB_ID_VARIABLE = "SHIPONCE_JOB_ID"
_LAST_OUTPUT_SECONDS = 2  # How long to wait for remaining output after the program has exited.
_KILL_TIMEOUT_SECONDS = 30


async def run(
    job_id: str,
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    folder: Path,
    pass_fds: Sequence[int],
    copying: Callable[[int], AbstractAsyncContextManager[asyncio.Future[None]]],
    on_start: Callable[[int], None] | None = None,
) -> int:
    """Runs a program, and returns its exit code, which is negative for a signal.

    `copying` reads the pipe that carries the output. The future that it gives is done when that pipe has no writer.
    Cancelling this call kills the program and all of its descendants.
    """
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb", buffering=0), os.fdopen(write_end, "wb", buffering=0) as output:
        async with copying(read_end) as copied:
            # This must not move to another thread, because bubblewrap exits when the thread that started it ends.
            process = subprocess.Popen(
                command,
                env={**environment, JOB_ID_VARIABLE: job_id},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
                start_new_session=True,
            )
            output.close()
            try:
                if on_start:
                    on_start(process.pid)
                return await _wait(process, copied)
            finally:
                if process.returncode is None or not copied.done():
                    await in_thread(kill_jobs, {job_id}, process.pid)
                    process.poll()


async def _wait(process: "subprocess.Popen[bytes]", copied: asyncio.Future[None]) -> int:
    pause = 0.002
    while process.poll() is None:
        pause = min(pause * 1.2, 0.05)
        if copied.done():
            copied.result()  # If the copying has failed, the program would block on its output until its deadline.
            await asyncio.sleep(pause)
        elif (await asyncio.wait([copied], timeout=pause))[0]:
            pause = 0.002  # The output has ended, so the program has usually exited or is about to.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    await asyncio.wait([copied], timeout=_LAST_OUTPUT_SECONDS)
    if copied.done():
        copied.result()
    return process.returncode


def of_job(job_id: str) -> set[psutil.Process]:
    return _processes_of({job_id}, set())


def is_job_alive(job_id: str) -> bool:
    return bool(of_job(job_id))


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Returns the CPU time that these processes have used, with that of their children that have exited."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def are_all_asleep(processes: Iterable[psutil.Process]) -> bool:
    """Returns whether none of these processes is running, waiting for a CPU or waiting for the disk.

    Low CPU time alone does not show that a process is idle, because a busy one gets little on an overloaded machine.
    """
    try:
        return not any(each.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for each in processes)
    except psutil.Error:  # One has just exited.
        return False


def terminate_jobs(job_ids: Collection[str]) -> None:
    """Sends SIGTERM to the processes of these jobs, to each parent before its children.

    A script whose child was signalled first would go on to its next line, or exit without running its trap.
    """
    for process in sorted(_processes_of(job_ids, set()), key=_ancestor_count):
        with suppress(psutil.Error):
            process.terminate()


def _ancestor_count(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0


def kill_jobs(job_ids: Collection[str], session: int | None = None) -> None:
    """Kills the processes of these jobs, and blocks until they are gone."""
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    sessions = {session} if session else set()
    while job_ids and time.monotonic() < deadline and (found := _processes_of(job_ids, sessions)):
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _processes_of(job_ids: Collection[str], sessions: set[int]) -> set[psutil.Process]:
    """Finds the processes that have one of these job ids or are in one of these sessions, and their descendants.

    The session of each process that is found is added to `sessions`, so that a later call finds its other members.
    """
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process, session = psutil.Process(pid), os.getsid(pid)
            if process not in found and (session in sessions or process.environ().get(JOB_ID_VARIABLE) in job_ids):
                sessions.add(session)
                found.update([process, *process.children(recursive=True)])
    return set(filter(is_alive, found))


def is_alive(process: psutil.Process) -> bool:
    """Returns False if the process has exited, is a zombie, or its pid now belongs to another process."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
