"""Notices, inside a build's worker, when the build uses no CPU and prints nothing, and when it wakes again."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

import psutil

from shiponce.orchestrator.disk import processes

# A program that hangs still wakes for its timers, so anything below this share of one CPU counts as none.
_IDLE_CPU_SHARE = 0.01
_MIN_CPU_SECONDS = 0.025  # The kernel reports CPU time in steps of 10 ms.
_LONGEST_CHECK_SECONDS = 5


class IdleDetector:
    """Decides whether a build is idle, from its output and the CPU time of its programs and of this process.

    `last_output_at` returns a time of `time.monotonic`.
    """

    def __init__(self, job_id: str, idle_seconds: float, last_output_at: Callable[[], float]) -> None:
        self._job_id, self._idle_seconds, self._last_output_at = job_id, idle_seconds, last_output_at
        self._cost_of_measuring = 0.0  # This CPU time is subtracted, so that measuring does not count as activity.

    async def changes(self) -> AsyncIterator[bool]:
        """Yields True when the build has been idle for `idle_seconds`, and False when it is active again."""
        pause = min(self._idle_seconds / 4, _LONGEST_CHECK_SECONDS)
        threshold = max(pause * _IDLE_CPU_SHARE, _MIN_CPU_SECONDS)
        busy_at, used_before, was_idle = time.monotonic(), 0.0, False
        while True:
            await asyncio.sleep(pause)
            (used, is_asleep), now = self._measure(), time.monotonic()
            # The total falls when a process that has left its parent exits, which is activity too.
            if abs(used - used_before) > threshold or not is_asleep:
                busy_at = now
            used_before = used
            is_idle = now - max(busy_at, self._last_output_at()) >= self._idle_seconds
            if is_idle != was_idle:
                yield (was_idle := is_idle)

    def _measure(self) -> tuple[float, bool]:
        """Returns the CPU time that the build has used so far, and whether all of its programs are asleep."""
        began = time.thread_time()
        # The programs that the platform runs for the build, such as those that set up its network, lack the job's id.
        programs = processes.of_job(self._job_id) | set(psutil.Process().children(recursive=True))
        used, is_asleep = processes.cpu_seconds(programs), processes.are_all_asleep(programs)
        self._cost_of_measuring += time.thread_time() - began
        return used + time.process_time() - self._cost_of_measuring, is_asleep
