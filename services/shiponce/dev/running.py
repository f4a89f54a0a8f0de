"""Which shiponce processes run from a data folder, and how to stop them.

Each process keeps the file `run/<role>.<pid>` open while it runs. If the process with that id does not have the file
open, the file is left over from one that died. So a reused process id is never mistaken for a shiponce process.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from shiponce.problems import SetupError

_CLOCK_SECONDS = 2  # The time at which a process started is known only roughly.


@contextmanager
def recorded(data_dir: Path, role: str) -> Iterator[None]:
    """Keeps this process's file open until the block ends, so that `shiponce down` can find the process."""
    path = data_dir / "run" / f"{role}.{os.getpid()}"
    with ExitStack() as on_exit:
        # A Publish replica may run on a read-only file system. `shiponce down` then cannot find it.
        with suppress(OSError):
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            on_exit.enter_context(path.open("w"))
            on_exit.callback(path.unlink, missing_ok=True)
        yield


def find(data_dir: Path, role: str) -> list[psutil.Process]:
    """The running processes of a role."""
    return [process for path in _pid_files(data_dir, role) if (process := _process_holding(path))]


def was_killed(data_dir: Path, role: str) -> bool:
    """Whether a process of this role died without removing its file."""
    return any(not _process_holding(path) for path in _pid_files(data_dir, role))


def stop(data_dir: Path, role: str, grace_seconds: float) -> int:
    """Stops every process of a role, and returns how many there were."""
    processes = find(data_dir, role)
    stop_processes(processes, signal.SIGTERM, grace_seconds)
    for path in _pid_files(data_dir, role):
        if not _process_holding(path):
            path.unlink(missing_ok=True)
    return len(processes)


def stop_processes(processes: list[psutil.Process], stop_signal: signal.Signals, grace_seconds: float) -> None:
    """Sends the signal and resumes any that are suspended. Kills those that still run after `grace_seconds`."""
    for number in (stop_signal, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
                process.resume()
        deadline = time.monotonic() + grace_seconds
        while (processes := [process for process in processes if is_alive(process)]) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """False too for a process that has exited, but that its parent has not waited for yet."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _pid_files(data_dir: Path, role: str) -> list[Path]:
    return [path for path in data_dir.glob(f"run/{role}.*") if path.suffix[1:].isdecimal()]


def _process_holding(path: Path) -> psutil.Process | None:
    try:
        process = psutil.Process(int(path.suffix[1:]))
        if process.uids().effective != path.stat().st_uid:
            return None
        return process if str(path.resolve()) in (file.path for file in process.open_files()) else None
    except (psutil.NoSuchProcess, FileNotFoundError):
        return None
    except psutil.AccessDenied:
        # Linux hides the open files of a process that has a capability, as the orchestrator has under systemd, even
        # from its own user. A process that took the id later would have started after the file was written.
        with suppress(psutil.Error, OSError):
            if process.uids().effective == os.geteuid():
                return process if process.create_time() <= path.stat().st_mtime + _CLOCK_SECONDS else None
        raise SetupError(f"Another user runs shiponce from {path.parents[1]}. Run this as that user.") from None
