"""Works around a fault in grpcio 1.66.0 to 1.67.0 that can stop a program from exiting after it has used `grpc.aio`.

When the last `grpc.aio` channel or call is freed, gRPC waits for its polling thread to confirm that it has stopped.
If that happens while Python is exiting, Python may have ended the thread already, and gRPC then waits for ever.
"""

import asyncio
import atexit
import functools
import threading

import grpc

_FAULTY_VERSIONS = ("1.66.", "1.67.0")
# In those versions, this is part of the polling thread's name.
_POLLING_THREAD = "_poll_wrapper"


@functools.cache
def prevent() -> None:
    """Makes sure that gRPC does not wait for that thread at exit. Only the first call does anything."""
    if grpc.__version__.startswith(_FAULTY_VERSIONS):
        atexit.register(_skip_grpc_shutdown)


def _skip_grpc_shutdown() -> None:
    # This runs at exit and no earlier, because it keeps the thread alive, and gRPC must stop that before a fork.
    if any(_POLLING_THREAD in thread.name for thread in threading.enumerate()):
        asyncio.run(_add_permanent_reference())


async def _add_permanent_reference() -> None:
    """gRPC shuts down when its reference count falls to zero. It needs a running event loop to raise that count."""
    grpc.aio.init_grpc_aio()
