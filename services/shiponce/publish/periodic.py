"""Background work that repeats."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import structlog

from shiponce.publish.backoff import RETRY_SECONDS
from shiponce.publish.store.connections import DatabaseUnavailable

log = structlog.get_logger()


class Periodic:
    """Runs `step` at once, and then every `seconds`. It runs sooner when asked to.

    A step that cannot reach the database is tried again shortly. Any other error is unexpected and ends `run`, so start
    it with `BackgroundTasks`, which logs and counts the error and then calls `run` again.
    """

    def __init__(self, name: str, seconds: float, step: Callable[[], Awaitable[object]]) -> None:
        self.name = name
        self._seconds = seconds
        self._step = step
        self._asked_to_run = asyncio.Event()

    def run_soon(self) -> None:
        """Starts the next step now or, if one is running, as soon as it ends."""
        self._asked_to_run.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        in_outage = False
        while True:
            self._asked_to_run.clear()
            began = loop.time()
            try:
                await self._step()
            except DatabaseUnavailable as error:
                if not in_outage:
                    log.warning("database unreachable", task=self.name, cause=error.cause)
                in_outage = True
                await asyncio.sleep(min(self._seconds, RETRY_SECONDS))
                continue
            in_outage = False
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(began + self._seconds):
                    await self._asked_to_run.wait()
