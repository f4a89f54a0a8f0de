"""Holds one command to its limits, and says which one it exceeded.

The kernel enforces memory, processes and CPU share through a cgroup, and the size of any one file. A thread measures
the rest, and ends the whole command once it has exceeded any limit.
"""

import os
import shlex
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator.limits import hierarchy, processes
from shiponce.orchestrator.limits.cgroup import Cgroup
from shiponce.orchestrator.limits.disk import DiskUsage
from shiponce.orchestrator.limits.spec import Limits

_DISK_CHECK_SECONDS = 0.1
_CHECK_SECONDS = 0.5
_OOM_SCORE = 500  # If the whole host runs out of memory, the kernel then kills builds and apps before our services.
_FILE_TOO_LARGE_CODES = (-signal.SIGXFSZ, 128 + signal.SIGXFSZ)
# Python and Node.js ignore that signal, so only their output shows why they failed.
_FILE_TOO_LARGE_TEXTS = ("[Errno 27] File too large", "EFBIG: file too large", "File size limit exceeded")


class Enforcer:
    """Enforces the limits of one run of a command. Its methods block.

    Call `open`, start the command that `wrap` returns, and pass its process id to `watch`. When the command has ended,
    `finish` returns the message of the limit that it exceeded. Always call `close`.

    `folders` count towards the limit on disk, except for the `extra_bytes` that they held already. Set `leaves_cgroup`
    for a command that moves its children to other cgroups, as podman does.
    """

    def __init__(
        self, limits: Limits, folders: Sequence[Path], extra_bytes: int = 0, leaves_cgroup: bool = False
    ) -> None:
        self._limits, self._cgroup = limits, Cgroup(limits)
        self._disk = DiskUsage(folders, limits.disk_bytes + extra_bytes) if limits.disk_bytes else None
        # True if the cgroup may not account for all of the command's memory and processes.
        self._must_measure = leaves_cgroup or not self._cgroup.is_complete()
        self._pid = 0
        self._limit_message = ""  # This is empty until the command exceeds a limit.
        self._ended = threading.Event()
        self._first_measurement = threading.Thread(target=self._measure_at_start, name="disk", daemon=True)
        self._thread = threading.Thread(target=self._watch, name="limits", daemon=True)

    def open(self) -> None:
        """Creates the cgroup. It begins to measure the files, but does not wait, as that is slow for a large app."""
        self._first_measurement.start()
        hierarchy.remove_abandoned()
        self._cgroup.create()

    def exceeded_at_start(self) -> str:
        """Waits for that measurement, and returns a message if the files are past the limit already.

        A caller that does not ask may start its command at once. The command is then ended if they turn out to be.
        """
        self._first_measurement.join()
        return self._limit_message

    def wrap(self, command: Sequence[str | Path]) -> list[str | Path]:
        """Returns a command that enters the limits, and then becomes `command` with the same process id."""
        steps = [f"echo $$ > {shlex.quote(str(file))}" for file in self._cgroup.join_files()]
        steps.append(f"echo {_OOM_SCORE} > /proc/self/oom_score_adj")
        if self._limits.disk_bytes:
            # Without this, one call of fallocate could fill the disk before any measurement.
            steps.append(f"ulimit -f {self._limits.disk_bytes // 512}")
        return ["/bin/sh", "-c", f'{{ {"; ".join(steps)}; }} 2> /dev/null; exec "$@"', "sh", *command]

    def watch(self, pid: int) -> None:
        self._pid = pid
        self._thread.start()

    def finish(self, exit_code: int, last_output: str) -> str:
        """Returns the message of the limit that the command exceeded, or an empty string if there is none."""
        self._stop()
        self._limit_message = self._limit_message or self._exceeded_in_cgroup()
        says_too_large = any(text in last_output for text in _FILE_TOO_LARGE_TEXTS)
        file_too_large = exit_code in _FILE_TOO_LARGE_CODES or (exit_code and says_too_large)
        if not self._limit_message and self._disk and (file_too_large or self._disk.is_over([])):
            self._limit_message = self._limits.disk_message()
        return self._limit_message

    def close(self) -> None:
        self._stop()
        self._cgroup.remove()

    def _stop(self) -> None:
        self._ended.set()
        for thread in (self._first_measurement, self._thread):
            if thread.is_alive():
                thread.join()
        self._pid = 0  # The process may be gone, and its id given to another.
        self._kill()

    def _measure_at_start(self) -> None:
        if self._disk and self._disk.is_over([]):
            self._limit_message = self._limits.disk_message()

    def _watch(self) -> None:
        self._first_measurement.join()
        next_check = time.monotonic() + _CHECK_SECONDS
        while not self._limit_message and not self._ended.wait(_DISK_CHECK_SECONDS):
            if time.monotonic() > next_check:
                self._limit_message = self._exceeded_in_cgroup() or self._exceeded_by_measurement()
                next_check = time.monotonic() + _CHECK_SECONDS
            if not self._limit_message and self._disk and self._disk.may_be_over() and self._disk.is_over(self._pids()):
                self._limit_message = self._limits.disk_message()
        if self._limit_message:
            self._kill()

    def _exceeded_in_cgroup(self) -> str:
        if self._cgroup.ran_out_of_memory():
            return self._limits.memory_message()
        return self._limits.processes_message() if self._cgroup.ran_out_of_processes() else ""

    def _exceeded_by_measurement(self) -> str:
        limits = self._limits
        if not self._cgroup.is_intact(self._pid):
            # A cgroup does not count memory that was in use before its limit was restored, so measuring must go on.
            self._must_measure = True
            self._cgroup.create()
            self._cgroup.add(processes.family(self._pid))
        if not self._must_measure:
            return ""
        pids = self._pids()
        if limits.processes and processes.thread_count(pids) > limits.processes:
            return limits.processes_message()
        if limits.memory_bytes and processes.use_more_memory(pids, limits.memory_bytes):
            return limits.memory_message()
        return ""

    def _pids(self) -> set[int]:
        # A cgroup lists a process of another pid namespace as 0, and killing 0 would kill our own process group.
        return (self._cgroup.pids() | (processes.family(self._pid) if self._pid else set())) - {0}

    def _kill(self) -> None:
        pids = self._pids()
        for _ in range(100):  # A process may start another before it is killed.
            for pid in pids:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            if not (pids := self._cgroup.pids() - {0}):
                return
            time.sleep(0.01)
