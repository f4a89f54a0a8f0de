"""The keeper's side of a data folder's locks. Everything here blocks.

The keeper, and not the orchestrator, pauses an app, so that the app is resumed whatever becomes of the orchestrator.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from shiponce.orchestrator.limits import processes
from shiponce.orchestrator.local.data.locks import MAX_COPY_SECONDS, NAMES, Lock

_POLL_SECONDS = 0.01
# This ends a pause whose orchestrator hangs. The export fails by its own, shorter deadline.
_MAX_PAUSE_SECONDS = MAX_COPY_SECONDS + 30
_SUSPEND_SECONDS = 5
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


class DataUse:
    """One run of an app that has a data folder, from before its first process starts until its last has gone."""

    def __init__(self, root: Path) -> None:
        self._locks = {name: Lock(root, name) for name in NAMES}
        self._has_overrun = False  # The present request to pause has lasted too long, and is ignored.
        self.was_told_to_stop = False

    def wait_to_start(self, is_stopping: Callable[[], bool]) -> None:
        locks = self._locks
        while not is_stopping():
            if not (locks["pause"].is_held_by_another() or locks["stop"].is_held_by_another()):
                if locks["running"].try_to_take(shared=True) and locks["unpaused"].try_to_take(shared=True):
                    return
                locks["running"].release()
            time.sleep(_POLL_SECONDS)

    def answer_requests(self, first_pid: Callable[[], int | None]) -> None:
        """Call it several times a second. `first_pid` returns the app's first process, or None until it has one."""
        self.was_told_to_stop |= self._locks["stop"].is_held_by_another()
        if not self._locks["pause"].is_held_by_another():
            if self._has_overrun:
                self._has_overrun = not self._locks["unpaused"].try_to_take(shared=True)
        elif not self._has_overrun and (pid := first_pid()):
            self._pause(pid)

    def _pause(self, pid: int) -> None:
        suspended = _suspend_family(pid)
        self._locks["unpaused"].release()
        deadline = time.monotonic() + _MAX_PAUSE_SECONDS
        while self._locks["pause"].is_held_by_another() or not self._locks["unpaused"].try_to_take(shared=True):
            if time.monotonic() > deadline:
                self._has_overrun = True
                break
            time.sleep(_POLL_SECONDS)
        for process in suspended:
            with suppress(psutil.Error):
                process.resume()

    def close(self) -> None:
        for lock in self._locks.values():
            lock.close()


def _suspend_family(pid: int) -> set[psutil.Process]:
    """Suspends a process and its descendants. Returns those that were not suspended already."""
    suspended: set[psutil.Process] = set()
    # A process that waits in the kernel may never show as stopped, but it runs none of its own code until it has.
    deadline, quiet_rounds = time.monotonic() + _SUSPEND_SECONDS, 0
    # A process may fork between being listed and being checked, so one round that finds none running is not enough.
    while quiet_rounds < 2 and time.monotonic() < deadline:
        quiet_rounds += 1
        for member in processes.family(pid):
            with suppress(psutil.Error):
                if _has_running_thread(process := psutil.Process(member)):
                    process.suspend()
                    suspended.add(process)
                    quiet_rounds = 0
        time.sleep(0.001)
    return suspended


def _has_running_thread(process: psutil.Process) -> bool:
    try:
        return any(psutil.Process(thread.id).status() not in _NOT_RUNNING for thread in process.threads())
    except psutil.Error:  # A thread has just ended, so the process was running.
        return True
