"""Which shiponce processes run from a data folder, and how to stop them.

Each one holds `run/<role>.<pid>` open. A file that its process does not hold is a leftover, so a process id that was
used again is never mistaken for ours.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from shiponce.problems import SetupError


@contextmanager
def recorded(data_dir: Path, role: str) -> Iterator[None]:
    """Lets `shiponce down` find this process."""
    path = data_dir / "run" / f"{role}.{os.getpid()}"
    with ExitStack() as held:
        # A Publish replica may run with nothing writable. Whatever started it is then what stops it.
        with suppress(OSError):
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            held.enter_context(path.open("w"))
            held.callback(path.unlink, missing_ok=True)
        yield


def find(data_dir: Path, role: str) -> list[psutil.Process]:
    return [process for path in _records(data_dir, role) if (process := _holder(path))]


def was_killed(data_dir: Path, role: str) -> bool:
    return any(not _holder(path) for path in _records(data_dir, role))


def stop(data_dir: Path, role: str, grace_seconds: float) -> int:
    """Stops every process of a role, and returns how many there were."""
    processes = find(data_dir, role)
    end(processes, signal.SIGTERM, grace_seconds)
    for path in _records(data_dir, role):
        if not _holder(path):
            path.unlink(missing_ok=True)
    return len(processes)


def end(processes: list[psutil.Process], polite: signal.Signals, grace_seconds: float) -> None:
    """Asks processes to stop, frozen ones too, and kills those that outlast the grace."""
    for number in (polite, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
                process.resume()
        deadline = time.monotonic() + grace_seconds
        while (processes := [process for process in processes if is_alive(process)]) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _records(data_dir: Path, role: str) -> list[Path]:
    return [path for path in data_dir.glob(f"run/{role}.*") if path.suffix[1:].isdecimal()]


def _holder(path: Path) -> psutil.Process | None:
    try:
        process = psutil.Process(int(path.suffix[1:]))
        if process.uids().effective != path.stat().st_uid:
            return None
        return process if str(path.resolve()) in (file.path for file in process.open_files()) else None
    except (psutil.NoSuchProcess, FileNotFoundError):
        return None
    except psutil.AccessDenied:
        raise SetupError(f"Another user runs shiponce from {path.parents[1]}. Run this as that user.") from None
