"""Keeps gRPC's helper threads from interrupting the event loop.

Those threads wake several times for each call, and only pass its events on to the loop. When every core is busy, Linux
usually stops the running thread for one that has just woken, so the loop would get its events one at a time. A thread
with the policy SCHED_BATCH keeps its share of the CPU but waits for its turn, so the loop gets several events at once.
"""

import os
import sys
import threading
from contextlib import suppress

import psutil


def use_batch_scheduling() -> None:
    """Call it on the event loop's thread, once the server has started. It changes every other thread of the process."""
    if sys.platform != "linux":
        return
    for thread in psutil.Process().threads():
        # The thread may have ended, or a sandbox may forbid the change. Either way only some speed is lost.
        with suppress(OSError):
            has_default_policy = os.sched_getscheduler(thread.id) == os.SCHED_OTHER  # An operator's choice is kept.
            if has_default_policy and thread.id != threading.get_native_id():
                os.sched_setscheduler(thread.id, os.SCHED_BATCH, os.sched_param(0))
