"""Supervises the orchestrator's per-app tasks, and lets a back end report the tasks that keep failing.

`shiponce.background` supervises the few tasks that run for ever. The tasks here each do one piece of work and end.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol, runtime_checkable

import structlog

from shiponce.background import FAILURES, FAILURES_TO_REPORT, RESTART_SECONDS, is_being_cancelled

log = structlog.get_logger()

_MAX_RETRY_SECONDS = 15
_SWEEP_WAIT_SECONDS = 0.25


@runtime_checkable
class HasBackgroundTasks(Protocol):
    """A Backend or a Hosting may have this method. While it returns any name, the process's health check fails."""

    def failing_tasks(self) -> list[str]:
        """Returns the names of the background tasks that keep failing."""


def failing_tasks_of(backend_or_hosting: object) -> list[str]:
    if isinstance(backend_or_hosting, HasBackgroundTasks):
        return backend_or_hosting.failing_tasks()
    return []


class RetriedTasks:
    """Runs one kind of work, with a separate task for each key, such as an app. A failure is logged and retried.

    The tasks are independent, so one that hangs or keeps failing delays no other.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._next_calls: dict[str, Callable[[], Awaitable[object]]] = {}
        self._consecutive_failures: dict[str, int] = {}
        FAILURES.labels(name)  # A series must exist at zero for its first rise to show as an increase.

    def start(self, key: str, run: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Calls `run` until it returns without an error.

        If the key has a task already, that task calls `run` after its current call. Several such requests become one.
        """
        self._next_calls[key] = run
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._supervise(key), name=f"{self._name}: {key}")
        return self._tasks[key]

    async def start_and_wait_briefly(self, key: str, run: Callable[[], Awaitable[object]]) -> None:
        """Lets a sweep handle its apps one at a time, while a slow or failing one continues in the background."""
        await asyncio.wait([self.start(key, run)], timeout=_SWEEP_WAIT_SECONDS)

    def failing(self) -> list[str]:
        """Returns the names of the tasks that have failed several times, and have not succeeded since."""
        return [
            f"{self._name}: {key}" for key, count in self._consecutive_failures.items() if count >= FAILURES_TO_REPORT
        ]

    async def close(self, grace_seconds: float = 0) -> None:
        """Gives the tasks that have not failed this long to finish, and then cancels all that remain."""
        working = [task for key, task in self._tasks.items() if key not in self._consecutive_failures]
        if working and grace_seconds:
            await asyncio.wait(working, timeout=grace_seconds)
        remaining = list(self._tasks.values())
        for task in remaining:
            task.cancel()
        await asyncio.gather(*remaining, return_exceptions=True)

    async def _supervise(self, key: str) -> None:
        pause = RESTART_SECONDS
        while run := self._next_calls.pop(key, None):
            try:
                await run()
            except (Exception, asyncio.CancelledError):
                if is_being_cancelled():
                    raise
                log.exception("background task failed and will be restarted", task=self._name, key=key)
                FAILURES.labels(self._name).inc()
                self._consecutive_failures[key] = self._consecutive_failures.get(key, 0) + 1
                self._next_calls.setdefault(key, run)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _MAX_RETRY_SECONDS)
            else:
                self._consecutive_failures.pop(key, None)
        del self._tasks[key]
