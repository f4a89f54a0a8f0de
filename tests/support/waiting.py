"""Waits on conditions. The time limit only turns a hang into a failure, so it is generous."""

import asyncio
import inspect
import time


def until(condition, timeout=60, interval=0.02):
    """Calls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition, value)
        time.sleep(interval)
    return value


async def eventually(condition, timeout=60, interval=0.02):
    """As `until`, without blocking the event loop. `condition` may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, condition, value)
        await asyncio.sleep(interval)


def _check(deadline, condition, value):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        raise AssertionError(f"Gave up waiting for {condition}, which last gave {value!r}")
