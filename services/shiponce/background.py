"""Supervises the tasks that run for as long as a service does, so that none of them can die unnoticed."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import Self

import structlog
from prometheus_client import Counter

log = structlog.get_logger()

RESTART_SECONDS = 1.0
# A task "keeps failing" while it has failed this many times within this many seconds.
FAILURES_TO_REPORT = 3
FAILURE_WINDOW_SECONDS = 60.0

FAILURES = Counter("shiponce_background_task_failures", "Unexpected errors in background tasks.", ["task"])


class BackgroundTasks:
    """Owns a group of endless tasks. One that raises is logged and started again. Leaving the block stops them all."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._failure_times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=FAILURES_TO_REPORT))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop(*self._tasks)

    def start(self, name: str, run: Callable[[], Awaitable[object]]) -> None:
        """Calls `run`, and calls it again whenever it raises. If it returns, the task has finished."""
        assert name not in self._tasks, f"two background tasks are named {name}"
        FAILURES.labels(name)  # A series must exist at zero for its first rise to show as an increase.
        self._tasks[name] = asyncio.create_task(self._supervise(name, run), name=name)

    async def stop(self, *names: str) -> None:
        """Cancels these tasks, and waits until they have ended."""
        tasks = [self._tasks.pop(name) for name in names]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def report_failure(self, name: str, **context: object) -> None:
        """Logs and counts the exception that is being handled. Call it from an `except` block.

        A task uses this when one of its items fails, such as one webhook, and the other items must go on. `name` need
        not be a task that was started here. `context` is added to the log entry.
        """
        log.exception("background task failed", task=name, **context)
        self._count_failure(name)

    def failing(self) -> list[str]:
        """The names of the tasks that keep failing."""
        window_start = time.monotonic() - FAILURE_WINDOW_SECONDS
        return [
            name
            for name, times in self._failure_times.items()
            if len(times) == FAILURES_TO_REPORT and times[0] > window_start
        ]

    async def _supervise(self, name: str, run: Callable[[], Awaitable[object]]) -> None:
        while True:
            try:
                await run()
                return
            except (Exception, asyncio.CancelledError):
                if is_being_cancelled():
                    raise
                log.exception("background task failed and will be restarted", task=name)
                self._count_failure(name)
            await asyncio.sleep(RESTART_SECONDS)

    def _count_failure(self, name: str) -> None:
        FAILURES.labels(name).inc()
        self._failure_times[name].append(time.monotonic())


def is_being_cancelled() -> bool:
    """Returns whether the current task was asked to end.

    Code that awaits some other task gets a CancelledError if that task is cancelled. That is an ordinary failure, and
    must not end the current task in silence.
    """
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
