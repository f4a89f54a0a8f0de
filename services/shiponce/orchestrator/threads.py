"""Runs blocking functions in threads, so that they do not stall the event loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# asyncio's default pool has only a few threads, and calls such as podman's can block for minutes. A few slow apps would
# fill it, and every other app would wait. Threads are created on demand, so the higher limit costs nothing when idle.
_THREADS = ThreadPoolExecutor(max_workers=256, thread_name_prefix="orchestrator")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like asyncio.to_thread, but a cancelled call waits for its thread, so that stopped work has really stopped."""
    context = contextvars.copy_context()
    work = asyncio.get_running_loop().run_in_executor(_THREADS, lambda: context.run(function, *args, **kwargs))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.shield(work), return_exceptions=True)
        raise
