"""A script that keeps an `AsyncClient` in a global variable, so that its channel is freed only while Python exits."""

import asyncio
import os
import threading

from shiponce.client import AsyncClient

client = AsyncClient()


def delay_background_threads():
    """Lets them run only when the main thread is idle, as can happen by chance on a busy machine."""
    for thread in threading.enumerate():
        if thread.daemon:
            os.sched_setscheduler(thread.native_id, os.SCHED_IDLE, os.sched_param(0))


async def main():
    async with client:
        await client.list_apps()
        delay_background_threads()
        await client.list_apps()


# All threads share one core, so that a delayed thread cannot run beside the main one.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
asyncio.run(main())
