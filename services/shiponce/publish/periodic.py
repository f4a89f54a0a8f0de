"""Background work that repeats, and survives its own failures."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Iterator

import structlog

from shiponce.publish.store.database import Unavailable

log = structlog.get_logger()
RETRY_SECONDS = 1.0


class Periodic:
    def __init__(self, name: str, seconds: float, step: Callable[[], Awaitable[object]]) -> None:
        """Runs `step` at once and then every `seconds`; sooner after a failure or `hurry`."""
        self.name, self._seconds, self._step = name, seconds, step
        self._hurried = asyncio.Event()

    def hurry(self) -> None:
        self._hurried.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        failing = False
        while True:
            self._hurried.clear()
            began = loop.time()
            try:
                await self._step()
                failing = False
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("chore failed", chore=self.name)
                elif not failing:
                    log.warning("database unreachable", chore=self.name, cause=error.cause)
                failing = True
                await asyncio.sleep(min(self._seconds, RETRY_SECONDS))
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(began + self._seconds):
                    await self._hurried.wait()


def backoff(most: float = RETRY_SECONDS) -> Iterator[float]:
    """Seconds to wait before each retry, spread so that many callers do not return together."""
    seconds = 0.01
    while True:
        yield random.uniform(seconds / 2, seconds)
        seconds = min(seconds * 2, most)
